package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Result is lifecycle.Result.
type Result string

// The results. Overtaken is never reported: the sandbox came back into use, or another sweep got there first.
const (
	Done      Result = "done"
	Planned   Result = "planned"
	Waiting   Result = "waiting"
	Failed    Result = "failed"
	Skipped   Result = "skipped"
	Overtaken Result = "overtaken"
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

// Plan is what one record needs of a sweep.
type Plan struct {
	record binding.Binding
	// Steps are those that this manager can take, and Skipped those that it must leave.
	Steps, Skipped []Outcome
}

// Plan reads a record that is said to be due, and writes nothing.
func (o *Ops) Plan(ctx context.Context, key binding.Key) (Plan, error) {
	b, err := o.records.Read(ctx, key)
	whole := Outcome{Ref: rules.Ref{Key: key}, Step: rules.StepTidy}
	p, now := Plan{record: b}, o.records.Now()
	if _, unreadable := binding.Unreadable(err); unreadable || errors.Is(err, binding.ErrInvalidKey) {
		p.add(whole, err)
		return p, nil
	}
	if err != nil || b.Revision == "" || b.DueAt.After(now) {
		return p, err
	}

	view := o.records.Tidied(b, now)
	if view.Discard != nil {
		var guarded error
		if !o.has.Discard {
			guarded = rules.ErrGuarded
		}
		p.add(Outcome{Ref: whole.Ref, Step: rules.StepDiscard}, guarded)
	}
	known := len(view.Entries) == 0
	for _, e := range view.Entries {
		next, _ := rules.NextStep(&view, &e, now)
		step := Outcome{Ref: rules.Ref{Key: key, Token: e.Token}, ID: e.ID, Step: cmp.Or(next, rules.StepTidy), Attempts: e.Attempts}
		if _, err := o.envs.Get(ctx, e.Environment); err != nil {
			p.add(step, err)
		} else if known = true; rules.DueStep(&view, &e, now) != "" {
			p.add(step, o.has.CheckStep(next, &e))
		}
	}
	// A record that is due with no step needs a write all the same: to tidy it, move its due time or remove it.
	if len(p.Steps) == 0 && known && (len(p.Skipped) == 0 || !rules.Equal(&view, &b)) {
		p.add(whole, nil)
	}
	return p, nil
}

func (p *Plan) add(step Outcome, whyNot error) {
	if step.Err = whyNot; whyNot == nil {
		step.Result = Planned
		p.Steps = append(p.Steps, step)
	} else {
		step.Result = Skipped
		p.Skipped = append(p.Skipped, step)
	}
}

// Execute takes a plan's steps, and returns what became of those that were not overtaken.
func (o *Ops) Execute(ctx context.Context, p Plan) (outcomes []Outcome) {
	for _, step := range p.Steps {
		if step.Token == "" {
			step.Result, step.Err = o.takeRecordStep(ctx, p.record, step.Step)
		} else {
			step.Result, step.Err = o.takeEntryStep(ctx, p.record, *p.record.Entry(step.Token), step.Step)
		}
		switch step.Result {
		case Overtaken:
			continue
		case Done:
			step.Attempts = 0
		case Failed:
			step.Attempts++
		}
		outcomes = append(outcomes, step)
	}
	return outcomes
}

func (o *Ops) takeRecordStep(ctx context.Context, b binding.Binding, step rules.Step) (Result, error) {
	var err error
	if step == rules.StepDiscard {
		if err = o.discard(ctx, b); err == nil {
			return Done, nil
		}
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
		return Failed, err
	}
	if step == rules.StepSuspend || step == rules.StepExpire {
		return o.suspendOrExpire(ctx, env, b, e.Token, step)
	}
	reserved, err := o.records.ApplyTo(ctx, b, rules.ReserveStep(e.Token, step))
	switch {
	case err != nil:
		return Failed, err
	case reserved.Outcome == rules.Stale:
		return Overtaken, nil
	case step == rules.StepDelete:
		return o.deleteSandbox(ctx, env, b.Key, *reserved.Record.Entry(e.Token))
	}
	return o.recheck(ctx, env, b.Key, *reserved.Record.Entry(e.Token))
}
