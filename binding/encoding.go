package binding

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/normalize"
)

// formatVersion is the format that Encode writes. A process refuses a record with a higher one, and so never drops
// a field that it does not know. Raise it when a field is added to a format that has been released.
const formatVersion = 2

// document is the top level of the encoding.
type document struct {
	Version int    `json:"version"`
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
	Binding
}

// Encode validates b and returns it as one line of versioned JSON, of at most [MaxEncodedSize]
// bytes. Equal records give equal bytes. The error wraps a [*FieldError].
func Encode(b Binding) ([]byte, error) {
	data, err := encode(b)
	if err != nil {
		return nil, fmt.Errorf("invalid binding: %w", err)
	}
	return data, nil
}

func encode(b Binding) ([]byte, error) {
	if err := b.Validate(b.Key); err != nil {
		return nil, err
	}
	doc := document{Version: formatVersion, Tenant: b.Key.Tenant, Session: b.Key.Session, Binding: b.Clone()}
	normalize.Value(&doc)

	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(&doc)
	data := bytes.TrimSuffix(buf.Bytes(), []byte("\n"))
	if err := cmp.Or(err, checkSize(len(data))); err != nil {
		return nil, &FieldError{Field: "record", Err: err}
	}
	return data, nil
}

// Decode parses and validates the bytes that a store keeps under key and revision, in any format that a release has
// written. The result shares no memory with data or with any other result. The error is a [*VersionError] for a
// newer format, and otherwise a [*CorruptError].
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
		return Binding{}, newCorruptError(key, revision, err)
	}
	normalize.Value(&b)
	return b, nil
}

// parse returns the version whenever it is readable, even if the rest is not.
func parse(data []byte) (b Binding, version int, err error) {
	if !utf8.Valid(data) {
		return Binding{}, 0, errors.New("is not valid UTF-8")
	}
	// Idle records stay in format 1, so they are spared the failed parse below.
	if bytes.HasPrefix(data, []byte(`{"version":1,`)) {
		b, err = parseFormat1(data)
		return b, 1, err
	}
	var doc document
	err = unmarshal(data, &doc)
	if err != nil {
		doc.Version = readVersion(data)
	}
	switch {
	case doc.Version == 1:
		b, err = parseFormat1(data)
		return b, 1, err
	case err != nil:
		return Binding{}, doc.Version, err
	case doc.Version < 1:
		return Binding{}, 0, &FieldError{Field: "version", Err: errMissing}
	}
	doc.Key = Key{Tenant: doc.Tenant, Session: doc.Session}
	return doc.Binding, doc.Version, nil
}

// readVersion returns a record's version, or zero if it has none that can be read.
func readVersion(data []byte) int {
	var header struct {
		Version int `json:"version"`
	}
	_ = json.Unmarshal(data, &header) // The caller has the error of a full parse.
	return header.Version
}

// unmarshal is json.Unmarshal, but refuses unknown fields, and names the field that is at fault.
func unmarshal(data []byte, target any) error {
	if err := checkSize(len(data)); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(target); err != nil {
		return cmp.Or(findBadField(data, reflect.TypeOf(target)), err)
	}
	if rest := data[decoder.InputOffset():]; len(bytes.TrimSpace(rest)) > 0 {
		return errors.New("has text after its end")
	}
	return nil
}

func checkSize(n int) error {
	if n > MaxEncodedSize {
		return fmt.Errorf("is %d bytes long, over the limit of %d", n, MaxEncodedSize)
	}
	return nil
}
