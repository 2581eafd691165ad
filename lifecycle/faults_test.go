package lifecycle_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
)

// operation is one thing that the fault sweep interrupts at every call.
type operation struct {
	name string
	// setUp runs after one turn that left a file, unless it is nil, when the session is new.
	setUp func(w *world, first *lifecycle.Lease)
	run   func(ctx context.Context, n *node) error
	// busy has another manager run a command meanwhile, which must finish.
	busy bool
	// ends means that the workspace is meant to go, and gone that success says it has.
	ends, gone bool
}

func noSetUp(*world, *lifecycle.Lease) {}

func acquireAndRun(ctx context.Context, n *node) error {
	lease, err := n.Acquire(ctx, chat)
	defer lease.Release()
	if err != nil {
		return err
	}
	return Err(lease.Run(ctx, "sleep", "1s"))
}

func sweepOnce(ctx context.Context, n *node) error { return Err(n.Sweep(ctx, nil)) }

var operations = []operation{
	{name: "create", run: acquireAndRun},
	{name: "wake", run: acquireAndRun, setUp: func(w *world, _ *lifecycle.Lease) {
		w.pass(20 * time.Minute)
		w.start(withAllHooks).sweep()
	}},
	{name: "replace", run: acquireAndRun, ends: true, setUp: func(w *world, first *lifecycle.Lease) { w.cloud.Remove(first.ID()) }},
	{name: "destroy", setUp: noSetUp, busy: true, ends: true, gone: true, run: func(ctx context.Context, n *node) error { return n.Destroy(ctx, chat) }},
	{name: "end", setUp: noSetUp, busy: true, ends: true, gone: true, run: func(ctx context.Context, n *node) error { return n.End(ctx, chat) }},
	{name: "sweep to suspend", run: sweepOnce, setUp: func(w *world, _ *lifecycle.Lease) { w.pass(20 * time.Minute) }},
	{name: "sweep to expire", run: sweepOnce, ends: true, setUp: func(w *world, _ *lifecycle.Lease) { w.pass(8 * day) }},
	{name: "retire", setUp: noSetUp, busy: true, ends: true, gone: true, run: func(ctx context.Context, n *node) error {
		return Err(n.Retire(ctx, "main", lifecycle.Consent()))
	}},
	{name: "move", setUp: noSetUp, busy: true, run: func(ctx context.Context, n *node) error { return n.Move(ctx, chat, "spare", copyWork) }},
}

func withAllHooks(c *lifecycle.Config) {
	c.Hooks = lifecycle.Hooks{
		Prepare: func(ctx context.Context, p *lifecycle.Preparation) error {
			return p.Sandbox.MkdirAll(ctx, string(p.Token))
		},
		Save:          func(ctx context.Context, s lifecycle.Saving) error { return Err(s.Sandbox.Stat(ctx, ".")) },
		Discard:       func(context.Context, lifecycle.Discarding) error { return nil },
		BeforeReplace: func(context.Context, binding.Key, binding.Loss) error { return nil },
	}
}

// failAs fails a call in one of the three ways that a caller cannot tell apart.
func failAs(ctx context.Context, timing string, effect func(context.Context) error, late *sync.WaitGroup, delay time.Duration) error {
	switch timing {
	case "after":
		_ = effect(ctx)
	case "late":
		late.Go(func() {
			time.Sleep(delay)
			_ = effect(context.WithoutCancel(ctx))
		})
	}
	return boom
}

// TestFaultSweep fails the first call of each operation, then the second, and so on until none is left.
func TestFaultSweep(t *testing.T) {
	for _, op := range operations {
		t.Run(op.name, func(t *testing.T) {
			t.Parallel()
			runs := 0
			for _, timing := range []string{"before", "after", "late"} {
				for _, extent := range []string{"once", "lasting", "crash"} {
					for at, hit := 1, "-"; hit != ""; at, runs = at+1, runs+1 {
						if inWorld(t, func(w *world) { hit = interrupt(w, op, at, timing, extent) }); t.Failed() {
							t.Fatalf("with call %d (%s) failing %s its effect, %s", at, hit, timing, extent)
						}
					}
				}
			}
			if t.Logf("%d runs", runs); runs < 9*5 {
				t.Error("the operation made too few calls to mean anything")
			}
		})
	}
}

// interrupt returns the call that it failed, or "" if the operation made too few.
func interrupt(w *world, op operation, at int, timing, extent string) (hit string) {
	w.cloud.Configure(sleepy)
	var first *lifecycle.Lease
	if op.setUp != nil {
		first = w.start(withAllHooks).turn(chat)
		op.setUp(w, first)
	}
	command := func() error { return nil }
	if op.busy {
		lease := w.start(withAllHooks).acquire(chat)
		command = w.background(func() error { defer lease.Release(); return Err(lease.Run(w.ctx, "sleep", "3s")) })
	}

	n := w.start(withAllHooks)
	var mu sync.Mutex
	var late sync.WaitGroup
	defer late.Wait()
	n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
		mu.Lock()
		if at--; at == 0 {
			hit = call
		}
		side, _, _ := strings.Cut(call, ".")
		fails := at == 0 || at < 0 && extent == "lasting" && strings.HasPrefix(hit, side)
		mu.Unlock()
		if !fails {
			return effect(ctx)
		}
		if extent == "crash" {
			defer n.crash()
		}
		return failAs(ctx, timing, effect, &late, 20*time.Second)
	})
	ctx, cancel := context.WithTimeout(w.ctx, 5*time.Minute)
	defer cancel()
	err := op.run(ctx, n)
	w.pass(2 * time.Second) // for the hold's drop
	n.setInterceptor(nil)
	mu.Lock()
	defer mu.Unlock()
	if hit == "" {
		OK(w, err)
	}
	if err == nil && op.gone {
		w.wantLive()
	}
	OK(w, command())
	recoverAndCheck(w, op, first)
	return hit
}

func recoverAndCheck(w *world, op operation, first *lifecycle.Lease) {
	n := w.start(withAllHooks)
	w.pass(time.Minute)
	if !op.gone {
		lease := n.acquire(chat)
		Must(lease.Stat(w.ctx, string(lease.Token())))(w)
		if first != nil && !op.ends {
			Equal(w, "the workspace", string(Must(lease.ReadFile(w.ctx, "work"))(w)), string(first.Token()))
		}
		if loss, _ := lease.LastLoss(); op.name == "replace" {
			Equal(w, "the loss told", loss.Token, first.Token())
		}
		lease.Release()
	}
	w.pass(2 * time.Second)
	w.audit.checkAllOwned()
	if commands := w.cloud.Calls("exec"); commands > 1 {
		w.Errorf("P7: the command was sent %d times", commands)
	}
	sweepUntilEmpty(w, n)
}

// sweepUntilEmpty follows each record's due time, with no other help, until nothing is left anywhere.
func sweepUntilEmpty(w *world, sweepers ...*node) {
	// In strict rotation, a manager on the wrong account could take every turn at one record.
	order := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		var due time.Time
		for b, err := range w.store.Due(w.ctx, time.Now().Add(1000*day)) {
			OK(w, err)
			due = b.DueAt
			break
		}
		if due.IsZero() {
			w.wantLive()
			return
		}
		w.pass(max(time.Until(due), 0) + skewAllowance)
		sweepers[order.IntN(len(sweepers))].sweep()
	}
	w.Fatalf("P4: the records never empty: %+v and %+v, with %v", w.record(chat), w.record(other), w.cloud.Sandboxes())
}
