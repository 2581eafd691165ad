package ops

import (
	"context"
	"errors"
	"io"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Origin is lifecycle.Origin.
type Origin string

// The origins.
const (
	Reused   Origin = "reused"
	Woken    Origin = "woken"
	Created  Origin = "created"
	Replaced Origin = "replaced"
	Moved    Origin = "moved"
)

// Lease is a share of a hold.
type Lease struct {
	*holds.Lease
	Facts  Facts
	o      *Ops
	policy rules.Policy
}

// Facts are what was known of a lease's sandbox when it was acquired.
type Facts struct {
	rules.Ref
	ID, Workdir, Environment string
	Origin                   Origin
	LastLoss                 *binding.Loss
	Predecessor              *binding.Predecessor
	Identity                 *binding.Identity
	Restoration              Restoration
	Generation               int
	Outdated, AfterCutTurn   bool
	untold                   Origin
}

func (o *Ops) newLease(share *holds.Lease, handle *remote.Handle, b *binding.Binding, origin Origin) *Lease {
	e := b.Entry(share.Ref().Token)
	lease := &Lease{Lease: share, o: o, policy: handle.Env.Policy, Facts: Facts{
		Ref: share.Ref(), ID: e.ID, Workdir: handle.Workdir, Environment: handle.Env.Name, Origin: origin,
		LastLoss: b.LastLoss, Restoration: restorationOf(e), Generation: e.Generation, Outdated: handle.Env.Outdated(e),
		untold: Origin(e.UntoldOrigin), Identity: b.Identity,
	}}
	if e.State.Current() {
		lease.Facts.Predecessor = b.Predecessor
	}
	return lease
}

// Call is one call on a sandbox. It reads input, if that is not nil, in place of the caller's own.
type Call func(ctx context.Context, s providers.Sandbox, input io.Reader) error

// Do makes a call, under a ctx that ends with the lease. If the provider had stopped the sandbox behind
// the manager's back, and so certainly did nothing, it wakes the sandbox and makes the call once more.
// Nothing else is ever repeated.
func (l *Lease) Do(ctx context.Context, r io.Reader, call Call) error {
	handle := l.Handle()
	in := newInput(r)
	if !in.rewindable() {
		// A provider may read some of it before finding the sandbox stopped, so that is found out first.
		_, err := handle.Sandbox.Stat(ctx, handle.Workdir)
		handle.Notice(err)
		if errors.Is(err, providers.ErrNotRunning) {
			return l.wakeAndDo(ctx, r, call)
		}
	}
	err := call(ctx, handle.Sandbox, in.reader())
	if in.failed() {
		return wait.WithCause(l.WorkContext(), err) // the error may be another sandbox's
	}
	handle.Notice(err)
	if errors.Is(err, providers.ErrNotRunning) && providers.NoEffect(err) && in.takeBack() {
		return l.wakeAndDo(ctx, r, call)
	}
	l.o.noteHalt(ctx, handle.Env, l.Ref(), haltIn(err))
	return wait.WithCause(l.WorkContext(), err)
}

func (l *Lease) wakeAndDo(ctx context.Context, r io.Reader, call Call) error {
	woken, err := l.o.Acquire(ctx, rules.Request{Key: l.Ref().Key, Token: l.Ref().Token, ExistingOnly: true, Mode: rules.Passive}, AtCap{})
	if err != nil {
		return wait.WithCause(l.WorkContext(), &providers.Error{Kind: providers.ErrNotRunning, NoEffect: true, Err: err})
	}
	defer woken.ReleaseForGood()
	handle := woken.Handle()
	err = call(ctx, handle.Sandbox, r)
	handle.Notice(err)
	l.o.noteHalt(ctx, handle.Env, l.Ref(), haltIn(err))
	return wait.WithCause(l.WorkContext(), err)
}

// IsCurrent reads whether the lease's sandbox is the session's current one, or is being moved from.
func (l *Lease) IsCurrent(ctx context.Context) (bool, error) {
	b, err := l.o.records.Read(ctx, l.Ref().Key)
	e := b.Entry(l.Ref().Token)
	return e != nil && (e.State.Current() || e == rules.MoveSource(&b)), err
}

// RetainsFailed reports whether [Lease.Fail] has anything to do under the policy.
func (l *Lease) RetainsFailed() bool { return l.policy.RetainFailed != 0 }

// Fail sets the lease's sandbox aside, if it is still the session's current one.
func (l *Lease) Fail(ctx context.Context) error {
	ref := l.Ref()
	failed, err := l.o.records.Apply(ctx, ref.Key, rules.FailTurn(ref.Token, l.policy))
	if failed.Outcome == rules.Done {
		l.o.report(eventRetained, ref.Key, failed.Record.Entry(ref.Token))
	}
	return err
}
