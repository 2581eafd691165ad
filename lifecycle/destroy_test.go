package lifecycle_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

func halfRead(w *world, n *node) (*lifecycle.Lease, io.Reader) {
	lease := n.acquire(chat)
	OK(w, lease.WriteFile(w.ctx, "big", make([]byte, 1000), 0o644))
	file := Must(lease.Open(w.ctx, "big"))(w)
	Must(io.ReadFull(file, make([]byte, 500)))(w)
	return lease, file
}

func TestDestroyWaitsForADownload(t *testing.T) {
	onBothStores(t, func(w *world) {
		a, b := w.start(), w.start()
		lease, file := halfRead(w, a)
		first := w.background(func() error { return b.Destroy(w.ctx, chat) })
		second := w.background(func() error { return b.Destroy(w.ctx, chat) })
		Is(w, a.tryAcquire(chat), lifecycle.ErrDestroying)
		w.pass(29 * time.Second)
		Equal(w, "the rest", len(Must(io.ReadAll(file))(w)), 500)
		lease.Release()
		OK(w, errors.Join(first(), second()))
		w.wantLive()
		Is(w, Err(w.store.Get(w.ctx, chat)), binding.ErrNotFound)
		Equal(w, "origin", a.turn(chat).Origin(), lifecycle.Created)
	})
}

func TestDownloadPastTheDrainDeadlineFails(t *testing.T) {
	onBothStores(t, func(w *world) {
		_, file := halfRead(w, w.start())
		OK(w, w.start().Destroy(w.ctx, chat))
		Is(w, Err(io.ReadAll(file)), lifecycle.ErrLeaseEnded, lifecycle.ErrDestroying)
		w.wantLive()
	})
}

func TestDestroyOutlastsADeadHolder(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start()
		a.acquire(chat)
		a.crash()
		OK(w, w.start().Destroy(w.ctx, chat))
		w.wantLive()
	})
}

func TestNewerSandboxSurvivesADestroy(t *testing.T) {
	// The binding changes before the destroy marks it, and then after.
	for _, call := range []string{"store.Put", "provider.Delete"} {
		onBothStores(t, func(w *world) {
			a, b := w.start(), w.start()
			b.turn(chat)
			var newer *lifecycle.Lease
			a.before(call, func() {
				OK(w, b.Destroy(w.ctx, chat))
				newer = b.turn(chat)
			})
			err := a.Destroy(w.ctx, chat)
			Is(w, err, lifecycle.ErrBindingChanged)
			Equal(w, "pending", errors.Is(err, lifecycle.ErrPending), false)
			w.wantLive(newer.ID())
			a.wantWork(newer)
		})
	}
}

func TestDestroyRetriesAConflictOverBookkeeping(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start(), w.start()
		b.turn(chat)
		a.before("store.Put", func() { b.turn(chat) })
		OK(w, a.Destroy(w.ctx, chat))
		w.wantLive()
	})
}

func TestDestroyByTokenSparesItsSuccessor(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		old := n.turn(chat)
		OK(w, n.Destroy(w.ctx, chat, lifecycle.OnlyToken(old.Token())))
		newer := n.turn(chat)
		Is(w, n.Destroy(w.ctx, chat, lifecycle.OnlyToken(old.Token())), lifecycle.ErrBindingChanged)
		Is(w, n.Destroy(w.ctx, chat, lifecycle.OnlyToken("")), lifecycle.ErrBindingChanged)
		n.wantWork(newer)
	})
}

func TestDestroyOfNothingOrOfWhatIsGone(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		OK(w, n.Destroy(w.ctx, chat))
		w.cloud.Remove(n.turn(chat).ID())
		OK(w, n.Destroy(w.ctx, chat))
		w.wantStates(chat)
	})
}

func TestForcedDestroyDoesNotWait(t *testing.T) {
	inWorld(t, func(w *world) {
		lease, began := w.start().acquire(chat), time.Now()
		OK(w, w.start().Destroy(w.ctx, chat, lifecycle.Force()))
		Equal(w, "fake time taken", time.Since(began), 0)
		w.wantLive()
		w.pass(10 * time.Second)
		Is(w, context.Cause(lease.Context()), lifecycle.ErrDestroying)
	})
}

func TestDestroyDuringCreateFailsTheAcquire(t *testing.T) {
	inWorld(t, func(w *world) {
		n, open := w.start(), w.gate(fake.OpCreate, false)
		wait := w.background(func() error { return n.tryAcquire(chat) })
		Is(w, n.Destroy(w.ctx, chat), lifecycle.ErrPending)
		open()
		Is(w, wait(), lifecycle.ErrDestroying)
		w.wantLive()
		w.wantStates(chat)
	})
}

func TestAcquireAfterADestroyDoesNotShareItsFailure(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		w.gate(fake.OpConnect, false)
		doomed := w.background(func() error { return n.tryAcquire(chat) })
		OK(w, n.Destroy(w.ctx, chat))
		w.wantLive(n.turn(chat).ID())
		Is(w, doomed(), lifecycle.ErrDestroying)
	})
}

func TestAcquireFromBeforeADestroyDoesNotOutliveIt(t *testing.T) {
	for name, c := range map[string]struct {
		existing bool
		op       fake.Op
		delay    time.Duration
	}{
		"slow create":      {false, fake.OpCreate, time.Second},
		"very slow create": {false, fake.OpCreate, 5 * time.Minute},
		"first connect":    {false, fake.OpConnect, time.Second},
		"existing sandbox": {true, fake.OpInspect, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				if c.existing {
					w.start().turn(chat)
				}
				a, open := w.start(), w.gate(c.op, !c.existing)
				waits := []func() error{w.background(func() error {
					return a.tryAcquire(chat)
				}), w.background(func() error { return a.tryAcquire(chat) })}
				if !c.existing {
					elsewhere := w.start()
					waits = append(waits, w.background(func() error { return elsewhere.tryAcquire(chat) }))
				}
				w.pass(2100 * time.Millisecond)
				destroyErr := w.start().Destroy(w.ctx, chat, lifecycle.Force())
				if !c.existing {
					OK(w, destroyErr)
				}
				w.pass(c.delay)
				open()
				for _, wait := range waits {
					Is(w, wait(), lifecycle.ErrDestroying)
				}
				w.wantLive()
			})
		})
	}
}

func TestAcquireAfterADestroyWaitsForNoOlderOne(t *testing.T) {
	inWorld(t, func(w *world) {
		n, open := w.start(), w.gate(fake.OpCreate, true)
		doomed := w.background(func() error { return n.tryAcquire(chat) })
		OK(w, n.Destroy(w.ctx, chat))
		OK(w, n.acquireWithin(time.Second))
		open()
		Is(w, doomed(), lifecycle.ErrDestroying)
	})
}

func TestAcquireOfASandboxNearItsEndDoesNotOutliveADestroy(t *testing.T) {
	for _, setUp := range []func(w *world){
		func(w *world) { w.start(perTurn).acquire(chat) },
		func(w *world) {
			w.start().turn(chat)
			w.pass(8 * day)
		},
	} {
		inWorld(t, func(w *world) {
			setUp(w)
			n, open := w.start(), w.gate(fake.OpInspect, false)
			wait := w.background(func() error { return n.tryAcquire(chat) })
			_ = w.start().Destroy(w.ctx, chat, lifecycle.Force()) // pending, if a wake is in flight
			open()
			Is(w, wait(), lifecycle.ErrDestroying)
			w.wantLive()
		})
	}
}

func TestWaiterHearsOfADestroyThatTheCreatorFinishes(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start(
			hooks(
				lifecycle.Hooks{
					Prepare: func(ctx context.Context, _ *lifecycle.Preparation) error { return hang(ctx) },
				},
			),
		)
		b := w.start()
		creator := w.background(func() error { return a.tryAcquire(chat) })
		waiter := w.background(func() error { return b.tryAcquire(chat) })
		w.pass(2100 * time.Millisecond)
		OK(w, a.Destroy(w.ctx, chat))
		Is(w, creator(), lifecycle.ErrDestroying)
		Is(w, waiter(), lifecycle.ErrDestroying)
	})
}

func TestCallerThatSharedACreationDoesNotOutliveADestroy(t *testing.T) {
	inWorld(t, func(w *world) {
		n, open := w.start(), w.gate(fake.OpCreate, false)
		creator := w.background(func() error { return n.tryAcquire(chat) })
		sharer := w.background(func() error { return n.tryAcquire(chat) })
		n.delayEach("store.Get", 4*time.Second) // so the destroy is over before the sharer reads again
		open()
		OK(w, creator())
		OK(w, w.start().Destroy(w.ctx, chat, lifecycle.Force()))
		Is(w, sharer(), lifecycle.ErrDestroying)
		w.wantLive()
	})
}
