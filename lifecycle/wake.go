package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// wake is one call to the provider's Connect, which may start a sandbox. Even one to a running sandbox is marked on the
// record first: if it gets no answer it may land after a later suspend, and its manager may be unable to say so.
type wake struct {
	m      *Manager
	env    *envs.Env
	record binding.Binding
	entry  binding.Entry
	// id names its mark on the record.
	id string
	// wasStopped means that the sandbox is known to have been stopped.
	wasStopped bool

	// These are the result of the call.
	handle *remote.Handle
	err    error
}

// mayBeStopped reports whether a sandbox that seems to be running may not be: a suspend may overtake the connect, or
// the sandbox has not been seen running in this run.
func (w *wake) mayBeStopped() bool {
	return !rules.HeldAgainstSuspend(&w.entry, w.m.records.Now()) || rules.HasUnconfirmedRun(&w.entry)
}

// mark puts the wake on record, or renews it. It reports false with no error if the record no longer allows a wake.
func (w *wake) mark(ctx context.Context) (marked bool, _ error) {
	w.id = cmp.Or(w.id, random.Hex(8))
	result, err := w.m.records.ApplyTo(ctx, w.record, rules.BeginWake(w.entry.Token, w.id, w.slots()))
	if result.Outcome == rules.Stale {
		return false, nil
	}
	return err == nil, err
}

// notMarked returns the connection that ends with a wake which could not be marked.
func notMarked(err error) connection {
	if err != nil {
		return connection{state: unreached}
	}
	return connection{state: recordChanged}
}

// slots returns those that the wake relies on, which are none unless it is a user's.
func (w *wake) slots() binding.Slots {
	if rules.IsHeld(&w.entry) && !rules.AnyPending(w.entry.Slots) {
		return w.entry.Slots
	}
	return binding.Slots{}
}

func (w *wake) connect(ctx context.Context) {
	w.handle, w.err = w.m.remote.Connect(ctx, w.env, &w.entry)
}

var errFoundAfterConnect = fmt.Errorf("%w: the sandbox was not found on connecting, and then was",
	providers.ErrUnavailable)

// finish records and reports the result of the call, on a sandbox that was observed.
func (w *wake) finish(ctx context.Context) (connection, error) {
	recorded, err := w.recordOutcome(ctx)
	switch {
	case errors.Is(w.err, providers.ErrNotFound):
		seen, err := w.m.remote.Observe(ctx, w.env, &w.entry)
		if err != nil || seen.Missing() {
			return notConnected(seen), err
		}
		return connection{state: maybeRunning}, errFoundAfterConnect
	case w.wasStopped && providers.NoEffect(w.err):
		return connection{state: unreached}, w.err
	case w.err != nil || err != nil:
		return connection{state: maybeRunning}, cmp.Or(w.err, err)
	}

	b, err := w.m.noteBoot(ctx, recorded.Record, w.entry.Token, w.handle.Boot())
	if err != nil {
		return connection{state: maybeRunning}, err
	}
	conn := connection{state: connected, record: b, handle: w.handle, origin: Woken}
	switch {
	case recorded.Outcome == rules.Found:
		w.m.report(EventFound, w.record.Key, recorded.Record.Entry(w.entry.Token))
	case w.wasStopped || w.entry.State == binding.Suspended:
		w.m.report(EventWoken, w.record.Key, &w.entry)
	default:
		conn.origin = Reused
	}
	return conn, nil
}

// recordOutcome takes the mark off, unless the call may yet land. If that write fails, the mark makes a sweep stop
// the sandbox.
func (w *wake) recordOutcome(ctx context.Context) (records.Result, error) {
	rule := w.outcomeRule()

	if w.wasStopped {
		rule = rules.WithObservedState(w.entry, false, rule)
	}
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	return w.m.records.Apply(ctx, w.record.Key, rule)
}

// outcomeRule returns the rule that records the call's result.
func (w *wake) outcomeRule() rules.Rule {
	switch {
	case w.err == nil:
		return rules.FinishWake(w.entry.Token, w.id)
	case providers.NoEffect(w.err):
		return rules.CancelWake(w.entry, w.id)
	}
	return rules.RecordUncertainWake(w.entry.Token)
}
