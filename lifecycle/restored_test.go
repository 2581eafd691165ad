package lifecycle_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
)

// copyOfStore returns what a backup of the store, taken now, would restore.
func (w *world) copyOfStore() binding.Store {
	w.audit.relax()
	w.gaps = true
	restored := memstore.New()
	for b, err := range w.store.List(w.ctx, binding.Query{}) {
		OK(w, err)
		OK(w, restored.Put(w.ctx, b, ""))
	}
	for name, value := range Must(w.store.Settings(w.ctx))(w) {
		OK(w, restored.SwapSetting(w.ctx, name, "", value))
	}
	return restored
}

// runFor sweeps without a gap.
func (n *node) runFor(d time.Duration) {
	for range d / (30 * time.Minute) {
		n.sweep()
		n.w.pass(30 * time.Minute)
	}
}

func TestARestoredStoreSavesNewerWorkBeforeItExpires(t *testing.T) {
	inWorld(t, func(w *world) {
		var saved string
		save := hooks(lifecycle.Hooks{Save: func(ctx context.Context, s lifecycle.Saving) error {
			file, err := s.Sandbox.Open(ctx, "work")
			if err != nil {
				return err
			}
			defer file.Close()
			content, err := io.ReadAll(file)
			saved = string(content)
			return err
		}})
		n := w.start(save)
		first := n.turn(chat)
		n.runFor(time.Hour)
		restored := w.copyOfStore()
		w.pass(8 * day)
		lease := n.acquire(chat)
		OK(w, lease.WriteFile(w.ctx, "work", []byte("newer"), 0o644))
		OK(w, n.Close(w.ctx))

		n = w.startOn(restored, save)
		Equal(
			w,
			"a dry run",
			summary(Must(n.Sweep(w.ctx, &lifecycle.SweepOptions{DryRun: true}))(w)),
			"[expire/waiting:1]",
		)
		Mentions(w, n.sweep().Outcomes[0].Err, "old copy")
		n.runFor(23 * time.Hour)
		w.wantLive(first.ID())
		n.runFor(2 * time.Hour)
		w.wantLive()
		Equal(w, "the last save", saved, "newer")
	})
}

func TestARestoredStoreWithoutBackupsGivesEachSandboxItsFullTime(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		first, unused := n.turn(chat), n.turn(other)
		n.runFor(time.Hour)
		restored := w.copyOfStore()
		w.pass(8 * day)
		n.wantWork(first)
		OK(w, n.Close(w.ctx))

		n = w.startOn(restored)
		n.runFor(6 * day)
		n.wantWork(first)
		w.wantLive(first.ID(), unused.ID())
		n.runFor(day + time.Hour)
		w.wantLive(first.ID())
	})
}

func TestADailySweepIsNoGap(t *testing.T) {
	inWorld(t, func(w *world) {
		w.gaps = true
		n := w.start()
		sweepDaily := func(days int) {
			for range days {
				w.pass(day)
				n.sweep()
			}
		}
		sweepDaily(2)
		n.turn(chat)
		sweepDaily(7)
		w.wantLive()
	})
}

func TestASavedSandboxThatCannotBeWokenStillExpires(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(saveHook(func(lifecycle.Saving) error { return nil }))
		n.turn(chat)
		n.sweepFor(time.Hour)
		n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
			if call == "provider.Connect" {
				return &providers.Error{Kind: providers.ErrInvalid, NoEffect: true}
			}
			return effect(ctx)
		})
		n.runFor(7*day + 12*time.Hour)
		w.wantStates(chat, binding.Suspended)
		n.runFor(day)
		w.wantLive()
	})
}

func TestARestoredPoolNeitherHandsOutNorDeletesASessionsSandbox(t *testing.T) {
	for name, afterwards := range map[string]func(n *node, taken *lifecycle.Lease){
		"a taker": func(n *node, taken *lifecycle.Lease) {
			Equal(n.w, "it got the other's", n.turn(other).ID() == taken.ID(), false)
		},
		"an expiry": func(n *node, taken *lifecycle.Lease) {
			n.w.pass(2 * time.Hour)
			n.sweep()
			Equal(n.w, "its state", n.w.stateOf(taken.ID()), providers.Suspended)
		},
		"a retirement": func(n *node, _ *lifecycle.Lease) { Must(n.Retire(n.w.ctx, "main", lifecycle.Consent()))(n.w) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.fillPool(pool(1))
				restored := w.copyOfStore()
				owner := w.start(pool(1))
				taken := owner.turn(chat)

				n := w.startOn(restored, pool(1))
				afterwards(n, taken)
				w.pass(5 * time.Minute)
				n.sweep()
				Is(w, Err(restored.Get(w.ctx, poolKey(0))), binding.ErrNotFound)
				findings := Must(n.Reconcile(w.ctx, "main"))(w)
				Equal(w, "findings", len(findings), 1)
				Equal(
					w,
					"the finding",
					fmt.Sprintln(findings[0].Kind, findings[0].ID),
					fmt.Sprintln("stray", taken.ID()),
				)
				owner.wantWork(taken)
			})
		})
	}
}
