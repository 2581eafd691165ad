package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestTheFirstTurnAfterAPrewarmHearsWhatItDid(t *testing.T) {
	for name, c := range map[string]struct {
		before func(w *world, n *node)
		want   lifecycle.Origin
	}{
		"new":                     {func(*world, *node) {}, lifecycle.Created},
		"running":                 {func(_ *world, n *node) { n.turn(chat) }, lifecycle.Reused},
		"suspended":               {func(w *world, n *node) { n.turn(chat); OK(w, n.Suspend(w.ctx, chat)) }, lifecycle.Woken},
		"stopped by the provider": {func(w *world, n *node) { n.turn(chat); w.pass(time.Hour) }, lifecycle.Woken},
		"lost":                    {func(w *world, n *node) { w.cloud.Remove(n.turn(chat).ID()); w.pass(time.Hour) }, lifecycle.Replaced},
		"prewarmed, and never used": {func(w *world, n *node) {
			OK(w, n.Prewarm(w.ctx, chat))
			n.sweepFor(time.Hour)
		}, lifecycle.Created},
	} {
		for _, after := range []time.Duration{0, 1500 * time.Millisecond, time.Minute} {
			for _, sameManager := range []bool{true, false} {
				t.Run(name, func(t *testing.T) {
					inWorld(t, func(w *world) {
						n, turns := w.start(), w.start()
						if c.before(w, n); sameManager {
							turns = n
						}
						w.cloud.Configure(func(c *fake.Config) { c.Latency = time.Second })
						ctx, cancel := context.WithCancel(w.ctx)
						began := time.Now()
						for range 3 {
							OK(w, n.Prewarm(ctx, chat))
						}
						cancel()
						Equal(w, "the wait", time.Since(began), 0)
						if w.pass(after); after == time.Minute {
							Equal(w, "running", w.running(), 1)
							Equal(w, "a download's origin", turns.turn(chat, passive).Origin(), lifecycle.Reused)
						}
						Equal(w, "the first turn", turns.turn(chat, exclusive).Origin(), c.want)
						Equal(w, "the next", n.turn(chat).Origin(), lifecycle.Reused)
						Equal(w, "sandboxes", len(w.liveIDs()), 1)
					})
				})
			}
		}
	}
}

func TestATurnAfterAPrewarmCallsNoProvider(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(policy(lifecycle.Policy{PerTurn: true}))
		OK(w, n.Prewarm(w.ctx, chat))
		w.pass(time.Minute)
		calls := w.cloud.Calls(fake.OpAny)
		lease := n.acquire(chat)
		Equal(w, "calls", w.cloud.Calls(fake.OpAny)-calls, 0)
		lease.Release()
		w.pass(2 * time.Second)
		w.wantLive() // its policy began with the turn
	})
}

func TestPrewarmKeepsToItsOptionsAndTheCaps(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(1))
		OK(w, n.Prewarm(w.ctx, chat, lifecycle.ExistingOnly()))
		w.pass(time.Second)
		w.wantLive()
		OK(w, n.Prewarm(w.ctx, chat, lifecycle.InEnvironment("spare")))
		w.pass(time.Second)
		OK(w, n.Prewarm(w.ctx, other))
		w.pass(time.Second)
		Equal(w, "under a cap of one", w.running(), 1)
		Equal(w, "its environment", n.turn(chat).Environment(), "spare")

		Mentions(w, n.Prewarm(w.ctx, chat, exclusive), "only the options")
		Is(w, n.Prewarm(w.ctx, binding.Key{}), binding.ErrInvalidKey)
		OK(w, n.Shutdown(w.ctx))
		Is(w, n.Prewarm(w.ctx, chat), lifecycle.ErrClosed)
	})
}
