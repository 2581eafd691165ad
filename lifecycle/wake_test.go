package lifecycle_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// suspended leaves the session with a sandbox that the sweep has stopped.
func (n *node) suspended(key binding.Key) *lifecycle.Lease {
	first := n.turn(key)
	n.w.pass(16 * time.Minute)
	n.sweep()
	n.w.wantStates(key, binding.Suspended)
	return first
}

func TestFinishedWakeLeavesTheMarkOfAnother(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start(), w.start()
		a.suspended(chat)
		open := w.gate(fake.OpConnect, false)
		waking := w.background(func() error { return a.tryAcquire(chat) })
		b.turn(chat)
		Is(w, b.Destroy(w.ctx, chat, lifecycle.Force()), lifecycle.ErrPending)
		w.wantStates(chat, binding.Deleting)
		open()
		Is(w, waking(), lifecycle.ErrDestroying)
		b.sweepFor(11 * time.Minute)
		w.wantStates(chat)
	})
}

func TestWakesThatHaveAllFinishedDelayNoDelete(t *testing.T) {
	for _, order := range [][2]int{{0, 1}, {1, 0}} {
		inWorld(t, func(w *world) {
			w.start().suspended(chat)
			var open [2]func()
			var waking [2]func() error
			for i := range open {
				n := w.start()
				open[i] = w.gate(fake.OpConnect, false)
				waking[i] = w.background(func() error { return n.tryAcquire(chat) })
			}
			open[order[0]]()
			open[order[1]]()
			OK(w, errors.Join(waking[0](), waking[1](), w.start().Destroy(w.ctx, chat)))
		})
	}
}

func TestWakeWithALostReplyIsStoppedAgain(t *testing.T) {
	var late sync.WaitGroup
	for name, lose := range map[string]func(n *node, ctx context.Context, effect func(context.Context) error) error{
		"lost reply": func(_ *node, ctx context.Context, effect func(context.Context) error) error {
			return failAs(ctx, "after", effect, &late, 0)
		},
		"crash": func(n *node, ctx context.Context, effect func(context.Context) error) error {
			defer n.crash()
			return effect(ctx)
		},
		"lands after the next suspend": func(_ *node, ctx context.Context, effect func(context.Context) error) error {
			return failAs(ctx, "late", effect, &late, 4*time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				brief := func(c *lifecycle.Config) {
					c.Environments[0].Policy.SuspendAfter = time.Minute
					c.Environments[0].Spec.IdleTimeout = day
				}
				n := w.start(brief)
				first := n.suspended(chat)
				n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
					if call == "provider.Connect" {
						return lose(n, ctx, effect)
					}
					return effect(ctx)
				})
				Equal(w, "it failed", n.tryAcquire(chat) != nil, true)
				if name == "lost reply" {
					w.wantStates(chat, binding.Ready)
				}
				w.start(brief).sweepFor(15 * time.Minute)
				late.Wait()
				Equal(w, "state", w.stateOf(first.ID()), providers.Suspended)
				w.wantStates(chat, binding.Suspended)
			})
		})
	}
}

func TestRefusedWakeLeavesTheSandboxSuspended(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		n.suspended(chat)
		w.cloud.Inject(fake.Fault{Op: fake.OpConnect, Times: 1, Err: providers.ErrCapacity})
		Is(w, n.tryAcquire(chat), providers.ErrCapacity)
		w.wantStates(chat, binding.Suspended)
		n.sweepFor(time.Hour)
		Equal(w, "suspends", w.cloud.Calls(fake.OpSuspend), 1)
	})
}

// eagerProvider's sandboxes read their input before they find out that they are stopped, as one does over HTTP.
type eagerProvider struct{ providers.Provider }

func (p eagerProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	return eagerSandbox{s}, err
}

type eagerSandbox struct{ providers.Sandbox }

func (s eagerSandbox) Write(ctx context.Context, path string, r io.Reader, mode fs.FileMode) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return s.Sandbox.Write(ctx, path, bytes.NewReader(data), mode)
}

// unseekable is an io.Seeker that cannot seek, as os.Stdin is on a pipe.
type unseekable struct{ io.Reader }

func (unseekable) Seek(int64, int) (int64, error) { return 0, os.ErrInvalid }

func TestLeaseWakesItsSandboxWhateverTheInput(t *testing.T) {
	text := strings.Repeat("0123456789", 1<<20)
	midway := strings.NewReader("skipped" + text)
	Must(midway.Seek(7, io.SeekStart))(t)
	for name, input := range map[string]io.Reader{
		"seekable": midway, "buffer": bytes.NewBufferString(text), "pipe": unseekable{strings.NewReader(text)},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				lease := w.start(provider(eagerProvider{w.cloud.Provider("account")})).acquire(chat)
				w.cloud.SetState(lease.ID(), providers.Suspended)
				OK(w, lease.Write(w.ctx, "upload", input, 0o644))
				Equal(w, "the file is whole", string(Must(lease.ReadFile(w.ctx, "upload"))(w)) == text, true)
			})
		})
	}
}

func TestInputsErrorIsNotTakenForAStop(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		lease := n.acquire(chat)
		theirs := &providers.Error{Kind: providers.ErrNotRunning, NoEffect: true}
		Is(w, lease.Write(w.ctx, "copy", iotest.ErrReader(theirs), 0o644), providers.ErrNotRunning)
		Equal(w, "writes", w.cloud.Calls(fake.OpWrite), 1)
	})
}

// slowNames has sandboxes whose ID and Workdir call back into the host.
type slowNames struct {
	providers.Provider
	called func()
}

func (p slowNames) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	return slowSandbox{s, p.called}, err
}

type slowSandbox struct {
	providers.Sandbox
	called func()
}

func (s slowSandbox) ID() string {
	s.called()
	return s.Sandbox.ID()
}
func (s slowSandbox) Workdir() string {
	s.called()
	return s.Sandbox.Workdir()
}

func TestProviderIsNeverCalledUnderALock(t *testing.T) {
	inWorld(t, func(w *world) {
		var bystander *lifecycle.Lease
		n := w.start(provider(slowNames{w.cloud.Provider("account"), func() { bystander.Retained() }}))
		bystander = n.acquire(other, lifecycle.InEnvironment("spare"))
		n.turn(chat)
		Equal(w, "workdir", n.acquire(chat).Workdir(), "/workspace")
	})
}

// printingProvider's commands pass on their writer's error, as the hosted adapters' do.
type printingProvider struct{ providers.Provider }

func (p printingProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	return printingSandbox{s}, err
}

type printingSandbox struct{ providers.Sandbox }

func (s printingSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	result, err := s.Sandbox.Exec(ctx, cmd)
	return result, errors.Join(err, Err(io.WriteString(cmd.Stdout, "text")))
}

func TestOutputsErrorRunsNoCommandTwice(t *testing.T) {
	inWorld(t, func(w *world) {
		r, pipe := io.Pipe()
		r.CloseWithError(&providers.Error{Kind: providers.ErrNotRunning, NoEffect: true})
		lease := w.start(provider(printingProvider{w.cloud.Provider("account")})).acquire(chat)
		Mentions(w, Err(lease.Exec(w.ctx, providers.Command{Shell: "append", Stdout: pipe})), "outcome unknown")
		Equal(w, "commands", w.cloud.Calls(fake.OpExec), 1)
	})
}

func TestSandboxThatNeverStoppedIsNotWoken(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) { c.NoSuspend = true })
		n := w.start()
		first := n.turn(chat)
		w.pass(time.Hour)
		Equal(w, "origin", n.wantWork(first).Origin(), lifecycle.Reused)
	})
}

func TestSandboxOnAnotherAccountIsNeverWokenUnchecked(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start().suspended(chat)
		n := w.start(provider(w.cloud.Provider("stranger")))
		Is(w, n.tryAcquire(chat), lifecycle.ErrAccountChanged)
		Equal(w, "connects", n.takeCalls()["provider.Connect"], 0)
	})
}

func TestPassiveConnectThatLandsAfterASuspendIsOnRecord(t *testing.T) {
	for name, usage := range map[string]option{"counted": newLedger().hook, "not counted": func(*lifecycle.Config) {}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				failing := hooks(lifecycle.Hooks{Save: func(context.Context, lifecycle.Saving) error {
					time.Sleep(2 * time.Second)
					return boom
				}})
				n := w.start(perTurn, failing, usage)
				far := w.start(perTurn, failing, usage)
				turn := n.acquire(chat)
				open := w.gate(fake.OpConnect, false)
				download := w.background(func() error { return far.tryAcquire(chat, passive) })
				w.pass(time.Second)
				turn.Release()
				w.pass(3 * time.Second)
				w.wantStates(chat, binding.Suspended)
				open()
				OK(w, download())
				Equal(w, "state", w.stateOf(turn.ID()), providers.Running)
				w.wantStates(chat, binding.Ready)
			})
		})
	}
}
