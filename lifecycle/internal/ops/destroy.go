package ops

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// teardown is a destroy of some or all of one session's sandboxes, once it is on record.
type teardown struct {
	rules.Teardown
	claim *records.Claim
	// first is the first read, and marked the record with the request on it.
	first, marked binding.Binding
	interrupted   bool
	// paced makes its deletes wait their turn, as a sweep's do.
	paced bool
}

// Destroy puts a teardown on record, waits for the leases, and deletes. Its results are those of
// lifecycle.Manager.Destroy.
func (o *Ops) Destroy(ctx context.Context, key binding.Key, request rules.Teardown) error {
	t, err := o.markTeardown(ctx, key, request)
	if err != nil {
		return err
	}
	return o.finishTeardown(ctx, t)
}

func (o *Ops) markTeardown(ctx context.Context, key binding.Key, request rules.Teardown) (*teardown, error) {
	o.failedSetUps.clear(key)
	request.DrainTimeout = o.cfg.DrainTimeout
	began := o.records.Now()
	first, err := o.records.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	var tell rules.Listeners
	if request.GivesUpFiles(&first) {
		if tell, err = o.records.Listeners(ctx, o.has); err != nil {
			return nil, err
		}
		tell.At = began
	}
	claim := o.records.NewClaim(rules.Ref{Key: key})
	marked, err := o.records.ApplyTo(ctx, first, rules.MarkTeardown(claim.Term, request, first, tell))
	if err != nil {
		_, _ = claim.Release(ctx) // in case the write landed
		return nil, err
	}
	return &teardown{Teardown: request, claim: claim, first: first, marked: marked.Record, interrupted: marked.Outcome == rules.Interrupted}, nil
}

func (o *Ops) finishTeardown(ctx context.Context, t *teardown) error {
	targets := t.Marked(&t.first, &t.marked)
	isTarget := func(e binding.Entry) bool { return e.State == binding.Deleting && slices.Contains(targets, e.Token) }

	// Losing the claim, to a second destroy, stops nothing here: the marks are final.
	_, stop := t.claim.Keep(ctx, t.marked, rules.RenewEvery)
	failures := make([]error, 1+len(t.marked.Entries))
	if t.interrupted {
		letWaitersSee(ctx)
	}
	if o.has.MustDiscard(&t.marked) {
		failures[0] = o.discard(ctx, t.marked)
	}
	var deletes sync.WaitGroup
	for i, e := range t.marked.Entries {
		if isTarget(e) {
			deletes.Go(func() { failures[1+i] = o.drainAndDelete(ctx, t, e) })
		}
	}
	deletes.Wait()
	stop()

	failure := pending(errors.Join(failures...))
	changed := t.SparedNewer(&t.first, &t.marked)
	if last, err := t.claim.Release(ctx); err == nil {
		changed = changed || t.SparedNewer(&t.first, &last)
		if last.Discard == nil && !slices.ContainsFunc(last.Entries, isTarget) {
			failure = nil // somebody else finished it
		}
	}
	if changed {
		return errors.Join(rules.ErrBindingChanged, failure)
	}
	return failure
}

// letWaitersSee keeps a destroy that interrupted another operation on record for a moment. Callers in other
// processes were waiting for that operation, and would take a record that has gone for a new session.
func letWaitersSee(ctx context.Context) { _ = wait.Sleep(ctx, 2*longestPoll) }

func (o *Ops) drainAndDelete(ctx context.Context, t *teardown, e binding.Entry) error {
	key := t.marked.Key
	if !t.Force {
		drained, err := o.awaitDrain(ctx, key, e)
		if drained == nil {
			return err
		}
		e = *drained
	}
	if t.paced {
		return o.deletePaced(ctx, key, e)
	}
	return o.deleteIn(ctx, key, e)
}

// awaitDrain waits until no lease on an entry can be at work, and returns the entry as it then stands,
// or nil if it has left the record.
func (o *Ops) awaitDrain(ctx context.Context, key binding.Key, seen binding.Entry) (*binding.Entry, error) {
	e := &seen
	for tries := 1; e != nil && !rules.Drained(e, o.records.Now()); tries++ {
		if err := wait.Sleep(ctx, wait.BackOff(2*time.Millisecond, longestPoll, tries)); err != nil {
			return nil, err
		}
		b, err := o.records.Read(ctx, key)
		if err != nil {
			return nil, err
		}
		e = b.Entry(seen.Token)
	}
	return e, nil
}

// discard tells the Discard hook of the request on b, and takes the request off the record.
func (o *Ops) discard(ctx context.Context, b binding.Binding) error {
	d := Discarding{Key: b.Key, At: b.Discard.At, Destroyed: slices.Clone(b.Discard.Tokens), Final: b.Discard.Final}
	if current := b.Current(); current != nil {
		d.Keep = []binding.Token{current.Token}
	}
	if err := o.cfg.Hooks.Discard(ctx, d); err != nil {
		o.reportFailure(rules.StepDiscard, b.Key, &binding.Entry{Reason: binding.ReasonDestroyed}, err)
		return err
	}
	_, err := o.records.Apply(ctx, b.Key, rules.ClearDiscard(*b.Discard))
	return err
}
