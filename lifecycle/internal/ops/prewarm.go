package ops

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Prewarm starts to make or wake a session's sandbox in the background, unless this manager is doing so already.
func (o *Ops) Prewarm(ctx context.Context, req rules.Request) error {
	done := make(chan struct{})
	if _, busy := o.prewarming.LoadOrStore(req.Key, done); busy {
		return nil
	}
	finish := func() {
		o.prewarming.Delete(req.Key)
		close(done)
	}
	req.Mode = rules.Prewarm
	err := o.tasks.GoWork(func() {
		defer finish()
		ctx, cancel := o.detached(ctx, o.cfg.OperationTimeout)
		defer cancel()
		if err := o.prewarm(ctx, req); err != nil {
			level := slog.LevelDebug // what went wrong with a sandbox is an event too
			if errors.Is(err, envs.ErrUnknown) {
				level = slog.LevelWarn
			}
			o.cfg.Log.Log(ctx, level, "sandbind: a prewarm failed", "tenant", req.Key.Tenant, "session", req.Key.Session,
				"error", o.envs.Redact(cmp.Or(req.Environment, o.cfg.DefaultEnvironment), err))
		}
	})
	if err != nil {
		finish()
	}
	return err
}

func (o *Ops) prewarm(ctx context.Context, req rules.Request) error {
	before, err := o.records.Read(ctx, req.Key)
	if err != nil {
		return err
	}
	lease, _, err := o.acquire(ctx, req)
	if err != nil {
		return err
	}
	defer lease.Release()
	o.settleOrigin(ctx, req.Mode, lease)
	if e := before.Entry(lease.Facts.Token); e != nil && e.UntoldOrigin == "" && lease.Facts.untold == Woken && lease.Facts.Origin == Reused {
		_, err = o.records.Apply(ctx, req.Key, rules.ClearUntoldOrigin(e.Token)) // it only seemed to have stopped
	}
	return err
}

// awaitPrewarm spares a request the polling, and the second connect, that running beside this manager's prewarm takes.
func (o *Ops) awaitPrewarm(ctx context.Context, req rules.Request) error {
	if done, busy := o.prewarming.Load(req.Key); busy && req.Token == "" {
		select {
		case <-done.(chan struct{}):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// settleOrigin gives a turn the origin that it would have had without the prewarms and passive leases before it.
func (o *Ops) settleOrigin(ctx context.Context, mode rules.Mode, lease *Lease) {
	switch facts := &lease.Facts; {
	case mode.IsTurn() && facts.untold != "":
		// If the write fails, the next turn is told too.
		if told, _ := o.records.Apply(ctx, facts.Key, rules.ClearUntoldOrigin(facts.Token)); told.Outcome != rules.Unneeded || told.Sent {
			facts.Origin = facts.untold
		}
	case !mode.IsTurn() && facts.untold == "" && facts.Origin == Woken && mode != rules.Upkeep:
		_, _ = o.records.Apply(ctx, facts.Key, rules.NoteUntoldWake(facts.Token)) // or it is told that it was reused
	}
}
