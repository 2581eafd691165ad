package lifecycle_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func writeWork(text string) func(context.Context, *lifecycle.Preparation) error {
	return func(ctx context.Context, p *lifecycle.Preparation) error {
		return p.Sandbox.Write(ctx, "work", strings.NewReader(text), 0o644)
	}
}

func TestRewindStopsTheOldSandboxAndReinstateUndoesIt(t *testing.T) {
	onBothStores(t, func(w *world) {
		var saved []lifecycle.Saving
		n := w.start(hooks(lifecycle.Hooks{Save: func(_ context.Context, s lifecycle.Saving) error {
			saved = append(saved, s)
			return nil
		}}))
		first := n.turn(chat, lifecycle.InEnvironment("spare"))
		OK(w, n.Rewind(w.ctx, chat, "", writeWork("earlier")))
		Equal(w, "the old sandbox", w.stateOf(first.ID()), providers.Suspended)
		Equal(w, "its save", fmt.Sprint(len(saved), saved[0].Token == first.Token(), saved[0].Retained), "1 true true")
		rewound, work := n.readWork(chat)
		Equal(w, "work and environment", work+" "+rewound.Environment(), "earlier spare")

		OK(w, n.Reinstate(w.ctx, chat, first.Token()))
		n.wantWork(first)
		Equal(w, "the rewound sandbox", w.record(chat).Entry(rewound.Token()).Reason, binding.ReasonUndone)
		undone := Must(n.Status(w.ctx, chat))(w).Sandboxes[1]
		Equal(w, "how long it is kept", undone.RetainUntil.Sub(undone.ChangedAt), 7*24*time.Hour)
	})
}

func TestRewindsNeverFillTheRecord(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		for round := range 150 {
			before := n.turn(chat)
			OK(w, n.Rewind(w.ctx, chat, "", writeWork("earlier")))
			if round%2 == 0 {
				OK(w, n.Reinstate(w.ctx, chat, before.Token()))
			}
			Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 2)
		}
	})
}

func TestRewindNeedsNoSandbox(t *testing.T) {
	onBothStores(t, func(w *world) {
		n := w.start()
		Is(w, n.Rewind(w.ctx, chat, "", func(context.Context, *lifecycle.Preparation) error { return boom }), boom)
		w.wantLive()
		OK(w, n.Rewind(w.ctx, chat, "spare", writeWork("earlier")))
		lease, work := n.readWork(chat)
		Equal(w, "work and environment", work+" "+lease.Environment(), "earlier spare")

		w.cloud.Remove(lease.ID())
		OK(w, n.Rewind(w.ctx, chat, "", writeWork("after a loss")))
		_, work = n.readWork(chat)
		Equal(w, "work", work, "after a loss")

		OK(w, n.End(w.ctx, chat))
		Is(w, n.Rewind(w.ctx, chat, "", writeWork("")), lifecycle.ErrEnded)
		Mentions(w, n.Rewind(w.ctx, other, "", nil), "nil")
	})
}

func TestAfterFillRunsLastOnEveryNewSandbox(t *testing.T) {
	inWorld(t, func(w *world) {
		var steps []string
		step := func(name string) func(context.Context, *lifecycle.Preparation) error {
			return func(context.Context, *lifecycle.Preparation) error {
				steps = append(steps, name)
				return nil
			}
		}
		n := w.start(hooks(lifecycle.Hooks{Prepare: step("prepare"), AfterFill: step("after;")}))
		n.turn(chat)
		OK(w, n.Move(w.ctx, chat, "", func(ctx context.Context, _, _ providers.Sandbox) error {
			return step("transfer")(ctx, nil)
		}))
		OK(w, n.Rewind(w.ctx, chat, "", step("fill")))
		Equal(w, "steps", strings.Join(steps, " "), "prepare after; prepare transfer after; prepare fill after;")

		current := n.turn(chat)
		failing := w.start(
			hooks(lifecycle.Hooks{AfterFill: func(context.Context, *lifecycle.Preparation) error { return boom }}),
		)
		Is(w, failing.Move(w.ctx, chat, "", copyWork), boom)
		n.wantWork(current)
	})
}

func TestRestorationReachesEveryLeaseWithinBounds(t *testing.T) {
	onBothStores(t, func(w *world) {
		n := w.start(hooks(lifecycle.Hooks{
			Prepare: func(_ context.Context, p *lifecycle.Preparation) error {
				p.Restoration = &lifecycle.Restoration{
					From:    "backup",
					Damaged: []string{"newer"},
					Omitted: []lifecycle.Omission{{Path: "a b", Reason: "unreadable"}},
				}
				for range 5000 {
					p.Restoration.Omitted = append(
						p.Restoration.Omitted,
						lifecycle.Omission{Path: strings.Repeat("\x00\xff\x1bé", 900), Reason: "too deep"},
					)
				}
				return nil
			},
			AfterFill: func(context.Context, *lifecycle.Preparation) error { return nil },
		}))
		n.turn(chat)
		told, _ := w.start().turn(chat).Restoration()
		Equal(
			w,
			"what another manager hears",
			fmt.Sprint(told.From, told.Damaged, told.OmittedCount, len(told.Omitted)),
			"backup[newer] 5001 10",
		)
		Equal(w, "the first", told.Omitted[0], lifecycle.Omission{Path: "a b", Reason: "unreadable"})
		_, ok := w.start().turn(other).Restoration()
		Equal(w, "a clean sandbox has one", ok, false)
	})
}

func TestSandboxesThatCannotBeSetUpAreNotMadeForEveryMessage(t *testing.T) {
	inWorld(t, func(w *world) {
		failure := boom
		n := w.start(
			hooks(lifecycle.Hooks{Prepare: func(context.Context, *lifecycle.Preparation) error { return failure }}),
		)
		for range 600 {
			Is(w, n.tryAcquire(chat), boom)
			w.pass(time.Second)
		}
		if made := w.cloud.Calls(fake.OpCreate); made > 15 {
			w.Errorf("%d sandboxes were made in ten minutes", made)
		}
		failure = nil
		n.turn(other)
		w.pass(2 * time.Minute)
		n.turn(chat)
	})
}
