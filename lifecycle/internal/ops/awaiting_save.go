package ops

import (
	"context"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// keptAwake remembers when this manager last restarted the provider's timer on sandboxes that wait for their save.
type keptAwake struct {
	mu sync.Mutex
	at cache.Cache[rules.Ref, time.Time]
}

func newKeptAwake() *keptAwake {
	return &keptAwake{at: cache.Cache[rules.Ref, time.Time]{Limit: 1 << 17}}
}

func (k *keptAwake) due(b *binding.Binding, token binding.Token, now time.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	last, _ := k.at.Get(rules.Ref{Key: b.Key, Token: token})
	return rules.NeedsKeepingAwake(b, b.Entry(token), last, now)
}

func (k *keptAwake) note(ref rules.Ref, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.at.Put(ref, now)
}

// keepAwake restarts the provider's timer on a sandbox whose step waits for a save, so that it is not stopped
// only to be woken again. It never wakes one.
func (o *Ops) keepAwake(ctx context.Context, ref rules.Ref, step rules.Step) (Result, error) {
	now := o.records.Now()
	b, err := o.records.Read(ctx, ref.Key)
	if err != nil {
		return Failed, err
	}
	e := b.Entry(ref.Token)
	if !o.keptAwake.due(&b, ref.Token, now) {
		return overtaken, nil
	}
	if handle := o.holds.Handle(ref); handle.Matches(e) {
		err = handle.KeepAlive(ctx)
	} else {
		err = o.connectIfRunning(ctx, b, *e, step)
	}
	if err != nil {
		return classify(err), err
	}
	o.keptAwake.note(ref, now)
	return Done, nil
}

// connectIfRunning has the claim to save meanwhile, or its connect could undo another manager's suspend.
func (o *Ops) connectIfRunning(ctx context.Context, b binding.Binding, e binding.Entry, step rules.Step) error {
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return err
	}
	claim := o.records.NewClaim(rules.Ref{Key: b.Key, Token: e.Token})
	taken, err := o.records.ApplyTo(ctx, b, rules.ClaimIdle(claim.Term, step, o.has))
	if taken.Sent {
		defer claim.Release(ctx) //nolint:errcheck // or it lapses
	}
	if taken.Outcome != rules.Done {
		return err
	}
	ctx, stop := claim.Keep(ctx, taken.Record, rules.RenewEvery)
	defer stop()
	seen, err := o.remote.Look(ctx, env, &e)
	if err == nil && !seen.NeedsWake() {
		_, err = o.connectExamined(ctx, env, taken.Record, e, seen)
	}
	return err
}
