package providers

import (
	"errors"
	"time"
)

// The kinds of failure. Each says what the provider's answer proves, and no more. A missing file is
// [io/fs.ErrNotExist], and a forbidden one [io/fs.ErrPermission]. An error of no kind is taken for
// ErrUnavailable with an unknown outcome.
var (
	// ErrNotFound means that the service said that this account cannot see the sandbox now. Services
	// say the same of other accounts' sandboxes, and sometimes by mistake, so it does not prove loss.
	ErrNotFound = errors.New("sandbox not found")
	// ErrNotRunning means that the sandbox exists, and is suspended or otherwise not usable.
	ErrNotRunning = errors.New("sandbox not running")
	// ErrUnauthorized means that the credentials were refused. It says nothing of any sandbox.
	ErrUnauthorized = errors.New("unauthorized")
	// ErrInvalid means that the request cannot be honoured as it stands.
	ErrInvalid = errors.New("invalid request")
	// ErrCapacity means that a rate limit or a quota was reached, or that a disk is full; see [RetryAfter].
	ErrCapacity = errors.New("over capacity")
	// ErrMismatch means that the answer was about some other sandbox than the one asked for.
	ErrMismatch = errors.New("not the expected sandbox")
	// ErrPortClosed means that the sandbox is running, and that nothing in it listens on a port.
	ErrPortClosed = errors.New("nothing listens on the port")
	// ErrUnavailable is any other failure.
	ErrUnavailable = errors.New("provider unavailable")
)

// Error is a failed call to a provider. [errors.Is] matches both its Kind and its Err.
type Error struct {
	Op string // such as "e2b: connect"
	ID string // the sandbox, if the call named one
	// Kind is one of the kinds above, and nil is ErrUnavailable. If the caller's own context, reader or writer
	// ended the call, it is that one's error.
	Kind error
	// NoEffect is set only if the call certainly changed nothing, and never will.
	NoEffect bool
	// RetryAfter is how long the service asked the caller to wait, if it did.
	RetryAfter time.Duration
	Err        error // the detail; may be nil
}

func (e *Error) Error() string {
	text := e.kind().Error()
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	if !e.NoEffect {
		text += " (outcome unknown)"
	}
	switch {
	case e.Op == "":
		return text
	case e.ID == "":
		return e.Op + ": " + text
	}
	return e.Op + " " + e.ID + ": " + text
}

func (e *Error) Unwrap() []error {
	if e.Err == nil {
		return []error{e.kind()}
	}
	return []error{e.kind(), e.Err}
}

func (e *Error) kind() error {
	if e.Kind == nil {
		return ErrUnavailable
	}
	return e.Kind
}

// NoEffect reports whether the call that returned err certainly changed nothing, so that it is safe
// to make again.
func NoEffect(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.NoEffect
}

// RetryAfter returns how long the service asked the caller to wait, or zero.
func RetryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.RetryAfter
	}
	return 0
}
