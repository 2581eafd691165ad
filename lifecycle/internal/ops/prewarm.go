package ops

import (
	"cmp"
	"context"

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
	req.Mode, req.Prewarm = rules.Passive, true
	err := o.tasks.GoWork(func() {
		defer finish()
		ctx, cancel := o.detached(ctx, o.cfg.OperationTimeout)
		defer cancel()
		if err := o.prewarm(ctx, req); err != nil {
			o.cfg.Log.Debug("sandbind: a prewarm failed", "tenant", req.Key.Tenant, "session", req.Key.Session,
				"error", o.envs.Redact(cmp.Or(req.Environment, o.cfg.DefaultEnvironment), err))
		}
	})
	if err != nil {
		finish()
	}
	return err
}

func (o *Ops) prewarm(ctx context.Context, req rules.Request) error {
	lease, _, err := o.acquire(ctx, req)
	if err != nil {
		return err
	}
	defer lease.Release()
	if lease.Facts.Origin == Woken && lease.Facts.prewarmed == "" {
		_, err = o.records.Apply(ctx, req.Key, rules.NotePrewarmWake(lease.Facts.Token))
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

// tellPrewarmed gives the first turn after a prewarm the origin that it would have had without one.
func (o *Ops) tellPrewarmed(ctx context.Context, lease *Lease) {
	// If the write fails, the next turn is told too.
	if told, _ := o.records.Apply(ctx, lease.Facts.Key, rules.ClearPrewarmed(lease.Facts.Token)); told.Outcome != rules.Unneeded || told.Sent {
		lease.Facts.Origin = lease.Facts.prewarmed
	}
}
