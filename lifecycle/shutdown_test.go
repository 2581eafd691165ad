package lifecycle_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// shutDown starts a shutdown, and returns a function that reports whether it has returned nil.
func (n *node) shutDown() (finished func() bool) {
	var done atomic.Bool
	n.w.background(func() error {
		done.Store(n.Shutdown(n.w.ctx) == nil)
		return nil
	})
	return func() bool {
		n.w.pass(0)
		return done.Load()
	}
}

func TestShutdownLetsATurnFinish(t *testing.T) {
	onBothStores(t, func(w *world) {
		w.cloud.Configure(sleepy)
		n := w.start(policy(lifecycle.Policy{SuspendAfter: time.Minute}))
		lease := n.acquire(chat)
		command := w.background(func() error { return Err(lease.Run(w.ctx, "sleep", "20m")) })
		finished := n.shutDown()
		for _, err := range []error{n.tryAcquire(chat), n.tryAcquire(other), Err(n.Open(w.ctx, chat, lease.Token())), sweepOnce(w.ctx, n)} {
			Is(w, err, lifecycle.ErrClosed)
		}
		w.start().sweepFor(19 * time.Minute)
		OK(w, command())

		// The turn can still do all that it could.
		w.cloud.SetState(lease.ID(), providers.Suspended)
		OK(w, lease.MkdirAll(w.ctx, "out"))
		OK(w, errors.Join(Err(n.Status(w.ctx, chat)), n.Destroy(w.ctx, other)))
		Equal(w, "finished with a lease out", finished(), false)
		lease.Release()
		Equal(w, "finished", finished(), true)
		Equal(w, "holds", len(w.record(chat).Entries[0].Holds), 0)
		Is(w, n.Destroy(w.ctx, chat), lifecycle.ErrClosed)
	})
}

func TestShutdownLetsACreationFinish(t *testing.T) {
	for _, callerWaits := range []time.Duration{time.Second, time.Hour} {
		inWorld(t, func(w *world) {
			n, open := w.start(), w.gate(fake.OpCreate, false)
			acquired := w.background(func() error { return n.acquireWithin(callerWaits) })
			finished := n.shutDown()
			w.pass(2 * time.Minute)
			Equal(w, "finished during the creation", finished(), false)
			open()
			Equal(w, "the caller got its lease", acquired() == nil, callerWaits == time.Hour)
			Equal(w, "finished", finished(), true)
			w.wantStates(chat, binding.Ready)
		})
	}
}

func TestShutdownLetsSavesFinishAndStartsNoMore(t *testing.T) {
	inWorld(t, func(w *world) {
		var saves atomic.Int32
		slowSave := saveHook(func(lifecycle.Saving) error {
			time.Sleep(2 * time.Minute)
			saves.Add(1)
			return nil
		})
		n := w.start(slowSave, func(c *lifecycle.Config) { c.Environments[1].Policy.PerTurn = true })
		n.turn(chat)
		w.pass(16 * time.Minute)
		n.turn(session(1))
		stopped := w.background(func() error {
			n.Run(w.ctx)
			return nil
		})
		turn := n.acquire(other, lifecycle.InEnvironment("spare"))
		finished := n.shutDown()
		w.pass(20 * time.Minute)
		OK(w, stopped())
		turn.Release()
		Equal(w, "finished during the turn's save", finished(), false)
		w.pass(2 * time.Minute)
		Equal(w, "finished", finished(), true)
		Equal(w, "saves", saves.Load(), 2)
		w.wantStates(chat, binding.Suspended)
		w.wantStates(other)
		w.wantStates(session(1), binding.Ready)
	})
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		lease := n.acquire(chat)
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		Is(w, n.Shutdown(ctx), context.DeadlineExceeded)
		Is(w, context.Cause(lease.Context()), lifecycle.ErrClosed)
		OK(w, n.Close(w.ctx))
		Equal(w, "holds", len(w.record(chat).Entries[0].Holds), 0)
		OK(w, n.Shutdown(w.ctx))
	})
}

func TestCloseCutsAShutdownShort(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		lease, finished := n.acquire(chat), n.shutDown()
		OK(w, n.Close(w.ctx))
		Is(w, context.Cause(lease.Context()), lifecycle.ErrClosed)
		Equal(w, "finished", finished(), true)
	})
}
