package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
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
	return func(r *request) { r.atCap.Wait = true }
}

// MakeRoom makes Acquire, when a cap is full, save and suspend the sandbox under it that has been idle for longest.
// It never touches one that has a lease or is kept awake. If none is idle within 2 s the error is [ErrQuota], or with
// [WaitForRoom] it waits until one is.
func MakeRoom() AcquireOption {
	return func(r *request) { r.atCap.MakeRoom = true }
}

// WithEnvVars gives environment variables to this lease's commands, over the sandbox's own and under a
// command's. The library stores them nowhere, so a rotated secret takes effect on the next turn. Code in the
// sandbox can read and keep them.
func WithEnvVars(env map[string]string) AcquireOption {
	return func(r *request) {
		if r.env == nil {
			r.env = &variables{}
		}
		maps.Copy(*r.env, env)
		r.invalid = cmp.Or(r.invalid, providers.Command{Shell: "true", Env: env}.Validate())
	}
}

type variables map[string]string

// request is what the options of one call ask for.
type request struct {
	rules.Request
	atCap   ops.AtCap
	checked bool
	env     *variables
	invalid error
}

// Acquire returns a lease on the session's sandbox, which it creates, wakes or replaces if need be.
// Take one for each turn of a conversation, and release it when the turn ends.
//
// Concurrent callers share one creation, which goes on if they give up. While this manager holds the
// sandbox, Acquire is one read of the store and no call to the provider. Any doubt about whether a
// sandbox still exists is an error, and keeps the binding. If the sandbox is destroyed while Acquire waits
// for it, the error is [ErrDestroying], and no other is made.
func (m *Manager) Acquire(ctx context.Context, key binding.Key, opts ...AcquireOption) (*Lease, error) {
	if len(opts) == 0 {
		return m.acquire(ctx, request{Request: rules.Request{Key: key}})
	}
	req := request{Request: rules.Request{Key: key}}
	for _, opt := range opts {
		opt(&req)
	}
	return m.acquire(ctx, req)
}

// Open returns a lease on one of the session's sandboxes by its token, a retained one included. It wakes
// the sandbox, and never makes one. A retained sandbox is stopped again afterwards.
func (m *Manager) Open(ctx context.Context, key binding.Key, token binding.Token) (*Lease, error) {
	if token == "" {
		return nil, operationError("acquire", key, fmt.Errorf("%w: the token is empty", ErrNoSandbox))
	}
	return m.acquire(ctx, request{Request: rules.Request{Key: key, Token: token, ExistingOnly: true}})
}

func (m *Manager) acquire(ctx context.Context, req request) (lease *Lease, err error) {
	if err := rules.CheckSession(req.Key); err != nil {
		return nil, operationError("acquire", binding.Key{}, err)
	}
	if req.invalid != nil {
		return nil, operationError("acquire", req.Key, req.invalid)
	}
	if m.cfg.Trace != nil {
		var end func(Origin, error)
		ctx, end = m.cfg.Trace(ctx, "acquire", req.Key)
		defer func() { end(lease.Origin(), err) }()
	}
	if err := m.tasks.Admit(); err != nil {
		return nil, operationError("acquire", req.Key, err)
	}
	defer m.tasks.End()
	if lease, err = m.tryLease(ctx, req); req.checked && errors.Is(err, providers.ErrNotFound) {
		lease, err = m.tryLease(ctx, req)
	}
	if err != nil {
		return nil, operationError("acquire", req.Key, err)
	}
	return lease, nil
}

func (m *Manager) tryLease(ctx context.Context, req request) (*Lease, error) {
	held, err := m.ops.Acquire(ctx, req.Request, req.atCap)
	if err != nil {
		return nil, err
	}
	lease := &Lease{m: m, held: held, env: req.env}
	if req.checked {
		if _, err := lease.Stat(ctx, "."); err != nil && !errors.Is(err, fs.ErrNotExist) {
			lease.Release()
			return nil, err
		}
	}
	return lease, nil
}

// Interrupt stops the session's present turn, from any process, and reports whether a manager held its sandbox for
// one. Each lease that is out, unless it is [Passive], has its context and its running commands cancelled with
// [ErrInterrupted]: an [Exclusive] one within 2 s, and an ordinary one in another process within 10 s. One that is
// asked for after Interrupt returns never is. See [Lease.Context] for what an interrupted lease can still do.
func (m *Manager) Interrupt(ctx context.Context, key binding.Key) (interrupted bool, err error) {
	err = m.operateOn(ctx, "interrupt", key, func(ctx context.Context) (err error) {
		interrupted, err = m.ops.Interrupt(ctx, key)
		return err
	})
	return interrupted, err
}
