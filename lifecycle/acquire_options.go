package lifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"unicode/utf8"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// AcquireOption adjusts [Manager.Acquire].
type AcquireOption func(*request)

// InEnvironment names where to make a sandbox, if one must be made. An existing one stays where it is.
// Without it, a replacement is made where the lost one was, and any other in the default environment.
func InEnvironment(name string) AcquireOption {
	return func(r *request) { r.Environment = name }
}

// ExistingOnly makes Acquire fail with [ErrNoSandbox] or [ErrLost] instead of making a sandbox.
// A suspended one is still woken.
func ExistingOnly() AcquireOption {
	return func(r *request) { r.ExistingOnly = true }
}

// NoNewSession makes Acquire fail with [ErrNoSandbox] instead of making a session's first sandbox, or the first since
// it was destroyed or expired. A lost one is still replaced.
func NoNewSession() AcquireOption {
	return func(r *request) { r.NoNewSession = true }
}

// Checked makes Acquire ask the sandbox itself, which costs a round trip. One that was deleted from outside is then
// replaced before the turn, where otherwise the turn's first call would fail with [providers.ErrNotFound].
func Checked() AcquireOption {
	return func(r *request) { r.checked = true }
}

// Exclusive makes the lease the session's only turn, across all processes. Acquire waits, for as long as its
// context lasts, until other leases have been released, and later ones wait for this. Callers in one process are
// served in order. So once any of a session's leases are exclusive, never acquire or open its sandbox again while
// holding one, unless with [Passive]: each would wait for the other.
//
// If its manager cannot reach the store for 25 s the lease ends, with [ErrLeaseExpired], before another can begin.
func Exclusive() AcquireOption { return inMode(rules.Exclusive) }

// NamedTurn is [Exclusive] with a name of up to [binding.MaxText] bytes, such as a message's ID. After a turn that was
// cut off, [Lease.PreviousTurnName] then tells whether this one repeats it. The name is put on record.
func NamedTurn(name string) AcquireOption {
	return func(r *request) {
		Exclusive()(r)
		r.turnName = name
		if len(name) > binding.MaxText || !utf8.ValidString(name) {
			r.invalid = fmt.Errorf("a turn's name is up to %d bytes of UTF-8", binding.MaxText)
		}
	}
}

// Passive is for a lease that is no turn, such as for a download. It neither waits for an [Exclusive] one nor
// delays it, is never interrupted, and does not keep a [Policy.PerTurn] sandbox from ending. If it creates or
// wakes the sandbox, the next turn has that [Origin] too. Otherwise it is as any other.
func Passive() AcquireOption { return inMode(rules.Passive) }

func inMode(mode rules.Mode) AcquireOption {
	return func(r *request) {
		if r.Mode != rules.Shared && r.Mode != mode {
			r.invalid = errors.New("a lease cannot be both Exclusive and Passive")
		}
		r.Mode = mode
	}
}

// FailIfBusy makes Acquire fail with [ErrOtherTurn] where it would wait for another turn. It still waits for a create
// or a wake. An ordinary lease in another process counts as a turn until a second after its release.
func FailIfBusy() AcquireOption {
	return func(r *request) { r.FailIfBusy = true }
}

// WaitForRoom makes Acquire wait while a cap is full, for as long as its context lasts. Waiters are served in no order.
func WaitForRoom() AcquireOption {
	return func(r *request) { r.waitForRoom = true }
}

// MakeRoom makes Acquire, when a cap is full, save and suspend the sandbox under it that has been idle for longest.
// It never touches one that has a lease or is kept awake. If none is idle within 2 s the error is [ErrQuota], or with
// [WaitForRoom] it waits until one is.
func MakeRoom() AcquireOption {
	return func(r *request) { r.makeRoom = true }
}

// WithEnvVars gives environment variables to this lease's commands, over the sandbox's own and under a
// command's. The library stores them nowhere, so a rotated secret takes effect on the next turn. Code in the
// sandbox can read and keep them.
func WithEnvVars(env map[string]string) AcquireOption {
	return func(r *request) {
		if r.vars == nil {
			r.vars = &variables{}
		}
		maps.Copy(*r.vars, env)
		r.invalid = cmp.Or(r.invalid, providers.Command{Shell: "true", Env: env}.Validate())
	}
}

type variables map[string]string

// request is what the options of one call ask for.
type request struct {
	rules.Request
	waitForRoom bool
	makeRoom    bool
	checked     bool
	turnName    string
	vars        *variables
	invalid     error
}

func newRequest(key binding.Key, opts []AcquireOption) request {
	if len(opts) == 0 {
		return request{Request: rules.Request{Key: key}} // This keeps the request off the heap.
	}
	req := request{Request: rules.Request{Key: key}}
	for _, opt := range opts {
		opt(&req)
	}
	return req
}
