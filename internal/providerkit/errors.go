package providerkit

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/providers"
)

// Refuse returns an error of the given kind for a call that had no effect.
func Refuse(kind error, format string, args ...any) error {
	return &providers.Error{Kind: kind, NoEffect: true, Err: fmt.Errorf(format, args...)}
}

// Invalid refuses a call with [providers.ErrInvalid].
func Invalid(format string, args ...any) error { return Refuse(providers.ErrInvalid, format, args...) }

// CheckContext returns nil while ctx lasts, and then the error for a call that was never made.
func CheckContext(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return &providers.Error{NoEffect: true, Err: err}
	}
	return nil
}

// Describe names the call in *err, and makes it a *providers.Error if it is not one. Defer it.
func Describe(ctx context.Context, err *error, op, id string) {
	if *err == nil {
		return
	}
	described := AsError(BlameCaller(ctx, *err))
	described.Op = op
	described.ID = id
	*err = &described
}

// AsError returns a copy of err if that is a *providers.Error, and otherwise one of no kind that wraps it.
func AsError(err error) providers.Error {
	if e, ok := err.(*providers.Error); ok { //nolint:errorlint // only the outermost error is changed
		return *e
	}
	return providers.Error{Err: err}
}

// BlameCaller keeps an error that comes from the caller's own context or stream from reading as an outage.
func BlameCaller(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	e := AsError(err)
	cause := context.Cause(ctx)
	e.NoEffect = providers.NoEffect(err)
	stream, fromStream := errors.AsType[streamError](e.Err)
	switch {
	case e.Kind != nil && e.Kind != providers.ErrUnavailable: //nolint:errorlint // the bare kind
		return err
	case cause != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, cause)):
		e.Kind = cause
		e.Err = nil
		if !errors.Is(cause, ctx.Err()) {
			e.Kind = ctx.Err()
			e.Err = cause
		}
	case fromStream:
		e.Kind = stream.error
		e.Err = nil
	default:
		return err
	}
	return &e
}

// streamError is an error from the caller's own reader or writer. That may be another sandbox's error, which
// says nothing of this one, so errors.As does not see into it until BlameCaller has taken it out.
type streamError struct{ error }

func (e streamError) Is(target error) bool { return errors.Is(e.error, target) }

// inputError marks an error from the caller's reader.
func inputError(err error) error {
	if FromStream(err) {
		return err
	}
	return streamError{fmt.Errorf("reading the input: %w", err)}
}

// OutputError marks an error from the caller's writer.
func OutputError(err error) error { return streamError{fmt.Errorf("writing output: %w", err)} }

// FromStream reports whether err is marked as coming from the caller's reader or writer.
func FromStream(err error) bool { return errors.As(err, new(streamError)) }
