package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// Origin is how a lease came by its sandbox.
type Origin string

// The origins. Callers who waited for the same step in one manager see the same one.
const (
	Reused   Origin = "reused"   // it was running already
	Woken    Origin = "woken"    // it was suspended, and has its files
	Created  Origin = "created"  // it is new, for a session that had none
	Replaced Origin = "replaced" // it is new, in place of a lost one; see [Lease.LastLoss]
	Moved    Origin = "moved"    // it is new, for a move or a rebuild; only the Prepare hook sees this
)

// Lease is the right to use a session's sandbox. While it lasts, no manager suspends the sandbox, and
// a destroy waits for it up to the drain deadline. It is a [providers.Sandbox], and is safe for
// concurrent use. Once it has ended, and on the zero Lease, work fails with [ErrLeaseEnded].
type Lease struct {
	hold   *hold
	ctx    context.Context
	cancel context.CancelCauseFunc
	expiry *time.Timer

	env        *environment
	id         string
	workdir    string
	origin     Origin
	lastLoss   *binding.Loss
	restoredAt time.Time
	outdated   bool
}

var _ providers.Sandbox = (*Lease)(nil)

var (
	errReleased = fmt.Errorf("%w: it was released", ErrLeaseEnded)
	errExpired  = fmt.Errorf("%w: %w", ErrLeaseEnded, ErrLeaseExpired)
)

// noLease stands in for a nil or zero Lease.
var noLease = func() *Lease {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(fmt.Errorf("%w: it was never acquired", ErrLeaseEnded))
	return &Lease{hold: &hold{}, env: &environment{}, ctx: ctx}
}()

// newLease is called with the manager's lock held.
func newLease(h *hold, b *binding.Binding, e *binding.Entry, env *environment, origin Origin) *Lease {
	l := &Lease{
		hold: h, env: env, id: e.ID, workdir: h.handle.sandbox.Workdir(), origin: origin,
		lastLoss: b.LastLoss, restoredAt: e.RestoredAt, outdated: outdated(e, env),
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.expiry = time.AfterFunc(h.m.cfg.MaxLeaseAge, func() { h.end(l, errExpired) })
	return l
}

func (l *Lease) stop(cause error) {
	l.expiry.Stop()
	l.cancel(cause)
}

func (l *Lease) orNone() *Lease {
	if l == nil || l.hold == nil {
		return noLease
	}
	return l
}

// Release ends the lease, and cancels any work still running on it. It does not block, and may be
// called more than once.
func (l *Lease) Release() {
	if l = l.orNone(); l != noLease {
		l.hold.end(l, errReleased)
	}
}

// Context returns a context that ends with the lease. Its [context.Cause] says why.
func (l *Lease) Context() context.Context { return l.orNone().ctx }

// Key returns the session.
func (l *Lease) Key() binding.Key { return l.orNone().hold.ref.key }

// Token names the workspace. If it differs from an earlier lease's, so do the files.
func (l *Lease) Token() binding.Token { return l.orNone().hold.ref.token }

// ID returns the provider's name for the sandbox.
func (l *Lease) ID() string { return l.orNone().id }

// Workdir returns the absolute path of the workspace.
func (l *Lease) Workdir() string { return l.orNone().workdir }

// Environment returns the name of the environment that the sandbox belongs to.
func (l *Lease) Environment() string { return l.orNone().env.Name }

// Origin tells how the lease came by its sandbox.
func (l *Lease) Origin() Origin { return l.orNone().origin }

// LastLoss returns the session's latest confirmed loss, if it has had one. Every lease tells it until
// the session is destroyed, so a request that crashed cannot lose the notice. Remember its Token to
// tell the user only once.
func (l *Lease) LastLoss() (loss binding.Loss, ok bool) {
	if last := l.orNone().lastLoss; last != nil {
		return *last, true
	}
	return loss, false
}

// RestoredAt returns when the files that the sandbox began with were saved, or zero if it began clean.
func (l *Lease) RestoredAt() time.Time { return l.orNone().restoredAt }

// Outdated reports whether the environment's template has changed since the sandbox was made.
func (l *Lease) Outdated() bool { return l.orNone().outdated }

// Retained reports whether the sandbox has been set aside, and so is not the session's current one.
// A change that another manager makes shows within 10 s.
func (l *Lease) Retained() bool {
	if l = l.orNone(); l == noLease {
		return false
	}
	l.hold.m.mu.Lock()
	defer l.hold.m.mu.Unlock()
	return l.hold.retained
}

func outdated(e *binding.Entry, env *environment) bool { return e.Template != env.Spec.Template }

// Fail marks the turn as failed. If the policy has RetainFailed, the sandbox stops being the session's
// at once, is stopped when its leases end, and can be opened by its token for that long. The next
// Acquire makes a new one. Otherwise Fail does nothing. The lease must still be released.
func (l *Lease) Fail(ctx context.Context) error {
	l = l.orNone()
	if err := context.Cause(l.ctx); err != nil || l.env.Policy.RetainFailed == 0 {
		return err
	}
	m, ref := l.hold.m, l.hold.ref
	return m.operate(ctx, "fail", ref.key, func(ctx context.Context) error {
		var retained bool
		b, err := m.updateEntry(ctx, ref, func(e *binding.Entry, now time.Time) error {
			if retained = e.State.Current(); !retained {
				return errUnchanged
			}
			retain(e, binding.ReasonTurnFailed, zeroIfForever(l.env.Policy.RetainFailed), now)
			return nil
		})
		if err != nil {
			return err
		}
		if m.observe(b); retained {
			m.emit(EventRetained, ref.key, b.Entry(ref.token))
		}
		return nil
	})
}
