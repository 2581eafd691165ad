package ops

import (
	"context"
	"iter"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// Sweeper gives package sweep its work, for one pass or for a run.
type Sweeper struct {
	*Ops
	DryRun bool
	// KeepAwake adds tasks for sandboxes that wait for their save.
	KeepAwake bool
	// Heard hears of each record that was looked at, with its outcomes or the store's error. It is called
	// concurrently, and may hear of a skipped step at every scan.
	Heard func(key binding.Key, outcomes []Outcome, err error)
	// Trace, if set, runs the work on each record.
	Trace func(ctx context.Context, key binding.Key, work func(context.Context) error) error
}

// Open implements [sweep.Environments].
func (s Sweeper) Open(ctx context.Context, environment string) (err error) {
	if environment != "" {
		_, err = s.envs.Get(ctx, environment)
	}
	return err
}

// Stalled is for [sweep.Config].
func (s Sweeper) Stalled(environment string, why error) {
	switch {
	case s.DryRun:
	case why != nil:
		s.cfg.Report(Event{Kind: eventStalled, Environment: environment, Err: why})
	default:
		s.cfg.Report(Event{Kind: eventResumed, Environment: environment})
	}
}

// Due implements [sweep.Source].
func (s Sweeper) Due(ctx context.Context) iter.Seq2[sweep.Task, error] {
	return func(yield func(sweep.Task, error) bool) {
		if !s.DryRun {
			s.records.NoteSweep(ctx)
		}
		for hint, err := range s.records.Due(ctx) {
			if err == nil && hint.Validate(hint.Key) != nil {
				hint, err = s.readInstead(ctx, hint.Key)
			}
			if key, unreadable := binding.Unreadable(err); unreadable {
				s.Heard(key, []Outcome{unreadableOutcome(key, err)}, nil)
				continue
			}
			if err != nil {
				yield(sweep.Task{}, err)
				return
			}
			for _, task := range s.tasksFor(hint) {
				if !yield(task, nil) {
					return
				}
			}
		}
	}
}

// readInstead reads a record that the store listed as something other than a valid one.
func (s Sweeper) readInstead(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if err := key.Validate(); err != nil {
		return binding.Binding{}, &binding.CorruptError{Key: key, Field: "key", Err: err}
	}
	return s.records.Read(ctx, key)
}

func (s Sweeper) tasksFor(hint binding.Binding) (tasks []sweep.Task) {
	key := hint.Key
	now := s.records.Now()
	jobs, skipped := s.plan(hint, now)
	if len(skipped) > 0 {
		s.Heard(key, skipped, nil)
	}
	for _, j := range jobs {
		tasks = append(tasks, s.paced(j.entry, sweep.Task{
			Lane: j.lane, Key: key, DueAt: hint.DueAt,
			Run: func(ctx context.Context) (sweep.Verdict, error) { return s.run(ctx, key, j.lane) },
			Skip: func(why error) {
				for i := range j.steps {
					j.steps[i].Result = Skipped
					j.steps[i].Err = why
				}
				s.Heard(key, j.steps, nil)
			},
		}))
		if step := j.steps[0]; s.KeepAwake && j.lane.Kind == sweep.Save && s.keptAwake.due(&hint, step.Token, now) {
			tasks = append(tasks, s.paced(j.entry, sweep.Task{
				Lane: sweep.Lane{Environment: j.lane.Environment, Kind: sweep.KeepAwake}, Key: key, Skip: func(error) {},
				Run: func(ctx context.Context) (sweep.Verdict, error) {
					result, err := s.keepAwake(ctx, step.Ref, step.Step)
					return verdicts[result], err
				},
			}))
		}
	}
	return tasks
}

// paced makes a task keep to the pace of an entry's account, if there is an entry.
func (s Sweeper) paced(e *binding.Entry, task sweep.Task) sweep.Task {
	if e != nil && !s.DryRun {
		background := s.remote.Background(e)
		run := task.Run
		task.Reserve = background.Reserve
		task.Run = func(ctx context.Context) (sweep.Verdict, error) { return run(background.Mark(ctx)) }
	}
	return task
}

// verdicts says what each result shows of its lane. Any other shows that there was nothing to do.
var verdicts = map[Result]sweep.Verdict{
	Done: sweep.Done, Planned: sweep.Done, Waiting: sweep.Done, Failed: sweep.Failed, throttled: sweep.Refused, unanswered: sweep.Unanswered,
}

// run returns the worst verdict of a job's steps.
func (s Sweeper) run(ctx context.Context, key binding.Key, lane sweep.Lane) (verdict sweep.Verdict, why error) {
	work := func(ctx context.Context) error {
		steps, err := s.runJob(ctx, key, lane, s.DryRun)
		why = err
		if err != nil {
			verdict = sweep.Failed
		}
		var outcomes []Outcome
		for _, step := range steps {
			if verdicts[step.Result] > verdict {
				verdict, why = verdicts[step.Result], step.Err
			}
			switch step.Result {
			case overtaken:
				continue
			case Done:
				step.Attempts = 0
			case throttled:
				step.Result = Waiting
			case Failed, unanswered:
				step.Result = Failed
				step.Attempts++
			}
			outcomes = append(outcomes, step)
		}
		s.Heard(key, outcomes, err)
		return why
	}
	if s.Trace == nil {
		_ = work(ctx)
	} else {
		_ = s.Trace(ctx, key, work)
	}
	return verdict, why
}
