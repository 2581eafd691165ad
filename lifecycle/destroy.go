package lifecycle

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Destroy deletes the session's sandboxes, retained ones included, and does not run the Save hook.
// It refuses new leases at once, and waits up to [Config.DrainTimeout] for those in any process.
//
// Nil means that they are confirmed gone, or that there were none. [ErrPending] means that the deletes
// are on record and a sweep will finish them; the session can be acquired afresh meanwhile, once any
// Discard hook has succeeded.
// [ErrBindingChanged] means that the session got a newer sandbox, which survives. After any other
// error the request may not be on record: make it again.
func (m *Manager) Destroy(ctx context.Context, key binding.Key, opts ...DestroyOption) error {
	o := newDestroyOptions(opts)
	return m.operateOn(ctx, "destroy", key, func(ctx context.Context) error {
		if o.keepClosed {
			return errKeepClosed
		}
		return m.destroy(ctx, key, rules.Teardown{Reason: binding.ReasonDestroyed, Force: o.force, Only: o.only})
	})
}

// End destroys whatever the session has, as [Manager.Destroy] does, and makes Acquire fail with
// [ErrEnded] for a day, so that a late message cannot bring it back.
func (m *Manager) End(ctx context.Context, key binding.Key, opts ...DestroyOption) error {
	o := newDestroyOptions(opts)
	return m.operateOn(ctx, "end", key, func(ctx context.Context) error {
		switch {
		case o.only != "":
			return errOnlyToken
		case o.keepClosed:
			return errKeepClosed
		}
		request := rules.Teardown{Reason: binding.ReasonEnded, Force: o.force, Everything: true, End: true}
		return m.destroy(ctx, key, request)
	})
}

// teardown is a destroy of some or all of one session's sandboxes, once it is on record.
type teardown struct {
	rules.Teardown
	claim *records.Claim
	// first is the first read, and marked is the record with the request on it.
	first  binding.Binding
	marked binding.Binding
	// interrupted means that it overrode another operation.
	interrupted bool
	// paced makes its deletes wait for the provider's rate limit, as a sweep's do.
	paced bool
}

// destroy puts a teardown on record, waits for the leases, and deletes.
func (m *Manager) destroy(ctx context.Context, key binding.Key, request rules.Teardown) error {
	t, err := m.markTeardown(ctx, key, request)
	if err != nil {
		return err
	}
	return m.finishTeardown(ctx, t)
}

func (m *Manager) markTeardown(ctx context.Context, key binding.Key, request rules.Teardown) (*teardown, error) {
	m.failedSetups.clear(key)
	request.DrainTimeout = m.cfg.DrainTimeout
	began := m.records.Now()
	first, err := m.records.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	var listeners rules.Listeners
	if request.GivesUpFiles(&first) {
		listeners, err = m.records.Listeners(ctx, m.has)
		if err != nil {
			return nil, err
		}
		listeners.At = began
	}
	claim := m.records.NewClaim(rules.Ref{Key: key})
	marked, err := m.records.ApplyTo(ctx, first, rules.MarkTeardown(claim.Term, request, first, listeners))
	if err != nil {
		_, _ = claim.Release(ctx) // The write may have landed.
		return nil, err
	}
	return &teardown{
		Teardown:    request,
		claim:       claim,
		first:       first,
		marked:      marked.Record,
		interrupted: marked.Outcome == rules.Interrupted,
	}, nil
}

// finishTeardown runs the Discard hook and the deletes. Its results are those of [Manager.Destroy].
func (m *Manager) finishTeardown(ctx context.Context, t *teardown) error {
	targets := t.Marked(&t.first, &t.marked)
	isTarget := func(e binding.Entry) bool { return e.State == binding.Deleting && slices.Contains(targets, e.Token) }

	// Losing the claim, to a second destroy, stops nothing here: the marks are final.
	_, stop := t.claim.Keep(ctx, t.marked, rules.RenewEvery)
	if t.interrupted {
		letWaitersSee(ctx)
	}
	var discardErr error
	if m.has.MustDiscard(&t.marked) {
		discardErr = m.discard(ctx, t.marked)
	}
	deleteErrs := make([]error, len(t.marked.Entries))
	var deletes sync.WaitGroup
	for i, e := range t.marked.Entries {
		if isTarget(e) {
			deletes.Go(func() { deleteErrs[i] = m.drainAndDelete(ctx, t, e) })
		}
	}
	deletes.Wait()
	stop()

	failure := asPending(errors.Join(discardErr, errors.Join(deleteErrs...)))
	sparedNewer := t.SparedNewer(&t.first, &t.marked)
	if last, err := t.claim.Release(ctx); err == nil {
		sparedNewer = sparedNewer || t.SparedNewer(&t.first, &last)
		if last.Discard == nil && !slices.ContainsFunc(last.Entries, isTarget) {
			failure = nil // Somebody else finished it.
		}
	}
	if sparedNewer {
		return errors.Join(ErrBindingChanged, failure)
	}
	return failure
}

// letWaitersSee keeps a destroy that interrupted another operation on record for a moment. Callers in other
// processes were waiting for that operation, and would mistake a record that has gone for a new session.
func letWaitersSee(ctx context.Context) { _ = wait.Sleep(ctx, 2*maxPollInterval) }

func (m *Manager) drainAndDelete(ctx context.Context, t *teardown, e binding.Entry) error {
	key := t.marked.Key
	if !t.Force {
		drained, err := m.awaitDrain(ctx, key, e)
		if drained == nil {
			return err
		}
		e = *drained
	}
	if t.paced {
		return m.deletePaced(ctx, key, e)
	}
	return m.deleteNow(ctx, key, e)
}

// awaitDrain waits until no lease on an entry can be at work, and returns the entry as it then stands,
// or nil if it has left the record.
func (m *Manager) awaitDrain(ctx context.Context, key binding.Key, draining binding.Entry) (*binding.Entry, error) {
	e := &draining
	for tries := 1; e != nil && !rules.Drained(e, m.records.Now()); tries++ {
		if err := drainPause(ctx, tries); err != nil {
			return nil, err
		}
		b, err := m.records.Read(ctx, key)
		if err != nil {
			return nil, err
		}
		e = b.Entry(draining.Token)
	}
	return e, nil
}

// drainPause is pollPause for a caller who waits for leases to end, which is seldom within a millisecond.
func drainPause(ctx context.Context, tries int) error { return pollPause(ctx, tries+1) }
