package lifecycle_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

var perTurn = policy(lifecycle.Policy{PerTurn: true})

func (n *node) delayEach(kind string, d time.Duration) {
	n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
		if call == kind {
			time.Sleep(d)
		}
		return effect(ctx)
	})
}

func TestTurnsThatDoNotOverlapShareNoSandbox(t *testing.T) {
	onBothStores(t, func(w *world) {
		a, b := w.start(perTurn), w.start(perTurn)
		first := a.acquire(chat)
		a.delayEach("store.Put", 3*time.Second)
		first.Release()
		Equal(w, "origin", b.turn(chat).Origin(), lifecycle.Created)
	})
}

func TestReleaseOfATurnOutlastsNoOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(perTurn)
		lease := n.acquire(chat)
		n.freeze()
		lease.Release()
		Is(w, context.Cause(lease.Context()), lifecycle.ErrLeaseEnded)
		n.thaw()
		n.sweepFor(time.Minute)
		w.wantLive()
	})
}

func TestManagerCutOffAloneKeepsItsTurn(t *testing.T) {
	for name, meanwhile := range map[string]func(w *world, n *node){
		"a sweep": func(*world, *node) {},
		"an overlapping turn": func(w *world, n *node) {
			lease := n.acquire(chat)
			w.pass(time.Minute)
			lease.Release()
		},
		"a later turn": func(w *world, n *node) {
			w.pass(time.Minute)
			Equal(w, "origin", n.turn(chat).Origin(), lifecycle.Created)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.cloud.Configure(sleepy)
				cut, rest := w.start(perTurn), w.start(perTurn)
				lease := cut.acquire(chat)
				command := w.background(func() error {
					defer lease.Release()
					return Err(lease.Run(w.ctx, "sleep", "13m"))
				})
				cut.cutOffFromTheStore()
				meanwhile(w, rest)
				rest.sweepFor(10 * time.Minute)
				cut.setInterceptor(nil)
				OK(w, command())
				rest.sweepFor(10 * time.Minute)
				w.wantLive()
			})
		})
	}
}

func TestTurnOfADeadManagerIsSavedAndEnds(t *testing.T) {
	for _, nextTurn := range []bool{false, true} {
		inWorld(t, func(w *world) {
			var saves atomic.Int32
			save := saveHook(func(s lifecycle.Saving) error {
				if !s.Retained {
					saves.Add(1)
				}
				return nil
			})
			dead, n := w.start(perTurn, save), w.start(perTurn, save)
			dead.acquire(chat)
			dead.crash()
			w.pass(time.Minute)
			if nextTurn {
				lease := n.acquire(chat)
				Equal(w, "saves before the next turn", saves.Swap(0), 1)
				w.wantStates(chat, binding.Retained, binding.Ready)
				lease.Release()
			}
			n.sweepFor(20 * time.Minute)
			Equal(w, "saves", saves.Load(), 1)
			w.wantLive()
		})
	}
}

func takes(d time.Duration) option {
	return hooks(lifecycle.Hooks{Save: func(ctx context.Context, _ lifecycle.Saving) error {
		return wait.Sleep(ctx, d)
	}})
}

func TestOnlyAFailedHookPassesASandboxToTheNextTurn(t *testing.T) {
	for _, op := range []fake.Op{fake.OpInspect, fake.OpConnect} {
		for _, sweeping := range []bool{false, true} {
			inWorld(t, func(w *world) {
				n := w.start(perTurn, takes(45*time.Second))
				w.cloud.Inject(fake.Fault{Op: op, Skip: 1, Times: 1, Err: providers.ErrUnavailable})
				n.turn(chat)
				w.pass(time.Minute)
				if sweeping {
					w.background(func() error { return sweepOnce(w.ctx, n) })
				}
				Equal(w, "origin", n.acquire(chat).Origin(), lifecycle.Created)
			})
		}
	}
}

func TestTurnEndsThoughItsWakeIsStillInFlight(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start(perTurn).acquire(chat)
		w.cloud.SetState(first.ID(), providers.Suspended)
		defer w.gate(fake.OpConnect, false)()
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		Is(w, first.MkdirAll(ctx, "out"), context.DeadlineExceeded)
		first.Release()
		Equal(w, "origin", w.start(perTurn).acquire(chat).Origin(), lifecycle.Created)
	})
}

func TestReinstatedTurnKeepsNobodyWaiting(t *testing.T) {
	inWorld(t, func(w *world) {
		dead, n := w.start(perTurn), w.start(perTurn)
		first := dead.acquire(chat)
		dead.crash()
		w.pass(time.Minute)
		n.turn(chat)
		OK(w, n.Reinstate(w.ctx, chat, first.Token()))
		n.turn(chat)
		OK(w, n.acquireWithin(time.Second))
	})
}

func TestTurnFailsIfTheLastTurnsUnsavedSandboxCannotBeReached(t *testing.T) {
	inWorld(t, func(w *world) {
		failingSave := saveHook(func(lifecycle.Saving) error { return boom })
		first := w.start(perTurn, failingSave).turn(chat)
		w.cloud.Inject(fake.Fault{Op: fake.OpConnect, Times: 1, Err: providers.ErrUnavailable, AfterEffect: true})
		n := w.start(perTurn, failingSave)
		Is(w, n.tryAcquire(chat), providers.ErrUnavailable)
		n.wantWork(first)
	})
}
