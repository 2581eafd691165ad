package rules

import (
	"errors"
	"fmt"
)

// The refusals that a record can give. Package lifecycle exports them, and says what they mean.
var (
	ErrNoSandbox      = errors.New("the session has no such sandbox")
	ErrDestroying     = errors.New("the sandbox is being destroyed")
	ErrEnded          = errors.New("the session has ended")
	ErrBusy           = errors.New("the session is busy")
	ErrLost           = errors.New("the sandbox is lost")
	ErrGuarded        = errors.New("guarded by a hook that this manager lacks")
	ErrBindingChanged = errors.New("the binding changed, and the newer sandbox was kept")
	ErrOnRecord       = errors.New("already on record")
	ErrSuspending     = errors.New("the sandbox is being suspended")
	ErrOutdated       = errors.New("the sandbox is outdated")
	ErrNewerSandbox   = errors.New("the sandbox is of a newer generation than this manager's")
	ErrLeaseExpired   = errors.New("it expired")
)

// ErrChanged is for the caller of an operation that met [Stale] and does not try again.
var ErrChanged = fmt.Errorf("%w: its record changed meanwhile", ErrBusy)

var errMoving = errors.New("the session is being moved")
