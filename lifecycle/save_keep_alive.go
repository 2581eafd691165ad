package lifecycle

import (
	"context"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// A sandbox whose suspend or expiry waits in the queue for a save is kept alive meanwhile. Otherwise the provider's
// timer would stop it, only for the save to wake it again.

// saveKeepAlives remembers when this manager last restarted the provider's timer on each such sandbox.
type saveKeepAlives struct {
	mu     sync.Mutex
	lastAt cache.Cache[rules.Ref, time.Time]
}

func newSaveKeepAlives() *saveKeepAlives {
	return &saveKeepAlives{lastAt: cache.Cache[rules.Ref, time.Time]{Limit: 1 << 17}}
}

func (k *saveKeepAlives) due(b *binding.Binding, token binding.Token, now time.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	last, _ := k.lastAt.Get(rules.Ref{Key: b.Key, Token: token})
	return rules.NeedsKeepAliveForSave(b, b.Entry(token), last, now)
}

func (k *saveKeepAlives) record(ref rules.Ref, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastAt.Put(ref, now)
}

// keepAliveForSave restarts the provider's timer on a sandbox whose step waits for a save. It never wakes one.
func (m *Manager) keepAliveForSave(ctx context.Context, ref rules.Ref, step Step) (Result, error) {
	now := m.records.Now()
	b, err := m.records.Read(ctx, ref.Key)
	if err != nil {
		return ResultFailed, err
	}
	if !m.saveKeepAlives.due(&b, ref.Token, now) {
		return resultStale, nil
	}
	e := b.Entry(ref.Token)
	if handle := m.holds.Handle(ref); handle.Matches(e) {
		err = handle.KeepAlive(ctx)
	} else {
		err = m.connectIfRunning(ctx, b, *e, step)
	}
	if err != nil {
		return classify(err), err
	}
	m.saveKeepAlives.record(ref, now)
	return ResultDone, nil
}

// connectIfRunning holds the step's claim meanwhile. Otherwise its connect could undo another manager's suspend.
func (m *Manager) connectIfRunning(ctx context.Context, b binding.Binding, e binding.Entry, step Step) error {
	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return err
	}
	claim := m.records.NewClaim(rules.Ref{Key: b.Key, Token: e.Token})
	taken, err := m.records.ApplyTo(ctx, b, rules.ClaimIdle(claim.Term, step, m.has))
	if taken.Sent {
		defer func() { _, _ = claim.Release(ctx) }() // Best effort: the claim lapses in 30 s.
	}
	if taken.Outcome != rules.Done {
		return err
	}
	claimed, stop := claim.Keep(ctx, taken.Record, rules.RenewEvery)
	defer stop()
	seen, err := m.remote.ObserveOnce(claimed, env.Env, &e)
	if err != nil || seen.NeedsWake() {
		return err
	}
	_, err = m.connectObserved(claimed, env.Env, taken.Record, e, seen)
	return err
}
