package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestSaveThatNeverWorksRunsUpNoBill(t *testing.T) {
	for name, c := range map[string]struct {
		save       func(context.Context) error
		mostHours  int
		perTurn    bool
		lastReason string
	}{
		"fails":            {func(context.Context) error { return boom }, 1, false, "boom"},
		"fails after turn": {func(context.Context) error { return boom }, 0, true, "boom"},
		"hangs":            {hang, 12, false, "OperationTimeout"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var saves atomic.Int32
				var mended atomic.Bool
				n := w.start(policy(lifecycle.Policy{PerTurn: c.perTurn}), func(cfg *lifecycle.Config) {
					cfg.SweepInterval = 5 * time.Minute
					cfg.Hooks.Save = func(ctx context.Context, _ lifecycle.Saving) error {
						saves.Add(1)
						if mended.Load() {
							return nil
						}
						return c.save(ctx)
					}
				})
				first := n.turn(chat)
				go n.Run(w.ctx)
				var running time.Duration
				for range 30 * day / (5 * time.Minute) {
					w.pass(5 * time.Minute)
					if w.stateOf(first.ID()) == providers.Running {
						running += 5 * time.Minute
					}
				}
				if running > time.Duration(c.mostHours)*time.Hour || saves.Load() < 30 || saves.Load() > 48 {
					w.Fatalf("in 30 days it ran for %v, and was saved %d times", running, saves.Load())
				}
				status, _ := Must(n.Status(w.ctx, chat))(w).Current()
				Contains(w, status.LastError, "Save", c.lastReason)
				Equal(w, "attempts on record", status.Attempts >= 30, true)
				w.wantLive(first.ID())

				mended.Store(true)
				w.pass(day + time.Hour)
				w.wantLive()
			})
		})
	}
}

func TestFailedSaveIsTriedAgainBeforeTheEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		failures := []error{boom, nil}
		n := w.start(saveHook(func(lifecycle.Saving) (err error) {
			err, failures = failures[0], failures[1:]
			return err
		}))
		first := n.turn(chat)
		w.pass(16 * time.Minute)
		Equal(w, "report", summary(n.sweep()), "[suspend/failed:1]")
		Equal(w, "state", w.stateOf(first.ID()), providers.Suspended)
		w.wantStates(chat, binding.Suspended)
		n.sweepFor(day)
		e := w.record(chat).Entries[0]
		Equal(
			w,
			"the entry",
			fmt.Sprintln(e.State, e.Save.Needed, e.Retry.Attempts, w.stateOf(e.ID)),
			"suspended false 0 suspended\n",
		)
		w.wantEvents("created/requested suspended/idle failed/idle woken/woken suspended/idle")
	})
}

func TestTurnThatCannotBeSavedCanBeMended(t *testing.T) {
	refuseWork := saveHook(func(s lifecycle.Saving) error {
		if Err(s.Sandbox.Stat(context.Background(), "work")) == nil {
			return boom
		}
		return nil
	})
	for name, reach := range map[string]func(w *world, n *node, token binding.Token) (*lifecycle.Lease, error){
		"Acquire": func(w *world, n *node, _ binding.Token) (*lifecycle.Lease, error) { return n.Acquire(w.ctx, chat) },
		"Open":    func(w *world, n *node, t binding.Token) (*lifecycle.Lease, error) { return n.Open(w.ctx, chat, t) },
		"without the hook": func(w *world, _ *node, _ binding.Token) (*lifecycle.Lease, error) {
			return w.start().Acquire(w.ctx, chat)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				n := w.start(policy(lifecycle.Policy{PerTurn: true}), refuseWork)
				first := n.turn(chat)
				lease := Must(reach(w, n, first.Token()))(w)
				Equal(w, "file", string(Must(lease.ReadFile(w.ctx, "work"))(w)), string(first.Token()))
				Equal(w, "origin", lease.Origin(), lifecycle.Woken)
				OK(w, lease.RemoveAll(w.ctx, "work"))
				lease.Release()
				n.sweepFor(time.Minute)
				w.wantLive()
			})
		})
	}
}

func TestNextTurnIsFreshIfTheSaveWorksAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		failure := boom
		n := w.start(policy(lifecycle.Policy{PerTurn: true}), saveHook(func(lifecycle.Saving) error { return failure }))
		n.turn(chat)
		failure = nil
		Equal(w, "origin", n.turn(chat).Origin(), lifecycle.Created)
		w.wantLive()
	})
}

func TestHungSaveOfATurnKeepsNobodyOutTwice(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(
			policy(lifecycle.Policy{PerTurn: true}),
			hooks(lifecycle.Hooks{Save: func(ctx context.Context, _ lifecycle.Saving) error { return hang(ctx) }}),
		)
		first := n.turn(chat)
		w.pass(15*time.Minute + time.Second)
		for range 3 {
			OK(w, n.acquireWithin(time.Minute))
			w.pass(time.Second)
		}
		w.wantLive(first.ID())
	})
}

// runningTime lets time pass, calls each every ten minutes, and returns how long a sandbox ran.
func (w *world) runningTime(id string, d time.Duration, each func()) (running time.Duration) {
	for minute := range d / time.Minute {
		if minute%10 == 0 {
			each()
		}
		w.pass(time.Minute)
		if w.stateOf(id) == providers.Running {
			running += time.Minute
		}
	}
	return running
}

func TestEveryFailedSaveEndsInASuspend(t *testing.T) {
	for name, c := range map[string]struct {
		save     time.Duration
		deadline time.Duration
		fault    fake.Fault
	}{
		"its connect hangs":           {0, day, fake.Fault{Op: fake.OpConnect, Wait: make(chan struct{}), AfterEffect: true}},
		"the sweep's deadline passes": {time.Hour, 5 * time.Minute, fake.Fault{Op: fake.OpList}},
		"one suspend fails":           {time.Hour, day, fake.Fault{Op: fake.OpSuspend, Skip: 12, Times: 1, Err: boom}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				if c.fault.Wait != nil {
					c.fault.Wait = make(chan struct{}) // one that fake time can wait on
				}
				n := w.start(withAllHooks, takes(c.save))
				first := n.turn(chat)
				w.cloud.Inject(c.fault)
				running := w.runningTime(first.ID(), 4*day, func() {
					ctx, cancel := context.WithTimeout(w.ctx, c.deadline)
					defer cancel()
					_ = sweepOnce(ctx, n)
				})
				if connects := w.cloud.Calls(fake.OpConnect); running > 2*time.Hour || connects > 20 {
					w.Errorf("between sweeps it ran for %v, and it was connected to %d times", running, connects)
				}
			})
		})
	}
}

func TestReturningUserStopsASave(t *testing.T) {
	for name, within := range map[string]time.Duration{"same manager": 0, "another manager": time.Second} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				saving := make(chan context.Context, 1)
				sweeper := w.start(hooks(lifecycle.Hooks{Save: func(ctx context.Context, _ lifecycle.Saving) error {
					saving <- ctx
					return hang(ctx)
				}}))
				user := sweeper
				if within > 0 {
					user = w.start()
				}
				sweeper.turn(chat)
				w.pass(16 * time.Minute)
				swept := w.background(func() error { return sweepOnce(w.ctx, sweeper) })
				ctx := <-saving
				user.acquire(chat)
				if within > 0 {
					w.pass(within)
				}
				Is(w, ctx.Err(), context.Canceled)
				OK(w, swept())
				w.wantEvents("created/requested")
			})
		})
	}
}

func TestSaveNeverReadsTwoTurns(t *testing.T) {
	ctx := context.Background() // a hook that ignores its own
	for name, read := range map[string]func(s providers.Sandbox, meanwhile func()) error{
		"Exec": func(s providers.Sandbox, meanwhile func()) error {
			meanwhile()
			return Err(s.Exec(ctx, providers.Command{Shell: "tar"}))
		},
		"Stat": func(s providers.Sandbox, meanwhile func()) error {
			meanwhile()
			return Err(s.Stat(ctx, "work"))
		},
		"ReadDir": func(s providers.Sandbox, meanwhile func()) error {
			meanwhile()
			return Err(s.ReadDir(ctx, "."))
		},
		"Open": func(s providers.Sandbox, meanwhile func()) error {
			file, err := s.Open(ctx, "work")
			if err != nil {
				return nil //nolint:nilerr // the test wants the error of the read
			}
			meanwhile()
			return Err(io.ReadAll(file))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				user, result := w.start(), make(chan error, 1)
				sweeper := w.start(saveHook(func(s lifecycle.Saving) error {
					result <- read(s.Sandbox, func() { user.acquire(chat) })
					return nil
				}))
				sweeper.turn(chat)
				w.pass(16 * time.Minute)
				sweeper.sweep()
				Is(w, <-result, lifecycle.ErrBusy)
			})
		})
	}
}

func TestFailedSuspendTellsWhyItWasTried(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		n.turn(chat)
		w.pass(16 * time.Minute)
		w.cloud.Inject(fake.Fault{Op: fake.OpSuspend, Times: 1, Err: providers.ErrCapacity})
		n.sweep()
		w.wantEvents("created/requested failed/idle")
	})
}

// libraryErrors returns real errors of this library, from calls about other sessions.
func libraryErrors(w *world) []error {
	n := w.start(policy(lifecycle.Policy{FailOnLoss: true}))
	lost, stuck, moving := session(101), session(102), session(103)
	w.cloud.Remove(n.turn(lost).ID())
	w.cloud.Inject(fake.Fault{Op: fake.OpDelete, ID: n.turn(stuck).ID(), Times: 1, Err: boom})
	n.turn(moving)
	var busy error
	OK(w, n.Move(w.ctx, moving, "", func(context.Context, providers.Sandbox, providers.Sandbox) error {
		busy = n.Rebuild(w.ctx, moving)
		return nil
	}))
	errs := []error{w.start().tryAcquire(lost), n.Destroy(w.ctx, stuck), busy}
	Is(w, errors.Join(errs...), lifecycle.ErrLost, lifecycle.ErrPending, lifecycle.ErrBusy)
	for _, key := range []binding.Key{lost, stuck, moving} {
		OK(w, n.Destroy(w.ctx, key))
	}
	return append(errs, lifecycle.ErrDestroying, lifecycle.ErrEnded, lifecycle.ErrNoSandbox, lifecycle.ErrClosed,
		binding.ErrConflict, context.Canceled, &providers.Error{Kind: providers.ErrNotFound, NoEffect: true})
}

func TestHooksErrorIsNeverTakenForTheLibrarysOwn(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, failure := range libraryErrors(w) {
			n := w.start(saveHook(func(lifecycle.Saving) error { return failure }))
			n.turn(chat)
			for _, step := range []string{"suspend", "expire"} {
				w.pass(4 * day)
				Equal(w, "the report after "+failure.Error(), summary(n.sweep()), "["+step+"/failed:1]")
				w.wantStates(chat, binding.Suspended)
			}
			OK(w, n.Destroy(w.ctx, chat))

			for _, h := range []lifecycle.Hooks{
				{Configure: func(context.Context, *lifecycle.Configuration) error { return failure }},
				{Prepare: func(context.Context, *lifecycle.Preparation) error { return failure }},
			} {
				before := w.cloud.Calls(fake.OpCreate)
				ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
				Is(w, Err(w.start(hooks(h)).Acquire(ctx, chat)), failure)
				cancel()
				Equal(w, "at most one create", w.cloud.Calls(fake.OpCreate)-before <= 1, true)
			}
		}
	})
}
