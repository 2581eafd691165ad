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
	beingDeleted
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

// connect checks an existing sandbox, wakes it if need be, and opens a handle on it. The caller has a hold
// or a claim on it.
func (o *Ops) connect(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (connection, error) {
	seen, err := o.remote.Examine(ctx, env, &e)
	if err != nil || seen.Missing() {
		return examined(seen), err
	}
	// Without a hold a suspend may come next, and a Connect that lands after it is a wake too.
	var wake string
	if seen.NeedsWake() || len(e.Holds) == 0 {
		wake = random.Hex(8)
		switch marked, err := o.records.Apply(ctx, b.Key, rules.BeginWake(e.Token, wake)); {
		case err != nil:
			return connection{state: unreached}, err
		case marked.Outcome == rules.Stale:
			return connection{state: beingDeleted}, nil
		}
	}

	handle, err := o.remote.Connect(ctx, env, &e)
	if err != nil {
		return o.failConnect(ctx, env, b.Key, e, wake, seen.NeedsWake(), err)
	}
	conn := connection{state: connected, record: b, handle: handle, origin: Reused}
	woken := seen.NeedsWake() || e.State == binding.Suspended
	if !woken && wake == "" && e.Reason != binding.ReasonLost {
		return conn, nil
	}

	finished, err := o.records.Apply(ctx, b.Key, rules.FinishWake(e.Token, wake))
	switch {
	case err != nil:
		return connection{state: maybeRunning}, err
	case finished.Outcome == rules.Found:
		o.report(eventFound, b.Key, finished.Record.Entry(e.Token))
	case woken:
		o.report(eventWoken, b.Key, &e)
	}
	if conn.record = finished.Record; woken || e.Reason == binding.ReasonLost {
		conn.origin = Woken
	}
	return conn, nil
}

// failConnect records what became of the wake, if there was one, and finds out what a "not found" means.
func (o *Ops) failConnect(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry, wake string, asleep bool, cause error) (connection, error) {
	noEffect := providers.NoEffect(cause)
	if wake != "" || !noEffect {
		rule := rules.DoubtWake(e.Token)
		if noEffect {
			rule = rules.CancelWake(e, wake)
		}
		recording, cancel := records.Afterwards(ctx)
		defer cancel()
		_, _ = o.records.Apply(recording, key, rule) // or the mark alone has the sweep stop it
	}
	switch {
	case errors.Is(cause, providers.ErrNotFound):
	case noEffect && asleep:
		return connection{state: unreached}, cause
	default:
		return connection{state: maybeRunning}, cause
	}
	seen, err := o.remote.Examine(ctx, env, &e)
	if err != nil || seen.Missing() {
		return examined(seen), err
	}
	return connection{state: maybeRunning}, fmt.Errorf("%w: the sandbox was not found on connecting, and then was", providers.ErrUnavailable)
}
