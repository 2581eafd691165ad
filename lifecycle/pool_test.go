package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

func pool(size int) option { return func(c *lifecycle.Config) { c.Environments[0].Pool.Size = size } }

func warmingFor(d time.Duration) option {
	return func(c *lifecycle.Config) {
		c.Hooks.Warm = func(ctx context.Context, w lifecycle.Warming) error {
			select {
			case <-time.After(d):
			case <-ctx.Done():
			}
			return w.Sandbox.MkdirAll(ctx, "warm")
		}
	}
}

func poolKey(index int) binding.Key {
	return binding.Key{Tenant: binding.PoolPrefix + "main", Session: fmt.Sprint(index)}
}

func keepPoolFor(d time.Duration) func(context.Context, *node) error {
	return func(ctx context.Context, n *node) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		n.KeepPools(ctx)
		return nil
	}
}

// fillPool fills the pool, and leaves nobody keeping it.
func (w *world) fillPool(opts ...option) { _ = keepPoolFor(4*time.Second)(w.ctx, w.start(opts...)) }

// keep starts a manager that runs until it is closed.
func (w *world) keep(opts ...option) *node {
	n := w.start(opts...)
	go n.Run(w.ctx)
	w.pass(0)
	return n
}

func (n *node) poolStatus() lifecycle.PoolStatus {
	n.w.Helper()
	for _, status := range Must(n.Pools(n.w.ctx))(n.w) {
		return status
	}
	return lifecycle.PoolStatus{}
}

func (n *node) wantPool(ready, size, hits, misses int) {
	n.w.Helper()
	s := n.poolStatus()
	Equal(
		n.w,
		"ready, size, hits and misses",
		[4]int{s.Ready, s.Size, s.Hits, s.Misses},
		[4]int{ready, size, hits, misses},
	)
}

func (w *world) liveIDs() (ids []string) {
	for _, info := range w.cloud.Sandboxes() {
		ids = append(ids, info.ID)
	}
	return ids
}

func TestAPooledFirstMessageWaitsOnlyToConnectAndTakeTheSeal(t *testing.T) {
	onBothStores(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) { c.Latency = 100 * time.Millisecond })
		opts := []option{pool(2), warmingFor(20 * time.Second), tenantCap(5), environmentCap(5)}
		w.keep(opts...)
		w.pass(time.Minute)
		pooled, n := w.liveIDs(), w.start(opts...)
		n.turn(other) // a manager's first call also asks whose account it is

		began := time.Now()
		lease := n.acquire(chat)
		// the fake runs no commands, so its seal takes two calls
		Equal(w, "the wait", time.Since(began), 300*time.Millisecond)
		Equal(
			w,
			"it is from the pool, and new",
			fmt.Sprint(slices.Contains(pooled, lease.ID()), lease.Origin()),
			"truecreated",
		)
		Must(lease.Stat(w.ctx, "warm"))(w)
		lease.Release()
		w.pass(time.Minute)
		n.wantPool(2, 2, 2, 0)
		n.wantWork(n.turn(chat))
	})
}

func TestABurstEmptiesThePoolOnceAndItFillsAgain(t *testing.T) {
	onBothStores(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) { c.Latency = 100 * time.Millisecond })
		var nodes []*node
		for range 4 {
			nodes = append(nodes, w.keep(pool(20), warmingFor(2*time.Second)))
		}
		w.pass(time.Minute)
		Equal(w, "creates by four keepers", w.cloud.Calls(fake.OpCreate), 20)
		ids := make([]string, 50)
		var burst sync.WaitGroup
		for i := range ids {
			burst.Go(func() {
				lease, err := nodes[i%4].Acquire(w.ctx, numbered(i))
				if err != nil {
					w.Error(err)
				}
				ids[i] = lease.ID()
				lease.Release()
			})
		}
		burst.Wait()
		Equal(w, "distinct sandboxes", len(slices.Compact(slices.Sorted(slices.Values(ids)))), 50)
		w.pass(time.Minute)
		nodes[0].wantPool(20, 20, 20, 30)
		Equal(w, "creates in all", w.cloud.Calls(fake.OpCreate), 70)
	})
}

func TestWarmRunsOnceOnEveryNewSandboxAndSessionHooksSeeNoPool(t *testing.T) {
	inWorld(t, func(w *world) {
		var mu sync.Mutex
		steps := map[string]string{}
		note := func(id, step string, key binding.Key) error {
			mu.Lock()
			defer mu.Unlock()
			if _, pool := key.Pool(); pool {
				w.Errorf("%s saw %v", step, key)
			}
			steps[id] += step + " "
			return nil
		}
		n := w.keep(pool(1), hooks(lifecycle.Hooks{
			Configure: func(_ context.Context, c *lifecycle.Configuration) error {
				if c.Key == other {
					c.Spec.Network.Block = true
				}
				return note("", "configure", c.Key)
			},
			Warm: func(_ context.Context, m lifecycle.Warming) error { return note(m.Sandbox.ID(), "warm", chat) },
			Prepare: func(_ context.Context, p *lifecycle.Preparation) error {
				return note(p.Sandbox.ID(), "prepare", p.Key)
			},
			Save:    func(_ context.Context, s lifecycle.Saving) error { return note("", "save", s.Key) },
			Discard: func(_ context.Context, d lifecycle.Discarding) error { return note("", "discard", d.Key) },
		}))
		pooled := w.liveIDs()[0]
		own, taken := n.turn(other), n.turn(chat)
		OK(w, n.Rebuild(w.ctx, chat))
		Equal(w, "the pooled one went to the session whose spec was not changed", taken.ID(), pooled)
		for _, id := range []string{own.ID(), taken.ID(), n.turn(chat).ID()} {
			Equal(w, "the set-up of "+id, steps[id], "warm prepare ")
		}
		n.wantPool(1, 1, 1, 1)
		Equal(w, "misses for a changed spec", n.poolStatus().Reconfigured, 1)
		w.pass(2 * time.Hour)
		Must(n.Retire(w.ctx, "main", lifecycle.Consent()))(w)
		w.pass(time.Minute)
		for _, e := range w.events {
			if _, pool := e.Key.Pool(); pool || e.Kind == lifecycle.EventCreated && e.Key.Session == "" {
				w.Errorf("a pool's sandbox passes for a session's: %+v", e)
			}
		}
	})
}

func TestDeadPooledSandboxesArePassedOver(t *testing.T) {
	for how, kill := range map[string]func(*world, string){
		"deleted":     func(w *world, id string) { w.cloud.Remove(id) },
		"lost":        func(w *world, id string) { w.cloud.SetState(id, providers.Lost) },
		"broken":      func(w *world, id string) { w.cloud.SetState(id, providers.Broken) },
		"unreachable": func(w *world, id string) { w.cloud.Inject(fake.Fault{Op: fake.OpConnect, ID: id, Err: boom}) },
	} {
		t.Run(how, func(t *testing.T) {
			inWorld(t, func(w *world) {
				limit, wantReady := 3, 0
				if how == "unreachable" {
					limit, wantReady = 4, 2
				}
				opts := []option{
					pool(3),
					environmentCap(limit),
					withAllHooks,
				}
				w.fillPool(opts...)
				dead, n := w.liveIDs(), w.start(opts...)
				for _, id := range dead {
					kill(w, id)
				}
				lease := n.turn(chat)
				_, toldOfALoss := lease.LastLoss()
				Equal(
					w,
					"the turn",
					fmt.Sprint(lease.Origin(), slices.Contains(dead, lease.ID()), toldOfALoss),
					"createdfalse false",
				)
				// An error that may be the provider's costs the pool only one.
				w.pass(time.Minute)
				n.wantPool(wantReady, 3, 0, 1)
			})
		})
	}
}

func TestAPoolIsKeptAliveReplacedByAgeAndMendedUnasked(t *testing.T) {
	inWorld(t, func(w *world) {
		opts := []option{pool(4), func(c *lifecycle.Config) {
			c.Environments[0].Spec.IdleTimeout = 2 * time.Minute
			c.Environments[0].Pool.MaxAge = time.Hour
		}}
		maker := w.keep(opts...)
		first := w.liveIDs()
		OK(w, maker.Close(w.ctx))
		n := w.keep(opts...)
		w.keep(opts...)
		w.pass(44 * time.Minute)
		w.wantLive(first...)
		Equal(w, "running, long after the provider's timer", w.running(), 4)
		if calls := w.cloud.Calls(fake.OpKeepAlive) + w.cloud.Calls(fake.OpConnect); calls > 4*(44*2+2) {
			w.Errorf("two keepers made %d calls, over one for each quarter of the timer", calls)
		}
		w.cloud.Remove(first[0])
		w.cloud.SetState(first[1], providers.Suspended)
		w.pass(time.Minute)
		Equal(w, "running, after two died", fmt.Sprint(w.running(), len(w.liveIDs())), "4 4")
		w.pass(16 * time.Minute)
		Equal(w, "one is left after its MaxAge", slices.ContainsFunc(w.liveIDs(), func(id string) bool {
			return slices.Contains(first, id)
		}), false)
		n.wantPool(4, 4, 0, 0)
	})
}

func TestWhenEveryManagerStopsTheProvidersTimerEndsTheBill(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fillPool(pool(3))
		w.pass(31 * time.Minute)
		Equal(w, "running", w.running(), 0)
		stopped, n := w.liveIDs(), w.start(pool(3))
		Equal(w, "a session gets a stopped one", slices.Contains(stopped, n.turn(chat).ID()), false)
		w.start().sweep()
		Equal(w, "left by a sweep that knows of no pool", len(w.liveIDs()), 1)
	})
}

func TestChangedSettingsReplaceOrEmptyThePool(t *testing.T) {
	for name, c := range map[string]struct {
		change     func(*lifecycle.Environment)
		kept, size int
	}{
		"nothing":    {func(*lifecycle.Environment) {}, 3, 3},
		"template":   {func(e *lifecycle.Environment) { e.Spec.Template = "next" }, 0, 3},
		"version":    {func(e *lifecycle.Environment) { e.Version = "2" }, 0, 3},
		"generation": {func(e *lifecycle.Environment) { e.Generation = 1 }, 0, 3},
		"network":    {func(e *lifecycle.Environment) { e.Spec.Network.Block = true }, 0, 3},
		"variables": {func(e *lifecycle.Environment) {
			e.Spec.Env = map[string]string{"KEY": "rotated-secret"}
		}, 0, 3},
		"a new cap":   {func(e *lifecycle.Environment) { e.MaxRunning = 9 }, 0, 3},
		"a less size": {func(e *lifecycle.Environment) { e.Pool.Size = 1 }, 1, 1},
		"no pool":     {func(e *lifecycle.Environment) { e.Pool = lifecycle.Pool{} }, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.fillPool(pool(3))
				old := w.liveIDs()
				changed := func(cfg *lifecycle.Config) { c.change(&cfg.Environments[0]) }
				if c.kept == 0 {
					Equal(
						w,
						"a session gets an outdated one",
						slices.Contains(old, w.start(pool(3), changed).turn(chat).ID()),
						false,
					)
					OK(w, w.start().Destroy(w.ctx, chat))
				}
				n := w.keep(pool(3), changed)
				w.pass(10 * time.Second)
				now := w.liveIDs()
				Equal(
					w,
					"sandboxes, and old ones",
					fmt.Sprint(len(now), len(slices.DeleteFunc(now, func(id string) bool {
						return !slices.Contains(old, id)
					}))),
					fmt.Sprint(c.size, c.kept),
				)
				Equal(w, "pools listed", len(Must(n.Pools(w.ctx))(w)), min(c.size, 1))
			})
		})
	}
}

func TestManagersThatDisagreeDoNotFightOverThePool(t *testing.T) {
	for name, next := range map[string]option{"template": template("next"), "no pool": pool(0)} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				old := w.keep(pool(4))
				w.pass(time.Minute)
				w.keep(pool(4), next)
				w.pass(20 * time.Minute)
				Equal(w, "creates during the deploy", w.cloud.Calls(fake.OpCreate), 8)
				OK(w, old.Close(w.ctx))
				w.pass(map[string]time.Duration{"template": 7 * time.Minute, "no pool": 16 * time.Minute}[name])
				for i := range 4 {
					for _, e := range w.record(poolKey(i)).Entries {
						Equal(w, "the template afterwards", e.Spec.Template, "next")
					}
				}
				Equal(w, "sandboxes afterwards", len(w.liveIDs()), map[string]int{"template": 4}[name])
			})
		})
	}
}

func TestAnOlderGenerationLeavesANewerPool(t *testing.T) {
	inWorld(t, func(w *world) {
		w.keep(pool(2), func(c *lifecycle.Config) { c.Environments[0].Generation = 2 })
		newer := w.liveIDs()
		w.pass(time.Minute)
		n := w.keep(pool(2))
		w.pass(time.Second)
		n.wantPool(0, 2, 0, 0) // they are of no use to it
		w.pass(20 * time.Minute)
		w.wantLive(newer...)
	})
}

func TestThePoolKeepsWithinTheCapAndGivesWay(t *testing.T) {
	onBothStores(t, func(w *world) {
		opts := []option{pool(5), environmentCap(3), warmingFor(time.Minute)}
		n := w.keep(opts...)
		w.keep(opts...)
		var most atomic.Int32
		unlock := w.audit.settled()
		w.audit.afterWrite = func(map[binding.Key]binding.Binding) { most.Store(max(most.Load(), int32(w.running()))) }
		unlock()
		w.pass(3 * time.Minute)
		n.wantPool(3, 5, 0, 0)
		for i := range 3 {
			n.turn(numbered(i))
			OK(w, n.Suspend(w.ctx, numbered(i)))
			w.pass(40 * time.Second) // so that the pool has its place again, for one that is still warming
		}
		Equal(w, "running before the wakes", w.running(), 3)
		var wakes sync.WaitGroup
		for i := range 3 {
			wakes.Go(func() {
				if err := n.tryAcquire(numbered(i)); err != nil {
					w.Error(err)
				}
			})
		}
		wakes.Wait()
		w.pass(2 * time.Minute)
		quota, _ := errors.AsType[*lifecycle.QuotaError](n.tryAcquire(chat))
		Equal(
			w,
			"who fills the cap",
			fmt.Sprint(quota.Sessions),
			fmt.Sprint([]binding.Key{numbered(0), numbered(1), numbered(2)}),
		)
		Equal(w, "the most that ran", most.Load(), 3)
		Contains(w, n.poolStatus().LastError, "cap is full")
		OK(w, n.Close(w.ctx))
		for _, e := range w.events {
			Equal(w, "giving way is told as a failure", e.Err, nil)
		}
	})
}

func TestAPoolsTroubleRefusesNoSession(t *testing.T) {
	inWorld(t, func(w *world) {
		pulled := make(chan struct{})
		time.AfterFunc(2*time.Minute, func() { close(pulled) })
		w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Wait: pulled})
		n := w.keep(pool(1), environmentCap(1))
		OK(w, n.tryAcquire(chat)) // once the pool's slow create has an ID to delete
	})
	inWorld(t, func(w *world) {
		opts := []option{pool(3), environmentCap(3)}
		n := w.start(opts...)
		n.turn(chat)
		OK(w, n.Suspend(w.ctx, chat))
		w.fillPool(opts...)
		mend := w.cloud.Inject(fake.Fault{Op: fake.OpDelete, Err: boom, Times: 2})
		defer mend()
		OK(w, n.tryAcquire(chat))
	})
}

func TestRefusedSessionsCostThePoolNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		opts := []option{pool(10), tenantCap(3)}
		w.fillPool(opts...)
		Equal(w, "admitted", w.race(opts...), 3)
		n := w.start(pool(10))
		Must(n.Purge(w.ctx, "closed", lifecycle.Consent(), lifecycle.KeepClosed()))(w)
		Is(w, n.tryAcquire(binding.Key{Tenant: "closed", Session: "late"}), lifecycle.ErrTenantClosed)
		w.pass(2 * time.Second)
		n.wantPool(7, 10, 3, 0)
	})
}

func TestFailingCreatesBackOffAndAreTold(t *testing.T) {
	for name, c := range map[string]struct {
		fault fake.Fault
		warm  error
	}{
		"refused":        {fault: fake.Fault{Op: fake.OpCreate, Err: &providers.Error{Kind: providers.ErrInvalid, NoEffect: true, Err: boom}}},
		"over a quota":   {fault: fake.Fault{Op: fake.OpCreate, Err: &providers.Error{Kind: providers.ErrCapacity, NoEffect: true, RetryAfter: time.Second, Err: boom}}},
		"in doubt":       {fault: fake.Fault{Op: fake.OpCreate, Err: boom}},
		"its hook fails": {fault: fake.Fault{Op: fake.OpExec}, warm: boom},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var mended atomic.Bool
				mend := w.cloud.Inject(c.fault)
				n := w.keep(
					pool(8),
					environmentCap(8),
					hooks(lifecycle.Hooks{Warm: func(context.Context, lifecycle.Warming) error {
						if mended.Load() {
							return nil
						}
						return c.warm
					}}),
				)
				w.pass(30 * time.Minute)
				if creates := w.cloud.Calls(fake.OpCreate); creates < 10 || creates > 30 {
					w.Errorf("%d creates in half an hour", creates)
				}
				Contains(w, n.poolStatus().LastError, "boom")
				mend()
				mended.Store(true)
				w.pass(6 * time.Minute)
				n.wantPool(8, 8, 0, 0) // so tries in doubt do not keep the cap full
				Equal(w, "the error afterwards", n.poolStatus().LastError, "")
			})
		})
	}
}

func TestAPoolFillsWithinTheRateLimitAndLeavesRoomForUsers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) { c.RateLimit, c.Latency = 10, 100*time.Millisecond })
		n := w.keep(pool(150))
		failed := 0
		for i := range 40 {
			w.pass(5 * time.Second)
			if n.tryAcquire(numbered(i)) != nil {
				failed++
			}
		}
		w.pass(time.Minute)
		creates := w.cloud.Calls(fake.OpCreate)
		w.Logf("%d of 40 first messages failed, and %d creates were sent for 190 sandboxes", failed, creates)
		Equal(w, "ready", n.poolStatus().Ready, 150)
		if failed > 0 || creates > 250 {
			w.Error("the pool crowded out users, or kept being refused")
		}
	})
}

func TestAPoolIsNoSession(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.keep(pool(2))
		lease := n.turn(chat)
		listed := func(q binding.Query) (count int) {
			for _, err := range n.List(w.ctx, q) {
				OK(w, err)
				count++
			}
			return count
		}
		query := binding.Query{Tenant: poolKey(0).Tenant}
		Equal(w, "listed, and listed by the pool's name", fmt.Sprint(listed(binding.Query{}), listed(query)), "1 2")
		for _, err := range []error{
			n.tryAcquire(poolKey(0)), Err(n.Open(w.ctx, poolKey(0), w.record(poolKey(0)).Entries[0].Token)), n.Prewarm(w.ctx, poolKey(0)),
			n.End(w.ctx, poolKey(0)), n.Rebuild(w.ctx, poolKey(0)), Err(n.Purge(w.ctx, poolKey(0).Tenant, lifecycle.Consent())),
		} {
			Is(w, err, binding.ErrInvalidKey)
			Mentions(w, err, "reserved")
		}
		impact := Must(n.PreviewRetire(w.ctx, "main"))(w)
		Equal(
			w,
			"a retirement's preview",
			fmt.Sprint(impact.Sandboxes, impact.Pooled, impact.Sessions),
			fmt.Sprint(3, 2, []binding.Key{chat}),
		)
		impact = Must(n.Purge(w.ctx, "acme", lifecycle.Consent()))(w)
		Equal(
			w,
			"a purge",
			fmt.Sprint(impact.Sandboxes, impact.Pooled, len(w.liveIDs()), w.stateOf(lease.ID())),
			"1 0 2gone",
		)

		Must(n.Retire(w.ctx, "main", lifecycle.Consent()))(w)
		w.pass(time.Hour)
		w.wantLive()
		n.wantPool(0, 0, 1, 0)
		OK(w, n.Reopen(w.ctx, "main"))
		w.pass(10 * time.Second)
		n.wantPool(2, 2, 1, 0)
	})
}

func TestReconcileAccountsForPooledSandboxesByTheirIDs(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fillPool(pool(2))
		n, tool := w.start(pool(2)), w.start()
		taken := n.turn(chat)
		// The other is handed over between the two listings of the store.
		var lists atomic.Int32
		tool.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
			if call == "store.List" && lists.Add(1) == 2 {
				n.turn(other)
			}
			return effect(ctx)
		})
		Equal(w, "findings", len(Must(tool.Reconcile(w.ctx, "main"))(w)), 0)
		Is(w, tool.DeleteStray(w.ctx, "main", taken.ID()), lifecycle.ErrOnRecord)

		w.audit.relax()
		OK(w, tool.Forget(w.ctx, chat, ""))
		found := Must(tool.Reconcile(w.ctx, "main"))(w)
		Equal(
			w,
			"once it is forgotten",
			fmt.Sprint(len(found), found[0].Kind, found[0].Key, found[0].ID),
			fmt.Sprint(1, lifecycle.FindingStray, binding.Key{}, taken.ID()),
		)
		Mentions(w, Err(tool.Adopt(w.ctx, "main", taken.ID())), "warm pool")
		OK(w, tool.DeleteStray(w.ctx, "main", taken.ID()))
		Equal(w, "the stray", w.stateOf(taken.ID()), "gone")
	})
}

func TestPoolTimeIsCountedApartAndOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		l := newLedger()
		w.fillPool(pool(1), l.hook, environmentCap(1))
		n := w.start(pool(1), l.hook, environmentCap(1))
		w.pass(56 * time.Second)
		n.turn(chat)
		Is(w, n.tryAcquire(other), lifecycle.ErrQuota)
		OK(w, n.Destroy(w.ctx, chat))
		w.pass(time.Second)
		Equal(w, "the runs", l.String(), "1m0s p, 2s")
		Equal(w, "whose", fmt.Sprint(l.sorted()[0].Key, l.sorted()[1].Key), fmt.Sprint(poolKey(0), chat))
		Equal(w, "slots left", w.slotSettings(), "map[]")
	})
}

// atWrite runs do just before a manager's nth write of a record from now.
func (n *node) atWrite(nth int, do func()) {
	var writes atomic.Int32
	n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
		if (call == "store.Put" || call == "store.Delete") && int(writes.Add(1)) == nth {
			do()
		}
		return effect(context.WithoutCancel(ctx))
	})
}

// The auditor holds that no sandbox is given twice, or given while the pool's record could delete it.
func TestAHandOverMeetsAnotherAtEveryWrite(t *testing.T) {
	for name, meanwhile := range map[string]func(w *world, taker, n *node){
		"a second taker":   func(_ *world, _, n *node) { n.turn(other) },
		"the same session": func(w *world, _, n *node) { w.background(func() error { return n.tryAcquire(chat) }) },
		"a freeze past its two minutes": func(_ *world, taker, n *node) {
			taker.freeze()
			n.sweepFor(3 * time.Minute)
			taker.thaw()
		},
		"a slow write, past its two minutes": func(_ *world, _, n *node) { n.sweepFor(3 * time.Minute) },
		"a retirement": func(w *world, _, n *node) {
			w.background(func() error { return Err(n.Retire(w.ctx, "main", lifecycle.Consent())) })
		},
	} {
		for write := 1; write <= 5; write++ {
			t.Run(fmt.Sprint(name, " ", write), func(t *testing.T) {
				inWorld(t, func(w *world) {
					w.fillPool(pool(1), withAllHooks)
					taker := w.start(pool(1), withAllHooks)
					n := w.start(pool(1), withAllHooks)
					var met bool
					taker.atWrite(write, func() {
						met = true
						meanwhile(w, taker, n)
					})
					lease, err := taker.Acquire(w.ctx, chat)
					Equal(w, "they met", met, true)
					if name == "a retirement" {
						Equal(
							w,
							fmt.Sprint("refused, with ", err),
							errors.Is(err, lifecycle.ErrRetired) || errors.Is(err, lifecycle.ErrDestroying),
							true,
						)
						n.sweepFor(5 * time.Minute)
						w.wantLive()
						return
					}
					if errors.Is(err, lifecycle.ErrDestroying) && name == "a freeze past its two minutes" {
						lease, err = taker.Acquire(w.ctx, chat) // it cannot tell the sweep from a destroy
					}
					OK(w, err)
					OK(w, lease.WriteFile(w.ctx, "work", []byte(lease.Token()), 0o644))
					lease.Release()
					n.sweepFor(10 * time.Minute)
					n.wantWork(lease)
				})
			})
		}
	}
}

func TestLookedUpEnvironmentsHavePoolsOnceUsed(t *testing.T) {
	inWorld(t, func(w *world) {
		var version atomic.Int32
		n := w.keep(func(c *lifecycle.Config) {
			c.Lookup = func(_ context.Context, name string) (lifecycle.Environment, error) {
				if name == "hung" {
					time.Sleep(time.Minute)
				}
				v := int(version.Load())
				return lifecycle.Environment{
					Provider: w.cloud.Provider(name),
					Version:  fmt.Sprint(v),
					Pool:     lifecycle.Pool{Size: 2 - v},
				}, nil
			}
			c.DefaultEnvironment = "hung"
		})
		n.turn(chat, lifecycle.InEnvironment("theirs"))
		n.turn(other, lifecycle.InEnvironment("theirs"))
		n.wantPool(2, 2, 1, 1)
		version.Store(2)
		w.pass(time.Minute)
		Equal(w, "sandboxes, once the pool is removed", len(w.liveIDs()), 2)
		OK(w, n.Close(w.ctx))
		w.pass(time.Minute)
	})
}

func TestABadPoolIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		for field, p := range map[string]lifecycle.Pool{"Size is -1": {Size: -1}, "Size is 1001": {Size: 1001}, "MaxAge is neg": {MaxAge: -1}, "MaxAge is 30ns": {MaxAge: 30}} {
			cfg := lifecycle.Config{
				Namespace:    "test",
				Environments: []lifecycle.Environment{{Name: "main", Provider: w.cloud.Provider("a"), Pool: p}},
			}
			Mentions(w, Err(lifecycle.New(w.ctx, w.store, cfg)), "Environments[0].Pool."+field)
		}
	})
}
