package lifecycle_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
)

// hangOnce leaves the next call of a kind unanswered until its context ends.
func (n *node) hangOnce(kind string) {
	n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
		if call != kind {
			return effect(ctx)
		}
		n.setInterceptor(nil)
		return hang(ctx)
	})
}

func (n *node) acquireWithin(d time.Duration) error {
	ctx, cancel := context.WithTimeout(n.w.ctx, d)
	defer cancel()
	lease, err := n.Acquire(ctx, chat)
	lease.Release()
	return err
}

func TestUnansweredCallLocksNoSessionOut(t *testing.T) {
	for call, limit := range map[string]time.Duration{
		"store.Put": 10 * time.Second, "store.Setting": 10 * time.Second, "provider.Identity": time.Minute, "provider.Inspect": time.Minute,
	} {
		for _, existing := range []bool{false, true} {
			t.Run(call, func(t *testing.T) {
				inWorld(t, func(w *world) {
					if existing {
						w.start().turn(chat)
					}
					n := w.start()
					n.hangOnce(call)
					_ = n.acquireWithin(time.Second)
					w.pass(limit)
					OK(w, n.acquireWithin(time.Second))
				})
			})
		}
	}
}

func TestUnansweredLookupLocksNoSessionOut(t *testing.T) {
	inWorld(t, func(w *world) {
		var lookups atomic.Int32
		n := w.start(func(c *lifecycle.Config) {
			c.DefaultEnvironment = "theirs"
			c.Lookup = func(context.Context, string) (lifecycle.Environment, error) {
				if lookups.Add(1) == 1 {
					time.Sleep(time.Hour) // it ignores its context
				}
				return lifecycle.Environment{Provider: w.cloud.Provider("account")}, nil
			}
		})
		Is(w, n.acquireWithin(time.Second), context.DeadlineExceeded)
		w.pass(time.Minute)
		err := n.acquireWithin(time.Second)
		w.pass(time.Hour)
		OK(w, err)
	})
}
