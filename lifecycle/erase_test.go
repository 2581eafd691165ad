package lifecycle_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

// eraser is an Erase hook that answers as it is told, and notes each call.
type eraser struct {
	calls []lifecycle.Erasing
	again time.Duration
	err   error
}

func (e *eraser) hook(c *lifecycle.Config) {
	c.Hooks.Erase = func(_ context.Context, erasing lifecycle.Erasing) (time.Duration, error) {
		e.calls = append(e.calls, erasing)
		return e.again, e.err
	}
}

func TestAnErasureStaysOnRecordUntilItHasSucceeded(t *testing.T) {
	onBothStores(t, func(w *world) {
		e := &eraser{err: boom}
		n, tool := w.start(e.hook), w.start()
		first := n.turn(chat)
		OK(w, tool.Destroy(w.ctx, chat))
		Equal(w, "sessions listed", n.listed(), 0)
		n.sweepFor(day)
		Equal(w, "calls within the day", len(e.calls), 0)

		w.pass(time.Minute)
		Equal(w, "by a manager without the hook", summary(tool.sweep()), "[erase/skipped:1]")
		Equal(w, "a failure", summary(n.sweep()), "[erase/failed:1]")
		Equal(
			w,
			"what it heard",
			fmt.Sprint(e.calls[0].Key, e.calls[0].Destroyed),
			fmt.Sprint(chat, []binding.Token{first.Token()}),
		)
		e.err, e.again = nil, 2*time.Hour
		n.sweepFor(2 * time.Hour)
		Equal(w, "calls after a success that asks for more", len(e.calls), 2)
		e.again = 0
		n.sweepFor(time.Hour)
		Equal(w, "calls in all", len(e.calls), 3)
		Is(w, Err(w.store.Get(w.ctx, chat)), binding.ErrNotFound)
	})
}

func TestASecondDestroyNeitherDelaysNorSharesTheFirstErasure(t *testing.T) {
	inWorld(t, func(w *world) {
		e := &eraser{}
		n := w.start(e.hook)
		for range 2 {
			n.turn(chat)
			OK(w, n.Destroy(w.ctx, chat))
			n.sweepFor(13 * time.Hour)
		}
		Equal(w, "calls a day after the first", len(e.calls), 1)
		n.sweepFor(12 * time.Hour)
		Equal(w, "calls a day after the second", len(e.calls), 2)
	})
}

func TestAnErasureIsRepeatedOnceTheSandboxHasGone(t *testing.T) {
	inWorld(t, func(w *world) {
		e := &eraser{}
		n := w.start(e.hook)
		n.turn(chat)
		mend := w.cloud.Inject(fake.Fault{Op: fake.OpDelete, Err: boom})
		Is(w, n.Destroy(w.ctx, chat), lifecycle.ErrPending)
		n.sweepFor(day + time.Hour)
		before := len(e.calls)
		Equal(w, "it was erased meanwhile", before > 0, true)
		mend()
		n.sweepFor(2 * time.Hour)
		Equal(w, "it was erased again", len(e.calls) > before, true)
		Is(w, Err(w.store.Get(w.ctx, chat)), binding.ErrNotFound)
	})
}

func TestAPurgeLeavesNothingOfATenantInTheStore(t *testing.T) {
	inWorld(t, func(w *world) {
		e := &eraser{}
		n := w.start(e.hook, tenantCap(2))
		before := len(Must(w.store.Settings(w.ctx))(w))
		n.expire(other)
		n.turn(chat)
		Equal(w, "sessions purged", len(Must(w.start().Purge(w.ctx, "acme", lifecycle.Consent()))(w).Sessions), 1)
		n.sweep()
		key := binding.Key{Tenant: "acme"}
		Equal(w, "what is heard at once", fmt.Sprint(len(e.calls), e.calls[0].Key), fmt.Sprint(1, key))
		w.pass(day + time.Minute)
		Equal(
			w,
			"a day later",
			summary(Must(n.Sweep(w.ctx, &lifecycle.SweepOptions{Concurrency: 1}))(w)),
			"[erase/done:3]",
		)
		for b := range w.store.List(w.ctx, binding.Query{}) {
			w.Errorf("%v is left", b.Key)
		}
		Equal(w, "settings", len(Must(w.store.Settings(w.ctx))(w)), before)
	})
}

func TestACreatorThatFrozeThroughADestroyMakesNoOtherSandbox(t *testing.T) {
	for _, call := range []string{"provider.Create", "provider.Connect"} {
		t.Run(call, func(t *testing.T) {
			inWorld(t, func(w *world) {
				creator := w.start()
				creator.setInterceptor(
					func(ctx context.Context, made string, effect func(context.Context) error) error {
						err := effect(ctx)
						if made == call {
							creator.setInterceptor(nil)
							creator.freeze()
						}
						return err
					},
				)
				acquired := w.background(func() error { return creator.tryAcquire(chat) })
				w.pass(2 * time.Minute)
				OK(w, w.start().Destroy(w.ctx, chat))
				creator.thaw()
				Is(w, acquired(), lifecycle.ErrDestroying)
				Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 1)
			})
		})
	}
}
