package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// connection is how connecting to an existing sandbox ended.
type connection struct {
	state connectionState
	// These are set if it is connected.
	record binding.Binding
	handle *remote.Handle
	origin Origin
	// lost is set if it is confirmedLost.
	lost *loss
}

type connectionState int

// The first two come with an error.
const (
	unreached    connectionState = iota // nothing was started, or the sandbox may not be the entry's own
	maybeRunning                        // it is the entry's own, and may be running
	beingDeleted                        // or it has lost its slots: either way, read the record again
	confirmedLost
	connected
)

// examined returns the connection that ends with an examination which failed, or found the sandbox missing.
func examined(seen remote.Sighting) connection {
	if seen.Missing() {
		return connection{state: confirmedLost, lost: lossIn(seen)}
	}
	return connection{state: unreached}
}

// connect checks an existing sandbox, and then wakes it if need be and opens a handle on it. The caller has
// a hold or a claim on it.
func (o *Ops) connect(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (connection, error) {
	seen, err := o.remote.Examine(ctx, env, &e)
	if err != nil || seen.Missing() {
		return examined(seen), err
	}
	return o.connectExamined(ctx, env, b, e, seen)
}

func (o *Ops) connectExamined(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry, seen remote.Sighting) (connection, error) {
	w := &wake{o: o, env: env, record: b, entry: e, stopped: seen.NeedsWake()}
	// If a suspend may come next, a Connect that lands after it is a wake too.
	if w.stopped || !rules.HeldAgainstSuspend(&e, o.records.Now()) || rules.Unconfirmed(&e) {
		if conn, err := w.mark(ctx); err != nil || conn.state == beingDeleted {
			return conn, err
		}
	}
	w.handle, w.err = o.remote.Connect(ctx, env, &e)
	return w.finish(ctx)
}

// connectAtOnce is connect for a user who is waiting. It checks and connects side by side, and gives no handle
// unless both succeed. before is the entry as it was before the caller's hold.
func (o *Ops) connectAtOnce(ctx context.Context, env *envs.Env, b binding.Binding, e, before binding.Entry) (connection, error) {
	switch own, err := o.remote.OwnAccount(ctx, env, &e); {
	case err != nil:
		return connection{state: unreached}, err
	case !own || e.Reason == binding.ReasonLost:
		return o.connect(ctx, env, b, e) // nothing that may be another's is woken unchecked
	}
	w := &wake{o: o, env: env, record: b, entry: e, stopped: e.State == binding.Suspended}
	var headStart time.Duration
	if !rules.MustBeRunning(&before, o.records.Now()) || !rules.HeldAgainstSuspend(&e, o.records.Now()) || rules.Unconfirmed(&e) {
		if !w.stopped {
			headStart = time.Millisecond // so that the check sees whether it was stopped, before the wake hides that
		}
		if conn, err := w.mark(ctx); err != nil || conn.state == beingDeleted {
			return conn, err
		}
	}
	var connecting sync.WaitGroup
	connecting.Go(func() {
		_ = wait.Sleep(ctx, headStart) // if ctx has ended, the call says so
		w.handle, w.err = o.remote.Connect(ctx, env, &e)
	})
	seen, err := o.remote.Examine(ctx, env, &e)
	var marked connection
	if err == nil && !seen.Missing() && seen.NeedsWake() {
		w.stopped = true
		if w.id == "" {
			marked, err = w.mark(ctx)
		}
	}
	connecting.Wait()
	if err != nil || seen.Missing() {
		_, _ = w.recordOutcome(ctx)
		return examined(seen), err
	}
	if errors.Is(w.err, providers.ErrNotFound) && providers.NoEffect(w.err) {
		// The check has just found it, so that was a stray answer.
		switch {
		case marked.state == beingDeleted:
			return marked, nil
		case w.id == "":
			return o.connectExamined(ctx, env, b, e, seen) // which marks the wake if the hold has run out
		}
		w.handle, w.err = o.remote.Connect(ctx, env, &e)
	}
	return w.finish(ctx)
}

// wake is one call to Connect, which may start a sandbox.
type wake struct {
	o      *Ops
	env    *envs.Env
	record binding.Binding
	entry  binding.Entry
	// id names its mark on the record, if it has one.
	id string
	// stopped means that the sandbox is known to have been stopped.
	stopped bool

	handle *remote.Handle
	err    error
}

// mark puts the wake on record. The state of its result matters only if it is beingDeleted.
func (w *wake) mark(ctx context.Context) (connection, error) {
	w.id = random.Hex(8)
	marked, err := w.o.records.ApplyTo(ctx, w.record, rules.BeginWake(w.entry.Token, w.id, w.slots()))
	if marked.Outcome == rules.Stale {
		return connection{state: beingDeleted}, nil
	}
	return connection{state: unreached}, err
}

// slots returns those that the wake relies on, which are none unless it is a user's.
func (w *wake) slots() rules.Slots {
	if slots := rules.SlotsOf(&w.entry); len(w.entry.Holds) > 0 && !slots.Pending() {
		return slots
	}
	return rules.Slots{}
}

// finish records what became of the call on a sandbox that was checked, and reports it.
func (w *wake) finish(ctx context.Context) (connection, error) {
	recorded, err := w.recordOutcome(ctx)
	switch {
	case errors.Is(w.err, providers.ErrNotFound):
		seen, err := w.o.remote.Examine(ctx, w.env, &w.entry)
		if err != nil || seen.Missing() {
			return examined(seen), err
		}
		return connection{state: maybeRunning}, fmt.Errorf("%w: the sandbox was not found on connecting, and then was", providers.ErrUnavailable)
	case w.stopped && providers.NoEffect(w.err):
		return connection{state: unreached}, w.err
	case w.err != nil || err != nil:
		return connection{state: maybeRunning}, cmp.Or(w.err, err)
	}
	b, err := w.o.noteBoot(ctx, recorded.Record, w.entry.Token, w.handle.Boot())
	if err != nil {
		return connection{state: maybeRunning}, err
	}
	conn := connection{state: connected, record: b, handle: w.handle, origin: Woken}
	switch {
	case recorded.Outcome == rules.Found:
		w.o.report(eventFound, w.record.Key, recorded.Record.Entry(w.entry.Token))
	case w.stopped || w.entry.State == binding.Suspended:
		w.o.report(eventWoken, w.record.Key, &w.entry)
	default:
		conn.origin = Reused
	}
	return conn, nil
}

// recordOutcome takes the mark off, unless the call may yet land. If it fails, the mark has the sweep stop the sandbox.
func (w *wake) recordOutcome(ctx context.Context) (records.Result, error) {
	var rule rules.Rule
	switch e := &w.entry; {
	case w.err != nil && !providers.NoEffect(w.err):
		rule = rules.DoubtWake(e.Token)
	case w.err != nil && w.id != "":
		rule = rules.CancelWake(*e, w.id)
	case w.err == nil && (w.id != "" || e.State == binding.Suspended || e.Reason == binding.ReasonLost):
		rule = rules.FinishWake(e.Token, w.id)
	default:
		return records.Result{Record: w.record, Outcome: rules.Unneeded}, nil
	}
	if w.stopped {
		rule = rules.AfterSighting(w.entry, false, rule)
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	return w.o.records.Apply(ctx, w.record.Key, rule)
}
