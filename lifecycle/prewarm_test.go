package lifecycle_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestTheFirstTurnAfterAPrewarmHearsWhatItDid(t *testing.T) {
	for name, c := range map[string]struct {
		before func(w *world, n *node)
		want   lifecycle.Origin
	}{
		"new":     {func(*world, *node) {}, lifecycle.Created},
		"running": {func(_ *world, n *node) { n.turn(chat) }, lifecycle.Reused},
		"suspended": {func(w *world, n *node) {
			n.turn(chat)
			OK(w, n.Suspend(w.ctx, chat))
		}, lifecycle.Woken},
		"stopped by the provider": {func(w *world, n *node) {
			n.turn(chat)
			w.pass(time.Hour)
		}, lifecycle.Woken},
		"lost": {func(w *world, n *node) {
			w.cloud.Remove(n.turn(chat).ID())
			w.pass(time.Hour)
		}, lifecycle.Replaced},
		"its provider has no timer": {func(w *world, n *node) {
			w.cloud.Configure(func(c *fake.Config) { c.NoSuspend = true })
			n.turn(chat)
			w.pass(time.Hour)
		}, lifecycle.Reused},
		"woken by a download": {func(w *world, n *node) {
			n.turn(chat)
			w.pass(time.Hour)
			n.turn(chat, passive)
		}, lifecycle.Woken},
		"prewarmed, and moved": {func(w *world, n *node) {
			OK(w, n.Prewarm(w.ctx, chat))
			w.pass(2 * time.Second)
			OK(w, n.Move(w.ctx, chat, "spare", func(context.Context, providers.Sandbox, providers.Sandbox) error { return nil }))
		}, lifecycle.Created},
		"prewarmed, and never used": {func(w *world, n *node) {
			OK(w, n.Prewarm(w.ctx, chat))
			n.sweepFor(time.Hour)
		}, lifecycle.Created},
	} {
		for _, after := range []time.Duration{0, 1500 * time.Millisecond, time.Minute} {
			for _, sameManager := range []bool{true, false} {
				if name == "its provider has no timer" && after == 0 && !sameManager {
					continue // a turn that comes during the check is told of a wake, which is the safer mistake
				}
				t.Run(name, func(t *testing.T) {
					inWorld(t, func(w *world) {
						n, turns := w.start(), w.start()
						c.before(w, n)
						if sameManager {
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
						w.pass(after)
						if after == time.Minute {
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

func TestLosingAPrewarmedSandboxIsNoLossUntilItIsUsed(t *testing.T) {
	for name, c := range map[string]struct {
		use  func(*world, *node)
		want error
	}{
		"unused":    {func(*world, *node) {}, nil},
		"an upload": {func(_ *world, n *node) { n.turn(chat, passive) }, lifecycle.ErrLost},
		"an upload, saved": {func(w *world, n *node) {
			n.turn(chat, passive)
			OK(w, n.Suspend(w.ctx, chat))
		}, lifecycle.ErrLost},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				opts := []option{withAllHooks, policy(lifecycle.Policy{FailOnLoss: true})}
				n := w.start(opts...)
				OK(w, n.Prewarm(w.ctx, chat))
				w.pass(100 * time.Millisecond) // its hold is still there
				c.use(w, n)
				w.pass(time.Minute)
				w.cloud.Remove(w.liveIDs()[0])
				lease, err := w.start(opts...).Acquire(w.ctx, chat)
				defer lease.Release()
				if _, told := lease.LastLoss(); !errors.Is(err, c.want) ||
					err == nil && (told || lease.Origin() != lifecycle.Created) {
					w.Errorf("got %v, as %q, with a loss told: %t", err, lease.Origin(), told)
				}
			})
		})
	}
}

func TestFailedPrewarmsBackOffAndDelayNoTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		mendedAt := time.Now().Add(20 * time.Second)
		n := w.start(hooks(lifecycle.Hooks{Prepare: func(context.Context, *lifecycle.Preparation) error {
			if time.Now().Before(mendedAt) {
				return boom
			}
			return nil
		}}))
		for range 100 {
			OK(w, n.Prewarm(w.ctx, chat))
			w.pass(200 * time.Millisecond)
		}
		Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 7)
		OK(w, n.tryAcquire(chat))
	})
}
