package lifecycle_test

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

func copyWork(ctx context.Context, from, to providers.Sandbox) error {
	file, err := from.Open(ctx, "work")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return to.Write(ctx, "work", file, 0o644)
}

func (n *node) readWork(key binding.Key) (lease *lifecycle.Lease, work string) {
	lease = n.acquire(key)
	defer lease.Release()
	return lease, string(Must(lease.ReadFile(n.w.ctx, "work"))(n.w))
}

func TestMoveTakesFilesAndPolicyAlong(t *testing.T) {
	onBothStores(t, func(w *world) {
		first := w.start(policy(lifecycle.Policy{DeleteAfter: lifecycle.Forever})).turn(chat)
		n := w.start()
		n.sweepFor(time.Hour)
		OK(w, n.Move(w.ctx, chat, "spare", copyWork))
		n.sweepFor(30 * day)
		moved, work := n.readWork(chat)
		Equal(w, "environment", moved.Environment(), "spare")
		Equal(w, "work", work, string(first.Token()))
		w.wantLive(moved.ID())
		Is(w, n.Move(w.ctx, other, "spare", copyWork), lifecycle.ErrNoSandbox)
	})
}

func TestInterruptedMoveLeavesTheSourceCurrent(t *testing.T) {
	for _, crash := range []bool{false, true} {
		onBothStores(t, func(w *world) {
			mover, n := w.start(), w.start()
			first := n.turn(chat)
			Mentions(
				w,
				mover.Move(w.ctx, chat, "spare", func(context.Context, providers.Sandbox, providers.Sandbox) error {
					if crash {
						mover.crash()
					}
					return boom
				}),
				"Transfer",
			)
			n.wantWork(first)
			n.sweep()
			w.wantLive(first.ID())
		})
	}
}

func TestMoveLosesNoAcknowledgedWrite(t *testing.T) {
	for name, outage := range map[string]time.Duration{"short drain": 0, "lapsed hold": 41 * time.Second} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				user := w.start()
				mover := w.start(func(c *lifecycle.Config) { c.DrainTimeout = time.Second })
				lease := user.acquire(chat)
				user.cutOffFromTheStore()
				w.pass(outage)
				user.setInterceptor(nil)
				moving := w.background(func() error {
					return mover.Move(
						w.ctx,
						chat,
						"spare",
						func(ctx context.Context, from, to providers.Sandbox) error {
							defer time.Sleep(time.Minute)
							return copyWork(ctx, from, to)
						},
					)
				})
				last := ""
				for lease.WriteFile(w.ctx, "work", []byte(last+"x"), 0o644) == nil {
					last += "x"
					w.pass(time.Second)
				}
				_, work := user.readWork(chat) // waits for the move
				OK(w, moving())
				Equal(w, "work", work, last)
			})
		})
	}
}

func TestCancelledMoveSparesTheLeases(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		lease := n.acquire(chat)
		w.pass(9 * time.Second)
		ctx, cancel := context.WithTimeout(w.ctx, 22*time.Second)
		defer cancel()
		Is(w, n.Move(ctx, chat, "spare", copyWork), context.DeadlineExceeded)
		w.pass(time.Minute)
		OK(w, context.Cause(lease.Context()))
	})
}
