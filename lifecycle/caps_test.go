package lifecycle_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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

func tenantCap(limit int) option {
	return func(c *lifecycle.Config) {
		c.Limits = func(context.Context, string) (lifecycle.Limits, error) {
			return lifecycle.Limits{MaxRunning: limit}, nil
		}
	}
}

func environmentCap(limit int) option {
	return func(c *lifecycle.Config) { c.Environments[0].MaxRunning = limit }
}

func numbered(i int) binding.Key { return binding.Key{Tenant: "acme", Session: fmt.Sprint("s", i)} }

func (w *world) running() (count int) {
	for _, info := range w.cloud.Sandboxes() {
		if info.State == providers.Running {
			count++
		}
	}
	return count
}

func (w *world) slotSettings() string {
	settings := Must(w.store.Settings(w.ctx))(w)
	maps.DeleteFunc(settings, func(name, _ string) bool {
		return !strings.HasPrefix(name, "slots/") || strings.HasSuffix(name, "/limit")
	})
	return fmt.Sprint(settings)
}

// race has 20 sessions each take a turn at once, on four managers, and returns how many got one.
func (w *world) race(opts ...option) int {
	nodes := []*node{w.start(opts...), w.start(opts...), w.start(opts...), w.start(opts...)}
	var admitted atomic.Int32
	var racers sync.WaitGroup
	for i := range 20 {
		racers.Go(func() {
			if err := nodes[i%4].tryAcquire(numbered(i)); err == nil {
				admitted.Add(1)
			} else if !errors.Is(err, lifecycle.ErrQuota) {
				w.Error(err)
			}
		})
	}
	racers.Wait()
	w.pass(2 * time.Second)
	return int(admitted.Load())
}

func TestOfTwentyRacingSessionsExactlyThreeRun(t *testing.T) {
	for name, capped := range map[string]option{"tenant": tenantCap(3), "environment": environmentCap(3)} {
		t.Run(name, func(t *testing.T) {
			onBothStores(t, func(w *world) {
				w.cloud.Configure(func(c *fake.Config) { c.Latency = 100 * time.Millisecond })
				Equal(w, "created", w.race(capped), 3)
				Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 3)

				Equal(w, "by managers that were given no cap", w.race(), 3)
				Equal(w, "with the caps lifted", w.race(tenantCap(0), environmentCap(lifecycle.NoCap)), 20)
				w.start().sweepFor(time.Hour)
				Equal(w, "settings once all are suspended", w.slotSettings(), "map[]")
				Equal(w, "woken", w.race(capped), 3)
				Equal(w, "running", w.running(), 3)
			})
		})
	}
}

func TestARecordThatCannotBeReadKeepsItsPlaceUnderACap(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start(tenantCap(1)).turn(other)
		Is(w, w.startOn(damagedStore{w.store, other}, tenantCap(1)).tryAcquire(chat), lifecycle.ErrQuota)
		Equal(w, "running", w.running(), 1)
	})
}

func TestAFullCapNamesItselfAndSuspendMakesRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(2), environmentCap(3))
		far := w.start(tenantCap(2), environmentCap(3))
		first := n.turn(chat)
		n.turn(other)
		w.cloud.Configure(func(c *fake.Config) { c.Latency = time.Second })
		began, calls := time.Now(), w.cloud.Calls(fake.OpAny)
		err := far.tryAcquire(numbered(0))
		Mentions(w, err, `tenant "acme" may run 2`, "chat", "other")
		quota, _ := errors.AsType[*lifecycle.QuotaError](err)
		Equal(w, "its sessions", fmt.Sprint(quota.Sessions), fmt.Sprint([]binding.Key{chat, other}))
		Equal(
			w,
			"time, provider calls and record",
			fmt.Sprint(time.Since(began), w.cloud.Calls(fake.OpAny)-calls, w.record(numbered(0)).Revision),
			"0s 0",
		)

		n.turn(binding.Key{Tenant: "second", Session: "a"})
		Mentions(w, n.tryAcquire(binding.Key{Tenant: "third", Session: "a"}), `environment "main" may run 3`)
		n.turn(binding.Key{Tenant: "third", Session: "a"}, lifecycle.InEnvironment("spare"))

		waiter := w.background(func() error { return far.tryAcquire(numbered(0), lifecycle.WaitForRoom()) })
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		Is(w, Err(far.Acquire(ctx, numbered(1), lifecycle.WaitForRoom())), lifecycle.ErrQuota, context.DeadlineExceeded)
		OK(w, n.Suspend(w.ctx, chat))
		OK(w, waiter())
		used := w.record(chat).Entries[0].UsedAt
		Is(w, n.tryAcquire(chat), lifecycle.ErrQuota)
		Equal(w, "a refusal is no use", w.record(chat).Entries[0].UsedAt, used)
		OK(w, far.Destroy(w.ctx, other))
		n.wantWork(first)
	})
}

func TestALoweredCapCountsWhatRunsAboveIt(t *testing.T) {
	inWorld(t, func(w *world) {
		before, after := w.start(tenantCap(40)), w.start(tenantCap(4))
		for i := range 6 {
			before.turn(numbered(100 + i))
		}
		Is(w, after.tryAcquire(chat), lifecycle.ErrQuota)
		after.turn(numbered(100)) // it runs already
		for i := range 3 {
			OK(w, after.Suspend(w.ctx, numbered(100+i)))
		}
		Equal(w, "admitted", w.race(tenantCap(4)), 1)
		after.sweepFor(time.Hour)
		Equal(w, "admitted later", w.race(tenantCap(4)), 4)
		after.sweepFor(time.Hour)
		Equal(w, "settings", w.slotSettings(), "map[]")
	})
}

func TestASessionNeedsOnlyOnePlace(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(withAllHooks, tenantCap(1), func(c *lifecycle.Config) {
			c.Environments[0].Policy.RetainFailed = time.Hour
			c.Environments[1].Policy.PerTurn = true
		})
		first := n.turn(chat)
		for step, do := range []func() error{
			func() error { return n.Rewind(w.ctx, chat, "", writeWork("earlier")) },
			func() error { return n.Reinstate(w.ctx, chat, first.Token()) },
			func() error { return n.Move(w.ctx, chat, "", copyWork) },
			func() error { return n.Rebuild(w.ctx, chat) },
			func() error {
				lease := n.acquire(chat)
				defer lease.Release()
				return lease.Fail(w.ctx)
			},
		} {
			OK(w, do())
			n.turn(chat)
			if err := n.tryAcquire(other); !errors.Is(err, lifecycle.ErrQuota) {
				w.Fatalf("after step %d: %v", step, err)
			}
		}
		OK(w, n.Destroy(w.ctx, chat))
		w.cloud.Configure(func(c *fake.Config) { c.DeleteDelay = time.Minute })
		for range 3 {
			OK(w, n.tryAcquire(chat, lifecycle.InEnvironment("spare")))
		}
	})
}

func TestSavesStayOutsideTheCapAndUsersCannotRideOnThem(t *testing.T) {
	inWorld(t, func(w *world) {
		saving := make(chan struct{})
		n := w.start(tenantCap(1), hooks(lifecycle.Hooks{Save: func(context.Context, lifecycle.Saving) error {
			<-saving
			return nil
		}}))
		n.turn(chat)
		OK(w, w.start().Suspend(w.ctx, chat)) // with no hook, so the save is left due
		Equal(w, "running", w.running(), 0)
		w.pass(20 * time.Minute)
		n.turn(other)
		swept := w.background(func() error { return sweepOnce(w.ctx, n) })
		Equal(w, "running during the save", w.running(), 2)
		Is(w, n.tryAcquire(chat), lifecycle.ErrQuota)
		close(saving)
		OK(w, swept())
		Equal(w, "unsaved, and running", fmt.Sprint(w.record(chat).Entries[0].Save.Needed, w.running()), "false 1")
	})
}

func TestTheProvidersOwnTimerFreesAPlace(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(1), policy(lifecycle.Policy{SuspendAfter: lifecycle.Forever}))
		n.turn(chat)
		n.sweepFor(50 * time.Minute)
		Is(w, n.tryAcquire(other), lifecycle.ErrQuota)
		n.sweepFor(15 * time.Minute)
		n.turn(other)
		Is(w, n.tryAcquire(chat), lifecycle.ErrQuota)
	})
}

func TestWhatCapsCost(t *testing.T) {
	storeCalls := func(calls map[string]int) (total int) {
		for call, count := range calls {
			if strings.HasPrefix(call, "store.") {
				total += count
			}
		}
		return total
	}
	perWake := map[int]float64{}
	for _, limit := range []int{0, 10, 1000} {
		inWorld(t, func(w *world) {
			filler, n := w.start(tenantCap(limit)), w.start(tenantCap(limit))
			n.turn(chat)
			for i := range limit / 2 {
				OK(w, filler.tryAcquire(numbered(i)))
			}
			const wakes = 50
			for range wakes {
				OK(w, filler.Suspend(w.ctx, chat))
				w.pass(time.Second)
				n.takeCalls()
				n.turn(chat)
				perWake[limit] += float64(storeCalls(n.takeCalls())) / wakes
			}
			lease := n.acquire(chat)
			Equal(w, "a later turn", fmt.Sprint(n.takeCalls()), "map[store.Get:1 store.Put:1]")
			n.acquire(chat).Release()
			Equal(w, "a held acquire", fmt.Sprint(n.takeCalls()), "map[store.Get:1]")
			lease.Release()
			if limit == 0 {
				Equal(
					w,
					"with no cap, the run and the settings",
					fmt.Sprint(w.record(chat).Entries[0].Meter.Run, w.slotSettings()),
					"<nil>map[]",
				)
			}
		})
	}
	t.Logf(
		"store calls for a wake, with no cap %.1f, under 10 %.1f, under 1,000 %.1f",
		perWake[0],
		perWake[10],
		perWake[1000],
	)
	if perWake[1000] > 2*perWake[10] {
		t.Error("a large cap costs over twice a small one")
	}
}

func TestBadLimitsAdmitNobody(t *testing.T) {
	inWorld(t, func(w *world) {
		for mention, limits := range map[string]func(context.Context, string) (lifecycle.Limits, error){
			"boom": func(context.Context, string) (lifecycle.Limits, error) {
				return lifecycle.Limits{}, boom
			},
			"MaxRunning is": func(context.Context, string) (lifecycle.Limits, error) {
				return lifecycle.Limits{MaxRunning: -1}, nil
			},
			"panic": func(context.Context, string) (lifecycle.Limits, error) { panic("oops") },
			"did not answer": func(ctx context.Context, _ string) (lifecycle.Limits, error) {
				return lifecycle.Limits{}, hang(ctx)
			},
		} {
			Mentions(w, w.start(func(c *lifecycle.Config) { c.Limits = limits }).tryAcquire(chat), mention)
		}
		w.wantLive()
	})
}

func TestSuspendDrainsAndSaves(t *testing.T) {
	onBothStores(t, func(w *world) {
		w.cloud.Configure(sleepy)
		var saves atomic.Int32
		saving := hooks(lifecycle.Hooks{Save: func(context.Context, lifecycle.Saving) error {
			saves.Add(1)
			return nil
		}})
		n, far := w.start(saving), w.start(saving)
		Is(w, n.Suspend(w.ctx, chat), lifecycle.ErrNoSandbox)
		for length, want := range map[string]error{"20s": nil, "10m": lifecycle.ErrSuspending} {
			lease := far.acquire(chat, lifecycle.Exclusive())
			command := w.background(func() error {
				defer lease.Release()
				return Err(lease.Run(w.ctx, "sleep", length))
			})
			OK(w, n.Suspend(w.ctx, chat))
			Equal(w, "the command's fate", errors.Is(command(), want), true)
			Equal(w, "running", w.running(), 0)
		}
		OK(w, n.Suspend(w.ctx, chat))
		Equal(
			w,
			"saves, and the reason",
			fmt.Sprint(saves.Load(), " ", w.record(chat).Entries[0].Reason),
			"2 suspended",
		)

		// One that is given up leaves no deadline behind.
		lease := far.acquire(chat)
		ctx, cancel := context.WithTimeout(w.ctx, 12*time.Second)
		defer cancel()
		Is(w, n.Suspend(ctx, chat), context.DeadlineExceeded)
		Must(lease.Run(w.ctx, "sleep", "5m"))(w)
		lease.Release()

		w.cloud.Configure(func(c *fake.Config) { c.NoSuspend = true })
		Is(w, n.Suspend(w.ctx, chat), errors.ErrUnsupported)
	})
}

func TestAPurgedTenantCanBeKeptClosed(t *testing.T) {
	onBothStores(t, func(w *world) {
		n, far := w.start(), w.start()
		n.turn(chat)
		Must(n.Purge(w.ctx, "acme", lifecycle.Consent(), lifecycle.KeepClosed()))(w)
		w.pass(30 * day)
		Is(w, far.tryAcquire(other), lifecycle.ErrTenantClosed, lifecycle.ErrEnded)
		Is(w, far.Rewind(w.ctx, chat, "", writeWork("")), lifecycle.ErrTenantClosed)
		Equal(w, "creates, and the record", fmt.Sprint(w.cloud.Calls(fake.OpCreate), w.record(other).Revision), "1")
		full := w.start(environmentCap(1))
		full.turn(binding.Key{Tenant: "second", Session: "a"})
		Is(w, full.tryAcquire(other, lifecycle.WaitForRoom()), lifecycle.ErrTenantClosed)
		Mentions(w, n.Destroy(w.ctx, chat, lifecycle.KeepClosed()), "Purge alone")
		OK(w, n.ReopenTenant(w.ctx, "acme"))
		OK(w, full.Suspend(w.ctx, binding.Key{Tenant: "second", Session: "a"}))
		far.turn(other)
	})
}

func TestLargeCapsCostByTheirUse(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(40))
		for i := range 40 {
			OK(w, n.tryAcquire(numbered(i)))
		}
		Is(w, n.tryAcquire(chat), lifecycle.ErrQuota)
		n.before("store.SwapSetting", func() { time.Sleep(time.Millisecond) })
		OK(w, n.Suspend(w.ctx, numbered(0)))
		OK(w, n.tryAcquire(chat))

		key := binding.Key{Tenant: "second", Session: "a"}
		w.start(tenantCap(10_000)).turn(key)
		lowered := w.start(tenantCap(5))
		lowered.turn(binding.Key{Tenant: "second", Session: "b"})
		if reads := lowered.takeCalls()["store.Setting"]; reads > 100 {
			w.Errorf("a create under a lowered cap read %d settings", reads)
		}
	})
}

func TestAPlaceInDoubtIsFreedWhenTheDoubtEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(1), policy(lifecycle.Policy{SuspendAfter: time.Hour}))
		n.turn(chat)
		OK(w, n.Suspend(w.ctx, chat))
		n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
			return cmp.Or(effect(ctx), map[string]error{"provider.Connect": boom}[call])
		})
		Is(w, n.tryAcquire(chat), boom)
		n.setInterceptor(nil)
		OK(w, n.Suspend(w.ctx, chat))
		Is(w, n.tryAcquire(other), lifecycle.ErrQuota)
		n.sweepFor(11 * time.Minute)
		n.turn(other)
	})
}

func TestAManagerThatFrozeBeforeItsConnectWakesNothingPastACap(t *testing.T) {
	metered := []option{tenantCap(1), newLedger().hook} // so that the check comes before the connect
	strayNotFound := func(w *world, _ *node) {
		w.cloud.Inject(fake.Fault{Op: fake.OpConnect, Times: 1, Err: providers.ErrNotFound})
	}
	for name, c := range map[string]struct {
		options    []option
		given      func(w *world, n *node)
		checkTakes time.Duration
	}{
		"after its check":                   {metered, func(*world, *node) {}, 0},
		"beside a keep-awake":               {metered, func(_ *world, n *node) { n.keepAwake(30 * time.Minute) }, 0},
		"after a stray not-found":           {[]option{tenantCap(1)}, strayNotFound, 0},
		"and a check that finds it stopped": {[]option{tenantCap(1)}, strayNotFound, 45 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				n, frozen := w.start(c.options...), w.start(c.options...)
				n.turn(chat)
				c.given(w, n)
				frozen.before("provider.Inspect", func() {
					time.Sleep(10 * time.Millisecond) // for a connect that is made beside it
					frozen.freeze()
					time.Sleep(c.checkTakes)
				})
				late := w.background(func() error { return frozen.tryAcquire(chat) })
				w.pass(40 * time.Second)
				OK(w, n.Suspend(w.ctx, chat))
				n.sweepFor(11 * time.Minute) // A connect that it has begun keeps its slot for ten.
				n.turn(other)
				w.pass(20 * time.Second)
				frozen.thaw()
				Is(w, late(), lifecycle.ErrQuota)
				Equal(w, "running", w.running(), 1)
			})
		})
	}
}

func TestAnUnansweredConnectToARunningSandboxIsCountedWhenItLands(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(1))
		dying := w.start(tenantCap(1))
		n.turn(chat)
		var late sync.WaitGroup
		dying.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
			if call != "provider.Connect" {
				return effect(ctx)
			}
			late.Go(func() {
				time.Sleep(time.Minute)
				OK(w, effect(context.WithoutCancel(ctx)))
			})
			dying.crash()
			return boom
		})
		Equal(w, "whether it failed", dying.tryAcquire(chat) != nil, true)
		w.pass(40 * time.Second)
		OK(w, n.Suspend(w.ctx, chat))
		late.Wait()
		Equal(w, "running, once it has landed", w.running(), 1)
		Is(w, n.tryAcquire(other), lifecycle.ErrQuota)
		n.sweepFor(20 * time.Minute)
		Equal(w, "running, after its idle time", w.running(), 0)
	})
}

func TestALeaseWhoseHoldLapsedEndsIfItsSlotHasGone(t *testing.T) {
	inWorld(t, func(w *world) {
		n, frozen := w.start(tenantCap(1)), w.start(tenantCap(1))
		first := n.turn(chat)
		OK(w, n.Rewind(w.ctx, chat, "", writeWork("earlier")))
		OK(w, n.Suspend(w.ctx, chat))
		lease := Must(frozen.Open(w.ctx, chat, first.Token()))(w)
		defer lease.Release()
		frozen.freeze()
		n.sweepFor(3 * time.Minute)
		OK(w, n.Reinstate(w.ctx, chat, first.Token())) // which wakes it outside the cap
		n.turn(other)
		frozen.thaw()
		w.pass(15 * time.Second)
		Is(w, context.Cause(lease.Context()), lifecycle.ErrLeaseEnded)
	})
}
