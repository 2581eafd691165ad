package ops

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

var errUnsealed = errors.New("the pooled sandbox has no seal, so some session has had it")

// isSomebodys reports whether a pool's sandbox that is to be deleted has lost its seal. It wakes the sandbox if need
// be, and stops it again if so.
func (o *Ops) isSomebodys(ctx context.Context, env *envs.Env, key binding.Key, e *binding.Entry) (bool, error) {
	seen, err := o.remote.Examine(ctx, env, e)
	if err != nil || seen.Missing() {
		return false, err
	}
	if seen.Broken() { // so it cannot be asked
		return rules.LongUnkept(e), nil
	}
	var handle *remote.Handle
	if seen.NeedsWake() {
		handle, err = o.wakeForSeal(ctx, env, key, e)
	} else {
		handle, err = o.remote.Connect(ctx, env, e)
	}
	if err != nil {
		return false, err
	}
	sealed, err := handle.HasSeal(ctx, e.Seal)
	if !sealed && seen.NeedsWake() {
		_, _ = o.remote.Suspend(ctx, env, e) // or the provider's timer stops it
	}
	return err == nil && !sealed, err
}

// wakeForSeal marks its wake on the record, since that may land after the delete.
func (o *Ops) wakeForSeal(ctx context.Context, env *envs.Env, key binding.Key, e *binding.Entry) (*remote.Handle, error) {
	wakeID := random.Hex(8)
	marked, err := o.records.Apply(ctx, key, rules.BeginSealCheck(e.Token, wakeID))
	if marked.Outcome != rules.Done {
		return nil, errors.Join(err, rules.ErrChanged)
	}
	handle, err := o.remote.Connect(ctx, env, e)
	if err == nil || providers.NoEffect(err) {
		_, _ = o.records.Apply(ctx, key, rules.FinishSealCheck(e.Token, wakeID)) // or the delete is repeated
	}
	return handle, err
}

// disown leaves a sandbox that is somebody's for Reconcile to report.
func (o *Ops) disown(ctx context.Context, key binding.Key, e binding.Entry) error {
	disowned, err := o.records.Apply(ctx, key, rules.Disown(e.Token))
	if err == nil && disowned.Sent {
		e.Reason = binding.ReasonStray
		o.report(eventForgotten, key, &e)
	}
	return err
}
