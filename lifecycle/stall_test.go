package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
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

// hungProvider answers no call about a sandbox until it is mended.
type hungProvider struct {
	providers.Provider
	mended *atomic.Bool
}

func (p hungProvider) Inspect(ctx context.Context, id string) (providers.Info, error) {
	if !p.mended.Load() {
		return providers.Info{}, hang(ctx)
	}
	return p.Provider.Inspect(ctx, id)
}

// troubles are the ways in which the environment "bad" can be stuck, until it is mended.
var troubles = map[string]func(f *fleet, mended *atomic.Bool) option{
	"its provider hangs": func(f *fleet, mended *atomic.Bool) option {
		return func(c *lifecycle.Config) {
			c.Environments = append(
				c.Environments,
				lifecycle.Environment{Name: "bad", Provider: hungProvider{f.cloud.Provider("account"), mended}},
			)
		}
	},
	"its lookup hangs": func(f *fleet, mended *atomic.Bool) option {
		return func(c *lifecycle.Config) {
			c.Lookup = func(ctx context.Context, name string) (lifecycle.Environment, error) {
				if name == "bad" && !mended.Load() {
					return lifecycle.Environment{}, hang(ctx)
				}
				return f.lookup(ctx, name)
			}
		}
	},
}

func TestStalledEnvironmentDelaysNoOtherAndIsTold(t *testing.T) {
	for name, trouble := range troubles {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(f *fleet) {
				n := Scale(1000, 10_000)
				f.use(f.start(), "bad", n)
				time.Sleep(3 * time.Minute)
				due := f.use(f.start(), "good", 100)
				f.latency(time.Second)
				var mended atomic.Bool
				var status atomic.Pointer[lifecycle.SweepStatus]
				var log strings.Builder
				m := f.start(trouble(f, &mended), func(c *lifecycle.Config) {
					c.OnSweep, c.Logger = func(s lifecycle.SweepStatus) { status.Store(&s) }, slog.New(
						slog.NewTextHandler(&log, nil),
					)
				})
				go m.Run(f.ctx)
				atMost(f, "the others' lateness", f.awaitSuspends("good", 100, due), time.Minute)
				s := status.Load()
				Equal(
					f,
					"stalled, and late",
					fmt.Sprint(s.Stalled, s.Late > 2*time.Minute, s.Due > n/2),
					"[bad] true true",
				)

				mended.Store(true)
				f.awaitSuspends("bad", n, due)
				Equal(
					f,
					"events",
					fmt.Sprint(f.count("stalled bad"), f.count("resumed bad"), f.count("stalled good")),
					"1 1 0",
				)
				OK(f, m.Close(f.ctx))
				Contains(f, log.String(), `is stalled" environment=bad`, "did not answer", "has resumed")
			})
		})
	}
}

func TestOnePassGetsPastAStalledEnvironment(t *testing.T) {
	for name, trouble := range troubles {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(f *fleet) {
				f.use(f.start(), "bad", 600)
				time.Sleep(time.Minute)
				time.Sleep(time.Until(f.use(f.start(), "good", 100)))
				began := time.Now()
				report := Must(f.start(trouble(f, new(atomic.Bool))).Sweep(f.ctx, nil))(f)
				Contains(f, summary(report), "suspend/done:100", "suspend/skipped:")
				atMost(f, "the pass", time.Since(began), 3*time.Minute)
			})
		})
	}
}

func TestManyFailingLookupsDelayNoOther(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m := f.start()
		for i := range 1000 {
			f.use(m, fmt.Sprint("bad", i), 1)
		}
		due := f.use(m, "good", 10)
		go f.start(func(c *lifecycle.Config) {
			c.Lookup = func(ctx context.Context, name string) (lifecycle.Environment, error) {
				if name != "good" {
					return lifecycle.Environment{}, errors.Join(wait.Sleep(ctx, 5*time.Second), boom)
				}
				return f.lookup(ctx, name)
			}
		}).Run(f.ctx)
		atMost(f, "the others' lateness", f.awaitSuspends("good", 10, due), time.Minute)
	})
}

func TestSlowSavesOfOneTenantDelayNoOther(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m := f.start(hooks(lifecycle.Hooks{Save: func(ctx context.Context, s lifecycle.Saving) error {
			if s.Key.Tenant == "bad" || len(s.Key.Session) == 1 {
				return hang(ctx)
			}
			return nil
		}}))
		f.use(m, "bad", 500)
		f.use(m, "main", 10) // these hang too, and are more than its lane starts with
		time.Sleep(5 * time.Minute)
		for i := range 50 {
			Must(m.Acquire(f.ctx, session(i)))(f).Release()
		}
		go m.Run(f.ctx)
		atMost(f, "the others' lateness", f.awaitSuspends("main", 50, time.Now().Add(15*time.Minute)), time.Minute)
	})
}

func TestHungDeletesStallTheirEnvironment(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m := f.start()
		f.use(m, "main", 200)
		time.Sleep(8 * day)
		f.cloud.Inject(fake.Fault{Op: fake.OpDelete, Wait: make(chan struct{})})
		Contains(f, summary(Must(m.Sweep(f.ctx, nil))(f)), "expire/skipped:1")
		Equal(f, "stalls", f.count("stalled main"), 1)
	})
}

func TestEnvironmentWhoseStepsAllFailPromptlyIsStalled(t *testing.T) {
	inFleet(t, func(f *fleet) {
		m := f.start()
		due := f.use(m, "main", 20)
		f.cloud.Inject(fake.Fault{Op: fake.OpInspect, Times: 100, Err: providers.ErrUnauthorized})
		go m.Run(f.ctx)
		time.Sleep(time.Until(due) + 5*time.Minute)
		Equal(f, "stalls and resumptions", fmt.Sprint(f.count("stalled main"), f.count("resumed main")), "1 0")
		f.awaitSuspends("main", 20, due)
		Equal(f, "stalls and resumptions", fmt.Sprint(f.count("stalled main"), f.count("resumed main")), "1 1")
	})
}

func TestListingWaitsOnceForALookupThatHangs(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.use(f.start(), "bad", 100)
		began, listed := time.Now(), 0
		for _, err := range f.start(troubles["its lookup hangs"](f, new(atomic.Bool))).List(f.ctx, binding.Query{}) {
			OK(f, err)
			listed++
		}
		Equal(f, "sessions listed, and the wait", fmt.Sprint(listed, time.Since(began)), "100 30s")
	})
}
