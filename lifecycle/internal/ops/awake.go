package ops

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// KeepAwake keeps the lease's sandbox running for a time from now, or with zero stops doing so.
func (l *Lease) KeepAwake(ctx context.Context, d time.Duration) error {
	if err := l.policy.CheckKeepAwake(d); err != nil {
		return fmt.Errorf("%w: %w", providers.ErrInvalid, err)
	}
	var until time.Time
	now := l.o.records.Now()
	if d > 0 {
		until = now.Add(d).Truncate(time.Millisecond)
	}
	_, err := l.o.records.Apply(ctx, l.Ref().Key, rules.KeepAwake(l.Ref().Token, until, l.Handle().KeptAliveAt(now)))
	return err
}

// restartTimer is a sweep's visit to a sandbox that is kept awake. It wakes none.
func (o *Ops) restartTimer(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (Result, error) {
	began := o.records.Now()
	seen, err := o.remote.Examine(ctx, env, &e)
	running := err == nil && !seen.NeedsWake()
	if ref := (rules.Ref{Key: b.Key, Token: e.Token}); running {
		if handle := o.holds.Handle(ref); handle.Matches(&e) && handle.Env == env {
			err = handle.KeepAlive(ctx)
		} else {
			e.Holds = nil // a suspend on request takes this one away, so the connect is marked as a wake
			var conn connection
			if conn, err = o.connectExamined(ctx, env, b, e, seen); conn.state == connected {
				o.holds.KeepHandle(ref, conn.handle)
			}
		}
	}
	if err == nil {
		_, err = o.records.Apply(ctx, b.Key, rules.RecordKeepAlive(e.Token, running, began))
	}
	if err != nil {
		return o.putOff(ctx, rules.StepKeepAlive, b.Key, &e, classify(err), err)
	}
	return Done, nil
}
