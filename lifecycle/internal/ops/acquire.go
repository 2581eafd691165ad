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

// obtained is how a step towards a held sandbox ended.
type obtained struct {
	state obtainedState
	// These are set if it is held.
	record binding.Binding
	handle *remote.Handle
	origin Origin
	// interrupts is the sandbox's count when its hold was written. It is for the caller who started the attempt alone.
	interrupts *int
	// filledBy has the sessions that fill the cap, if it is overCap.
	filledBy []binding.Key
}

type obtainedState int

const (
	notYet  obtainedState = iota // the record has changed, or is busy: without an error, read it and decide again
	refused                      // the error is the record's answer, and no failure
	overCap                      // likewise, and the answer is a cap's
	held
)

// notHeld returns how a step ended whose rule did not go through.
func notHeld(outcome rules.Outcome) obtained {
	if outcome == rules.Refused {
		return obtained{state: refused}
	}
	return obtained{state: notYet}
}

// Acquire returns a lease for a request.
func (o *Ops) Acquire(ctx context.Context, req rules.Request, atCap AtCap) (lease *Lease, err error) {
	if req.Mode != rules.Exclusive {
		return o.acquireWhenRoom(ctx, req, atCap)
	}
	ctx, stop := wait.EndingWith(ctx, o.tasks.Context())
	defer stop()
	turn, err := o.holds.AwaitTurn(ctx, req.Key, req.FailIfBusy)
	if err != nil {
		return nil, wait.WithCause(ctx, err)
	}
	req.Turn = turn.Term
	if lease, err = o.acquireWhenRoom(ctx, req, atCap); err != nil {
		turn.Abandon()
		return nil, wait.WithCause(ctx, err)
	}
	if lease.Facts.AfterCutTurn {
		_, _ = o.records.Apply(ctx, req.Key, rules.ClearTurnCut(lease.Facts.Token)) // or the next is told too
	}
	return lease, nil
}

// acquire takes one read if this manager holds the sandbox. Otherwise the caller shares an attempt to get a hold with
// any others who want the same, and then asks again. It also returns how the last attempt ended.
func (o *Ops) acquire(ctx context.Context, req rules.Request) (*Lease, obtained, error) {
	var got obtained
	for o.tasks.Context().Err() == nil {
		readAt := o.attempts.position()
		b, err := o.records.Read(ctx, req.Key)
		if err != nil {
			return nil, obtained{}, err
		}
		if lease, err := o.tryLease(ctx, req, &b, got); lease != nil || err != nil {
			return lease, obtained{}, err
		}
		if rules.DestroyedSince(&got.record, &b, o.records.Now()) {
			return nil, obtained{}, rules.ErrDestroying
		}

		var started bool
		if got, started, err = o.attempts.share(ctx, req, b, readAt, o.obtain); err != nil {
			return nil, got, err
		}
		if !started {
			got.interrupts = nil
		}
		// An attempt that this caller started ends with a record that is new enough to spare another read.
		if started && got.state == held {
			if lease, err := o.tryLease(ctx, req, &got.record, got); lease != nil || err != nil {
				return lease, obtained{}, err
			}
		}
	}
	return nil, obtained{}, tasks.ErrClosed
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
	if err := checkUpToDate(req, env, e); err != nil {
		return nil, err
	}
	lease, handle := o.holds.TryLease(req, e, env, got.handle)
	if lease == nil {
		return nil, nil
	}
	origin := Reused
	if handle == got.handle {
		origin = got.origin
		if got.interrupts != nil && *got.interrupts < e.Interrupts {
			lease.CountInterruptsSince(*got.interrupts, e)
		}
	}
	granted := o.newLease(lease, handle, b, origin)
	granted.Facts.AfterCutTurn = req.Mode == rules.Exclusive && e.TurnCut
	return granted, nil
}

// checkUpToDate refuses an outdated sandbox if the policy says so. One that is asked for by its token is not refused.
func checkUpToDate(req rules.Request, env *envs.Env, e *binding.Entry) error {
	if env.Policy.RefuseOutdated && req.Token == "" && env.Outdated(e) {
		return rules.ErrOutdated
	}
	return nil
}

// obtain is the body of an attempt. It takes the step that the record calls for until this manager holds
// the sandbox, or nobody is waiting any more.
func (o *Ops) obtain(ctx context.Context, a *attempt, b binding.Binding) (obtained, error) {
	for tries := 1; ; tries++ {
		got, err := o.takeNextStep(ctx, a, b)
		if got.state == held || err != nil {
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
	if rules.NeedsTidy(&b) {
		tidied, err := o.records.ApplyTo(ctx, b, rules.OnlyTidy)
		if err != nil {
			return obtained{}, err
		}
		b = tidied.Record
	}
	now := o.records.Now()
	need, e, err := rules.Admit(&b, a.req, now)
	if err == nil {
		err = a.observe(&b, now) // fails if the sandbox that it was waiting for has been destroyed
	}
	switch {
	case err != nil:
		return obtained{state: refused}, err
	case need == rules.NeedWait:
		return obtained{state: notYet}, nil
	case need == rules.NeedCreate:
		return o.create(ctx, a, b)
	}
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return obtained{}, err
	}
	use := rules.Use{Request: a.req, Policy: env.Policy, Hooks: o.has}
	if need == rules.NeedEndTurn {
		if saveFailed, err := o.endTurn(ctx, env, b, *e); !saveFailed {
			return obtained{state: notYet}, err // if it has ended, the next step is to create
		}
		use.AfterFailedSave = true
	}
	if err := checkUpToDate(a.req, env, e); err != nil {
		return obtained{state: refused}, err
	}
	got, err := o.holdExisting(ctx, a, env, b, e.Token, use)
	if use.AfterFailedSave && e.State == binding.Suspended {
		got.origin = Woken // by the save
	}
	return got, err
}

// holdExisting puts a hold on a sandbox and gets a handle on it, waking it if need be.
func (o *Ops) holdExisting(ctx context.Context, a *attempt, env *envs.Env, b binding.Binding, token binding.Token, use rules.Use) (obtained, error) {
	ref := rules.Ref{Key: b.Key, Token: token}
	room := &admission{o: o, key: b.Key, env: env}
	if use.Request.Mode != rules.Upkeep {
		room.slots = rules.SlotsOf(b.Entry(token))
		room.running = rules.MustBeRunning(b.Entry(token), o.records.Now())
		if err := room.choose(ctx, rules.TenantCap, rules.EnvironmentCap); err != nil {
			return room.refusal(), err
		}
	}
	use.Slots = room.slots
	hold := o.holds.Pin(ref, use.Request.Mode)
	defer hold.Unpin()
	added, err := hold.Write(ctx, b, rules.AddHold(hold.Term, use))
	if added.Outcome != rules.Done {
		return notHeld(added.Outcome), err
	}
	a.holds(token, o.records.Now())
	if use.Request.Mode != rules.Upkeep {
		if added, err = room.take(ctx, added.Record, token); added.Outcome != rules.Done {
			return room.refusal(), err
		}
	}
	e := *added.Record.Entry(token)
	handle := o.holds.Handle(ref)
	if handle.Reusable(&e, env) {
		return o.attachHandle(ctx, hold, obtained{state: held, record: added.Record, handle: handle, origin: Reused})
	}

	var conn connection
	if handle != nil && handle.Stale() || rules.Billed(&e) {
		conn, err = o.connect(ctx, env, added.Record, e) // only a check beforehand can tell what became of it
	} else {
		conn, err = o.connectAtOnce(ctx, env, added.Record, e, *b.Entry(token))
	}
	switch conn.state {
	case connected:
		return o.attachHandle(ctx, hold, obtained{state: held, record: conn.record, handle: conn.handle, origin: conn.origin, interrupts: &e.Interrupts})
	case confirmedLost:
		// so that the next step is to create
		err = o.setLostAside(ctx, use.Request, e, rules.Untouched(b.Entry(token)), conn.lost)
	}
	if err != nil {
		o.reportFailure(rules.StepConnect, b.Key, &e, err)
	}
	return obtained{state: notYet}, err
}

// attachHandle lets the hold back leases. Under a per-turn policy, this is where the turn starts.
func (o *Ops) attachHandle(ctx context.Context, hold *holds.Hold, got obtained) (_ obtained, err error) {
	got.record, err = o.closeNetwork(ctx, got.record, hold.Token, got.handle)
	if err != nil {
		return obtained{}, err
	}
	warmed, err := o.warmAgain(ctx, got.record, hold, got.handle)
	if err != nil || warmed.Outcome == rules.Stale {
		return obtained{}, err
	}
	got.record = warmed.Record
	if e := got.record.Entry(hold.Token); got.handle.Env.Policy.PerTurn && hold.Mode.IsTurn() && e != nil && e.State.Current() && !e.PerTurn {
		started, err := hold.Write(ctx, got.record, rules.StartTurn(hold.Term))
		if started.Outcome != rules.Done {
			return notHeld(started.Outcome), err
		}
		got.record = started.Record
	}
	hold.Attach(got.handle)
	return got, nil
}
