package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Origin is how a lease got its sandbox.
type Origin = binding.Origin

// The origins. Callers who waited for the same step in one manager see the same one.
const (
	Reused   Origin = "reused"          // it was running already
	Woken    Origin = rules.OriginWoken // it was suspended, and has its files
	Created  Origin = "created"         // it is new, for a session that had none
	Replaced Origin = "replaced"        // it is new, in place of a lost one; see [Lease.LastLoss]
	Moved    Origin = "moved"           // it is new, for a move, a rebuild or a rewind; only hooks see this
)

// Lease is the right to use a session's sandbox. While it lasts, no manager suspends the sandbox, and
// a destroy waits for it up to the drain deadline. It is a [providers.Sandbox], and is safe for
// concurrent use. Once it has ended, and on the zero Lease, work fails with [ErrLeaseEnded].
type Lease struct {
	m    *Manager
	held *holds.Lease
	env  *environment
	vars *variables
	info leaseInfo

	shared sharedState
}

// leaseInfo is what was known of a lease's sandbox when it was acquired.
type leaseInfo struct {
	rules.Ref
	id            string
	workdir       string
	environment   string
	generation    int
	origin        Origin
	pendingOrigin Origin
	outdated      bool
	isBlocked     bool
	afterCutTurn  bool
	previousTurn  string
	restored      binding.Restored
	lastLoss      *binding.Loss
	predecessor   *binding.Predecessor
	identity      *binding.Identity
}

// newLease wraps a share of a hold. b is the record that it was granted on.
func (m *Manager) newLease(held *holds.Lease, handle *remote.Handle, env *environment, b *binding.Binding) *Lease {
	e := b.Entry(held.Ref().Token)
	info := leaseInfo{
		Ref:           held.Ref(),
		id:            e.ID,
		workdir:       handle.Workdir,
		environment:   env.Name,
		generation:    e.Spec.Generation,
		origin:        Reused,
		pendingOrigin: e.Turns.PendingOrigin,
		outdated:      env.Outdated(e.Spec),
		isBlocked:     envs.IsBlocked(e.Spec),
		restored:      e.Restored,
		lastLoss:      b.LastLoss,
		identity:      b.Identity,
	}
	if e.State.Current() {
		info.predecessor = b.Predecessor
	}
	return &Lease{m: m, held: held, env: env, info: info}
}

var _ providers.Sandbox = (*Lease)(nil)

// neverAcquired is the context of a nil or zero Lease.
var neverAcquired = func() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(fmt.Errorf("%w: it was never acquired", ErrLeaseEnded))
	return ctx
}()

func (l *Lease) acquired() bool { return l != nil && l.held != nil }

// facts returns what is known of the sandbox, which is nothing for a nil or zero Lease.
func (l *Lease) facts() *leaseInfo {
	if l == nil {
		return &leaseInfo{}
	}
	return &l.info
}

// Release ends the lease, and cancels any work still running on it. It may be called more than once.
//
// It does not block, except that an [Exclusive] lease, or the last of a [Policy.PerTurn] sandbox, waits for
// one write to the store, and 10 s at most. A turn that starts afterwards, in any process, then finds this
// one over.
func (l *Lease) Release() {
	if l.acquired() {
		l.held.Release()
	}
}

// Context returns a context that ends with the lease. Its [context.Cause] says why.
//
// It also ends on [Manager.Interrupt], with [ErrInterrupted], as does the work then under way. Derive a turn's own
// context from it, since new calls on the lease work for 30 s more: time to stop detached work and take a checkpoint.
func (l *Lease) Context() context.Context {
	if !l.acquired() {
		return neverAcquired
	}
	return l.held.Context()
}

// Draining returns a channel that is closed once something waits for the lease to be released: a destroy, a move or
// a suspend, within 10 s if it is another process's, or this manager's shutdown. It is also closed when the lease
// ends. Work that has no end of its own, such as a WebSocket, should stop then.
func (l *Lease) Draining() <-chan struct{} {
	if !l.acquired() {
		return neverAcquired.Done()
	}
	return l.held.Draining()
}

// workContext returns the context that a call which begins now ends with.
func (l *Lease) workContext() context.Context {
	if !l.acquired() {
		return neverAcquired
	}
	return l.held.WorkContext()
}

// Key returns the session.
func (l *Lease) Key() binding.Key { return l.facts().Key }

// Token names the workspace. If it differs from an earlier lease's, the files are gone, apart from any that
// the Prepare hook restored.
func (l *Lease) Token() binding.Token { return l.facts().Token }

// ID returns the provider's name for the sandbox.
func (l *Lease) ID() string { return l.facts().id }

// Workdir returns the absolute path of the workspace.
func (l *Lease) Workdir() string { return l.facts().workdir }

// Environment returns the name of the environment that the sandbox belongs to.
func (l *Lease) Environment() string { return l.facts().environment }

// Origin tells how the lease got its sandbox.
func (l *Lease) Origin() Origin { return l.facts().origin }

// LastLoss returns the session's latest confirmed loss, if it has had one. Every lease tells it until
// the session is destroyed, so a request that crashed cannot lose the notice. Remember its Token to
// tell the user only once.
func (l *Lease) LastLoss() (loss binding.Loss, ok bool) {
	if last := l.facts().lastLoss; last != nil {
		return *last, true
	}
	return loss, false
}

// Predecessor returns the sandbox that was the session's before this one, and why and when it stopped being so: as
// when it expired. Its files are gone, unless they were moved or [Lease.RestoredAt] is set. An expiry is remembered
// for a year, and a destroy leaves none. Every lease tells it, so remember its At to tell the user only once.
func (l *Lease) Predecessor() (predecessor binding.Predecessor, ok bool) {
	if p := l.facts().predecessor; p != nil {
		return *p, true
	}
	return predecessor, false
}

// Identity returns what [Manager.Identify] gave the session before this lease, or "" if it has not been asked.
func (l *Lease) Identity() string {
	if identity := l.facts().identity; identity != nil {
		return identity.ID
	}
	return ""
}

// RestoredAt returns when the files that the sandbox began with were saved, or zero if it began clean.
func (l *Lease) RestoredAt() time.Time { return l.facts().restored.SavedAt }

// Restoration tells which backup the sandbox's files came from and what they lack, if the hook that restored
// them said. Every lease on the sandbox tells it, so remember [Lease.Token] to tell the user only once.
func (l *Lease) Restoration() (restoration Restoration, ok bool) {
	if r := cloneRestoration(l.facts().restored.Restoration); r != nil {
		return *r, true
	}
	return restoration, false
}

// Outdated reports whether the sandbox is of an earlier [Environment.Generation]. Within one generation, it reports
// whether the environment has since got another template, or network rules that the sandbox was not made with.
func (l *Lease) Outdated() bool { return l.facts().outdated }

// NetworkBlocked reports whether the sandbox's environment had [providers.Network.Block] when it was made.
func (l *Lease) NetworkBlocked() bool { return l.facts().isBlocked }

// Generation returns the [Environment.Generation] that the sandbox was made in, which may be newer than this manager's.
func (l *Lease) Generation() int { return l.facts().generation }

// PreviousTurnCut reports, on an [Exclusive] lease, that the one before it was never released, because its process
// died or was cut off. That turn may be half done, and its commands may still be running.
func (l *Lease) PreviousTurnCut() bool { return l.facts().afterCutTurn }

// PreviousTurnName returns what [NamedTurn] called the sandbox's last exclusive lease before this one, or "".
func (l *Lease) PreviousTurnName() string { return l.facts().previousTurn }

// Retained reports whether the sandbox has been set aside, and so is not the session's current one.
// A change that another manager makes shows within 10 s.
func (l *Lease) Retained() bool { return l.acquired() && l.held.Retained() }

// LastHalt returns why and when the provider last stopped the sandbox for what it did. It may change during the lease.
func (l *Lease) LastHalt() (halt providers.Halt, ok bool) {
	if !l.acquired() {
		return halt, false
	}
	last := l.held.LastHalt()
	return providers.Halt{Cause: last.Cause, At: last.At}, last.Cause != ""
}

// ResetAt returns when the sandbox's files outside its workspace were last found to have gone back to the template's,
// as when its container was made again, or zero. It may change during the lease.
func (l *Lease) ResetAt() time.Time {
	if !l.acquired() {
		return time.Time{}
	}
	return l.held.ResetAt()
}

// IsCurrent asks the store whether the sandbox is still the session's current one, which [Lease.Retained] may be late
// to show. The source of an unfinished move is.
func (l *Lease) IsCurrent(ctx context.Context) (current bool, err error) {
	if err := context.Cause(l.workContext()); err != nil {
		return false, err
	}
	b, err := l.m.records.Read(ctx, l.Key())
	if err != nil {
		return false, operationError("status", l.Key(), err)
	}
	e := b.Entry(l.Token())
	return e != nil && (e.State.Current() || e == rules.MoveSource(&b)), nil
}

// Fail marks the turn as failed. If the policy has RetainFailed, the sandbox stops being the session's
// at once, is stopped when its leases end, and can be opened by its token for that long. The next
// Acquire makes a new one. Otherwise Fail does nothing. The lease must still be released.
func (l *Lease) Fail(ctx context.Context) error {
	if err := context.Cause(l.workContext()); err != nil {
		return err
	}
	keep := l.env.policy.RetainFailed
	if keep == 0 {
		return nil
	}
	return l.m.operate(ctx, "fail", l.Key(), func(ctx context.Context) error {
		failed, err := l.m.records.Apply(ctx, l.Key(), rules.FailTurn(l.Token(), zeroIfForever(keep)))
		if failed.Outcome == rules.Done {
			l.m.report(EventRetained, l.Key(), failed.Record.Entry(l.Token()))
		}
		return err
	})
}
