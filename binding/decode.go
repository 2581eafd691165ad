package binding

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"
)

// Decode parses and validates the bytes that a store keeps under key and revision. The result shares
// no memory with data or with any other result. The error is a [*VersionError] for a newer format,
// and otherwise a [*CorruptError].
func Decode(key Key, revision Revision, data []byte) (Binding, error) {
	b, version, err := parse(data)
	if version > formatVersion {
		return Binding{}, &VersionError{Key: key, Version: version}
	}
	if err == nil {
		err = b.Validate(key)
	}
	if err == nil && b.Revision != revision {
		err = &FieldError{Field: "revision", Err: errors.New("is not the one it is stored under")}
	}
	if err != nil {
		corrupt := &CorruptError{Key: key, Revision: revision, Field: "record", Err: err}
		if field, ok := errors.AsType[*FieldError](err); ok {
			corrupt.Field = field.Field
			corrupt.Err = field.Err
		}
		return Binding{}, corrupt
	}
	return b, nil
}

// parse returns the version whenever it is readable, even if the rest is not.
func parse(data []byte) (b Binding, version int, err error) {
	if !utf8.Valid(data) {
		return b, 0, errors.New("is not valid UTF-8")
	}
	if b, ok := parseCanonical(data); ok {
		return b, formatVersion, nil
	}
	doc := document{Binding: &b}
	err = errors.Join(checkSize(len(data)), decodeObject(data, &doc))
	if err == nil && doc.version < 1 {
		err = &FieldError{Field: "version", Err: errMissing}
	}
	return b, doc.version, err
}

func decodeObject(data []byte, o object) error {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		return fmt.Errorf("is not a JSON object: %w", err)
	}
	var failure error
	o.fields(func(name string, value any) {
		raw, ok := members[name]
		delete(members, name)
		if ok && failure == nil && string(raw) != "null" {
			if err := decodeField(raw, value); err != nil {
				failure = within(name, err)
			}
		}
	})
	if len(members) > 0 {
		w := encoder{buf: []byte{'{'}}
		w.members(members)
		*o.unknown() = Unknown(append(w.buf, '}'))
	}
	return failure
}

func decodeField(raw []byte, value any) error {
	switch v := value.(type) {
	case *[]Entry:
		return decodeList(raw, v, MaxEntries)
	case *[]Hold:
		return decodeList(raw, v, MaxHolds)
	case *[]Run:
		return decodeList(raw, v, MaxRuns)
	case **Run:
		*v = new(Run)
		return decodeObject(raw, *v)
	case **Claim:
		*v = new(Claim)
		return decodeObject(raw, *v)
	case **Loss:
		*v = new(Loss)
		return decodeObject(raw, *v)
	case **Discard:
		*v = new(Discard)
		return decodeObject(raw, *v)
	case **Erasure:
		*v = new(Erasure)
		return decodeObject(raw, *v)
	case **Predecessor:
		*v = new(Predecessor)
		return decodeObject(raw, *v)
	case **Identity:
		*v = new(Identity)
		return decodeObject(raw, *v)
	case *time.Time:
		if v.UnmarshalJSON(raw) != nil {
			return errors.New("is not an RFC 3339 time")
		}
		*v = v.UTC()
		return checkTime(*v)
	}
	if json.Unmarshal(raw, value) != nil {
		return errors.New("has the wrong type")
	}
	return nil
}

func decodeList[T any, P interface {
	*T
	object
}](raw []byte, list *[]T, limit int) error {
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		return errors.New("is not a list")
	}
	if err := checkCount(len(items), limit); err != nil || len(items) == 0 {
		return err
	}
	*list = make([]T, len(items))
	for i, item := range items {
		if err := decodeObject(item, P(&(*list)[i])); err != nil {
			return within(fmt.Sprintf("[%d]", i), err)
		}
	}
	return nil
}
