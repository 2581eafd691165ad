package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// expire is a sweep's step for a sandbox that has reached its end. The expiry waits if the store may have been
// restored from a backup lately.
func (m *Manager) expire(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (Result, error) {
	resumedAt, until, err := m.findExpiryDelay(ctx, &e)
	if err != nil {
		return ResultFailed, err
	}
	if until.IsZero() {
		return m.suspendOrExpire(ctx, env, b, e.Token, StepExpire)
	}
	delayed, err := m.records.ApplyTo(ctx, b, rules.DelayExpiry(e.Token, resumedAt, m.has))
	if err != nil {
		return ResultFailed, err
	}
	if delayed.Outcome != rules.Done {
		return resultStale, nil
	}
	b = delayed.Record
	if rules.DueStep(&b, b.Entry(e.Token), m.records.Now()) == StepSuspend {
		if result, err := m.suspendOrExpire(ctx, env, b, e.Token, StepSuspend); err != nil {
			return result, err
		}
	}
	return ResultWaiting, expiryDelayedError(until)
}

// planExpiry is what a dry run says of an expiry.
func (m *Manager) planExpiry(ctx context.Context, e *binding.Entry) (Result, error) {
	_, until, err := m.findExpiryDelay(ctx, e)
	if err != nil {
		return ResultFailed, err
	}
	if !until.IsZero() {
		return ResultWaiting, expiryDelayedError(until)
	}
	return ResultPlanned, nil
}

// findExpiryDelay returns when the last gap in sweeping ended, and until when that delays an entry's expiry. Both are
// zero if no gap could.
func (m *Manager) findExpiryDelay(ctx context.Context, e *binding.Entry) (resumedAt, until time.Time, err error) {
	// If a gap that ended just now would not delay it then none does, and the store need not be asked.
	now := m.records.Now()
	if rules.ExpiryDelayedUntil(e, now, m.has, now).IsZero() {
		return time.Time{}, time.Time{}, nil
	}
	resumedAt, err = m.records.ResumedAt(ctx)
	return resumedAt, rules.ExpiryDelayedUntil(e, resumedAt, m.has, m.records.Now()), err
}

func expiryDelayedError(until time.Time) error {
	return fmt.Errorf("it is kept until %s, since the store went unswept for long and may be an old copy",
		until.Format(time.RFC3339))
}
