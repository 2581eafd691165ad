package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// reach leaves a session with one sandbox in a state. A state that it does not know fails the test.
func reach(w *world, n *node, key binding.Key, state binding.State) {
	switch state {
	case binding.Creating:
		w.gate(fake.OpConnect, false)
		w.background(func() error { return n.tryAcquire(key) })
	case binding.Ready:
		n.acquire(key)
	case binding.Suspended:
		w.start(policy(lifecycle.Policy{SuspendAfter: time.Second})).turn(key)
		n.sweep()
	case binding.Retained:
		lease := n.acquire(key)
		OK(w, lease.Fail(w.ctx))
		lease.Release()
	case binding.Deleting:
		w.cloud.Inject(fake.Fault{Op: fake.OpDelete, ID: n.turn(key).ID(), Times: 1, Err: providers.ErrUnavailable})
		Is(w, n.Destroy(w.ctx, key), lifecycle.ErrPending)
	}
	w.pass(0)
	w.wantStates(key, state)
}

func TestBulkDeleteCoversEveryState(t *testing.T) {
	for name, clear := range map[string]func(*node, ...lifecycle.DestroyOption) (lifecycle.Impact, error){
		"environment": func(n *node, opts ...lifecycle.DestroyOption) (lifecycle.Impact, error) {
			return n.Retire(n.w.ctx, "main", opts...)
		},
		"tenant": func(n *node, opts ...lifecycle.DestroyOption) (lifecycle.Impact, error) {
			return n.Purge(n.w.ctx, "acme", opts...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBothStores(t, func(w *world) {
				n := w.start(policy(lifecycle.Policy{RetainFailed: day}))
				operator := w.start()
				bystander := n.turn(binding.Key{Tenant: "acme2", Session: "chat"}, lifecycle.InEnvironment("spare"))
				for i, state := range binding.States() {
					reach(w, n, session(i), state)
				}
				impact, err := clear(operator)
				Is(w, err, lifecycle.ErrNoConsent)
				for _, state := range binding.States() {
					Equal(w, string(state), impact.ByState[state], 1)
				}
				Equal(w, "work in progress", len(impact.InProgress), 2)
				Equal(w, "previewed", Must(operator.PreviewRetire(w.ctx, "main"))(w).Sandboxes, len(binding.States()))
				Equal(w, "previewed", Must(operator.PreviewPurge(w.ctx, "acme"))(w).Sandboxes, len(binding.States()))
				Equal(w, "sandboxes without consent", len(w.cloud.Sandboxes()), len(binding.States())+1)

				began := time.Now()
				Must(clear(operator, lifecycle.Consent()))(w)
				Equal(w, "it waited for the lease", time.Since(began) >= 30*time.Second, true)
				w.wantLive(bystander.ID())
			})
		})
	}
}

func TestRetiredEnvironmentTakesNothingUntilReopened(t *testing.T) {
	onBothStores(t, func(w *world) {
		n, operator := w.start(), w.start()
		// The retirement runs whole between the creator's read and its first write.
		n.before("store.Put", func() { Must(operator.Retire(w.ctx, "main", lifecycle.Consent()))(w) })
		Is(w, n.tryAcquire(chat), lifecycle.ErrRetired)
		w.wantLive()
		w.wantStates(chat)
		OK(w, operator.Reopen(w.ctx, "main"))
		n.turn(chat)
	})
}

func TestRetirementIsNotDoneWhileAnythingMayRemain(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		n.turn(chat)
		n.turn(other, lifecycle.InEnvironment("spare"))
		w.cloud.Inject(fake.Fault{Op: fake.OpDelete, Times: 1, Err: providers.ErrUnavailable})
		Is(w, Err(n.Retire(w.ctx, "main", lifecycle.Consent())), lifecycle.ErrPending)
		Mentions(
			w,
			Err(w.startOn(damagedStore{w.store, other}).Retire(w.ctx, "main", lifecycle.Consent())),
			"cannot be read",
		)
		Must(n.Retire(w.ctx, "main", lifecycle.Consent()))(w)
		Mentions(w, Err(n.Purge(w.ctx, "", lifecycle.Consent())), "name")
		w.wantStates(other, binding.Ready)
	})
}

func TestPurgeIsNotDoneUntilTheDiscardHookIs(t *testing.T) {
	inWorld(t, func(w *world) {
		failure := boom
		n := w.start(
			hooks(lifecycle.Hooks{Discard: func(context.Context, lifecycle.Discarding) error { return failure }}),
		)
		n.turn(chat)
		for range 2 {
			Is(w, Err(n.Purge(w.ctx, "acme", lifecycle.Consent())), lifecycle.ErrPending, boom)
		}
		failure = nil
		Must(n.Purge(w.ctx, "acme", lifecycle.Consent()))(w)
	})
}
