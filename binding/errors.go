package binding

import (
	"errors"
	"fmt"
)

var (
	// ErrNotFound means that the store has answered, and holds no record under the key.
	ErrNotFound = errors.New("binding not found")
	// ErrConflict means that a conditional write found something other than what it expected.
	ErrConflict = errors.New("conflicting write")
	// ErrInvalidKey means that a key, or the tenant of a query, breaks the rules on [Key].
	ErrInvalidKey = errors.New("invalid key")
)

// FieldError names the field that makes a record or a setting invalid.
type FieldError struct {
	Field string // its path in the encoding, such as "entries[0].token"
	Err   error
}

func (e *FieldError) Error() string { return e.Field + " " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

// CorruptError reports a stored record that cannot be trusted: it does not parse, breaks a rule, or
// belongs to another key. Key and Revision are the ones it is stored under, so it can be deleted.
type CorruptError struct {
	Key      Key
	Revision Revision
	Field    string // as in [FieldError]
	Err      error
}

func newCorruptError(key Key, revision Revision, err error) *CorruptError {
	if field, ok := errors.AsType[*FieldError](err); ok {
		return &CorruptError{Key: key, Revision: revision, Field: field.Field, Err: field.Err}
	}
	return &CorruptError{Key: key, Revision: revision, Field: "record", Err: err}
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("corrupt record for %v: %s %v", e.Key, e.Field, e.Err)
}

func (e *CorruptError) Unwrap() error { return e.Err }

// VersionError reports a record in a format newer than this release reads. It is not corrupt, and
// must be left for a newer release.
type VersionError struct {
	Key     Key
	Version int
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("record for %v has format version %d, and this release reads up to %d: upgrade sandbind",
		e.Key, e.Version, formatVersion)
}

// Unreadable reports whether err is a [*CorruptError] or a [*VersionError], and for which key.
// These concern one record, and a listing goes on after them.
func Unreadable(err error) (Key, bool) {
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		return corrupt.Key, true
	}
	if newer, ok := errors.AsType[*VersionError](err); ok {
		return newer.Key, true
	}
	return Key{}, false
}
