package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

var errClearedAway = fmt.Errorf("%w, or a sweep cleared it away while this process was frozen or cut off", rules.ErrDestroying)

// create makes a sandbox for a session that has none, and holds it.
func (o *Ops) create(ctx context.Context, a *attempt, b binding.Binding) (obtained, error) {
	if o.has.MustDiscard(&b) {
		return obtained{}, o.discard(ctx, b)
	}
	failures := o.failedSetUps
	if a.req.Mode == rules.Prewarm {
		failures = o.failedPrewarms // which come with every keystroke, and must not use up a turn's tries
	}
	if err := failures.check(b.Key, o.records.Now()); err != nil {
		return obtained{}, err
	}
	environment := o.cfg.DefaultEnvironment
	origin := Created
	replaces := binding.Token("")
	if rules.Unreplaced(&b) {
		origin, replaces = Replaced, b.LastLoss.Token
		if lost := b.Entry(replaces); lost != nil && lost.State == binding.Retained {
			if err := o.has.CheckReplace(lost, rules.ErrLost); err != nil {
				return obtained{}, err
			}
			environment = lost.Environment
		}
	}
	c, err := o.configure(ctx, b.Key, cmp.Or(a.req.Environment, environment), origin, rules.SpareSlot(&b))
	if err != nil {
		return c.room.refusal(), err
	}
	c.replaces = replaces
	c.failures = failures
	if !a.req.Mode.IsTurn() {
		c.prepared.UntoldOrigin = string(origin)
	}

	watch := a.swapWatch(rules.Watch{Token: c.Token})
	begun, err := o.records.ApplyTo(ctx, b, rules.BeginCreate(c.claim.Term, c.entry, a.req, o.has, origin == Replaced))
	if begun.Outcome == rules.Stale || begun.Outcome == rules.Refused {
		a.swapWatch(watch)
		return notHeld(begun.Outcome), err
	}
	if err != nil {
		return obtained{}, c.abandon(ctx, err)
	}
	_ = a.observe(&begun.Record, o.records.Now()) // if the try is destroyed already, its claim says so

	c.predecessor = begun.Record.Predecessor
	var got obtained
	err = c.underClaim(ctx, begun.Record, func(claimed context.Context) error {
		handle, stop, err := c.build(ctx, claimed, nil)
		if err != nil {
			return err
		}
		defer stop()
		got, err = c.finishAndHold(claimed, handle, a.req)
		return err
	})
	if c.room.full && err != nil {
		return c.room.refusal(), err
	}
	return got, err
}

// underClaim runs the rest of a try that is on b, and abandons the try if that fails. Its error is as
// [creation.abandon] gives it. work's context ends if the claim is lost.
func (c *creation) underClaim(ctx context.Context, b binding.Binding, work func(claimed context.Context) error) error {
	c.entry = *b.Entry(c.Token)
	claimed, cancel := c.o.bounded(ctx)
	defer cancel()
	claimed, stop := c.claim.Keep(claimed, b, rules.RenewEvery)
	err := c.admit(claimed, b)
	if err == nil {
		err = work(claimed)
	}
	err = wait.WithCause(claimed, err)
	stop()
	switch {
	case err != nil:
		return c.abandon(ctx, err)
	case isPool(c.Key):
		c.o.report(eventPooled, c.Key, &c.entry)
	case c.origin == Replaced:
		c.o.report(eventReplaced, c.Key, &c.entry)
	default:
		c.o.report(eventCreated, c.Key, &c.entry)
	}
	return nil
}

// admit checks that a try which is on b may go ahead, and takes its slots.
func (c *creation) admit(claimed context.Context, b binding.Binding) error {
	// The token is on record before the marks are read, and a retirement or a purge writes its mark before it
	// lists, so one always sees the other.
	if err := cmp.Or(claimed.Err(), c.o.records.CheckNotRetired(claimed, c.env.Name)); err != nil {
		return err
	}
	if err := c.o.records.CheckNotClosed(claimed, c.Key.Tenant); err != nil {
		c.closed = errors.Is(err, records.ErrTenantClosed)
		return err
	}
	return c.takeRoom(claimed, b)
}

func (c *creation) takeRoom(claimed context.Context, b binding.Binding) error {
	taken, err := c.room.take(claimed, b, c.Token)
	if taken.Outcome == rules.Stale {
		return c.claim.MarkLost()
	}
	return err
}

// build goes from a token on record to a sandbox that is set up, which it keeps awake until stop is called.
// fill may be nil.
func (c *creation) build(ctx, claimed context.Context, fill Step) (_ *remote.Handle, stop func(), err error) {
	steps := []Step{c.o.cfg.Hooks.Prepare, fill, c.o.cfg.Hooks.AfterFill}
	handle, err := c.takePooled(claimed)
	if handle == nil && err == nil {
		handle, err = c.createAndConnect(ctx, claimed)
	}
	if err != nil {
		return nil, nil, err
	}
	boot := handle.Boot()
	c.prepared.System = boot.System
	if c.pooled == nil || boot.Resets(c.pooled) {
		steps = slices.Insert(steps, 0, c.o.cfg.Hooks.Warm)
	}
	stop = handle.KeepAwake(claimed)
	if err := c.setUp(claimed, handle.Sandbox, steps...); err != nil {
		stop()
		if c.failures != nil && !c.claim.Gone() {
			c.failures.add(c.Key, err, c.o.records.Now())
		}
		return nil, nil, err
	}
	c.o.failedSetUps.clear(c.Key)
	c.o.failedPrewarms.clear(c.Key)
	return handle, stop, nil
}

func (c *creation) createAndConnect(ctx, claimed context.Context) (*remote.Handle, error) {
	// Losing the claim does not cancel the call, since a sandbox whose ID is known is the easier to delete.
	id, sent, err := c.o.remote.Create(ctx, c.env, c.spec, c.entry)
	c.entry.ID = id
	if sent {
		c.progress = rules.Sent
	}
	if err != nil {
		return nil, err
	}
	if _, err := c.claim.Apply(ctx, rules.RecordID(c.claim.Term, id)); err != nil {
		return nil, err
	}
	c.progress = rules.Recorded
	return c.o.remote.ConnectNew(claimed, c.env, &c.entry)
}

// setUp runs those of the steps that are not nil.
func (c *creation) setUp(ctx context.Context, sandbox providers.Sandbox, steps ...Step) (err error) {
	p := Preparation{
		Ref: c.Ref, Environment: c.env.Name, Origin: c.origin,
		Replaces: c.replaces, Predecessor: c.predecessor, Sandbox: sandbox,
	}
	for _, step := range steps {
		if step == nil {
			continue
		}
		p.Restoration, err = step(ctx, p)
		if err != nil {
			return err
		}
	}
	c.prepared.Restored = p.Restoration.forRecord(c.env)
	return nil
}

// finishAndHold makes the sandbox ready, with a hold for the callers who are waiting.
func (c *creation) finishAndHold(ctx context.Context, handle *remote.Handle, req rules.Request) (obtained, error) {
	b, err := c.o.records.Read(ctx, c.Key)
	if err != nil {
		return obtained{}, err
	}
	hold := c.o.holds.Pin(c.Ref, req.Mode)
	defer hold.Unpin()
	ready, err := hold.Write(ctx, b, rules.FinishCreate(c.claim.Term, c.prepared, hold.Term, req.Turn, c.env.Policy.PerTurn))
	if ready.Outcome == rules.Stale {
		err = c.claim.MarkLost()
	}
	if err != nil {
		return obtained{}, err
	}
	hold.Attach(handle)
	return obtained{state: held, record: ready.Record, handle: handle, origin: c.origin}, nil
}

// abandon puts a failed try on record as such, deletes what it made, and returns the error for its
// callers. That is nil if the try only lost its claim to another, so that they can decide again.
func (c *creation) abandon(ctx context.Context, cause error) error {
	overtaken := c.claim.Gone()
	recording, cancel := records.Afterwards(ctx)
	defer cancel()
	recorded, err := c.o.records.Apply(recording, c.Key, rules.AbandonCreate(c.claim.Term, c.entry, c.progress))
	if err != nil {
		c.o.cfg.Log.Warn("sandbind: a failed creation could not be recorded as such",
			"token", c.Token, "id", c.entry.ID, "error", c.env.Redact(err.Error()))
	}
	if e := recorded.Record.Entry(c.Token); isPool(c.Key) && err == nil && c.progress != rules.NotSent && (e == nil || e.Reason != binding.ReasonAbandoned) {
		c.displaced = true
		if e != nil && e.State == binding.Deleting {
			c.o.deleteSoon(ctx, c.Key, *e)
		}
		return nil
	}
	destroyed := recorded.Outcome == rules.TornDown
	if recorded.Outcome == rules.Vanished && c.progress != rules.NotSent {
		// Only a destroy removes a try whose claim has not lapsed. After a lapse it may have been a sweep, but a
		// destroy leaves no trace, so the session is not given a sandbox that it would otherwise be without.
		_ = c.claim.MarkLost()
		destroyed = c.claim.Overridden() || recorded.Record.Current() == nil
	}
	switch {
	case destroyed && recorded.Outcome == rules.Vanished && !c.claim.Overridden():
		cause = errClearedAway
	case destroyed:
		cause = rules.ErrDestroying // and not whatever that cut short
	}
	if c.progress != rules.NotSent || !overtaken && !c.room.full && !c.closed {
		c.o.reportFailure(rules.StepCreate, c.Key, &c.entry, cause)
	}
	if e := recorded.Record.Entry(c.Token); err == nil && e != nil && e.State == binding.Deleting {
		if destroyed {
			letWaitersSee(ctx)
		}
		c.o.deleteSoon(ctx, c.Key, *e)
	}
	switch {
	case c.o.records.Now().Before(recorded.Record.EndedUntil):
		return rules.ErrEnded
	case overtaken && !destroyed && err == nil:
		return nil
	}
	return cause
}
