// Package crasher writes crashes.jsonl. crashes.sh runs it with the code of release 0.2. It takes each operation
// through, and notes the store and the provider before and after every write, as a crash there would leave them.
package crasher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/test/release/crashes"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/storecopy"
)

var (
	chat    = crashes.Chat
	errDown = errors.New("it is down")
)

// Each operation calls record where the part that is worth crashing in begins.
var operations = []struct {
	name string
	run  func(w *world)
}{
	{"create", func(w *world) {
		w.record()
		w.turn(lifecycle.Exclusive())
	}},
	{"restore", func(w *world) {
		w.cfg.Hooks.Prepare = func(_ context.Context, p *lifecycle.Preparation) error {
			p.RestoredAt = time.Now()
			omitted := []lifecycle.Omission{{Path: "a <b> é", Reason: "unreadable"}}
			p.Restoration = &lifecycle.Restoration{From: "backup", Omitted: omitted, OmittedCount: 7, Damaged: []string{"newer"}}
			return nil
		}
		w.restart()
		w.turn()
		w.record()
	}},
	{"unanswered create", func(w *world) {
		w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, Err: providers.ErrUnavailable, AfterEffect: true})
		w.record()
		_, _ = w.m.Acquire(w.ctx, chat)
	}},
	{"keep awake", func(w *world) {
		lease := w.acquire()
		w.record()
		w.check(lease.KeepAwake(w.ctx, 45*time.Minute))
		lease.Release()
		w.sweepAfter(8 * time.Minute)
	}},
	{"interrupt", func(w *world) {
		lease := w.acquire(lifecycle.Exclusive())
		w.record()
		_, err := w.m.Interrupt(w.ctx, chat)
		w.check(err)
		lease.Release()
	}},
	{"suspend when idle", func(w *world) {
		w.turn()
		w.record()
		w.sweepAfter(16 * time.Minute)
	}},
	{"suspend under a lease", func(w *world) {
		w.acquire(lifecycle.Passive())
		w.record()
		w.check(w.m.Suspend(w.ctx, chat))
	}},
	{"failed suspend", func(w *world) {
		w.turn()
		w.cloud.Inject(fake.Fault{Op: fake.OpSuspend, Err: providers.ErrUnavailable})
		time.Sleep(16 * time.Minute)
		w.sweepAfter(0)
		w.record()
	}},
	{"failed save", func(w *world) {
		w.cfg.Hooks.Save = func(context.Context, lifecycle.Saving) error { return errDown }
		w.restart()
		w.turn()
		w.record()
		w.sweepAfter(16 * time.Minute)
	}},
	{"failed usage hook", func(w *world) {
		w.cfg.Hooks.Usage = func(context.Context, lifecycle.Run) error { return errDown }
		w.restart()
		w.suspended()
		w.record()
	}},
	{"wake", func(w *world) {
		w.suspended()
		w.record()
		w.turn()
	}},
	{"unanswered wake", func(w *world) {
		w.suspended()
		w.cloud.Inject(fake.Fault{Op: fake.OpConnect, Times: 1, Err: providers.ErrUnavailable, AfterEffect: true})
		_, _ = w.m.Acquire(w.ctx, chat)
		w.record()
		w.check(w.m.Suspend(w.ctx, chat))
	}},
	{"prewarm", func(w *world) {
		w.check(w.m.Prewarm(w.ctx, chat))
		time.Sleep(2 * time.Second)
		w.record()
	}},
	{"prewarm a suspended one", func(w *world) {
		w.suspended()
		w.check(w.m.Prewarm(w.ctx, chat))
		time.Sleep(2 * time.Second)
		w.record()
	}},
	{"expire", func(w *world) {
		w.suspended()
		w.record()
		w.sweepAfter(8 * 24 * time.Hour)
	}},
	{"replace a lost one", func(w *world) {
		w.cloud.Remove(w.suspended().ID())
		w.record()
		w.turn()
		w.sweepAfter(11 * time.Minute)
	}},
	{"fail a turn", func(w *world) {
		lease := w.acquire()
		w.record()
		w.check(lease.Fail(w.ctx))
		lease.Release()
	}},
	{"end a per-turn one", func(w *world) {
		lease := w.acquire(lifecycle.InEnvironment("per-turn"))
		w.record()
		lease.Release()
	}},
	{"move", func(w *world) {
		w.turn()
		w.record()
		w.check(w.m.Move(w.ctx, chat, "pooled", func(context.Context, providers.Sandbox, providers.Sandbox) error { return nil }))
	}},
	{"rebuild", func(w *world) {
		w.suspended()
		w.record()
		w.check(w.m.Rebuild(w.ctx, chat))
	}},
	{"rewind and undo", func(w *world) {
		first := w.turn()
		w.record()
		w.check(w.m.Rewind(w.ctx, chat, "", func(context.Context, *lifecycle.Preparation) error { return nil }))
		w.check(w.m.Reinstate(w.ctx, chat, first.Token()))
	}},
	{"destroy under a lease", func(w *world) {
		w.acquire()
		w.record()
		w.check(w.m.Destroy(w.ctx, chat))
	}},
	{"end", func(w *world) {
		w.suspended()
		w.record()
		w.check(w.m.End(w.ctx, chat))
	}},
	{"retire", func(w *world) {
		w.turn()
		w.record()
		_, err := w.m.Retire(w.ctx, "main", lifecycle.Consent())
		w.check(err)
	}},
	{"fill and renew a pool", func(w *world) {
		w.record()
		w.runFor(6 * time.Minute)
	}},
	{"take from a pool", func(w *world) {
		w.runFor(time.Minute)
		w.record()
		w.turn(lifecycle.InEnvironment("pooled"))
	}},
}

func TestWriteCrashes(t *testing.T) {
	out, err := os.Create("crashes.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	for _, operation := range operations {
		var all []crashes.Crash
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			operation.run(w)
			time.Sleep(2 * time.Second)
			all = w.stop()
		})
		for i, crash := range all {
			crash.Name = fmt.Sprint(operation.name, " ", i)
			synctest.Test(t, func(t *testing.T) { crash.IfUsed = crash.Use(t, imported(t, crash)) })
			synctest.Test(t, func(t *testing.T) { crash.IfLeft = crash.Leave(t, imported(t, crash)) })
			if err := json.NewEncoder(out).Encode(crash); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func imported(t *testing.T, crash crashes.Crash) binding.Store {
	store := memstore.New()
	if _, err := storecopy.Import(t.Context(), store, strings.NewReader(crash.Export), nil); err != nil {
		t.Fatal(err)
	}
	return store
}

// world is a deployment, and the store that its manager is given.
type world struct {
	binding.Store
	t     *testing.T
	ctx   context.Context
	cloud *fake.Cloud
	cfg   lifecycle.Config
	m     *lifecycle.Manager

	lock      chan struct{}
	recording bool
	crashes   []crashes.Crash
}

func newWorld(t *testing.T) *world {
	w := &world{Store: memstore.New(), t: t, ctx: t.Context(), cloud: fake.New(fake.Config{}), lock: make(chan struct{}, 1)}
	w.cfg = crashes.Config(w.cloud)
	w.restart()
	return w
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) restart() {
	if w.m != nil {
		w.check(w.m.Close(w.ctx))
	}
	var err error
	w.m, err = lifecycle.New(w.ctx, w, w.cfg)
	w.check(err)
}

func (w *world) record() {
	_ = w.write(func() error {
		w.recording = true
		return nil
	})
}

func (w *world) stop() []crashes.Crash {
	_ = w.write(func() error {
		w.recording = false
		return nil
	})
	w.check(w.m.Close(w.ctx))
	return w.crashes
}

func (w *world) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	return w.write(func() error { return w.Store.Put(ctx, b, prev) })
}

func (w *world) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	return w.write(func() error { return w.Store.Delete(ctx, key, prev) })
}

func (w *world) SwapSetting(ctx context.Context, name, prev, next string) error {
	w.lock <- struct{}{}
	defer func() { <-w.lock }()
	return w.Store.SwapSetting(ctx, name, prev, next)
}

func (w *world) write(do func() error) error {
	w.lock <- struct{}{}
	defer func() { <-w.lock }()
	w.noteCrash()
	defer w.noteCrash()
	return do()
}

// noteCrash adds a crash, unless the records and the sandboxes are as at the last one.
func (w *world) noteCrash() {
	if !w.recording {
		return
	}
	var export strings.Builder
	_, err := storecopy.Export(context.Background(), &export, w.Store)
	w.check(err)
	crash := crashes.Crash{
		At:        time.Now().UTC(),
		Export:    export.String(),
		Sandboxes: w.cloud.Sandboxes(),
		Created:   w.cloud.Calls(fake.OpCreate),
	}
	if n := len(w.crashes); n == 0 || !reflect.DeepEqual(essence(crash), essence(w.crashes[n-1])) {
		w.crashes = append(w.crashes, crash)
	}
}

func essence(crash crashes.Crash) any {
	records := map[string]bool{}
	for line := range strings.Lines(crash.Export) {
		if strings.HasPrefix(line, `{"type":"record"`) {
			records[line] = true
		}
	}
	return []any{records, crash.Sandboxes}
}

func (w *world) acquire(opts ...lifecycle.AcquireOption) *lifecycle.Lease {
	lease, err := w.m.Acquire(w.ctx, chat, opts...)
	w.check(err)
	return lease
}

func (w *world) turn(opts ...lifecycle.AcquireOption) *lifecycle.Lease {
	lease := w.acquire(opts...)
	time.Sleep(5 * time.Second)
	lease.Release()
	time.Sleep(2 * time.Second)
	return lease
}

func (w *world) suspended() *lifecycle.Lease {
	lease := w.turn()
	w.check(w.m.Suspend(w.ctx, chat))
	time.Sleep(time.Minute)
	return lease
}

func (w *world) sweepAfter(d time.Duration) {
	time.Sleep(d)
	_, err := w.m.Sweep(w.ctx, nil)
	w.check(err)
}

func (w *world) runFor(d time.Duration) {
	ctx, cancel := context.WithTimeout(w.ctx, d)
	defer cancel()
	w.m.Run(ctx)
}
