package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestRacingFirstMessagesShareOneSandbox(t *testing.T) {
	onBothStores(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) { c.Latency = 3 * time.Second })
		nodes, ids := []*node{w.start(), w.start()}, make([]string, 50)
		var callers sync.WaitGroup
		for i := range ids {
			callers.Go(func() {
				lease, err := nodes[i%2].Acquire(w.ctx, chat)
				ids[i] = lease.ID()
				if err != nil {
					w.Error(err)
				}
				lease.Release()
			})
		}
		callers.Wait()
		Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 1)
		for _, id := range ids {
			w.wantLive(id)
		}
	})
}

func TestFrozenCreatorLosesToItsSuccessor(t *testing.T) {
	// After two hours its try has left the record, and it must put the sandbox back there itself.
	for _, away := range []time.Duration{time.Minute, 2 * time.Hour} {
		onBothStores(t, func(w *world) {
			a := w.start(func(c *lifecycle.Config) { c.OperationTimeout = day })
			b := w.start()
			open := w.gate(fake.OpCreate, false)
			var late *lifecycle.Lease
			wait := w.background(func() (err error) {
				late, err = a.Acquire(w.ctx, chat)
				return err
			})
			a.freeze()
			winner := b.turn(chat)
			b.sweepFor(away)
			open()
			a.thaw()
			OK(w, wait())
			Equal(w, "the late caller's sandbox", late.ID(), winner.ID())
			Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 2)
			w.wantLive(winner.ID())
		})
	}
}

func TestSlowCreatorRenewsAndOthersWait(t *testing.T) {
	onBothStores(t, func(w *world) {
		a, b := w.start(), w.start()
		open := w.gate(fake.OpCreate, false)
		first := w.background(func() error { return a.tryAcquire(chat) })
		second := w.background(func() error { return b.tryAcquire(chat) })
		w.pass(2 * time.Minute)
		open()
		OK(w, errors.Join(first(), second()))
		Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 1)
	})
}

func TestCreationOutlivesItsCaller(t *testing.T) {
	inWorld(t, func(w *world) {
		n, open := w.start(), w.gate(fake.OpCreate, false)
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		Is(w, Err(n.Acquire(ctx, chat)), context.DeadlineExceeded)
		open()
		w.wantStates(chat, binding.Ready)
		w.wantLive(n.turn(chat).ID())
	})
}

func TestHalfPreparedSandboxIsNeverHandedOut(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"boom":  func(context.Context) error { return boom },
		"panic": func(context.Context) error { panic("oops") },
		"OperationTimeout": func(context.Context) error {
			time.Sleep(20 * time.Minute)
			return nil
		},
	} {
		inWorld(t, func(w *world) {
			var once sync.Once
			n := w.start(hooks(lifecycle.Hooks{Prepare: func(ctx context.Context, p *lifecycle.Preparation) error {
				first := false
				once.Do(func() { first = true })
				if first {
					return fail(ctx)
				}
				return p.Sandbox.MkdirAll(ctx, "prepared")
			}}))
			Mentions(w, n.tryAcquire(chat), "Prepare", name)
			lease := n.acquire(chat)
			Must(lease.Stat(w.ctx, "prepared"))(w)
			w.wantLive(lease.ID())
			w.wantStates(chat, binding.Ready)
		})
	}
}

func TestConfigureEditsTheSpecOrRefuses(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(hooks(lifecycle.Hooks{Configure: func(_ context.Context, c *lifecycle.Configuration) error {
			c.Spec.Labels[c.Key.Session] = "gold"
			if c.Key == other {
				return boom
			}
			return nil
		}}))
		Is(w, n.tryAcquire(other), boom)
		Mentions(w, n.tryAcquire(binding.Key{Tenant: "acme", Session: "sandbind-key"}), "reserved")
		w.wantLive(n.turn(chat).ID())
		info := w.cloud.Sandboxes()[0]
		Equal(
			w,
			"labels",
			fmt.Sprintln(len(info.Labels), info.Labels["chat"], info.Labels["sandbind-key"]),
			fmt.Sprintln(5, "gold", chat.Hash()),
		)
	})
}

func TestRefusedCreateLeavesNoRecord(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Err: providers.ErrCapacity, Times: 1})
		Is(w, w.start().tryAcquire(chat), providers.ErrCapacity)
		Is(w, Err(w.store.Get(w.ctx, chat)), binding.ErrNotFound)
	})
}

func TestOutageCannotFillTheRecord(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		restore := w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Err: providers.ErrUnavailable})
		for range 3 * 360 {
			if err := n.tryAcquire(chat); !errors.Is(err, providers.ErrUnavailable) {
				Mentions(w, err, "the next may be made in")
			}
			w.pass(5 * time.Second)
			if w.cloud.Calls(fake.OpCreate)%8 == 0 {
				n.sweep()
			}
		}
		restore()
		w.pass(2 * time.Minute)
		w.wantLive(n.turn(chat).ID())
	})
}

func TestFullRecordRefusesCreation(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(policy(lifecycle.Policy{RetainFailed: day}))
		for range 48 {
			lease := n.acquire(chat)
			OK(w, lease.Fail(w.ctx))
			lease.Release()
		}
		err := n.tryAcquire(chat)
		Is(w, err, lifecycle.ErrBusy)
		Mentions(w, err, "full")
	})
}
