package lifecycle_test

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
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
	// saveFails gives every manager a Save hook that always fails, until the session has been acquired again.
	saveFails bool
	// capped runs it under a cap of one, with runs counted.
	capped bool
	// pooled gives every manager a pool of one, and full fills it beforehand. crowded also fills the
	// environment's cap with it.
	pooled, full, crowded bool
}

func noSetUp(*world, *lifecycle.Lease) {}

func acquireAndRun(ctx context.Context, n *node) error { return runWith(ctx, n) }
func runAlone(ctx context.Context, n *node) error      { return runWith(ctx, n, exclusive) }

func runWith(ctx context.Context, n *node, opts ...lifecycle.AcquireOption) error {
	lease, err := n.Acquire(ctx, chat, opts...)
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
	{name: "replace", run: acquireAndRun, ends: true, setUp: func(w *world, first *lifecycle.Lease) {
		w.cloud.Remove(first.ID())
	}},
	{
		name:  "destroy",
		setUp: noSetUp,
		busy:  true,
		ends:  true,
		gone:  true,
		run: func(ctx context.Context, n *node) error {
			return n.Destroy(ctx, chat)
		},
	},
	{name: "end", setUp: noSetUp, busy: true, ends: true, gone: true, run: func(ctx context.Context, n *node) error {
		return n.End(ctx, chat)
	}},
	{name: "sweep to suspend", run: sweepOnce, setUp: func(w *world, _ *lifecycle.Lease) { w.pass(20 * time.Minute) }},
	{
		name:  "sweep to expire",
		run:   sweepOnce,
		ends:  true,
		setUp: func(w *world, _ *lifecycle.Lease) { w.pass(8 * day) },
	},
	{name: "suspend after a failed save", run: sweepOnce, saveFails: true, setUp: func(w *world, _ *lifecycle.Lease) {
		w.pass(20 * time.Minute)
	}},
	{name: "expire after a failed save", run: sweepOnce, saveFails: true, setUp: func(w *world, _ *lifecycle.Lease) {
		w.start(withAllHooks, failingSave).sweepFor(time.Hour)
		w.pass(8 * day)
	}},
	{name: "retire", setUp: noSetUp, busy: true, ends: true, gone: true, run: func(ctx context.Context, n *node) error {
		return Err(n.Retire(ctx, "main", lifecycle.Consent()))
	}},
	{name: "move", setUp: noSetUp, busy: true, run: func(ctx context.Context, n *node) error {
		return n.Move(ctx, chat, "spare", copyWork)
	}},
	{name: "capped create", capped: true, run: runAlone},
	{name: "capped wake", capped: true, run: runAlone, setUp: func(w *world, _ *lifecycle.Lease) {
		OK(w, w.start(withAllHooks).Suspend(w.ctx, chat))
	}},
	{name: "capped move", capped: true, setUp: noSetUp, run: func(ctx context.Context, n *node) error {
		return n.Move(ctx, chat, "spare", copyWork)
	}},
	{name: "suspend", capped: true, setUp: noSetUp, busy: true, run: func(ctx context.Context, n *node) error {
		return n.Suspend(ctx, chat)
	}},
	{name: "fill a pool", pooled: true, capped: true, run: keepPoolFor(2 * time.Second)},
	{name: "renew a pool", pooled: true, full: true, capped: true, run: func(_ context.Context, n *node) error {
		n.w.pass(5 * time.Minute)
		return keepPoolFor(2*time.Second)(n.w.ctx, n)
	}},
	{name: "take from a pool", pooled: true, full: true, run: acquireAndRun},
	{name: "capped take from a pool", pooled: true, full: true, capped: true, run: runAlone},
	{
		name:   "pass over a dead pooled sandbox",
		pooled: true,
		full:   true,
		capped: true,
		run: func(ctx context.Context, n *node) error {
			n.w.cloud.Remove(n.w.cloud.Sandboxes()[0].ID)
			return acquireAndRun(ctx, n)
		},
	},
	{name: "displace a pool", pooled: true, full: true, capped: true, crowded: true, run: acquireAndRun,
		setUp: func(w *world, _ *lifecycle.Lease) { OK(w, w.start(withAllHooks).Suspend(w.ctx, chat)) }},
	{name: "discard a pooled sandbox", pooled: true, full: true, run: func(ctx context.Context, n *node) error {
		n.w.pass(20 * time.Minute)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
		defer cancel()
		return sweepOnce(ctx, n)
	}},
	{name: "make room", capped: true, setUp: func(w *world, _ *lifecycle.Lease) {
		n := w.start(withAllHooks)
		OK(w, n.Suspend(w.ctx, chat))
		n.turn(other)
	}, run: func(ctx context.Context, n *node) error { return runWith(ctx, n, lifecycle.MakeRoom()) }},
	{name: "prewarm", run: func(ctx context.Context, n *node) error {
		defer n.w.pass(time.Second)
		return n.Prewarm(ctx, chat)
	}},
	{name: "keep awake", capped: true, setUp: noSetUp, run: func(ctx context.Context, n *node) error {
		lease, err := n.Acquire(ctx, chat)
		if err == nil {
			err = lease.KeepAwake(ctx, 10*time.Minute)
		}
		lease.Release()
		return err
	}},
	{name: "rewind", setUp: noSetUp, busy: true, run: func(ctx context.Context, n *node) error {
		return n.Rewind(ctx, chat, "", writeWork(string(n.w.record(chat).Entries[0].Token)))
	}},
}

func failingSave(c *lifecycle.Config) {
	c.Hooks.Save = func(context.Context, lifecycle.Saving) error { return lifecycle.ErrLost }
}

// withAllHooks also puts off the provider's own timer, which would hide a sandbox that the library leaves running.
func withAllHooks(c *lifecycle.Config) {
	for i := range c.Environments {
		c.Environments[i].Spec.IdleTimeout = 1000 * day
	}
	c.Hooks = lifecycle.Hooks{
		Warm: func(ctx context.Context, w lifecycle.Warming) error { return w.Sandbox.MkdirAll(ctx, "warm") },
		Prepare: func(ctx context.Context, p *lifecycle.Preparation) error {
			return cmp.Or(Err(p.Sandbox.Stat(ctx, "warm")), p.Sandbox.MkdirAll(ctx, string(p.Token)))
		},
		Save:          func(ctx context.Context, s lifecycle.Saving) error { return Err(s.Sandbox.Stat(ctx, ".")) },
		Discard:       func(context.Context, lifecycle.Discarding) error { return nil },
		Erase:         func(context.Context, lifecycle.Erasing) (time.Duration, error) { return 0, nil },
		BeforeReplace: func(context.Context, binding.Key, binding.Loss) error { return nil },
	}
}

var timings = []string{"before", "after", "late", "hung before", "hung after"}

// failAs fails a call in one of the ways that a caller cannot tell apart.
func failAs(
	ctx context.Context,
	timing string,
	effect func(context.Context) error,
	late *sync.WaitGroup,
	delay time.Duration,
) error {
	switch timing {
	case "hung before":
		return hang(ctx)
	case "hung after":
		_ = effect(ctx)
		return hang(ctx)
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

// TestFaultSweep fails the first call of each operation, then the second, and so on until none is left. The large run
// fails each call in every way, and the small one in a fifth of them, a different fifth for each call.
func TestFaultSweep(t *testing.T) {
	Slow(t)
	var ways []fault
	for _, timing := range timings {
		for _, extent := range []string{"once", "lasting", "crash"} {
			ways = append(ways, fault{0, timing, extent, false}, fault{0, timing, extent, true})
		}
	}
	stride := Scale(5, 1)
	for _, op := range operations {
		t.Run(op.name, func(t *testing.T) {
			t.Parallel()
			at, runs := 1, 0
			for hit := "-"; hit != ""; at++ {
				for i := at % stride; i < len(ways); i, runs = i+stride, runs+1 {
					f := ways[i]
					f.at = at
					inWorld(t, func(w *world) { hit = interrupt(w, op, f) })
					if t.Failed() {
						t.Fatalf("with %s failing: %+v", hit, f)
					}
				}
			}
			t.Logf("%d runs", runs)
			if at <= 5 {
				t.Error("the operation made too few calls to mean anything")
			}
		})
	}
}

// fault says which call fails and how, and whether a sweep or a user comes first afterwards.
type fault struct {
	at             int
	timing, extent string
	sweepFirst     bool
}

// interrupt returns the call that it failed, or "" if the operation made too few.
func interrupt(w *world, op operation, f fault) (hit string) {
	at, timing, extent := f.at, f.timing, f.extent
	w.cloud.Configure(sleepy)
	if op.capped {
		newTenancy(w, 1)
		if op.crowded {
			w.tenancy.mainLimit = 1
		}
	}
	var first *lifecycle.Lease
	if op.setUp != nil {
		first = w.start(withAllHooks).turn(chat)
		op.setUp(w, first)
	}
	command := func() error { return nil }
	if op.busy {
		lease := w.start(withAllHooks).acquire(chat)
		command = w.background(func() error {
			defer lease.Release()
			return Err(lease.Run(w.ctx, "sleep", "3s"))
		})
	}

	opts := []option{withAllHooks}
	if op.saveFails {
		opts = append(opts, failingSave)
	}
	if op.pooled {
		opts = append(opts, pool(1))
	}
	if op.full {
		w.fillPool(opts...)
	}
	n := w.start(opts...)
	var mu sync.Mutex
	var late sync.WaitGroup
	defer late.Wait()
	n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
		mu.Lock()
		at--
		if at == 0 {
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
	failed := hit
	mu.Unlock()
	if failed == "" {
		OK(w, err)
	}
	if err == nil && op.gone {
		w.wantLive()
	}
	OK(w, command())
	// The manager that met the fault goes on, unless it crashed or is still waiting for the provider.
	isWaiting := !f.sweepFirst && strings.HasPrefix(timing, "hung") && strings.HasPrefix(failed, "provider")
	if failed != "" && (extent == "crash" || isWaiting) {
		n.crash()
		n = w.start(opts...)
	}
	w.pass(time.Minute)
	if f.sweepFirst {
		sweepUntil(w, time.Now().Add(2*time.Hour), n)
		w.wantNothingRunning()
	}
	if op.crowded { // the sweep finishes a delete that failed, and until then the sandbox has its place
		sweepUntil(w, time.Now().Add(2*time.Minute), n)
	}
	if op.capped {
		_ = n.tryAcquire(other) // the auditor objects if this makes two
		// Making room may have left a wake for its save unanswered.
		if err := n.Destroy(w.ctx, other); op.name == "make room" && errors.Is(err, lifecycle.ErrPending) {
			sweepUntil(w, time.Now().Add(time.Hour), n)
		} else {
			OK(w, err)
		}
	}
	acquireAndCheck(w, op, first, n)
	if op.capped {
		w.tenancy.checkRecovered(w.start(withAllHooks))
	}
	return failed
}

func acquireAndCheck(w *world, op operation, first *lifecycle.Lease, n *node) {
	if !op.gone {
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		lease := Must(n.Acquire(ctx, chat))(w)
		Must(lease.Stat(w.ctx, string(lease.Token())))(w)
		if first != nil && !op.ends {
			Equal(w, "the workspace", string(Must(lease.ReadFile(w.ctx, "work"))(w)), string(first.Token()))
		}
		if op.name == "replace" {
			loss, _ := lease.LastLoss()
			Equal(w, "the loss told", loss.Token, first.Token())
		}
		lease.Release()
	}
	w.pass(2 * time.Second)
	w.audit.checkAllOwned()
	if commands := w.cloud.Calls("exec"); commands > 1 {
		w.Errorf("P7: the command was sent %d times", commands)
	}
	sweepUntilEmpty(w, w.start(withAllHooks))
	if calls := w.cloud.Calls(fake.OpAny); calls > 150 {
		w.Errorf("the provider was called %d times", calls)
	}
}

func (w *world) wantNothingRunning(except ...string) {
	w.Helper()
	for _, info := range w.cloud.Sandboxes() {
		if info.State == providers.Running && !slices.Contains(except, info.ID) {
			w.Errorf("%s is idle, and running: %+v and %+v", info.ID, w.record(chat), w.record(other))
		}
	}
}

// sweepUntilEmpty follows each record's due time, with no other help, until nothing is left anywhere.
func sweepUntilEmpty(w *world, sweepers ...*node) {
	if !sweepUntil(w, time.Now().Add(1000*day), sweepers...) {
		w.Fatalf(
			"P4: the records never empty: %+v and %+v, with %v",
			w.record(chat),
			w.record(other),
			w.cloud.Sandboxes(),
		)
	}
	w.wantLive()
}

// sweepUntil follows each record's due time up to end, and reports whether no record is left.
func sweepUntil(w *world, end time.Time, sweepers ...*node) (empty bool) {
	// In strict rotation, a manager on the wrong account could take every turn at one record.
	order := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		var due time.Time
		for b, err := range w.store.Due(w.ctx, time.Now().Add(1000*day)) {
			OK(w, err)
			due = b.DueAt
			break
		}
		if due.IsZero() || due.After(end) {
			return due.IsZero()
		}
		w.pass(max(time.Until(due), 0) + skewAllowance)
		sweepers[order.IntN(len(sweepers))].sweep()
	}
	w.Fatalf("500 sweeps did not settle %+v and %+v, with %v", w.record(chat), w.record(other), w.cloud.Sandboxes())
	return false
}
