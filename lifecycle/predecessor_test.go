package lifecycle_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
)

func (n *node) listed() (count int) {
	for _, err := range n.List(n.w.ctx, binding.Query{}) {
		OK(n.w, err)
		count++
	}
	return count
}

func (n *node) expire(key binding.Key) *lifecycle.Lease {
	lease := n.turn(key)
	n.w.pass(8 * day)
	n.sweep()
	n.w.wantStates(key)
	return lease
}

func TestAnExpiryIsToldForAYear(t *testing.T) {
	onBothStores(t, func(w *world) {
		n := w.start()
		first := n.expire(chat)
		expiredAt := time.Now()
		n.expire(other)
		Equal(w, "sessions listed", n.listed(), 0)
		Equal(w, "the status", Must(n.Status(w.ctx, chat))(w).Predecessor.Reason, binding.ReasonExpired)

		n.sweepFor(350 * day)
		lease := n.turn(chat)
		predecessor, _ := lease.Predecessor()
		_, lost := lease.LastLoss()
		Equal(w, "the origin, and a loss", fmt.Sprintln(lease.Origin(), lost), "created false\n")
		Equal(
			w,
			"what is told",
			fmt.Sprintln(predecessor.Token, predecessor.Reason),
			fmt.Sprintln(first.Token(), "expired"),
		)
		Equal(w, "its time", predecessor.At.Equal(expiredAt), true)

		n.sweepFor(20 * day)
		Is(w, Err(w.store.Get(w.ctx, other)), binding.ErrNotFound)
	})
}

func TestADestroyRemovesWhatIsKeptOfAnExpiredSession(t *testing.T) {
	for name, destroy := range map[string]func(n *node) error{
		"destroy": func(n *node) error { return n.Destroy(n.w.ctx, chat) },
		"end":     func(n *node) error { return n.End(n.w.ctx, chat) },
		"purge":   func(n *node) error { return Err(n.Purge(n.w.ctx, "acme", lifecycle.Consent())) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				n := w.start()
				identity := Must(n.Identify(w.ctx, chat))(w)
				Equal(w, "a lease's identity", n.expire(chat).Identity(), identity)
				Equal(w, "the identity after an expiry", Must(w.start().Identify(w.ctx, chat))(w), identity)
				OK(w, destroy(n))
				n.sweepFor(day + time.Hour)
				Is(w, Err(w.store.Get(w.ctx, chat)), binding.ErrNotFound)
				Equal(w, "the same identity", Must(n.Identify(w.ctx, chat))(w) == identity, false)
			})
		})
	}
}

func TestEveryChangeOfSandboxIsTold(t *testing.T) {
	for reason, change := range map[binding.Reason]func(n *node, first *lifecycle.Lease) error{
		binding.ReasonMoved: func(n *node, _ *lifecycle.Lease) error {
			return n.Move(n.w.ctx, chat, "spare", copyWork)
		},
		binding.ReasonRebuilt: func(n *node, _ *lifecycle.Lease) error { return n.Rebuild(n.w.ctx, chat) },
		binding.ReasonRewound: func(n *node, _ *lifecycle.Lease) error {
			return n.Rewind(n.w.ctx, chat, "", writeWork(""))
		},
		binding.ReasonLost: func(n *node, first *lifecycle.Lease) error {
			n.w.cloud.Remove(first.ID())
			return nil
		},
		binding.ReasonRetired: func(n *node, _ *lifecycle.Lease) error {
			return errors.Join(Err(n.Retire(n.w.ctx, "main", lifecycle.Consent())), n.Reopen(n.w.ctx, "main"))
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			inWorld(t, func(w *world) {
				n := w.start()
				first := n.turn(chat)
				_, told := first.Predecessor()
				Equal(w, "the first has a predecessor", told, false)
				OK(w, change(n, first))
				predecessor, _ := w.start().turn(chat).Predecessor()
				Equal(
					w,
					"the predecessor",
					fmt.Sprintln(predecessor.Token, predecessor.Reason),
					fmt.Sprintln(first.Token(), reason),
				)
			})
		})
	}
}

func TestSigningKeysLastAndDifferByPurposeAndStore(t *testing.T) {
	var keys []string
	for range 2 {
		inWorld(t, func(w *world) {
			key := func(purpose string) string { return string(Must(w.start().SigningKey(w.ctx, purpose))(w)) }
			first := key("links")
			Equal(w, "another manager's", key("links"), first)
			Equal(w, "two purposes share a key", key("links") == key("other"), false)
			keys = append(keys, key("links"))
		})
	}
	Equal(t, "two stores share a key", keys[0] == keys[1], false)
}
