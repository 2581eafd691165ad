package ops

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// longestPoll is the most that a caller who waits for another operation lets pass between two reads.
const longestPoll = 250 * time.Millisecond

// obtained is how a step towards a held sandbox ended. With no handle and no error, the record has changed
// or is busy: read it, and decide again.
type obtained struct {
	record binding.Binding
	handle *remote.Handle
	origin Origin
	// refused means that the error is the record's answer, and no failure.
	refused bool
}

// Acquire returns a lease for a request. If this manager holds the sandbox, that takes one read. Otherwise
// the caller shares an attempt to get a hold, and then asks for its lease again.
func (o *Ops) Acquire(ctx context.Context, req rules.Request) (*Lease, error) {
	var got obtained
	var watch rules.Watch
	for reread := true; ; {
		if o.tasks.Open().Err() != nil {
			return nil, tasks.ErrClosed
		}
		b, readAt := got.record, o.attempts.now()
		var err error
		if reread {
			if b, err = o.records.Read(ctx, req.Key); err != nil {
				return nil, err
			}
		}
		if lease, err := o.tryLease(ctx, req, &b, got); lease != nil || err != nil {
			return lease, err
		}
		if watch, err = watch.Next(&b, o.records.Now()); err != nil {
			return nil, err
		}

		a, started := o.attempts.joinOrStart(ctx, req, b, readAt, o.obtain)
		got, err = a.wait(ctx)
		// A refusal that concerned no sandbox may come from an older record than this caller has read.
		if err != nil && (started || !got.refused || a.watched() != "") {
			return nil, err
		}
		if reread = !started || got.handle == nil; got.handle != nil {
			watch, _ = rules.Watch{}.Next(&got.record, o.records.Now())
		}
	}
}

// tryLease returns a lease if this manager has a hold fit to back one. got is what the caller last waited for.
func (o *Ops) tryLease(ctx context.Context, req rules.Request, b *binding.Binding, got obtained) (*Lease, error) {
	need, e, err := rules.Admit(b, req, o.records.Now())
	if need != rules.NeedUse {
		return nil, err
	}
	// A new hold lingers only for a moment, which a slow lookup could use up.
	var env *envs.Env
	if got.handle.Matches(e) {
		env = got.handle.Env
	} else if env, err = o.envs.Get(ctx, e.Environment); err != nil {
		return nil, err
	}
	held, handle := o.holds.TryLease(b.Key, e, env, got.handle)
	if held == nil {
		return nil, nil
	}
	origin := Reused
	if handle == got.handle {
		origin = got.origin
	}
	return o.newLease(held, handle, b, origin), nil
}

// obtain is the body of an attempt. It takes the step that the record calls for until this manager holds
// the sandbox, or nobody is waiting any more.
func (o *Ops) obtain(ctx context.Context, a *attempt, b binding.Binding) (obtained, error) {
	for tries := 1; ; tries++ {
		got, err := o.takeNextStep(ctx, a, b)
		if got.handle != nil || err != nil {
			return got, err
		}
		if err := wait.Sleep(ctx, wait.BackOff(time.Millisecond, longestPoll, tries)); err != nil || !a.wanted() {
			return obtained{}, err
		}
		if b, err = o.records.Read(ctx, b.Key); err != nil {
			return obtained{}, err
		}
	}
}

func (o *Ops) takeNextStep(ctx context.Context, a *attempt, b binding.Binding) (obtained, error) {
	tidied, err := o.records.ApplyTo(ctx, b, rules.OnlyTidy)
	if err != nil {
		return obtained{}, err
	}
	b, now := tidied.Record, o.records.Now()
	need, e, err := rules.Admit(&b, a.req, now)
	if err == nil {
		err = a.observe(&b, now)
	}
	switch {
	case err != nil:
		return obtained{refused: true}, err
	case need == rules.NeedWait:
		return obtained{}, nil
	case need == rules.NeedCreate:
		return o.create(ctx, a, b)
	}
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return obtained{}, err
	}
	use := rules.Use{Request: a.req, Policy: env.Policy, Hooks: o.has}
	if need == rules.NeedEndTurn {
		if use.AfterFailedSave, err = o.endTurn(ctx, env, b, *e); !use.AfterFailedSave {
			return obtained{}, err
		}
	}
	return o.holdExisting(ctx, env, b, e.Token, use)
}

// holdExisting puts a hold on a sandbox and gets a handle on it, waking it if need be.
func (o *Ops) holdExisting(ctx context.Context, env *envs.Env, b binding.Binding, token binding.Token, use rules.Use) (obtained, error) {
	ref := rules.Ref{Key: b.Key, Token: token}
	hold := o.holds.Pin(ref)
	defer hold.Unpin()
	held, err := hold.Write(ctx, b, rules.AddHold(hold.Term, use))
	if err != nil || held.Outcome == rules.Stale {
		return obtained{refused: held.Outcome == rules.Refused}, err
	}
	e := *held.Record.Entry(token)
	if handle := o.holds.Handle(ref); handle.Reusable(&e, env) {
		return o.attachHandle(ctx, hold, obtained{record: held.Record, handle: handle, origin: Reused})
	}

	conn, err := o.connect(ctx, env, held.Record, e)
	if conn.lost != nil {
		err = o.clearLost(ctx, use.Request, e, conn.lost)
	}
	if err != nil {
		o.reportFailure(rules.StepConnect, b.Key, &e, err)
	}
	if conn.handle == nil {
		return obtained{}, err
	}
	return o.attachHandle(ctx, hold, obtained{record: conn.record, handle: conn.handle, origin: conn.origin})
}

// attachHandle lets the hold back leases. Under a per-turn policy, this is where the turn starts.
func (o *Ops) attachHandle(ctx context.Context, hold *holds.Hold, got obtained) (obtained, error) {
	if e := got.record.Entry(hold.Token); got.handle.Env.Policy.PerTurn && e != nil && e.State.Current() && !e.PerTurn {
		started, err := hold.Write(ctx, got.record, rules.StartTurn(hold.Term))
		if err != nil || started.Outcome == rules.Stale {
			return obtained{}, err
		}
		got.record = started.Record
	}
	hold.Attach(got.handle)
	return got, nil
}
