package ops

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// expire ends a sandbox that has reached its end, unless the store may have been restored from a backup lately.
func (o *Ops) expire(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (Result, error) {
	resumedAt, end, err := o.findReprieve(ctx, &e)
	if err != nil {
		return Failed, err
	}
	if end.IsZero() {
		return o.suspendOrExpire(ctx, env, b, e.Token, rules.StepExpire)
	}
	reprieved, err := o.records.ApplyTo(ctx, b, rules.Reprieve(e.Token, resumedAt, o.has))
	if err != nil {
		return Failed, err
	}
	if reprieved.Outcome != rules.Done {
		return overtaken, nil
	}
	b = reprieved.Record
	if rules.DueStep(&b, b.Entry(e.Token), o.records.Now()) == rules.StepSuspend {
		if result, err := o.suspendOrExpire(ctx, env, b, e.Token, rules.StepSuspend); err != nil {
			return result, err
		}
	}
	return Waiting, reprieveError(end)
}

// planExpiry is what a dry run says of an expiry.
func (o *Ops) planExpiry(ctx context.Context, e *binding.Entry) (Result, error) {
	switch _, end, err := o.findReprieve(ctx, e); {
	case err != nil:
		return Failed, err
	case !end.IsZero():
		return Waiting, reprieveError(end)
	}
	return Planned, nil
}

// findReprieve returns when the last gap in sweeping ended, and until when that puts off an entry's expiry, if it does.
func (o *Ops) findReprieve(ctx context.Context, e *binding.Entry) (resumedAt, end time.Time, err error) {
	// If a gap that ended now would not, then none does.
	if now := o.records.Now(); rules.ReprieveEnd(e, now, o.has, now).IsZero() {
		return resumedAt, end, nil
	}
	resumedAt, err = o.records.ResumedAt(ctx)
	return resumedAt, rules.ReprieveEnd(e, resumedAt, o.has, o.records.Now()), err
}

func reprieveError(end time.Time) error {
	return fmt.Errorf("it is kept until %s, since the store went unswept for long and may be an old copy",
		end.Format(time.RFC3339))
}
