package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

func (n *node) keepAwake(d time.Duration) (id string) {
	n.w.Helper()
	lease := n.acquire(chat)
	defer lease.Release()
	OK(n.w, lease.KeepAwake(n.w.ctx, d))
	return lease.ID()
}

func shortProviderTimer(c *lifecycle.Config) {
	c.Environments[0].Spec.IdleTimeout = 10 * time.Minute
	c.Environments[0].Policy.SuspendAfter = 5 * time.Minute
}

func TestKeepAwakeOutlastsItsManagerAndTheProvidersTimer(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start(shortProviderTimer)
		id, until := first.keepAwake(time.Hour), time.Now().Add(time.Hour)
		OK(w, first.Shutdown(w.ctx))
		next := w.start(shortProviderTimer)
		next.sweepFor(58 * time.Minute)
		Equal(w, "near its end", w.stateOf(id), providers.Running)
		current, _ := Must(next.Status(w.ctx, chat))(w).Current()
		Equal(w, "until when", current.AwakeUntil.Sub(until).Abs() < 10*time.Second, true)
		next.sweepFor(3 * time.Minute)
		w.wantStates(chat, binding.Suspended)
	})
}

func TestKeepAwakeDelaysNothing(t *testing.T) {
	for name, do := range map[string]func(w *world, n *node) error{
		"a turn":    func(_ *world, n *node) error { return n.tryAcquire(chat, exclusive) },
		"a suspend": func(w *world, n *node) error { return n.Suspend(w.ctx, chat) },
		"a destroy": func(w *world, n *node) error { return n.Destroy(w.ctx, chat) },
		"a move":    func(w *world, n *node) error { return n.Move(w.ctx, chat, "spare", copyWork) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				n := w.start()
				n.turn(chat)
				id := n.keepAwake(time.Hour)
				w.pass(time.Minute)
				began := time.Now()
				OK(w, do(w, w.start()))
				Equal(w, "whether it waited", time.Since(began) > 10*time.Second, false)
				n.sweepFor(30 * time.Minute)
				Equal(w, "whether it still runs", w.stateOf(id) == providers.Running, name == "a turn")
			})
		})
	}
}

func TestKeepAwakeIsBoundedAndCanBeEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(policy(lifecycle.Policy{MaxKeepAwake: 3 * time.Hour}))
		lease := n.acquire(chat)
		Mentions(w, lease.KeepAwake(w.ctx, 4*time.Hour), "MaxKeepAwake")
		Is(w, lease.KeepAwake(w.ctx, -1), providers.ErrInvalid)
		OK(w, lease.KeepAwake(w.ctx, 3*time.Hour))
		OK(w, lease.KeepAwake(w.ctx, 0))
		lease.Release()
		Is(w, lease.KeepAwake(w.ctx, time.Minute), lifecycle.ErrLeaseEnded)
		n.sweepFor(20 * time.Minute)
		w.wantStates(chat, binding.Suspended)

		lease = w.start(policy(lifecycle.Policy{PerTurn: true})).acquire(other)
		defer lease.Release()
		Mentions(w, lease.KeepAwake(w.ctx, time.Minute), "PerTurn")
	})
}

func TestDrainingTellsOfWhatWaitsForALease(t *testing.T) {
	for name, do := range map[string]func(ctx context.Context, n, another *node) error{
		"another's suspend": func(ctx context.Context, _, another *node) error { return another.Suspend(ctx, chat) },
		"a destroy":         func(ctx context.Context, n, _ *node) error { return n.Destroy(ctx, chat) },
		"a shutdown":        func(ctx context.Context, n, _ *node) error { return n.Shutdown(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				n, another := w.start(), w.start()
				lease := n.acquire(chat, passive)
				select {
				case <-lease.Draining():
					w.Fatal("nothing waits yet")
				case <-time.After(time.Minute):
				}
				wait := w.background(func() error { return do(w.ctx, n, another) })
				<-lease.Draining()
				OK(w, lease.Context().Err())
				lease.Release()
				OK(w, wait())
			})
		})
	}
}

func TestNoNewSessionOnlyReplaces(t *testing.T) {
	inWorld(t, func(w *world) {
		n, existing := w.start(), lifecycle.NoNewSession()
		Is(w, n.tryAcquire(chat, existing), lifecycle.ErrNoSandbox)
		w.cloud.Remove(n.turn(chat).ID())
		w.pass(time.Hour)
		Equal(w, "after a loss", n.turn(chat, existing).Origin(), lifecycle.Replaced)
		OK(w, n.Destroy(w.ctx, chat))
		Is(w, n.tryAcquire(chat, existing), lifecycle.ErrNoSandbox)
	})
}
