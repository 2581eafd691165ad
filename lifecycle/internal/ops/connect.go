package ops

import (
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

// connection is how connecting to an existing sandbox ended. With no handle, no loss and no error, the
// sandbox is being deleted.
type connection struct {
	record binding.Binding
	handle *remote.Handle
	origin Origin
	lost   *loss
	// mayRun means that the sandbox is the entry's own, and may be running, even after an error.
	mayRun bool
}

// connect checks an existing sandbox, wakes it if need be, and opens a handle on it. The caller has a hold
// or a claim on it.
func (o *Ops) connect(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (connection, error) {
	seen, err := o.remote.Examine(ctx, env, &e)
	if err != nil || seen.Missing() {
		return connection{lost: lossIn(seen)}, err
	}
	// Without a hold a suspend may come next, and a Connect that lands after it is a wake too.
	var wake string
	if seen.NeedsWake() || len(e.Holds) == 0 {
		wake = random.Hex(8)
		if marked, err := o.records.Apply(ctx, b.Key, rules.BeginWake(e.Token, wake)); err != nil || marked.Outcome == rules.Stale {
			return connection{}, err
		}
	}

	handle, err := o.remote.Connect(ctx, env, &e)
	if err != nil {
		return o.failConnect(ctx, env, b.Key, e, wake, seen.NeedsWake(), err)
	}
	conn := connection{record: b, handle: handle, origin: Reused, mayRun: true}
	woken := seen.NeedsWake() || e.State == binding.Suspended
	if !woken && wake == "" && e.Reason != binding.ReasonLost {
		return conn, nil
	}

	finished, err := o.records.Apply(ctx, b.Key, rules.FinishWake(e.Token, wake))
	switch {
	case err != nil:
		return connection{mayRun: true}, err
	case finished.Outcome == rules.Found:
		o.report(eventFound, b.Key, finished.Record.Entry(e.Token))
	case woken:
		o.report(eventWoken, b.Key, &e)
	}
	conn.record, conn.origin = finished.Record, Woken
	return conn, nil
}

// failConnect records what became of the wake, if there was one, and finds out what a "not found" means.
func (o *Ops) failConnect(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry, wake string, asleep bool, cause error) (connection, error) {
	refused := providers.NoEffect(cause)
	if wake != "" || !refused {
		rule := rules.DoubtWake(e.Token)
		if refused {
			rule = rules.CancelWake(e, wake)
		}
		recording, cancel := records.Afterwards(ctx)
		defer cancel()
		_, _ = o.records.Apply(recording, key, rule) // or the mark alone has the sweep stop it
	}
	if !errors.Is(cause, providers.ErrNotFound) {
		return connection{mayRun: !refused || !asleep}, cause
	}
	seen, err := o.remote.Examine(ctx, env, &e)
	if err != nil || seen.Missing() {
		return connection{lost: lossIn(seen)}, err
	}
	return connection{mayRun: true}, fmt.Errorf("%w: the sandbox was not found on connecting, and then was", providers.ErrUnavailable)
}
