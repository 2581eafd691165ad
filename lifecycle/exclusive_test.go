package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

var exclusive, passive = lifecycle.Exclusive(), lifecycle.Passive()

func TestExclusiveTurnsNeverOverlap(t *testing.T) {
	for _, p := range []lifecycle.Policy{{}, {PerTurn: true}} {
		onBothStores(t, func(w *world) {
			nodes := []*node{w.start(policy(p)), w.start(policy(p)), w.start(policy(p))}
			var alone, shared atomic.Int32
			var turns sync.WaitGroup
			began := time.Now()
			for i := range 24 {
				turns.Go(func() {
					time.Sleep(time.Duration(i) * 300 * time.Millisecond)
					count, opts := &alone, []lifecycle.AcquireOption{exclusive}
					if i%4 == 3 {
						count, opts = &shared, nil
					}
					lease := nodes[i%3].acquire(chat, opts...)
					defer lease.Release()
					count.Add(1)
					if alone.Load() > 1 || alone.Load() == 1 && shared.Load() > 0 {
						w.Errorf("%d exclusive turns and %d others are under way", alone.Load(), shared.Load())
					}
					time.Sleep(time.Second)
					count.Add(-1)
				})
			}
			turns.Wait()
			if took := time.Since(began); took > 40*time.Second {
				w.Errorf("24 turns of a second took %v", took)
			}
		})
	}
}

func TestExclusiveCallersQueueInOrderOrFailAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		n, far := w.start(), w.start()
		first := n.acquire(chat, exclusive)
		for _, m := range []*node{n, far} {
			Is(w, m.tryAcquire(chat, exclusive, lifecycle.FailIfBusy()), lifecycle.ErrBusy)
			Is(w, m.tryAcquire(chat, lifecycle.FailIfBusy()), lifecycle.ErrBusy)
			ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
			Is(w, Err(m.Acquire(ctx, chat, exclusive)), context.DeadlineExceeded)
			cancel()
		}
		var order []int
		var waits []func() error
		for i := range 5 {
			waits = append(waits, w.background(func() error {
				lease, err := n.Acquire(w.ctx, chat, exclusive)
				order = append(order, i)
				lease.Release()
				return err
			}))
		}
		first.Release()
		for _, wait := range waits {
			OK(w, wait())
		}
		Equal(w, "the order", fmt.Sprint(order), "[0 1 2 3 4]")
		Mentions(w, n.tryAcquire(chat, exclusive, passive), "both")

		// A waiter that gives up takes its claim away.
		shared := far.acquire(chat)
		Is(w, n.tryAcquire(chat, exclusive, lifecycle.FailIfBusy()), lifecycle.ErrBusy)
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		Is(w, Err(n.Acquire(ctx, chat, exclusive)), context.DeadlineExceeded)
		w.pass(time.Second)
		OK(w, far.tryAcquire(chat, lifecycle.FailIfBusy()))
		shared.Release()
	})
}

func TestAnUncontendedExclusiveTurnIsTwoWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(5), newLedger().hook)
		n.turn(chat, exclusive)
		n.takeCalls()
		n.turn(chat, exclusive)
		Equal(w, "calls", fmt.Sprint(n.takeCalls()), "map[store.Get:1 store.Put:2]")
	})
}

func TestAnExclusiveLeaseEndsBeforeAnotherCanBegin(t *testing.T) {
	inWorld(t, func(w *world) {
		n, far := w.start(), w.start()
		n.SetSkew(-2500 * time.Millisecond)
		far.SetSkew(2500 * time.Millisecond)
		cut := n.acquire(chat, exclusive)
		n.cutOffFromTheStore()
		next := far.acquire(chat, exclusive)
		Is(w, context.Cause(cut.Context()), lifecycle.ErrLeaseExpired)
		Equal(w, "it is told", next.PreviousTurnCut(), true)
		next.Release()
		Equal(w, "the one after is told", far.turn(chat, exclusive).PreviousTurnCut(), false)

		// An ordinary lease that was cut off does not come back into the middle of a turn.
		n.setInterceptor(nil)
		shared := n.acquire(chat)
		n.cutOffFromTheStore()
		next = far.acquire(chat, exclusive)
		n.setInterceptor(nil)
		w.pass(11 * time.Second)
		Is(w, context.Cause(shared.Context()), lifecycle.ErrLeaseExpired)
		next.Release()
	})
}

func TestATurnDrainsUnderADestroyAndOutlastsAFailedMove(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Configure(sleepy)
		n, far := w.start(), w.start()
		lease := n.acquire(chat, exclusive)
		ctx, cancel := context.WithTimeout(w.ctx, 5*time.Second)
		defer cancel()
		Is(w, far.Move(ctx, chat, "spare", copyWork), context.DeadlineExceeded)
		for _, opt := range []lifecycle.AcquireOption{exclusive, lifecycle.ExistingOnly()} {
			Is(w, far.tryAcquire(chat, opt, lifecycle.FailIfBusy()), lifecycle.ErrBusy)
		}
		w.cloud.SetState(lease.ID(), providers.Suspended)
		Must(lease.Run(w.ctx, "sleep", "1m"))(w) // its own wake waits for no turn

		command := w.background(func() error {
			defer lease.Release()
			return Err(lease.Run(w.ctx, "sleep", "28s"))
		})
		OK(w, far.Destroy(w.ctx, chat))
		OK(w, command())
	})
}

func TestPassiveLeasesNeitherWaitNorDelay(t *testing.T) {
	inWorld(t, func(w *world) {
		n, far := w.start(), w.start()
		download, began := far.acquire(chat, passive), time.Now()
		turn := n.acquire(chat, exclusive)
		OK(w, n.tryAcquire(chat, passive))
		Equal(w, "the time it took", time.Since(began), 0)
		turn.Release()
		n.sweepFor(50 * time.Minute)
		Equal(w, "running under a passive lease", w.running(), 1)
		download.Release()

		perTurn := policy(lifecycle.Policy{PerTurn: true})
		n, far = w.start(perTurn), w.start(perTurn)
		turn = n.acquire(other)
		preview := far.acquire(other, passive)
		turn.Release()
		w.pass(11 * time.Second)
		w.wantLive(download.ID())
		Is(w, context.Cause(preview.Context()), lifecycle.ErrLeaseEnded)
	})
}

func TestInterruptStopsThisTurnAndNeverTheNext(t *testing.T) {
	for name, c := range map[string]struct {
		opt    lifecycle.AcquireOption
		within time.Duration
	}{"exclusive": {exclusive, 2 * time.Second}, "ordinary": {lifecycle.InEnvironment("main"), 10 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			onBothStores(t, func(w *world) {
				w.cloud.Configure(sleepy)
				n, far := w.start(), w.start()
				Equal(w, "with no turn", Must(far.Interrupt(w.ctx, chat))(w), false)
				lease, download := n.acquire(chat, c.opt), n.acquire(chat, passive)
				command := w.background(func() error { return Err(lease.Run(w.ctx, "sleep", "1h")) })
				began := time.Now()
				Equal(w, "with one", Must(far.Interrupt(w.ctx, chat))(w), true)
				var next *lifecycle.Lease
				acquired := w.background(func() (err error) {
					next, err = n.Acquire(w.ctx, chat, c.opt)
					return err
				})
				Is(w, command(), lifecycle.ErrInterrupted)
				Is(w, context.Cause(lease.Context()), lifecycle.ErrInterrupted)
				Equal(w, "it was in time", time.Since(began) <= c.within, true)

				OK(w, lease.WriteFile(w.ctx, "checkpoint", nil, 0o644))
				Is(w, Err(lease.Run(w.ctx, "sleep", "31s")), lifecycle.ErrLeaseEnded, lifecycle.ErrInterrupted)
				OK(w, acquired())
				Must(next.Run(w.ctx, "sleep", "1m"))(w)
				OK(w, context.Cause(download.Context()))
				next.Release()
				download.Release()
			})
		})
	}
}

func TestAnInterruptThatIsSlowSparesTheNextTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		n, far := w.start(), w.start()
		lease := n.acquire(chat, exclusive)
		far.before("store.Put", sync.OnceFunc(func() {
			lease.Release()
			lease = n.acquire(chat, exclusive)
		}))
		Equal(w, "it found a turn", Must(far.Interrupt(w.ctx, chat))(w), false)
		w.pass(time.Minute)
		OK(w, context.Cause(lease.Context()))
		lease.Release()
	})
}

func TestALeasesVariablesAreItsOwnAndNeverStored(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) {
			c.Exec = func(_ context.Context, _ providers.Sandbox, cmd providers.Command) int {
				fmt.Fprint(cmd.Stdout, cmd.Env)
				return 0
			}
		})
		n := w.start(func(c *lifecycle.Config) {
			c.Environments[0].Spec.Env = map[string]string{"A": "spec", "B": "spec", "C": "spec"}
		})
		given := map[string]string{"A": "first-secret", "B": "first-secret"}
		lease := n.acquire(chat, lifecycle.WithEnvVars(given))
		plain := n.acquire(chat)
		given["A"] = "changed"
		var out strings.Builder
		command := providers.Command{Shell: "env", Env: map[string]string{"B": "command"}, Stdout: &out}
		Must(lease.Exec(w.ctx, command))(w)
		Equal(w, "its command's", out.String(), "map[A:first-secret B:command C:spec]")
		Equal(w, "another lease's", Must(plain.Run(w.ctx, "env"))(w).Stdout, "map[A:spec B:spec C:spec]")
		Equal(w, "it is on record", strings.Contains(string(Must(binding.Encode(w.record(chat)))(w)), "secret"), false)
		lease.Release()
		plain.Release()

		err := n.tryAcquire(other, lifecycle.WithEnvVars(map[string]string{"TOKEN": "second\x00secret"}))
		Is(w, err, providers.ErrInvalid)
		Equal(w, "it is in the error", strings.Contains(err.Error(), "secret"), false)
	})
}

func TestGenerationsAndNetworkRulesOutdateASandbox(t *testing.T) {
	inWorld(t, func(w *world) {
		deploy := func(generation int, template string, block bool) *node {
			return w.start(func(c *lifecycle.Config) {
				env := &c.Environments[0]
				env.Generation = generation
				env.Spec.Template = template
				env.Spec.Network.Block = block
				env.Policy.RefuseOutdated = true
			})
		}
		old := deploy(1, "a", false)
		cutOff := deploy(1, "a", true)
		raised := deploy(2, "b", false)
		first := old.turn(chat)
		old.sweepFor(time.Hour)
		for _, n := range []*node{cutOff, raised} {
			Is(w, n.tryAcquire(chat), lifecycle.ErrOutdated)
			Equal(
				w,
				"outdated, and running",
				fmt.Sprint(Must(n.Status(w.ctx, chat))(w).Sandboxes[0].Outdated, w.running()),
				"true 0",
			)
		}
		opened := Must(cutOff.Open(w.ctx, chat, first.Token()))(w)
		Is(w, cutOff.tryAcquire(chat), lifecycle.ErrOutdated)
		opened.Release()

		OK(w, raised.Move(w.ctx, chat, "", copyWork))
		newer := old.turn(chat)
		Equal(w, "to the old replica", fmt.Sprint(newer.Outdated(), newer.Generation()), "false 2")
		Is(w, old.Move(w.ctx, chat, "", copyWork), lifecycle.ErrNewerSandbox)
	})
}

func TestATurnHoldsUpNoOtherSandboxOfItsSession(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(withAllHooks)
		old := n.turn(chat)
		OK(w, n.Rebuild(w.ctx, chat))
		lease := n.acquire(chat, exclusive)
		n.sweepFor(time.Minute)
		Equal(w, "the old sandbox", w.stateOf(old.ID()), providers.Suspended)
		Is(w, w.start().tryAcquire(chat, lifecycle.FailIfBusy()), lifecycle.ErrOtherTurn)
		OK(w, context.Cause(lease.Context()))
		lease.Release()
	})
}

func TestAnExclusiveTurnIsOverOnceItIsReleased(t *testing.T) {
	inWorld(t, func(w *world) {
		n, far := w.start(), w.start()
		lease := n.acquire(chat, exclusive)
		n.before("store.Put", func() { time.Sleep(time.Second) })
		lease.Release()
		OK(w, far.tryAcquire(chat, exclusive, lifecycle.FailIfBusy()))

		n.setInterceptor(nil)
		lease = n.acquire(chat, exclusive)
		n.cutOffFromTheStore()
		w.pass(2 * time.Minute)
		n.setInterceptor(nil)
		lease.Release()
		Equal(w, "its own manager is told of a cut turn", n.turn(chat, exclusive).PreviousTurnCut(), true)
	})
}

func TestAnInterruptDuringAWakeIsNotLost(t *testing.T) {
	inWorld(t, func(w *world) {
		n, far := w.start(), w.start()
		n.turn(chat)
		OK(w, n.Suspend(w.ctx, chat))
		open := w.gate(fake.OpConnect, false)
		var leases [2]*lifecycle.Lease
		acquire := func(i int) func() error {
			return w.background(func() (err error) {
				leases[i], err = n.Acquire(w.ctx, chat)
				return err
			})
		}
		stopped := acquire(0)
		Equal(w, "it found a turn", Must(far.Interrupt(w.ctx, chat))(w), true)
		next := acquire(1)
		open()
		OK(w, errors.Join(stopped(), next()))
		Is(w, context.Cause(leases[0].Context()), lifecycle.ErrInterrupted)
		w.pass(time.Minute)
		OK(w, context.Cause(leases[1].Context()))
		leases[1].Release()
	})
}
