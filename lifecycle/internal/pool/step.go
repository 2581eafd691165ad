package pool

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// step is the work on one of a pool's records.
type step struct {
	pools    *Pools
	settings Settings
	wanted   rules.WantedPool
	index    int
}

// take reads the record again, and meets its need if it still has that one.
func (s step) take(ctx context.Context, need rules.PoolNeed) (Result, error) {
	b, err := s.pools.records.Read(ctx, keyOf(s.settings.Env.Name, s.index))
	switch {
	case err != nil:
		return Failed, err
	case s.wanted.Need(&b, s.index, s.pools.records.Now()) != need:
		return Stale, nil
	case need == rules.PoolNeedsFilling:
		return s.settings.Fill(ctx, b, s.wanted, s.index)
	}
	e := *b.Current()
	ctx, err = s.pools.cfg.Remote.Background(&e).Await(ctx)
	if err != nil {
		return Failed, err
	}
	if need == rules.PoolNeedsRenewing {
		dead, err := s.renew(ctx, b, e)
		switch {
		case dead: // It is discarded.
		case err != nil:
			return Failed, err // It is tried again, until it expires.
		default:
			return Done, nil
		}
	}
	return s.pools.discard(ctx, s.settings.Env, b, e.Token, rules.DiscardPooled(e.Token, "", binding.ReasonUnfit))
}

// renew restarts the provider's timer on a pooled sandbox, and never wakes one that it knows to be stopped. dead means
// that the sandbox is stopped or gone.
func (s step) renew(ctx context.Context, b binding.Binding, e binding.Entry) (dead bool, _ error) {
	reserved, err := s.pools.records.ApplyTo(ctx, b, rules.ReserveRenewal(e.Token, s.wanted, s.index))
	if reserved.Outcome != rules.Done {
		return false, err
	}
	began := s.pools.records.Now()
	dead, err = s.keepAlive(ctx, reserved.Record, *reserved.Record.Entry(e.Token))
	if err != nil && !remote.Throttled(err) && ctx.Err() == nil {
		s.pools.cfg.Host.ReportUnreachable(b.Key, &e, err)
	}
	if err != nil || dead {
		return dead, err
	}
	_, err = s.pools.records.Apply(ctx, b.Key, rules.RenewPooled(e.Token, s.wanted, began))
	return false, err
}

// keepAlive uses this manager's handle if it has one, and otherwise connects. The connect is marked as a wake, which
// keeps takers away until it has landed.
func (s step) keepAlive(ctx context.Context, b binding.Binding, e binding.Entry) (dead bool, _ error) {
	env := s.settings.Env
	handle := s.pools.cfg.Holds.Handle(rules.Ref{Key: b.Key, Token: e.Token})
	if handle.Matches(&e) && handle.Env == env {
		err := handle.KeepAlive(ctx)
		return errors.Is(err, providers.ErrNotRunning) || errors.Is(err, providers.ErrNotFound), err
	}
	seen, err := s.pools.cfg.Remote.ObserveOnce(ctx, env, &e)
	if err != nil {
		return false, err
	}
	if !seen.Running() {
		return true, nil
	}
	return s.pools.cfg.Host.Reconnect(ctx, env, b, e, seen)
}

// discard applies a rule that marks a pool's sandbox as Deleting, and deletes it.
func (p *Pools) discard(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	token binding.Token,
	mark rules.Rule,
) (Result, error) {
	marked, err := p.records.ApplyTo(ctx, b, mark)
	if err != nil {
		return Failed, err
	}
	if marked.Outcome != rules.Done {
		return Stale, nil
	}
	if err := p.cfg.Host.Delete(ctx, env, b.Key, *marked.Record.Entry(token)); err != nil {
		return Failed, err
	}
	return Done, nil
}
