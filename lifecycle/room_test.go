package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestAManagerWithoutLimitsWakesNothingOverTheCap(t *testing.T) {
	onBothStores(t, func(w *world) {
		app, tool := w.start(tenantCap(3)), w.start()
		app.turn(chat)
		OK(w, app.Suspend(w.ctx, chat))
		for i := range 3 {
			app.turn(numbered(i))
		}
		err := tool.tryAcquire(chat)
		Is(w, err, lifecycle.ErrQuota)
		Mentions(w, err, "remembers")
		tool.turn(numbered(0))
		OK(w, tool.Suspend(w.ctx, numbered(0)))
		tool.turn(chat)
		Is(w, app.tryAcquire(numbered(0)), lifecycle.ErrQuota)
		Equal(w, "running", w.running(), 3)
	})
}

func TestMakeRoomSuspendsTheLongestIdleAndNeverATurn(t *testing.T) {
	for name, capped := range map[string]option{"tenant": tenantCap(4), "environment": environmentCap(4)} {
		t.Run(name, func(t *testing.T) {
			onBothStores(t, func(w *world) {
				var saved []binding.Key
				save := saveHook(func(s lifecycle.Saving) error {
					saved = append(saved, s.Key)
					return nil
				})
				far, n := w.start(capped, save), w.start(capped, save)
				busy, kept := far.acquire(numbered(0)), far.acquire(numbered(1))
				OK(w, kept.KeepAwake(w.ctx, time.Hour))
				kept.Release()
				oldest, newer := far.turn(numbered(2)), far.turn(numbered(3))

				began := time.Now()
				n.acquire(chat, lifecycle.MakeRoom())
				Equal(w, "the wait", time.Since(began), 0)
				Equal(w, "saved", fmt.Sprint(saved), fmt.Sprint([]binding.Key{oldest.Key()}))
				Equal(w, "the newer one", w.stateOf(newer.ID()), providers.Running)
				last := n.acquire(other, lifecycle.MakeRoom())

				Is(w, n.tryAcquire(numbered(9), lifecycle.MakeRoom()), lifecycle.ErrQuota)
				waited := w.background(func() error {
					return n.tryAcquire(numbered(9), lifecycle.MakeRoom(), lifecycle.WaitForRoom())
				})
				w.pass(time.Minute)
				last.Release()
				OK(w, waited())
				OK(w, busy.Context().Err())
				Equal(w, "the one kept awake", w.stateOf(kept.ID()), providers.Running)
			})
		})
	}
}

func TestMakeRoomTakesASandboxWhoseTurnHasJustEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(tenantCap(1))
		n.acquire(other).Release()
		OK(w, n.tryAcquire(chat, lifecycle.MakeRoom()))
	})
}

// countedStore counts the reads of a store that can read in batches.
type countedStore struct {
	*memstore.Store
	reads atomic.Int32
}

func (s *countedStore) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	s.reads.Add(1)
	return s.Store.Get(ctx, key)
}

func (s *countedStore) GetBatch(ctx context.Context, keys []binding.Key) iter.Seq2[binding.Binding, error] {
	s.reads.Add(1)
	return s.Store.GetBatch(ctx, keys)
}

func (s *countedStore) Setting(ctx context.Context, name string) (string, error) {
	s.reads.Add(1)
	return s.Store.Setting(ctx, name)
}

func (s *countedStore) SettingBatch(ctx context.Context, names []string) (map[string]string, error) {
	s.reads.Add(1)
	return s.Store.SettingBatch(ctx, names)
}

func TestARefusalUnderALargeCapTakesFewReadsAndNamesNoOtherTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 500
		store := &countedStore{Store: memstore.New()}
		m := Must(lifecycle.New(t.Context(), store, lifecycle.Config{
			Namespace: "test",
			Logger:    slog.New(slog.DiscardHandler),
			Environments: []lifecycle.Environment{
				{Name: "main", Provider: fake.New(fake.Config{}).Provider("a"), MaxRunning: limit},
			},
		}))(t)
		defer m.Close(context.Background())
		for i := range limit {
			Must(m.Acquire(t.Context(), binding.Key{Tenant: fmt.Sprint("secret", i), Session: "secret"}))(t).Release()
		}
		time.Sleep(5 * time.Second)

		store.reads.Store(0)
		_, err := m.Acquire(t.Context(), chat)
		quota, _ := errors.AsType[*lifecycle.QuotaError](err)
		Equal(t, "the sessions that fill it", len(quota.Sessions), limit)
		Equal(t, "its text names one", strings.Contains(err.Error(), "secret"), false)
		if reads := store.reads.Load(); reads >= 50 {
			t.Errorf("it took %d reads", reads)
		}
		t.Logf("%d reads", store.reads.Load())
	})
}

func TestMakeRoomPassesOverASandboxThatItCannotSuspend(t *testing.T) {
	inWorld(t, func(w *world) {
		all := w.start(tenantCap(3))
		unknown := all.turn(numbered(0), lifecycle.InEnvironment("spare"))
		stuck := all.turn(numbered(1))
		next := all.turn(numbered(2))

		n := w.start(tenantCap(3), func(c *lifecycle.Config) { c.Environments = c.Environments[:1] })
		w.cloud.Inject(fake.Fault{Op: fake.OpSuspend, Times: 1, Err: boom})
		n.acquire(chat, lifecycle.MakeRoom())
		Equal(
			w,
			"states",
			fmt.Sprintln(w.stateOf(unknown.ID()), w.stateOf(stuck.ID()), w.stateOf(next.ID())),
			"running running suspended\n",
		)
	})
}

func TestMakeRoomTakesTheSourceOfAMoveWhoseManagerDied(t *testing.T) {
	inWorld(t, func(w *world) {
		mover := w.start(tenantCap(1))
		n := w.start(tenantCap(1))
		source := n.turn(other)
		die := func(context.Context, providers.Sandbox, providers.Sandbox) error {
			mover.crash()
			return boom
		}
		Mentions(w, mover.Move(w.ctx, other, "", die), "Transfer")
		w.pass(time.Minute)

		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		_, err := n.Acquire(ctx, chat, lifecycle.MakeRoom())
		Equal(w, fmt.Sprint("the source, after ", err), w.stateOf(source.ID()), providers.Suspended)
	})
}
