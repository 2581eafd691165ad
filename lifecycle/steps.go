package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Step is something that the library does to a sandbox or a record. Later releases may add steps.
type Step = rules.Step

// The steps. A sweep takes all but the first two.
const (
	StepCreate    = rules.StepCreate    // "create": make a sandbox
	StepConnect   = rules.StepConnect   // "connect": reach an existing sandbox, and wake or replace it
	StepSuspend   = rules.StepSuspend   // "suspend": save an idle sandbox, and stop it
	StepExpire    = rules.StepExpire    // "expire": save a sandbox that has reached its end, and delete it
	StepRecheck   = rules.StepRecheck   // "recheck": look again for a lost sandbox
	StepMeter     = rules.StepMeter     // "meter": see whether the provider's own timer has ended a run
	StepKeepAlive = rules.StepKeepAlive // "keep-alive": restart the provider's timer, for [Lease.KeepAwake]
	StepUsage     = rules.StepUsage     // "usage": run the Usage hook
	StepDelete    = rules.StepDelete    // "delete": finish a delete that is on record
	StepDiscard   = rules.StepDiscard   // "discard": run the Discard hook
	StepErase     = rules.StepErase     // "erase": run the Erase hook
	StepTidy      = rules.StepTidy      // "tidy": read a record, and clear what has lapsed
)

// Result is how a step of a sweep ended.
type Result string

// The results.
const (
	ResultDone Result = "done"
	// ResultPlanned means that the step is due, and this was a dry run.
	ResultPlanned Result = "planned"
	// ResultWaiting is a wait for a rate limit, a back-off, a delete's confirmation, or a gap in sweeping to pass.
	ResultWaiting Result = "waiting"
	// ResultFailed means that it will be tried again after a back-off.
	ResultFailed Result = "failed"
	// ResultSkipped means that this manager cannot take it, or that its environment is stalled. Nothing has changed.
	ResultSkipped Result = "skipped"
)

// These results never reach the host.
const (
	resultStale      Result = "stale"      // the sandbox came back into use, or another sweep got there first
	resultThrottled  Result = "throttled"  // reported as ResultWaiting
	resultUnanswered Result = "unanswered" // reported as ResultFailed
)

// takeEntryStep takes a step that b shows to be due for one of its entries.
func (m *Manager) takeEntryStep(ctx context.Context, b binding.Binding, e binding.Entry, step Step) (Result, error) {
	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return ResultSkipped, err
	}
	// These two take a claim.
	switch step {
	case StepSuspend:
		return m.suspendOrExpire(ctx, env.Env, b, e.Token, step)
	case StepExpire:
		return m.expire(ctx, env.Env, b, e)
	}

	// The rest are safe to repeat, and so are only reserved.
	reserved, err := m.records.ApplyTo(ctx, b, rules.ReserveStep(e.Token, step))
	if err != nil {
		return ResultFailed, err
	}
	if reserved.Outcome == rules.Stale {
		return resultStale, nil
	}
	b = reserved.Record
	e = *b.Entry(e.Token)
	switch step {
	case StepMeter:
		err := m.meter.Check(ctx, env.Env, b.Key, e)
		return m.finishStep(ctx, step, b.Key, &e, err)
	case StepKeepAlive:
		err := m.keepAlive(ctx, env.Env, b, e)
		return m.finishStep(ctx, step, b.Key, &e, err)
	case StepDelete:
		return m.deleteSandbox(ctx, env.Env, b.Key, e)
	case StepRecheck:
		return m.recheck(ctx, env.Env, b.Key, e)
	}
	return ResultFailed, fmt.Errorf("%q is no step on a sandbox", step)
}

// takeRecordStep takes a step that is due for b as a whole.
func (m *Manager) takeRecordStep(ctx context.Context, b binding.Binding, step Step) (Result, error) {
	var err error
	switch step {
	case StepErase:
		return m.erase(ctx, b)
	case StepUsage:
		err = m.meter.Report(ctx, b)
	case StepDiscard:
		err = m.discard(ctx, b)
		if err != nil {
			_, _ = m.records.ApplyTo(ctx, b, rules.Reschedule) // This puts the next try off by a minute.
		}
	case StepTidy:
		_, err = m.records.ApplyTo(ctx, b, rules.Reschedule)
	default:
		err = fmt.Errorf("%q is no step on a record", step)
	}
	if err != nil {
		return ResultFailed, err
	}
	return ResultDone, nil
}

// finishStep returns the result of a step on a sandbox, and backs the step off if it failed. err must be the store's
// or the provider's own, and not a hook's.
func (m *Manager) finishStep(
	ctx context.Context,
	step Step,
	key binding.Key,
	e *binding.Entry,
	err error,
) (Result, error) {
	if err == nil {
		return ResultDone, nil
	}
	result := classify(err)
	m.backOff(ctx, step, key, e, result, err)
	return result, err
}

// classify returns the result of a step that failed with an error of the store's or the provider's own.
func classify(err error) Result {
	switch {
	case remote.Throttled(err):
		return resultThrottled
	case wait.Unanswered(err):
		return resultUnanswered
	}
	return ResultFailed
}

// backOff puts off a step that failed, and reports it unless it was only throttled. It does neither if ctx was
// cancelled.
func (m *Manager) backOff(ctx context.Context, step Step, key binding.Key, e *binding.Entry, result Result, err error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	rule := rules.Postpone(e.Token, step, providers.RetryAfter(err))
	if result != resultThrottled {
		m.reportFailure(step, key, e, err)
		rule = rules.RecordFailure(e.Token, step, m.describeFailure(e, err))
	}
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	_, _ = m.records.Apply(ctx, key, rule) // Best effort: otherwise the step is due again sooner.
}

func (m *Manager) describeFailure(e *binding.Entry, err error) rules.Failure {
	return rules.Failure{Text: m.envs.redact(e.Environment, err), RetryAfter: providers.RetryAfter(err)}
}
