package binding

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"
)

// Encode validates b and returns it as one line of versioned JSON, of at most [MaxEncodedSize]
// bytes. Equal records give equal bytes. The error wraps a [*FieldError].
func Encode(b Binding) ([]byte, error) {
	w := encoder{buf: make([]byte, 0, 1024), checker: checker{err: b.Validate(b.Key)}}
	if w.err == nil {
		w.object(&document{version: formatVersion, Binding: &b})
		w.check("record", checkSize(len(w.buf)))
	}
	if w.err != nil {
		return nil, fmt.Errorf("invalid binding: %w", w.err)
	}
	return w.buf, nil
}

func checkSize(n int) error {
	if n > MaxEncodedSize {
		return fmt.Errorf("is %d bytes long, over the limit of %d", n, MaxEncodedSize)
	}
	return nil
}

// checkTime keeps times where both RFC 3339 and a non-negative Unix time can express them.
func checkTime(t time.Time) error {
	if year := t.UTC().Year(); year < 1970 || year > 9999 {
		return errors.New("is not between the years 1970 and 9999")
	}
	return nil
}

type encoder struct {
	buf []byte
	checker
}

func (w *encoder) object(o object) {
	w.buf = append(w.buf, '{')
	o.fields(w.field)
	if *o.unknown() != "" {
		w.unknownFields(o)
	}
	w.buf = append(w.buf, '}')
}

// field writes one member, and leaves out a zero value.
func (w *encoder) field(name string, value any) {
	switch v := value.(type) {
	case *string:
		if *v != "" {
			w.name(name)
			w.text(*v)
		}
	case *int:
		w.number(name, int64(*v))
	case *int64:
		w.number(name, *v)
	case *bool:
		if *v {
			w.name(name)
			w.buf = append(w.buf, "true"...)
		}
	case *time.Time:
		if !v.IsZero() {
			w.check(name, checkTime(*v))
			w.name(name)
			w.buf = append(v.UTC().AppendFormat(append(w.buf, '"'), time.RFC3339Nano), '"')
		}
	case *map[string]string:
		w.labels(name, *v)
	case *[]string:
		w.list(name, len(*v), func(i int) { w.text((*v)[i]) })
	case *[]Token:
		w.list(name, len(*v), func(i int) { w.text(string((*v)[i])) })
	case *[]Entry:
		w.list(name, len(*v), func(i int) { w.object(&(*v)[i]) })
	case *[]Hold:
		w.list(name, len(*v), func(i int) { w.object(&(*v)[i]) })
	case *[]Run:
		w.list(name, len(*v), func(i int) { w.object(&(*v)[i]) })
	case **Run:
		w.optional(name, *v != nil, *v)
	case **Claim:
		w.optional(name, *v != nil, *v)
	case **Loss:
		w.optional(name, *v != nil, *v)
	case **Discard:
		w.optional(name, *v != nil, *v)
	case **Erasure:
		w.optional(name, *v != nil, *v)
	case **Predecessor:
		w.optional(name, *v != nil, *v)
	case **Identity:
		w.optional(name, *v != nil, *v)
	default:
		w.check(name, errors.New("has a type with no encoding"))
	}
}

func (w *encoder) name(name string) {
	if w.buf[len(w.buf)-1] != '{' {
		w.buf = append(w.buf, ',')
	}
	w.text(name)
	w.buf = append(w.buf, ':')
}

func (w *encoder) text(s string) {
	for i := range len(s) {
		if s[i] < ' ' || s[i] == '"' || s[i] == '\\' {
			quoted, _ := json.Marshal(s) // cannot fail for a string
			w.buf = append(w.buf, quoted...)
			return
		}
	}
	w.buf = append(append(append(w.buf, '"'), s...), '"')
}

func (w *encoder) number(name string, n int64) {
	if n != 0 {
		w.name(name)
		w.buf = strconv.AppendInt(w.buf, n, 10)
	}
}

func (w *encoder) labels(name string, labels map[string]string) {
	if len(labels) == 0 {
		return
	}
	w.name(name)
	w.buf = append(w.buf, '{')
	names := make([]string, 0, 8)
	for label := range labels {
		names = append(names, label)
	}
	slices.Sort(names)
	for _, label := range names {
		w.name(label)
		w.text(labels[label])
	}
	w.buf = append(w.buf, '}')
}

func (w *encoder) list(name string, n int, item func(i int)) {
	if n == 0 {
		return
	}
	w.name(name)
	w.buf = append(w.buf, '[')
	for i := range n {
		if i > 0 {
			w.buf = append(w.buf, ',')
		}
		item(i)
	}
	w.buf = append(w.buf, ']')
}

func (w *encoder) optional(name string, present bool, o object) {
	if present {
		w.name(name)
		w.object(o)
	}
}

func (w *encoder) unknownFields(o object) {
	raw := []byte(*o.unknown())
	var members map[string]json.RawMessage
	if !utf8.Valid(raw) || json.Unmarshal(raw, &members) != nil {
		w.check("unknown", errors.New("is not a JSON object"))
		return
	}
	o.fields(func(name string, _ any) {
		if _, ok := members[name]; ok {
			w.check("unknown", fmt.Errorf("holds the known field %q", name))
		}
	})
	w.members(members)
}

// members writes values that are known to be valid JSON, compacted and in order of name.
func (w *encoder) members(members map[string]json.RawMessage) {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		w.name(name)
		buf := bytes.NewBuffer(w.buf)
		w.check(name, json.Compact(buf, members[name]))
		w.buf = buf.Bytes()
	}
}
