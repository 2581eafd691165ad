package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// Result is lifecycle.Result.
type Result string

// The results that are reported.
const (
	Done    Result = "done"
	Planned Result = "planned"
	Waiting Result = "waiting"
	Failed  Result = "failed"
	Skipped Result = "skipped"
)

const (
	overtaken  Result = "overtaken"  // the sandbox came back into use, or another sweep got there first
	throttled  Result = "throttled"  // reported as Waiting
	unanswered Result = "unanswered" // reported as Failed
)

// Outcome is lifecycle.Outcome.
type Outcome struct {
	rules.Ref
	ID       string
	Step     rules.Step
	Result   Result
	Attempts int
	Err      error
}

// job is the steps that one record needs in one lane.
type job struct {
	lane  sweep.Lane
	steps []Outcome
	// entry is the first that it calls the provider about, if it does.
	entry *binding.Entry
}

// plan returns what a record needs now: the jobs that this manager can try, and the steps that it must leave.
// It does no I/O, so a record that this manager cannot handle costs it no read.
func (o *Ops) plan(b binding.Binding, now time.Time) (jobs []job, skipped []Outcome) {
	if b.Revision == "" || b.DueAt.After(now) {
		return nil, nil
	}
	add := func(lane sweep.Lane, step Outcome, whyNot error) {
		step.Result = Planned
		step.Err = whyNot
		if whyNot != nil {
			step.Result = Skipped
			skipped = append(skipped, step)
		} else if i := slices.IndexFunc(jobs, func(j job) bool { return j.lane == lane }); i >= 0 {
			jobs[i].steps = append(jobs[i].steps, step)
		} else {
			jobs = append(jobs, job{lane, []Outcome{step}, b.Entry(step.Token)})
		}
	}
	view := o.records.Tidied(b, now)
	whole := rules.Ref{Key: b.Key}
	if view.Discard != nil {
		add(sweep.Lane{}, Outcome{Ref: whole, Step: rules.StepDiscard}, o.has.CheckDiscard())
	}
	if rules.EraseDue(&view, now) {
		add(sweep.Lane{}, Outcome{Ref: whole, Step: rules.StepErase}, o.has.CheckErase())
	}
	if len(rules.DueReports(&view, now)) > 0 {
		add(sweep.Lane{}, Outcome{Ref: whole, Step: rules.StepUsage}, o.has.CheckUsage())
	}
	for _, e := range view.Entries {
		step := rules.DueStep(&view, &e, now)
		lane := sweep.Lane{Environment: e.Environment}
		if (step == rules.StepSuspend || step == rules.StepExpire) && o.has.Save && rules.NeedsSave(&e, step, now) {
			lane.Kind = sweep.Save
		}
		if step != "" {
			add(lane, Outcome{Ref: rules.Ref{Key: b.Key, Token: e.Token}, ID: e.ID, Step: step, Attempts: e.Attempts}, o.has.CheckStep(step, &e))
		}
	}
	// A record needs a write even with no step: to tidy it, move its due time or remove it. That is for a manager
	// that knows any one of its environments, so each gets a job, and one that is stuck holds up no other.
	if len(jobs)+len(skipped) > 0 && rules.Equal(&view, &b) {
		return jobs, skipped
	}
	environments := []string{""}
	if len(view.Entries) > 0 {
		environments = nil
		for _, e := range view.Entries {
			environments = append(environments, e.Environment)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(environments))) {
		if !slices.ContainsFunc(jobs, func(j job) bool { return j.lane.Environment == name }) {
			add(sweep.Lane{Environment: name}, Outcome{Ref: whole, Step: rules.StepTidy}, nil)
		}
	}
	return jobs, skipped
}

// runJob reads a record again, since it was only said to be due, and takes the steps that it needs in a lane.
// The error is the read's.
func (o *Ops) runJob(ctx context.Context, key binding.Key, lane sweep.Lane, dryRun bool) ([]Outcome, error) {
	b, err := o.records.Read(ctx, key)
	if _, unreadable := binding.Unreadable(err); unreadable {
		return []Outcome{unreadableOutcome(key, err)}, nil
	}
	jobs, _ := o.plan(b, o.records.Now())
	i := slices.IndexFunc(jobs, func(j job) bool { return j.lane == lane })
	if i < 0 {
		return nil, err
	}
	steps := jobs[i].steps
	for i := range steps {
		switch step := &steps[i]; {
		case dryRun && step.Step == rules.StepExpire:
			step.Result, step.Err = o.planExpiry(ctx, b.Entry(step.Token))
		case dryRun:
		case step.Token == "":
			step.Result, step.Err = o.takeRecordStep(ctx, b, step.Step)
		default:
			step.Result, step.Err = o.takeEntryStep(ctx, b, *b.Entry(step.Token), step.Step)
		}
	}
	return steps, nil
}

func unreadableOutcome(key binding.Key, err error) Outcome {
	return Outcome{Ref: rules.Ref{Key: key}, Step: rules.StepTidy, Result: Skipped, Err: err}
}

func (o *Ops) takeRecordStep(ctx context.Context, b binding.Binding, step rules.Step) (Result, error) {
	var err error
	switch step {
	case rules.StepDiscard:
		if err = o.discard(ctx, b); err == nil {
			return Done, nil
		}
	case rules.StepErase:
		return o.erase(ctx, b)
	case rules.StepUsage:
		if _, err = o.reportUsage(ctx, b); err != nil {
			return Failed, err
		}
		return Done, nil
	}
	if _, rewriting := o.records.ApplyTo(ctx, b, rules.Reschedule); err != nil || rewriting != nil {
		return Failed, cmp.Or(err, rewriting)
	}
	return Done, nil
}

// takeEntryStep takes a step that b shows to be due for one of its entries.
func (o *Ops) takeEntryStep(ctx context.Context, b binding.Binding, e binding.Entry, step rules.Step) (Result, error) {
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return Skipped, err
	}
	switch step {
	case rules.StepSuspend:
		return o.suspendOrExpire(ctx, env, b, e.Token, step)
	case rules.StepExpire:
		return o.expire(ctx, env, b, e)
	}
	reserved, err := o.records.ApplyTo(ctx, b, rules.ReserveStep(e.Token, step))
	switch {
	case err != nil:
		return Failed, err
	case reserved.Outcome == rules.Stale:
		return overtaken, nil
	case step == rules.StepMeter:
		return o.check(ctx, env, b.Key, *reserved.Record.Entry(e.Token))
	case step == rules.StepKeepAlive:
		return o.restartTimer(ctx, env, reserved.Record, *reserved.Record.Entry(e.Token))
	case step == rules.StepDelete:
		return o.deleteSandbox(ctx, env, b.Key, *reserved.Record.Entry(e.Token))
	}
	return o.recheck(ctx, env, b.Key, *reserved.Record.Entry(e.Token))
}
