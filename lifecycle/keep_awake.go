package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// KeepAwake keeps the sandbox running for d from now, with no lease, as for a process that goes on after the
// turn. It is on record, so it outlasts this process, and whichever calls [Manager.Run] keeps the provider's
// timer from running out. Afterwards the sandbox is idle since its last lease. A later call replaces the
// time, and zero ends it.
//
// It delays no turn. A destroy, a move or a [Manager.Suspend] ends it at once. Over [Policy.MaxKeepAwake], and under
// [Policy.PerTurn], it is [providers.ErrInvalid].
func (l *Lease) KeepAwake(ctx context.Context, d time.Duration) error {
	if err := context.Cause(l.workContext()); err != nil {
		return err
	}
	return l.m.operate(ctx, "keep awake", l.Key(), func(ctx context.Context) error {
		if err := l.env.policy.checkKeepAwake(d); err != nil {
			return fmt.Errorf("%w: %w", providers.ErrInvalid, err)
		}
		now := l.m.records.Now()
		var until time.Time
		if d > 0 {
			until = now.Add(d).Truncate(time.Millisecond)
		}
		keptAliveAt := l.held.Handle().KeptAliveAt(now)
		_, err := l.m.records.Apply(ctx, l.Key(), rules.KeepAwake(l.Token(), until, keptAliveAt))
		return err
	})
}

// keepAlive is a sweep's step for a sandbox that is kept awake. It restarts the provider's timer, and wakes nothing.
func (m *Manager) keepAlive(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) error {
	began := m.records.Now()
	seen, err := m.remote.Observe(ctx, env, &e)
	if err != nil {
		return err
	}
	running := !seen.NeedsWake()
	if running {
		if err := m.restartTimer(ctx, env, b, e, seen); err != nil {
			return err
		}
	}
	_, err = m.records.Apply(ctx, b.Key, rules.RecordKeepAlive(e.Token, running, began))
	return err
}

func (m *Manager) restartTimer(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	e binding.Entry,
	seen remote.Observation,
) error {
	handle := m.holds.Handle(rules.Ref{Key: b.Key, Token: e.Token})
	if handle.Matches(&e) && handle.Env == env {
		return handle.KeepAlive(ctx)
	}
	// None of these is the sweep's own, and a suspend may end them at any time. Without them the connect is marked
	// as a wake.
	e.Holds = nil
	e.KeepAwake = nil
	_, err := m.reconnect(ctx, env, b, e, seen)
	return err
}
