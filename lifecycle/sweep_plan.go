package lifecycle

import (
	"context"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// job is the steps that one record needs in one lane.
type job struct {
	lane  sweep.Lane
	steps []Outcome
	// entry is the first sandbox that it calls the provider about, if it does.
	entry *binding.Entry
}

// recordPlan is what a record needs now.
type recordPlan struct {
	jobs []job
	// skipped has the steps that need a hook which this manager lacks.
	skipped []Outcome
}

// planRecord does no I/O, so a record that this manager cannot handle costs it no read.
func (m *Manager) planRecord(b *binding.Binding, now time.Time) recordPlan {
	var plan recordPlan
	if b.Revision == "" || b.DueAt.After(now) {
		return plan
	}
	tidied := m.records.Tidied(*b, now)
	for _, step := range rules.DueRecordSteps(&tidied, now) {
		plan.add(sweep.Lane{}, nil, Outcome{Key: b.Key, Step: step}, m.has.CheckRecordStep(step))
	}
	for i := range tidied.Entries {
		e := &tidied.Entries[i]
		step := rules.DueStep(&tidied, e, now)
		if step == "" {
			continue
		}
		lane := sweep.Lane{Environment: e.Environment}
		if isIdleStep(step) && m.has.Save && rules.NeedsSave(e, step, now) {
			lane.Kind = sweep.Save
		}
		outcome := Outcome{Key: b.Key, Token: e.Token, ID: e.ID, Step: step, Attempts: e.Retry.Attempts}
		plan.add(lane, e, outcome, m.has.CheckStep(step, e))
	}
	hasSteps := len(plan.jobs) > 0 || len(plan.skipped) > 0
	if !hasSteps || !rules.Equal(&tidied, b) {
		plan.addTidy(&tidied)
	}
	return plan
}

// add puts a step in its lane's job, or among the skipped ones if there is a reason why it cannot be taken.
func (p *recordPlan) add(lane sweep.Lane, e *binding.Entry, step Outcome, whyNot error) {
	if whyNot != nil {
		step.Result = ResultSkipped
		step.Err = whyNot
		p.skipped = append(p.skipped, step)
		return
	}
	step.Result = ResultPlanned
	if j := p.jobIn(lane); j != nil {
		j.steps = append(j.steps, step)
		return
	}
	p.jobs = append(p.jobs, job{lane: lane, steps: []Outcome{step}, entry: e})
}

// addTidy is for a record that needs a write even with no step: to tidy it, move its due time or remove it. Any
// manager that knows one of its environments may do that. So each environment gets a job, and one that is stuck holds
// up no other.
func (p *recordPlan) addTidy(b *binding.Binding) {
	var environments []string
	for i := range b.Entries {
		environments = append(environments, b.Entries[i].Environment)
	}
	if len(environments) == 0 {
		environments = []string{""}
	}
	slices.Sort(environments)
	for _, name := range environments {
		hasJob := slices.ContainsFunc(p.jobs, func(j job) bool { return j.lane.Environment == name })
		if !hasJob {
			p.add(sweep.Lane{Environment: name}, nil, Outcome{Key: b.Key, Step: StepTidy}, nil)
		}
	}
}

// jobIn returns the job in a lane, or nil.
func (p *recordPlan) jobIn(lane sweep.Lane) *job {
	for i := range p.jobs {
		if p.jobs[i].lane == lane {
			return &p.jobs[i]
		}
	}
	return nil
}

// runJob reads a record again, since the scan's copy is only a hint, and takes the steps that it needs in a lane.
// The error is the read's.
func (m *Manager) runJob(ctx context.Context, key binding.Key, lane sweep.Lane, dryRun bool) ([]Outcome, error) {
	b, err := m.records.Read(ctx, key)
	if _, unreadable := binding.Unreadable(err); unreadable {
		return []Outcome{unreadableOutcome(key, err)}, nil
	}
	if err != nil {
		return nil, err
	}
	plan := m.planRecord(&b, m.records.Now())
	j := plan.jobIn(lane)
	if j == nil {
		return nil, nil
	}
	for i := range j.steps {
		step := &j.steps[i]
		switch {
		case dryRun && step.Step == StepExpire:
			step.Result, step.Err = m.planExpiry(ctx, b.Entry(step.Token))
		case dryRun:
		case step.Token == "":
			step.Result, step.Err = m.takeRecordStep(ctx, b, step.Step)
		default:
			step.Result, step.Err = m.takeEntryStep(ctx, b, *b.Entry(step.Token), step.Step)
		}
	}
	return j.steps, nil
}

func unreadableOutcome(key binding.Key, err error) Outcome {
	return Outcome{Key: key, Step: StepTidy, Result: ResultSkipped, Err: err}
}
