package lifecycle_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// booting is a provider that tells what the test sets of all its sandboxes' starts.
type booting struct {
	providers.Provider
	mu   sync.Mutex
	boot providers.Boot
}

func (w *world) booting() *booting {
	return &booting{Provider: w.cloud.Provider("account"), boot: providers.Boot{System: "first"}}
}

func (p *booting) set(boot providers.Boot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.boot = boot
}

func (p *booting) get() providers.Boot {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.boot
}

func (p *booting) Inspect(ctx context.Context, id string) (providers.Info, error) {
	info, err := p.Provider.Inspect(ctx, id)
	info.Halt = p.get().Halt
	return info, err
}

func (p *booting) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	sandbox, err := p.Provider.Connect(ctx, id)
	return booted{sandbox, p.get()}, err
}

type booted struct {
	providers.Sandbox
	boot providers.Boot
}

func (s booted) Boot() providers.Boot { return s.boot }

func (s booted) As(target any) bool {
	if ability, ok := target.(*providers.Booted); ok {
		*ability = s
		return true
	}
	return s.Sandbox.As(target)
}

// warmer counts the Warm hook's runs after a reset, each of which takes a minute.
type warmer struct {
	again, finished atomic.Int64
	failing         atomic.Bool
}

func (w *warmer) attach(c *lifecycle.Config) {
	c.Hooks.Warm = func(ctx context.Context, warming lifecycle.Warming) error {
		if !warming.Again {
			return nil
		}
		w.again.Add(1)
		select {
		case <-time.After(time.Minute):
		case <-ctx.Done():
			return ctx.Err()
		}
		if w.failing.Load() {
			return boom
		}
		w.finished.Add(1)
		return nil
	}
}

// reset suspends the chat's sandbox, and has it wake without its other files.
func (n *node) reset(p *booting) {
	OK(n.w, n.Suspend(n.w.ctx, chat))
	p.set(providers.Boot{System: p.get().System + "+"})
}

func TestAResetSandboxIsWarmedOnceBeforeAnyLease(t *testing.T) {
	inWorld(t, func(w *world) {
		p, warm := w.booting(), &warmer{}
		one := w.start(provider(p), warm.attach)
		two := w.start(provider(p), warm.attach)
		first := one.turn(chat)
		OK(w, one.Suspend(w.ctx, chat))
		Equal(w, "reset by a plain sleep", one.wantWork(first).ResetAt().IsZero(), true)

		one.reset(p)
		var waits []func() error
		for _, n := range []*node{one, one, two} {
			for _, opts := range [][]lifecycle.AcquireOption{nil, {lifecycle.Passive()}} {
				waits = append(waits, w.background(func() error {
					lease, err := n.Acquire(w.ctx, chat, opts...)
					defer lease.Release()
					if err == nil && (warm.finished.Load() == 0 || lease.ResetAt().IsZero()) {
						err = fmt.Errorf("a lease before the hook had finished, or with no reset: %v", lease.ResetAt())
					}
					return err
				}))
			}
		}
		for _, wait := range waits {
			OK(w, wait())
		}
		two.wantWork(first)
		Equal(w, "runs of the hook", warm.again.Load(), 1)
	})
}

func TestAResetOutlastsWhatKeepsTheSandboxFromBeingWarmed(t *testing.T) {
	for name, interfere := range map[string]func(w *world, p *booting, warm *warmer){
		"a manager without the hook": func(w *world, p *booting, _ *warmer) {
			w.start(provider(p)).acquire(chat).Release()
		},
		"a failure": func(w *world, p *booting, warm *warmer) {
			warm.failing.Store(true)
			Is(w, w.start(provider(p), warm.attach).tryAcquire(chat), boom)
			warm.failing.Store(false)
		},
		"a crash": func(w *world, p *booting, _ *warmer) {
			n := w.start(provider(p), new(warmer).attach)
			wait := w.background(func() error { return n.tryAcquire(chat) })
			w.pass(30 * time.Second)
			n.crash()
			_ = wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				p, warm := w.booting(), &warmer{}
				n := w.start(provider(p), warm.attach)
				first := n.turn(chat)
				n.reset(p)
				interfere(w, p, warm)
				n.wantWork(first)
				Equal(w, "runs that finished", warm.finished.Load(), 1)
			})
		})
	}
}

func TestAPooledSandboxThatWasResetIsWarmedAsANewOne(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.booting()
		var runs atomic.Int64
		opts := []option{
			provider(p),
			pool(2),
			hooks(lifecycle.Hooks{Warm: func(context.Context, lifecycle.Warming) error {
				runs.Add(1)
				return nil
			}}),
		}
		w.fillPool(opts...)
		n := w.start(opts...)
		n.turn(chat)
		Equal(w, "runs for the pool", runs.Load(), 2)
		p.set(providers.Boot{System: "second"})
		n.turn(other)
		Equal(w, "runs and creates", fmt.Sprint(runs.Load(), len(w.cloud.Sandboxes())), "3 2")
	})
}

func TestAHaltIsRecordedAndReportedOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.booting()
		var heard atomic.Int64
		n := w.start(provider(p), func(c *lifecycle.Config) {
			c.OnEvent = func(e lifecycle.Event) {
				if e.Kind == lifecycle.EventHalted {
					heard.Add(1)
				}
			}
		})
		first := n.turn(chat)
		p.set(providers.Boot{System: "first", Halt: &providers.Halt{Cause: "it was\x1b full", At: time.Now()}})
		w.pass(20 * time.Minute)
		n.sweep()
		Equal(w, "what the sweep recorded", w.record(chat).Current().Power.LastHalt.Cause, "it was full")

		halt, _ := n.wantWork(first).LastHalt()
		w.pass(time.Second)
		Equal(w, "what the lease tells, and the events", fmt.Sprint(halt.Cause, " ", heard.Load()), "it was full 1")
	})
}

// optionless is a provider that takes any options.
type optionless struct{ providers.Provider }

func (p optionless) Create(ctx context.Context, spec providers.Spec) (providers.Info, error) {
	spec.Options = nil
	return p.Provider.Create(ctx, spec)
}

func TestAChangeOfOptionsOutdatesASandbox(t *testing.T) {
	type options struct{ Memory int }
	type laterOptions struct {
		Memory int
		Added  []string
	}
	inWorld(t, func(w *world) {
		outdatedWith := func(given any, partial bool) bool {
			return w.start(provider(optionless{w.cloud.Provider("account")}), func(c *lifecycle.Config) {
				c.Environments[0].Spec.Options = given
				c.Environments[0].PartialSpec = partial
			}).turn(chat).Outdated()
		}
		Equal(w, "a new one", outdatedWith(options{Memory: 1}, false), false)
		Equal(w, "with a new field that is not set", outdatedWith(&laterOptions{Memory: 1}, false), false)
		Equal(w, "with another value", outdatedWith(options{Memory: 2}, false), true)
		Equal(w, "with none", outdatedWith(nil, false), true)
		Equal(w, "to a tool that knows none", outdatedWith(options{}, true), false)
	})
}
