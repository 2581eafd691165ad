package lifecycle

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// rewarm runs the Warm hook on a sandbox that was reset, or waits for whoever does. The outcome is Stale if
// the hold is no longer on the sandbox.
func (m *Manager) rewarm(
	ctx context.Context,
	b binding.Binding,
	hold *holds.Hold,
	handle *remote.Handle,
) (records.Result, error) {
	e := b.Entry(hold.Token)
	if e == nil || !e.System.NeedsWarming || m.cfg.Hooks.Warm == nil || hold.Mode == rules.Upkeep {
		return records.Result{Record: b, Outcome: rules.Unneeded}, nil
	}
	stop := handle.KeepRunning(ctx)
	defer stop()
	for tries := 1; ; tries++ {
		result, err := m.tryRewarm(ctx, b.Key, hold.Term, handle)
		if err != nil || result.Outcome != rules.Waiting {
			return result, err
		}
		if err := pollPause(ctx, tries); err != nil {
			return result, err
		}
	}
}

// tryRewarm runs the hook, or is Waiting if somebody else is running it.
func (m *Manager) tryRewarm(
	ctx context.Context,
	key binding.Key,
	hold rules.Term,
	handle *remote.Handle,
) (records.Result, error) {
	// Attempts in one manager can share a hold, so the record does not keep them apart.
	ref := rules.Ref{Key: key, Token: hold.Token}
	if _, busy := m.rewarming.LoadOrStore(ref, true); busy {
		return records.Result{Outcome: rules.Waiting}, nil
	}
	defer m.rewarming.Delete(ref)

	begun, err := m.records.Apply(ctx, key, rules.BeginWarming(hold))
	if begun.Outcome != rules.Done {
		return begun, err
	}
	e := begun.Record.Entry(hold.Token)
	warmed := e.System.Name
	hookErr := m.warmAboveDiskLimit(ctx, Warming{Environment: e.Environment, Sandbox: handle.Sandbox, Again: true})
	if hookErr != nil {
		warmed = ""
		m.reportFailure(StepConnect, key, e, hookErr)
	}
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	ended, err := m.records.Apply(ctx, key, rules.EndWarming(hold, warmed))
	return ended, cmp.Or(hookErr, err)
}

// warmAboveDiskLimit lifts any disk limit while the hook runs. Otherwise a full sandbox could never be acquired
// again, even to delete files.
func (m *Manager) warmAboveDiskLimit(ctx context.Context, w Warming) error {
	var limiter providers.DiskLimiter
	if w.Sandbox.As(&limiter) {
		return limiter.Overfill(ctx, func() error { return m.callWarm(ctx, w) })
	}
	return m.callWarm(ctx, w)
}

func (m *Manager) callWarm(ctx context.Context, w Warming) error {
	return m.callHook(ctx, "Warm", func(ctx context.Context) error { return m.cfg.Hooks.Warm(ctx, w) })
}
