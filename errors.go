package sandbind

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

var (
	// ErrStopped means that [Client.Stop] stopped the turn, or that a rewind or a delete did.
	ErrStopped = lifecycle.ErrInterrupted
	// ErrDeleted means that the session was deleted within the last day.
	ErrDeleted = lifecycle.ErrEnded
	// ErrNotSaved means that the work was done, and that its checkpoint was not stored. If the sandbox still has the
	// files, they are saved at the next turn that runs code, or before it sleeps.
	ErrNotSaved = errors.New("the session was not saved")

	errTurnOver   = fmt.Errorf("%w: the turn is over", providers.ErrInvalid)
	errInsideTurn = fmt.Errorf("%w: this waits for the turn, so call it after Turn has returned", providers.ErrInvalid)
)

// Error is a failure of a [Client] or a [Turn]. errors.Is finds its cause.
type Error struct {
	// Retry means that the same call may succeed later, or on another replica. A turn that is repeated with the same
	// message ID does not run its calls twice.
	Retry bool
	// Text is a sentence for the user. The error's own text is for a log, since it tells how you are set up.
	Text string
	Err  error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// errorKind is what some causes mean to a user.
type errorKind struct {
	retry  bool
	text   string
	causes []error
}

// errorKinds is in order of precedence.
var errorKinds = []errorKind{
	{false, "This conversation has been deleted.", []error{ErrDeleted, lifecycle.ErrDestroying}},
	{false, "Stopped.", []error{ErrStopped}},
	{
		false,
		"The files could not be saved, since there are too many or they are too large.",
		[]error{workspace.ErrLimit},
	},
	{true, "The sandbox was lost, and with it the latest work. Try again.", []error{providers.ErrNotFound}},
	{true, "The latest changes to the files could not be saved yet.", []error{ErrNotSaved}},
	{true, "Too many conversations are running code. Try again shortly.", []error{lifecycle.ErrQuota}},
	{true, "The work was cut off. Try again.", []error{
		lifecycle.ErrClosed, lifecycle.ErrLeaseEnded, providers.ErrNotRunning,
	}},
	{true, "The sandbox is busy. Try again shortly.", []error{lifecycle.ErrBusy, lifecycle.ErrOutdated}},
	{false, "The sandbox was lost, and its files could not be restored.", []error{lifecycle.ErrLost}},
	{false, "The files from that point are not available.", []error{workspace.ErrNoBackup, workspace.ErrDamaged}},
	{false, "The sandbox is not available.", []error{
		lifecycle.ErrAccountChanged, lifecycle.ErrUnknownEnvironment, lifecycle.ErrRetired, lifecycle.ErrGuarded,
		providers.ErrUnauthorized, providers.ErrMismatch,
	}},
	{true, "The sandbox is full, or busy.", []error{providers.ErrCapacity}},
	{true, textUnavailable, []error{providers.ErrUnavailable}},
	{false, textInvalid, []error{binding.ErrInvalidKey, providers.ErrInvalid}},
}

// commonErrorKinds have causes that the host's own code returns too.
var commonErrorKinds = []errorKind{
	{false, "Stopped.", []error{context.Canceled}},
	{false, textInvalid, []error{errors.ErrUnsupported, fs.ErrExist, fs.ErrPermission}},
}

const (
	textUnavailable = "The sandbox is not available just now. Try again shortly."
	textInvalid     = "That cannot be done."
)

// wrap returns nil or an [*Error]. A cause of no known kind is taken for an outage.
func wrap(err error) error {
	err = classify(err, slices.Concat(errorKinds, commonErrorKinds))
	if err == nil || errors.As(err, new(*Error)) {
		return err
	}
	return &Error{Retry: true, Text: textUnavailable, Err: err}
}

// classify returns an [*Error] if err is of one of the kinds, and otherwise err.
func classify(err error, kinds []errorKind) error {
	if wrapped, ok := err.(*Error); ok { //nolint:errorlint // One that is wrapped may have gained a weightier cause.
		return wrapped
	}
	for _, kind := range kinds {
		if slices.ContainsFunc(kind.causes, func(cause error) bool { return errors.Is(err, cause) }) {
			return &Error{Retry: kind.retry, Text: kind.text, Err: err}
		}
	}
	return err
}

// ignore returns err, or nil if it matches the target.
func ignore(err, target error) error {
	if errors.Is(err, target) {
		return nil
	}
	return err
}
