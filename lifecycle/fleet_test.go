package lifecycle_test

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// fleet is many sessions on fake time. It has no auditor, which would be slow at this size.
type fleet struct {
	*testing.T
	binding.Store
	ctx        context.Context
	cloud      *fake.Cloud
	managers   []*lifecycle.Manager
	gets, rows atomic.Int64

	mu     sync.Mutex
	counts map[string]int       // by the event's kind and environment
	lastAt map[string]time.Time // likewise
}

func inFleet(t *testing.T, test func(f *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{
			T:      t,
			Store:  memstore.New(),
			ctx:    t.Context(),
			cloud:  fake.New(fake.Config{}),
			counts: map[string]int{},
			lastAt: map[string]time.Time{},
		}
		defer func() {
			for _, m := range f.managers {
				OK(t, m.Close(context.Background()))
			}
		}()
		test(f)
	})
}

func (f *fleet) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	f.gets.Add(1)
	return f.Store.Get(ctx, key)
}

func (f *fleet) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		f.Store.Due(ctx, by)(func(b binding.Binding, err error) bool {
			f.rows.Add(1)
			return yield(b, err)
		})
	}
}

// start returns a manager that looks up every environment but "main". All are on one account.
func (f *fleet) start(opts ...option) *lifecycle.Manager {
	cfg := lifecycle.Config{
		Namespace: "test", Logger: slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "main", Provider: f.cloud.Provider("account")}},
		Lookup:       f.lookup,
		OnEvent: func(e lifecycle.Event) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.counts[fmt.Sprint(e.Kind, " ", e.Environment)]++
			f.lastAt[fmt.Sprint(e.Kind, " ", e.Environment)] = e.Time
		},
	}
	for _, opt := range opts {
		opt(&cfg)
	}
	f.managers = append(f.managers, Must(lifecycle.New(f.ctx, SweptAllAlong(f), cfg))(f))
	return f.managers[len(f.managers)-1]
}

func (f *fleet) lookup(context.Context, string) (lifecycle.Environment, error) {
	return lifecycle.Environment{Provider: f.cloud.Provider("account")}, nil
}

// use gives n sessions of a tenant a turn, in the environment of the same name, and returns when they fall due.
func (f *fleet) use(m *lifecycle.Manager, name string, n int) (due time.Time) {
	for i := range n {
		key := binding.Key{Tenant: name, Session: fmt.Sprint(i)}
		Must(m.Acquire(f.ctx, key, lifecycle.InEnvironment(name)))(f).Release()
	}
	return time.Now().Add(15*time.Minute + time.Second)
}

func (f *fleet) latency(d time.Duration) { f.cloud.Configure(func(c *fake.Config) { c.Latency = d }) }

func (f *fleet) count(event string) int {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[event]
}

// awaitSuspends returns how long after due the last of an environment's n sandboxes was suspended.
func (f *fleet) awaitSuspends(environment string, n int, due time.Time) time.Duration {
	f.Helper()
	for f.count("suspended "+environment) < n {
		time.Sleep(10 * time.Second)
		if time.Since(due) > 3*time.Hour {
			f.Fatalf("%d of %d are suspended after 3 hours", f.count("suspended "+environment), n)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lastAt["suspended "+environment].Sub(due).Round(time.Second)
}

func atMost[T ~int | ~int64 | ~float64](t testing.TB, what string, got, limit T) {
	t.Helper()
	t.Logf("%s: %v", what, got)
	if got > limit {
		t.Errorf("%s is over %v", what, limit)
	}
}

func TestFleetThatGoesIdleTogetherIsSuspendedInMinutes(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m, n := f.start(), Scale(2000, 20_000)
		due := f.use(m, "main", n)
		f.latency(1500 * time.Millisecond)
		go m.Run(f.ctx)
		atMost(
			f,
			"the lateness of the last",
			f.awaitSuspends("main", n, due),
			time.Duration(Scale(80, 300))*time.Second,
		)
	})
}

func TestSandboxThatWaitsForItsSaveIsKeptAwake(t *testing.T) {
	Slow(t)
	for _, restarted := range []bool{false, true} {
		// With two saves at once, 250 take twice as long as the provider's timer leaves.
		for n, saves := range map[int]int{Scale(500, 5000): 0, 250: 4} {
			inFleet(t, func(f *fleet) {
				var running, most atomic.Int64
				slowSave := func(c *lifecycle.Config) {
					c.SweepSaves = saves
					c.Hooks.Save = func(ctx context.Context, _ lifecycle.Saving) error {
						most.Store(max(most.Load(), running.Add(1)))
						defer running.Add(-1)
						return wait.Sleep(ctx, 10*time.Second)
					}
				}
				m := f.start(slowSave)
				due := f.use(m, "main", n)
				f.latency(1500 * time.Millisecond)
				if restarted {
					m = f.start(slowSave)
				}
				go m.Run(f.ctx)
				f.Logf("%d sandboxes: the last was %v late", n, f.awaitSuspends("main", n, due))
				Equal(f, "sandboxes woken again", f.count("woken main"), 0)
				atMost(f, "saves at once", most.Load(), int64(map[int]int{0: 128, 4: 2}[saves]))
			})
		}
	}
}

func TestRecordsThatAManagerCannotHandleCostItNoRead(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.use(f.start(), "unknown", 200)
		f.use(f.start(saveHook(func(lifecycle.Saving) error { return nil })), "main", 200)
		time.Sleep(20 * time.Minute)
		m := f.start(func(c *lifecycle.Config) { c.Lookup = nil })
		f.gets.Store(0)
		Equal(f, "report", summary(Must(m.Sweep(f.ctx, nil))(f)), "[suspend/skipped:400]")
		go m.Run(f.ctx)
		time.Sleep(20 * time.Minute)
		Equal(f, "reads", f.gets.Load(), 0)
	})
}

func TestMoreSweepersReadLittleMore(t *testing.T) {
	Slow(t)
	n := Scale(1000, 10_000)
	for name, sweep := range map[string]func(*fleet, *lifecycle.Manager){
		"Run": func(f *fleet, m *lifecycle.Manager) { m.Run(f.ctx) },
		"Sweep": func(f *fleet, m *lifecycle.Manager) {
			for report, err := m.Sweep(f.ctx, nil); err == nil && report.More; {
				report, err = m.Sweep(f.ctx, nil)
			}
		},
	} {
		var reads [2]float64
		for i, sweepers := range []int{1, 8} {
			inFleet(t, func(f *fleet) {
				due := f.use(f.start(), "main", n)
				time.Sleep(time.Until(due))
				f.latency(time.Second)
				f.gets.Store(0)
				for range sweepers {
					go sweep(f, f.start())
				}
				f.awaitSuspends("main", n, due)
				// The bundled stores list 200 records with one read.
				reads[i] = (float64(f.gets.Load()) + float64(f.rows.Load())/200) / float64(n)
				f.Logf(
					"%s on %d: %.2f reads and %.1f listed rows for each record",
					name,
					sweepers,
					reads[i],
					float64(f.rows.Load())/float64(n),
				)
				Equal(f, "suspends", f.cloud.Calls(fake.OpSuspend), n)
			})
		}
		atMost(t, name+": reads, 8 sweepers against 1", reads[1]/reads[0], 2)
	}
}

func TestRetryAfterPausesTheAccountAndIsNoFailure(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m := f.start()
		due := f.use(m, "main", 100)
		time.Sleep(time.Until(due))
		fault := fake.Fault{
			Op:    fake.OpSuspend,
			Times: 8,
			Err:   &providers.Error{Kind: providers.ErrCapacity, NoEffect: true, RetryAfter: 10 * time.Minute},
		}
		f.cloud.Inject(fault)
		go m.Run(f.ctx)
		time.Sleep(time.Second)
		calls := f.cloud.Calls(fake.OpAny)
		time.Sleep(9 * time.Minute)
		Equal(f, "calls during the pause", f.cloud.Calls(fake.OpAny), calls)
		for status, err := range m.List(f.ctx, binding.Query{}) {
			Equal(
				f,
				"error, claim and attempts",
				fmt.Sprint(err, status.Claim, status.Sandboxes[0].Attempts),
				"<nil> <nil> 0",
			)
		}
		Must(f.start().Acquire(f.ctx, binding.Key{Tenant: "main", Session: "0"}))(f).Release()
		Must(m.Acquire(f.ctx, chat))(f).Release() // users' calls do not wait
		f.awaitSuspends("main", 100, due)
		Equal(f, "failures and stalls", fmt.Sprint(f.count("failed main"), f.count("stalled main")), "0 1")
	})
}

func TestRefusedCreateIsNotRepeatedBeforeItsRetryAfter(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m := f.start()
		fault := fake.Fault{
			Op:    fake.OpCreate,
			Times: 1,
			Err:   &providers.Error{Kind: providers.ErrCapacity, NoEffect: true, RetryAfter: time.Minute},
		}
		f.cloud.Inject(fault)
		for i := range 50 {
			_, err := m.Acquire(f.ctx, session(i))
			Is(f, err, providers.ErrCapacity)
			Equal(f, "the wait told", providers.RetryAfter(err), time.Minute-time.Duration(i)*time.Second)
			time.Sleep(time.Second)
		}
		Equal(f, "creates", f.cloud.Calls(fake.OpCreate), 1)
		time.Sleep(9 * time.Second)
		Must(m.Acquire(f.ctx, chat))(f) // it waits out the last second
	})
}

func TestPurgeMarksEverythingFirst(t *testing.T) {
	for _, limit := range []time.Duration{time.Second, time.Hour} {
		inFleet(t, func(f *fleet) {
			holder, operator := f.start(), f.start()
			for i := range 1000 {
				Must(holder.Acquire(f.ctx, session(i)))(f)
			}
			f.latency(1500 * time.Millisecond)
			ctx, cancel := context.WithTimeout(f.ctx, limit)
			defer cancel()
			began, done := time.Now(), make(chan error)
			go func() { done <- Err(operator.Purge(ctx, "acme", lifecycle.Consent())) }()
			synctest.Wait()
			Is(f, Err(holder.Acquire(f.ctx, session(999))), lifecycle.ErrDestroying)
			err := <-done
			if limit == time.Hour {
				OK(f, err)
				atMost(f, "the purge", time.Since(began).Round(time.Second), 2*time.Minute)
			} else {
				Is(f, err, lifecycle.ErrPending, context.DeadlineExceeded)
				go holder.Run(f.ctx)
				time.Sleep(3 * time.Minute)
			}
			Equal(f, "sandboxes", len(f.cloud.Sandboxes()), 0)
		})
	}
}

func TestPurgeKeepsToARateLimit(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m := f.start()
		f.use(m, "main", 1000)
		f.cloud.Configure(func(c *fake.Config) { c.RateLimit = 10 })
		before := f.cloud.Calls(fake.OpAny)
		Must(m.Purge(f.ctx, "main", lifecycle.Consent()))(f)
		atMost(f, "calls for each delete, which takes two", float64(f.cloud.Calls(fake.OpAny)-before)/1000, 2.6)
	})
}

func TestRoundTripsThatAUserWaitsFor(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.start(), f.start()
		for _, m := range f.managers {
			Must(m.Acquire(f.ctx, binding.Key{Tenant: "identity", Session: fmt.Sprintf("%p", m)}))(f).Release()
		}
		f.latency(time.Second)
		turn := func(m *lifecycle.Manager, want lifecycle.Origin) int {
			began := time.Now()
			lease := Must(m.Acquire(f.ctx, chat))(f)
			defer lease.Release()
			Equal(f, "origin", lease.Origin(), want)
			return int(time.Since(began) / time.Second)
		}
		Equal(f, "a first message", turn(a, lifecycle.Created), 2)
		Equal(f, "another replica", turn(b, lifecycle.Reused), 1)
		for range 60 {
			time.Sleep(2 * time.Minute)
			Equal(f, "a later turn", turn(a, lifecycle.Reused), 0)
		}
		time.Sleep(16 * time.Minute)
		Must(a.Sweep(f.ctx, nil))(f)
		Equal(f, "a wake", turn(a, lifecycle.Woken), 1)
		time.Sleep(time.Hour)
		Equal(f, "a wake after the provider's own timer", turn(a, lifecycle.Woken), 1)
	})
}

func TestRefusedCreatesDoNotStopTheSweep(t *testing.T) {
	for _, retryAfter := range []time.Duration{time.Second, time.Minute} {
		inFleet(t, func(f *fleet) {
			m := f.start()
			due := f.use(m, "main", 100)
			fault := fake.Fault{
				Op:  fake.OpCreate,
				Err: &providers.Error{Kind: providers.ErrCapacity, NoEffect: true, RetryAfter: retryAfter},
			}
			f.cloud.Inject(fault)
			ctx, cancel := context.WithCancel(f.ctx)
			defer cancel()
			go func() {
				for wait.Sleep(ctx, 100*time.Millisecond) == nil {
					_, _ = m.Acquire(ctx, chat)
				}
			}()
			go m.Run(f.ctx)
			atMost(f, "the lateness", f.awaitSuspends("main", 100, due), time.Minute)
		})
	}
}

func TestEnvironmentsOnOneAccountShareItsPace(t *testing.T) {
	inFleet(t, func(f *fleet) {
		const n = 500
		m := f.start()
		for i := range n {
			f.use(m, fmt.Sprint("tenant", i), 1)
		}
		time.Sleep(16 * time.Minute)
		f.cloud.Configure(func(c *fake.Config) { c.RateLimit, c.Latency = 10, 100*time.Millisecond })
		before := f.cloud.Calls(fake.OpAny)
		go f.start().Run(f.ctx)
		time.Sleep(10 * time.Minute)
		Equal(f, "any still running", slices.ContainsFunc(f.cloud.Sandboxes(), func(info providers.Info) bool {
			return info.State == providers.Running
		}), false)
		atMost(f, "calls for each, which takes three", float64(f.cloud.Calls(fake.OpAny)-before)/n, 9)
	})
}
