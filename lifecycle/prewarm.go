package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Prewarm starts to create or wake the session's sandbox, and returns at once. Call it when a user opens the
// conversation or starts typing, as often as you like. The first turn afterwards, in any
// process, has the [Origin] that it would have had without this. A sandbox that no turn comes for is idle as any other.
//
// It takes the options [InEnvironment] and [ExistingOnly]. The error is only for bad arguments, or
// [ErrClosed]. The work outlasts ctx, counts against the caps, and leaves any failure for Acquire to meet.
func (m *Manager) Prewarm(ctx context.Context, key binding.Key, opts ...AcquireOption) error {
	if err := rules.CheckSession(key); err != nil {
		return operationError("prewarm", binding.Key{}, err)
	}
	given := newRequest(key, opts)
	req := rules.Request{Key: key, Environment: given.Environment, ExistingOnly: given.ExistingOnly}
	if given != (request{Request: req}) {
		return operationError("prewarm", key, errors.New("it takes only the options InEnvironment and ExistingOnly"))
	}
	if err := cmp.Or(ctx.Err(), context.Cause(m.tasks.Admitting())); err != nil {
		return operationError("prewarm", key, err)
	}
	req.Mode = rules.Prewarm
	return operationError("prewarm", key, m.startPrewarm(ctx, req))
}

// startPrewarm prewarms a session in the background, unless this manager is doing so already.
func (m *Manager) startPrewarm(ctx context.Context, req rules.Request) error {
	done := make(chan struct{})
	if _, busy := m.prewarming.LoadOrStore(req.Key, done); busy {
		return nil
	}
	finish := func() {
		m.prewarming.Delete(req.Key)
		close(done)
	}
	err := m.tasks.GoWork(func() {
		defer finish()
		ctx, stop := m.tasks.Detach(ctx, m.cfg.OperationTimeout)
		defer stop()
		if err := m.prewarm(ctx, req); err != nil {
			m.logPrewarmFailure(ctx, req, err)
		}
	})
	if err != nil {
		finish()
	}
	return err
}

func (m *Manager) logPrewarmFailure(ctx context.Context, req rules.Request, err error) {
	level := slog.LevelDebug // What went wrong with a sandbox is also an event.
	if errors.Is(err, ErrUnknownEnvironment) {
		level = slog.LevelWarn
	}
	environment := cmp.Or(req.Environment, m.cfg.DefaultEnvironment)
	m.cfg.Logger.Log(ctx, level, "sandbind: a prewarm failed",
		"tenant", req.Key.Tenant, "session", req.Key.Session, "error", m.envs.redact(environment, err))
}

func (m *Manager) prewarm(ctx context.Context, req rules.Request) error {
	first, err := m.records.Read(ctx, req.Key)
	if err != nil {
		return err
	}
	lease, _, err := m.acquireLease(ctx, req)
	if err != nil {
		return err
	}
	defer lease.Release()
	m.applyPendingOrigin(ctx, req.Mode, lease)

	// The hold recorded a wake if the sandbox seemed to have stopped. If it was running after all, that is taken back.
	before := first.Entry(lease.Token())
	recordedWake := before != nil && before.Turns.PendingOrigin == "" && lease.info.pendingOrigin == Woken
	if recordedWake && lease.Origin() == Reused {
		_, err = m.records.Apply(ctx, req.Key, rules.ClearPendingOrigin(lease.Token()))
	}
	return err
}

// awaitPrewarm waits for this manager's prewarm of the session, which spares the request polling and a second connect.
func (m *Manager) awaitPrewarm(ctx context.Context, req rules.Request) error {
	done, busy := m.prewarming.Load(req.Key)
	if !busy || req.Token != "" {
		return nil
	}
	select {
	case <-done.(chan struct{}):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// applyPendingOrigin gives a turn the origin that it would have had without the prewarms and passive leases before
// it. For one of those, it records a wake for the next turn. Both writes are best effort.
func (m *Manager) applyPendingOrigin(ctx context.Context, mode rules.Mode, lease *Lease) {
	info := &lease.info
	switch {
	case mode.IsTurn() && info.pendingOrigin != "":
		cleared, _ := m.records.Apply(ctx, info.Key, rules.ClearPendingOrigin(info.Token))
		takenByAnotherTurn := cleared.Outcome == rules.Unneeded && !cleared.Sent
		if !takenByAnotherTurn {
			info.origin = info.pendingOrigin
		}
	case mode.IsTurn() || mode == rules.Upkeep:
	case info.pendingOrigin == "" && info.origin == Woken:
		_, _ = m.records.Apply(ctx, info.Key, rules.NotePendingWake(info.Token))
	}
}
