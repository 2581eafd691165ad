package pool

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// IsUnsealed reports whether a pool's sandbox that is to be deleted has lost its seal, and so is some session's. It
// wakes the sandbox if need be, and then stops it again if it is not to be deleted.
func (p *Pools) IsUnsealed(ctx context.Context, env *envs.Env, key binding.Key, e *binding.Entry) (bool, error) {
	seen, err := p.cfg.Remote.Observe(ctx, env, e)
	if err != nil || seen.Missing() {
		return false, err
	}
	if seen.Broken() {
		return rules.WasLongUnrenewed(e), nil // Its seal cannot be read.
	}
	var handle *remote.Handle
	if seen.NeedsWake() {
		handle, err = p.wakeForSeal(ctx, env, key, e)
	} else {
		handle, err = p.cfg.Remote.Connect(ctx, env, e)
	}
	if err != nil {
		return false, err
	}
	sealed, err := handle.HasSeal(ctx, e.Pool.Seal)
	if !sealed && seen.NeedsWake() {
		_, _ = p.cfg.Remote.Suspend(ctx, env, e) // Best effort: the provider's timer stops it too.
	}
	return err == nil && !sealed, err
}

// wakeForSeal marks its wake on the record, since that may land after the delete.
func (p *Pools) wakeForSeal(
	ctx context.Context,
	env *envs.Env,
	key binding.Key,
	e *binding.Entry,
) (*remote.Handle, error) {
	wakeID := random.Hex(8)
	marked, err := p.records.Apply(ctx, key, rules.BeginSealCheck(e.Token, wakeID))
	if marked.Outcome != rules.Done {
		return nil, errors.Join(err, rules.ErrChanged)
	}
	handle, err := p.cfg.Remote.Connect(ctx, env, e)
	if err == nil || providers.NoEffect(err) {
		// Best effort: if the mark stays, the delete is repeated.
		_, _ = p.records.Apply(ctx, key, rules.FinishSealCheck(e.Token, wakeID))
	}
	return handle, err
}
