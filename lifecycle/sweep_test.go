package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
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

func session(i int) binding.Key { return binding.Key{Tenant: "acme", Session: fmt.Sprint("s", i)} }

func saveHook(save func(lifecycle.Saving) error) option {
	return func(c *lifecycle.Config) {
		c.Hooks.Save = func(_ context.Context, s lifecycle.Saving) error { return save(s) }
	}
}

func summary(r lifecycle.SweepReport) string {
	counts := map[string]int{}
	for _, o := range r.Outcomes {
		counts[fmt.Sprint(o.Step, "/", o.Result)]++
	}
	return strings.TrimPrefix(fmt.Sprint(counts), "map")
}

func TestIdleSandboxIsSuspendedWokenAndExpired(t *testing.T) {
	inWorld(t, func(w *world) {
		saves := 0
		n := w.start(saveHook(func(lifecycle.Saving) error {
			saves++
			return nil
		}))
		first := n.turn(chat)
		w.pass(14 * time.Minute)
		Equal(w, "early", summary(n.sweep()), "[]")
		w.pass(time.Minute)
		n.takeCalls()
		Equal(
			w,
			"dry run",
			summary(Must(n.Sweep(w.ctx, &lifecycle.SweepOptions{DryRun: true}))(w)),
			"[suspend/planned:1]",
		)
		Equal(w, "its calls", fmt.Sprint(n.takeCalls()), "map[store.Due:1 store.Get:1]")
		Equal(w, "due", summary(n.sweep()), "[suspend/done:1]")
		Equal(w, "state", w.stateOf(first.ID()), providers.Suspended)
		Equal(w, "origin", n.wantWork(first).Origin(), lifecycle.Woken)

		go n.Run(w.ctx)
		w.pass(7*day - time.Minute)
		w.wantStates(chat, binding.Suspended)
		w.pass(2 * time.Minute)
		w.wantLive()
		w.wantStates(chat)
		Equal(w, "saves", saves, 3)
		w.wantEvents("created/requested suspended/idle woken/woken suspended/idle woken/woken deleted/expired")
	})
}

func (w *world) wantEvents(want string) {
	w.Helper()
	w.pass(0)
	w.mu.Lock()
	defer w.mu.Unlock()
	var got []string
	for _, e := range w.events {
		got = append(got, fmt.Sprint(e.Kind, "/", e.Reason))
	}
	Equal(w, "events", strings.Join(got, " "), want)
}

func TestSandboxStoppedByTheProviderWakes(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		first := n.turn(chat)
		w.pass(time.Hour) // nobody sweeps, so the provider's own timer fires
		Equal(w, "origin", n.wantWork(first).Origin(), lifecycle.Woken)

		lease := n.acquire(chat)
		w.cloud.SetState(first.ID(), providers.Suspended)
		OK(w, lease.WriteFile(w.ctx, "more", []byte("text"), 0o644))
		Equal(w, "file", string(Must(lease.ReadFile(w.ctx, "more"))(w)), "text")
	})
}

func TestHandleIsRefreshedAfterAnotherManagersSuspend(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start(policy(lifecycle.Policy{SuspendAfter: time.Minute}))
		b := w.start()
		first := a.turn(chat)
		w.pass(time.Minute)
		b.sweep()
		b.wantWork(first)
		a.takeCalls()
		a.acquire(chat)
		Equal(w, "connects", a.takeCalls()["provider.Connect"], 1)
	})
}

func TestProviderThatCannotSuspendStillExpires(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) { c.NoSuspend = true })
		n := w.start()
		n.turn(chat)
		n.sweepFor(8 * day)
		Equal(w, "suspends", w.cloud.Calls(fake.OpSuspend), 1)
		w.wantLive()
	})
}

func TestKeepingForEverIsExplicitAndStamped(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start(policy(lifecycle.Policy{DeleteAfter: lifecycle.Forever})).turn(chat)
		plain := w.start()
		plain.wantWork(first)
		plain.sweepFor(1000 * day)
		Equal(w, "it is due again", w.record(chat).DueAt.After(time.Now()), true)
		plain.wantWork(first)
	})
}

func TestOneSandboxPerTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		var saves atomic.Int32
		n := w.start(policy(lifecycle.Policy{PerTurn: true}), saveHook(func(lifecycle.Saving) error {
			saves.Add(1)
			return nil
		}))
		for turn := range int32(5) {
			lease, overlapping := n.acquire(chat), n.acquire(chat)
			Equal(w, "origin", lease.Origin(), lifecycle.Created)
			Equal(w, "saves before this turn", saves.Load(), turn)
			lease.Release()
			Must(overlapping.Stat(w.ctx, "."))(w)
			overlapping.Release()
		}
		w.pass(0)
		w.wantLive()
		w.wantStates(chat)
	})
}

func TestFailedTurnIsRetainedForItsTime(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(policy(lifecycle.Policy{RetainFailed: time.Hour}))
		n.turn(chat)
		failed := n.acquire(chat)
		OK(w, failed.Fail(w.ctx))
		Must(failed.Stat(w.ctx, "work"))(w)
		failed.Release()
		w.pass(0)
		Equal(w, "state", w.stateOf(failed.ID()), providers.Suspended)
		next := n.turn(chat)
		Equal(w, "origin", next.Origin(), lifecycle.Created)

		opened := Must(w.start().Open(w.ctx, chat, failed.Token()))(w)
		Must(opened.Stat(w.ctx, "work"))(w)
		Is(w, Err(n.Open(w.ctx, other, failed.Token())), lifecycle.ErrNoSandbox)
		opened.Release()
		w.pass(0)
		Equal(w, "state", w.stateOf(failed.ID()), providers.Suspended)
		n.sweepFor(time.Hour)
		w.wantLive(next.ID())

		unretained := w.start().acquire(other)
		OK(w, unretained.Fail(w.ctx))
		w.wantStates(other, binding.Ready)
	})
}

func TestCreateWithALostReplyIsFoundLater(t *testing.T) {
	for name, interrupt := range map[string]func(w *world, n *node){
		"lost reply": func(w *world, n *node) {
			w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, AfterEffect: true, Err: providers.ErrUnavailable})
			Is(w, n.tryAcquire(chat), providers.ErrUnavailable)
		},
		"cancelled": func(w *world, n *node) {
			w.gate(fake.OpCreate, true)
			wait := w.background(func() error { return n.tryAcquire(chat) })
			OK(w, n.Close(w.ctx))
			Is(w, wait(), lifecycle.ErrClosed)
		},
		"killed": dieAfterCreate,
	} {
		t.Run(name, func(t *testing.T) {
			onBothStores(t, func(w *world) {
				w.cloud.Configure(func(c *fake.Config) { c.ListDelay = 20 * time.Minute })
				interrupt(w, w.start())
				n := w.start()
				Is(w, n.Destroy(w.ctx, chat), lifecycle.ErrPending)
				n.sweepFor(15 * time.Minute)
				w.wantStates(chat, binding.Deleting)
				n.sweepFor(20 * time.Minute)
				w.wantLive()
				w.wantStates(chat)
			})
		})
	}
}

func dieAfterCreate(w *world, n *node) {
	w.gate(fake.OpCreate, true)
	wait := w.background(func() error { return n.tryAcquire(chat) })
	n.crash()
	Is(w, wait(), lifecycle.ErrClosed)
}

func TestCrashBetweenCreateAndBindStrandsNothing(t *testing.T) {
	onBothStores(t, func(w *world) {
		prepare := hooks(lifecycle.Hooks{Prepare: func(ctx context.Context, p *lifecycle.Preparation) error {
			return p.Sandbox.MkdirAll(ctx, "prepared")
		}})
		dieAfterCreate(w, w.start(prepare))
		n := w.start(prepare)
		lease := n.acquire(chat)
		Must(lease.Stat(w.ctx, "prepared"))(w)
		n.sweep()
		w.wantLive(lease.ID())
	})
}

func TestFailedSavePostponesTeardown(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(saveHook(func(lifecycle.Saving) error {
			return errors.New("PUT https://bob:hunter2@bucket/x?sig=hunter2 failed")
		}))
		first := n.turn(chat)
		w.pass(8 * day)
		for attempt := 1; attempt <= 3; attempt++ {
			o := n.sweep().Outcomes[0]
			Equal(w, "outcome", fmt.Sprintln(o.Step, o.Result, o.Attempts), fmt.Sprintln("expire failed", attempt))
			Equal(w, "during the back-off", summary(n.sweep()), "[]")
			w.pass(time.Hour)
		}
		Equal(
			w,
			"the last error",
			w.record(chat).Entries[0].Retry.LastError,
			"the Save hook: PUT https://bucket/x failed",
		)
		w.wantLive(first.ID())
		OK(w, n.Destroy(w.ctx, chat, lifecycle.Force()))
		w.wantLive()
	})
}

func TestManagerWithoutTheSaveHookLeavesGuardedSteps(t *testing.T) {
	onBothStores(t, func(w *world) {
		host := w.start(saveHook(func(lifecycle.Saving) error { return nil }))
		cli := w.start()
		first := host.turn(chat)
		cli.wantWork(first)
		w.pass(20 * time.Minute)
		for _, step := range []string{"suspend", "expire"} {
			before := w.record(chat).Revision
			report := cli.sweep()
			Equal(w, "report", summary(report), "["+step+"/skipped:1]")
			Is(w, report.Outcomes[0].Err, lifecycle.ErrGuarded)
			Equal(w, "revision", w.record(chat).Revision, before)
			Equal(w, "the host's report", summary(host.sweep()), "["+step+"/done:1]")
			w.pass(8 * day)
		}
	})
}

func TestFailedDeleteStaysOnRecordUntilItWorks(t *testing.T) {
	for name, fail := range map[string]func(w *world, n *node){
		"503": func(w *world, _ *node) {
			w.cloud.Inject(fake.Fault{Op: fake.OpDelete, Times: 2, Err: providers.ErrUnavailable})
		},
		"crash": func(_ *world, n *node) { n.before("provider.Inspect", n.crash) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothStores(t, func(w *world) {
				a, b := w.start(), w.start()
				a.turn(chat)
				fail(w, a)
				Is(w, a.Destroy(w.ctx, chat), lifecycle.ErrPending)
				for tries := 0; len(w.cloud.Sandboxes()) > 0 && tries < 20; tries++ {
					Equal(w, "next", Must(b.Status(w.ctx, chat))(w).Sandboxes[0].Next, lifecycle.StepDelete)
					w.pass(20 * time.Second)
					b.sweep()
				}
				w.wantLive()
				w.wantStates(chat)
			})
		})
	}
}

func TestDeleteIsRepeatedAfterAWakeInFlight(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start(), w.start()
		a.turn(chat)
		a.sweepFor(time.Hour)
		w.cloud.Inject(fake.Fault{Op: fake.OpConnect, Times: 1, Err: providers.ErrUnavailable})
		Is(w, a.tryAcquire(chat), providers.ErrUnavailable)
		Is(w, b.Destroy(w.ctx, chat), lifecycle.ErrPending)
		b.sweepFor(9 * time.Minute)
		w.wantStates(chat, binding.Deleting)
		b.sweepFor(2 * time.Minute)
		w.wantStates(chat)
	})
}

func TestSessionEndedDuringCreateStaysEnded(t *testing.T) {
	onBothStores(t, func(w *world) {
		a, b, open := w.start(), w.start(), w.gate(fake.OpCreate, false)
		wait := w.background(func() error { return a.tryAcquire(chat) })
		Is(w, b.End(w.ctx, chat), lifecycle.ErrPending)
		open()
		Is(w, wait(), lifecycle.ErrEnded)
		w.wantLive()
		b.sweepFor(23 * time.Hour)
		Is(w, a.tryAcquire(chat), lifecycle.ErrEnded)
		b.sweepFor(2 * time.Hour)
		Is(w, Err(w.store.Get(w.ctx, chat)), binding.ErrNotFound)
	})
}

func TestSweepSparesASandboxBeingCreated(t *testing.T) {
	onBothStores(t, func(w *world) {
		a, b, open := w.start(), w.start(), w.gate(fake.OpCreate, true)
		wait := w.background(func() error { return a.tryAcquire(chat) })
		b.sweepFor(5 * time.Minute)
		id := w.cloud.Sandboxes()[0].ID
		Equal(w, "findings", len(Must(b.Reconcile(w.ctx, "main"))(w)), 0)
		Is(w, b.DeleteStray(w.ctx, "main", id), lifecycle.ErrOnRecord)
		open()
		OK(w, wait())
		w.wantLive(id)
	})
}

func TestUndeletableSandboxesStarveNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		idle := n.turn(chat)
		for i := range 11 {
			fault := fake.Fault{
				Op:    fake.OpDelete,
				ID:    n.turn(session(i)).ID(),
				Err:   providers.ErrUnavailable,
				Times: i / 10,
			}
			w.cloud.Inject(fault)
			Is(w, n.Destroy(w.ctx, session(i)), lifecycle.ErrPending)
		}
		w.pass(20 * time.Minute)
		for _, want := range []string{"[delete/failed:10] true", "[delete/done:1 suspend/done:1] false"} {
			report := Must(n.Sweep(w.ctx, &lifecycle.SweepOptions{Batch: 10}))(w)
			Equal(w, "pass", fmt.Sprint(summary(report), " ", report.More), want)
		}
		Equal(w, "state", w.stateOf(idle.ID()), providers.Suspended)
		stuck := Must(n.Status(w.ctx, session(0)))(w).Sandboxes[0]
		Equal(w, "back-off", fmt.Sprintln(stuck.Attempts, time.Until(stuck.NextAt)), "2 1m0s\n")
		Contains(w, stuck.LastError, "unavailable")
	})
}

func TestLongCommandOutlastsIdleTimers(t *testing.T) {
	onBothStores(t, func(w *world) {
		w.cloud.Configure(sleepy)
		lease := w.start().acquire(chat)
		wait := w.background(func() error { return Err(lease.Run(w.ctx, "sleep", "45m")) })
		w.start().sweepFor(44 * time.Minute)
		OK(w, wait())
	})
}

func TestHeldSandboxIsNeverIdle(t *testing.T) {
	inWorld(t, func(w *world) {
		// The idle time is shorter than the pause between renewals.
		n := w.start(policy(lifecycle.Policy{SuspendAfter: time.Second}))
		lease := n.acquire(chat)
		for range 30 {
			w.pass(time.Second)
			Equal(w, "report", summary(n.sweep()), "[]")
		}
		Equal(w, "state", w.stateOf(lease.ID()), providers.Running)
		current, _ := Must(n.Status(w.ctx, chat))(w).Current()
		Equal(w, "a suspend is planned", current.Next == lifecycle.StepSuspend, false)
	})
}

func TestReturningUserBeatsTheSweep(t *testing.T) {
	// The user comes just before the sweep's claim, and then during its save.
	for _, call := range []string{"store.Put", "provider.Connect"} {
		for _, idle := range []time.Duration{20 * time.Minute, 8 * day} {
			onBothStores(t, func(w *world) {
				save := saveHook(func(lifecycle.Saving) error { return nil })
				user, sweeper := w.start(save), w.start(save)
				first := user.turn(chat)
				w.pass(idle)
				sweeper.before(call, func() { user.wantWork(first) })
				Equal(w, "report", summary(sweeper.sweep()), "[]")
				Equal(w, "state", w.stateOf(first.ID()), providers.Running)
			})
		}
	}
}

func TestUserWaitsOutASuspend(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		first := n.turn(chat)
		w.pass(16 * time.Minute)
		open := w.gate(fake.OpSuspend, false)
		sweeping := w.background(func() error { return Err(n.Sweep(w.ctx, nil)) })
		var lease *lifecycle.Lease
		acquiring := w.background(func() (err error) {
			lease, err = n.Acquire(w.ctx, chat)
			return err
		})
		open()
		OK(w, errors.Join(sweeping(), acquiring()))
		Equal(w, "the lease", fmt.Sprintln(lease.Origin(), w.stateOf(first.ID())), "woken running\n")
	})
}

func TestHoldsThatAreNeverReleasedEnd(t *testing.T) {
	onBothStores(t, func(w *world) {
		alive, dead := w.start(), w.start()
		leaked := alive.acquire(chat)
		dead.acquire(other)
		dead.crash()
		alive.sweepFor(80 * time.Minute)
		Is(w, context.Cause(leaked.Context()), lifecycle.ErrLeaseExpired)
		w.wantStates(chat, binding.Suspended)
		w.wantStates(other, binding.Suspended)
	})
}

func TestManySweepersDoEachStepOnce(t *testing.T) {
	onBothStores(t, func(w *world) {
		n := w.start()
		for i := range 20 {
			n.turn(session(i))
		}
		w.cloud.Configure(func(c *fake.Config) { c.Latency = time.Second })
		for _, op := range []fake.Op{fake.OpSuspend, fake.OpDelete} {
			w.pass(5 * day)
			var sweepers sync.WaitGroup
			for range 3 {
				sweeper := w.start()
				sweepers.Go(func() { sweeper.sweep() })
			}
			sweepers.Wait()
			Equal(w, string(op), w.cloud.Calls(op), 20)
		}
	})
}

func TestSweepWorkGrowsWithWhatIsDue(t *testing.T) {
	var calls []string
	for _, size := range []int{10, 300} {
		inWorld(t, func(w *world) {
			n := w.start()
			for i := range 5 {
				n.turn(binding.Key{Tenant: "due", Session: fmt.Sprint(i)})
			}
			w.pass(20 * time.Minute)
			for i := range size {
				n.acquire(session(i)).Release()
			}
			w.pass(2 * time.Second)
			n.takeCalls()
			Equal(w, "examined", n.sweep().Examined, 5)
			calls = append(calls, fmt.Sprint(n.takeCalls()))
		})
	}
	Equal(t, "calls on the larger store", calls[1], calls[0])
}

// damagedStore reports one key's record as corrupt.
type damagedStore struct {
	binding.Store
	key binding.Key
}

func (s damagedStore) spoil(b binding.Binding, err error) (binding.Binding, error) {
	if err == nil && b.Key == s.key {
		return binding.Decode(b.Key, b.Revision, []byte("{"))
	}
	return b, err
}

func (s damagedStore) spoilAll(all iter.Seq2[binding.Binding, error]) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		all(func(b binding.Binding, err error) bool { return yield(s.spoil(b, err)) })
	}
}

func (s damagedStore) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	return s.spoil(s.Store.Get(ctx, key))
}

func (s damagedStore) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	return s.spoilAll(s.Store.List(ctx, q))
}

func (s damagedStore) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return s.spoilAll(s.Store.Due(ctx, by))
}

func TestBadRecordsStopNoSweepOrListing(t *testing.T) {
	inWorld(t, func(w *world) {
		host := w.start()
		host.turn(chat)
		host.turn(other, lifecycle.InEnvironment("spare"))
		host.turn(session(1))
		w.pass(time.Hour)
		n := w.startOn(damagedStore{w.store, chat}, func(c *lifecycle.Config) { c.Environments = c.Environments[:1] })
		before := w.record(other).Revision
		report := Must(n.Sweep(w.ctx, &lifecycle.SweepOptions{Batch: 2, Concurrency: 1}))(w)
		Equal(w, "report", summary(report), "[suspend/done:1 suspend/skipped:1 tidy/skipped:1]")
		Equal(w, "the unknown environment's revision", w.record(other).Revision, before)
		Is(w, n.tryAcquire(other), lifecycle.ErrUnknownEnvironment)

		listed := map[bool]int{}
		for _, err := range n.List(w.ctx, binding.Query{}) {
			listed[err == nil]++
		}
		Equal(w, "listed", fmt.Sprint(listed), "map[false:1 true:2]")
	})
}

func TestDiscardIsHeardEvenAfterACrashOrFromAnotherManager(t *testing.T) {
	inWorld(t, func(w *world) {
		var heard []string
		failing := false
		withHook := hooks(lifecycle.Hooks{Discard: func(_ context.Context, d lifecycle.Discarding) error {
			if failing {
				return boom
			}
			heard = append(heard, fmt.Sprint(d.Key.Session, len(d.Destroyed), d.Final))
			return nil
		}})
		host, cli := w.start(withHook), w.start()
		host.turn(chat)
		failing = true
		Is(w, host.Destroy(w.ctx, chat), lifecycle.ErrPending, boom)
		Is(w, host.tryAcquire(chat), boom)
		failing = false
		host.turn(chat)

		OK(w, cli.End(w.ctx, other)) // it has no record, yet may have backups
		w.pass(2 * time.Minute)
		Equal(w, "the CLI's sweep", summary(cli.sweep()), "[discard/skipped:1]")
		host.sweep()
		Equal(w, "heard", fmt.Sprint(heard), "[chat1 false other0 true]")
	})
}

func TestFailedAcquireDoesNotEndATurn(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start().turn(chat)
		n := w.start(policy(lifecycle.Policy{PerTurn: true}))
		w.cloud.Inject(fake.Fault{Op: fake.OpInspect, Times: 1, Err: boom})
		Is(w, n.tryAcquire(chat), boom)
		n.sweepFor(time.Minute)
		n.wantWork(first)
		w.wantLive()
	})
}

func TestLossDuringATurnStillAsksTheHost(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(
			policy(lifecycle.Policy{PerTurn: true, FailOnLoss: true}),
			saveHook(func(lifecycle.Saving) error { return nil }),
		)
		lease := n.acquire(chat)
		w.cloud.Remove(lease.ID())
		lease.Release()
		Is(w, n.tryAcquire(chat), lifecycle.ErrLost)
		OK(w, n.Rebuild(w.ctx, chat))
		n.turn(chat)
	})
}

func TestFalseLossDoesNotShortenRetention(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(policy(lifecycle.Policy{RetainFailed: lifecycle.Forever}))
		lease := n.acquire(chat)
		OK(w, lease.Fail(w.ctx))
		w.cloud.Inject(fake.Fault{Op: fake.OpInspect, Times: 2, Err: providers.ErrNotFound})
		lease.Release()
		n.sweepFor(30 * day)
		w.wantLive(lease.ID())
	})
}

func TestHungCallsHoldNothingUp(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(policy(lifecycle.Policy{SuspendAfter: time.Minute}))
		w.cloud.Inject(fake.Fault{ID: n.turn(chat).ID(), Wait: make(chan struct{})})
		Is(w, n.Destroy(w.ctx, chat), lifecycle.ErrPending)
		go n.Run(w.ctx)
		w.pass(time.Minute)
		n.turn(other)
		w.pass(95 * time.Second)
		w.wantStates(other, binding.Suspended)
	})
}

func TestUnknownEnvironmentOnARecordHoldsUpNoOtherSandbox(t *testing.T) {
	inWorld(t, func(w *world) {
		dead := w.start(func(c *lifecycle.Config) { c.Environments[1].Policy.RetainFailed = day })
		failed := dead.acquire(chat, lifecycle.InEnvironment("spare"))
		OK(w, failed.Fail(w.ctx))
		w.cloud.Inject(fake.Fault{Op: fake.OpSuspend, Times: 1, Err: providers.ErrCapacity})
		failed.Release()
		w.pass(time.Second)
		dead.acquire(chat)
		dead.crash()
		w.start(func(c *lifecycle.Config) { c.Environments = c.Environments[:1] }).sweepFor(time.Hour)
		w.wantStates(chat, binding.Retained, binding.Suspended)
	})
}

// terseStore lists only the keys of what is due.
type terseStore struct{ binding.Store }

func (s terseStore) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		s.Store.Due(ctx, by)(func(b binding.Binding, err error) bool { return yield(binding.Binding{Key: b.Key}, err) })
	}
}

func TestListingThatIsNoRecordIsReadAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start().turn(chat)
		w.pass(time.Hour)
		Equal(w, "report", summary(w.startOn(terseStore{w.store}).sweep()), "[suspend/done:1]")
	})
}
