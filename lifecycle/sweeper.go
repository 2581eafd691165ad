package lifecycle

import (
	"context"
	"iter"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// sweeper turns the records that are due into tasks for package sweep, for one pass or for a run.
type sweeper struct {
	m      *Manager
	dryRun bool
	// continuous is set for [Manager.Run]. It traces the work on each record, and keeps sandboxes alive while they
	// wait for their save.
	continuous bool
	// collect is given each record that was looked at, with its outcomes or the store's error. It is called
	// concurrently, and may be given a skipped step at every scan.
	collect func(key binding.Key, outcomes []Outcome, err error)
}

func (s sweeper) config(workers int) sweep.Config {
	return sweep.Config{
		Source:       s,
		Environments: s,
		Stalled:      s.reportStall,
		Workers:      workers,
		Saves:        s.m.cfg.SweepSaves,
		Listed:       s.m.cfg.environmentNames(),
	}
}

// Open implements [sweep.Environments].
func (s sweeper) Open(ctx context.Context, environment string) error {
	if environment == "" {
		return nil
	}
	_, err := s.m.envs.get(ctx, environment)
	return err
}

// reportStall reports that an environment has stalled, or with a nil error that it has resumed.
func (s sweeper) reportStall(environment string, why error) {
	switch {
	case s.dryRun:
	case why != nil:
		s.m.publish(Event{Kind: EventStalled, Environment: environment, Err: why})
	default:
		s.m.publish(Event{Kind: EventResumed, Environment: environment})
	}
}

// Due implements [sweep.Source].
func (s sweeper) Due(ctx context.Context) iter.Seq2[sweep.Task, error] {
	return func(yield func(sweep.Task, error) bool) {
		if !s.dryRun {
			s.m.records.NoteSweep(ctx)
		}
		for hint, err := range s.m.records.Due(ctx) {
			tasks, err := s.tasksForHint(ctx, hint, err)
			if err != nil {
				yield(sweep.Task{}, err)
				return
			}
			for _, task := range tasks {
				if !yield(task, nil) {
					return
				}
			}
		}
	}
}

// tasksForHint takes one item of the store's listing of what is due. An unreadable record is skipped.
func (s sweeper) tasksForHint(ctx context.Context, hint binding.Binding, err error) ([]sweep.Task, error) {
	if err == nil && hint.Validate(hint.Key) != nil {
		hint, err = s.readInstead(ctx, hint.Key)
	}
	if key, unreadable := binding.Unreadable(err); unreadable {
		s.collect(key, []Outcome{unreadableOutcome(key, err)}, nil)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return s.tasksFor(&hint), nil
}

// readInstead reads a record that the store listed as something other than a valid one.
func (s sweeper) readInstead(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if err := key.Validate(); err != nil {
		return binding.Binding{}, &binding.CorruptError{Key: key, Field: "key", Err: err}
	}
	return s.m.records.Read(ctx, key)
}

func (s sweeper) tasksFor(b *binding.Binding) []sweep.Task {
	now := s.m.records.Now()
	plan := s.m.planRecord(b, now)
	if len(plan.skipped) > 0 {
		s.collect(b.Key, plan.skipped, nil)
	}
	var tasks []sweep.Task
	for _, j := range plan.jobs {
		tasks = append(tasks, s.paced(j.entry, s.jobTask(b.Key, b.DueAt, j.lane, j.steps)))
		first := j.steps[0]
		if s.continuous && j.lane.Kind == sweep.Save && s.m.saveKeepAlives.due(b, first.Token, now) {
			tasks = append(tasks, s.paced(j.entry, s.keepAliveTask(j.lane.Environment, first)))
		}
	}
	return tasks
}

func (s sweeper) jobTask(key binding.Key, dueAt time.Time, lane sweep.Lane, steps []Outcome) sweep.Task {
	return sweep.Task{
		Lane:  lane,
		Key:   key,
		DueAt: dueAt,
		Run:   func(ctx context.Context) (sweep.Verdict, error) { return s.runTraced(ctx, key, lane) },
		Skip: func(why error) {
			for i := range steps {
				steps[i].Result = ResultSkipped
				steps[i].Err = why
			}
			s.collect(key, steps, nil)
		},
	}
}

// keepAliveTask keeps a sandbox running while the given step waits for a save.
func (s sweeper) keepAliveTask(environment string, step Outcome) sweep.Task {
	return sweep.Task{
		Lane: sweep.Lane{Environment: environment, Kind: sweep.KeepAlive},
		Key:  step.Key,
		Run: func(ctx context.Context) (sweep.Verdict, error) {
			result, err := s.m.keepAliveForSave(ctx, rules.Ref{Key: step.Key, Token: step.Token}, step.Step)
			return verdictOf(result), err
		},
		Skip: func(error) {},
	}
}

// paced makes a task keep to the pace of an entry's account, if there is an entry.
func (s sweeper) paced(e *binding.Entry, task sweep.Task) sweep.Task {
	if e == nil || s.dryRun {
		return task
	}
	background := s.m.remote.Background(e)
	run := task.Run
	task.Reserve = background.Reserve
	task.Run = func(ctx context.Context) (sweep.Verdict, error) { return run(background.Mark(ctx)) }
	return task
}

func (s sweeper) runTraced(ctx context.Context, key binding.Key, lane sweep.Lane) (sweep.Verdict, error) {
	if !s.continuous {
		return s.run(ctx, key, lane)
	}
	var verdict sweep.Verdict
	err := s.m.trace(ctx, "sweep", key, func(ctx context.Context) (err error) {
		verdict, err = s.run(ctx, key, lane)
		return err
	})
	return verdict, err
}

// run takes a record's steps in one lane, and returns the worst of their verdicts with its error.
func (s sweeper) run(ctx context.Context, key binding.Key, lane sweep.Lane) (sweep.Verdict, error) {
	steps, err := s.m.runJob(ctx, key, lane, s.dryRun)
	if err != nil {
		s.collect(key, nil, err)
		return sweep.Failed, err
	}
	worst := sweep.Stale
	var worstErr error
	var outcomes []Outcome
	for _, step := range steps {
		if verdict := verdictOf(step.Result); verdict > worst {
			worst = verdict
			worstErr = step.Err
		}
		if step.Result != resultStale {
			outcomes = append(outcomes, reportedOutcome(step))
		}
	}
	s.collect(key, outcomes, nil)
	return worst, worstErr
}

// verdictOf says what a step's result shows of its lane.
func verdictOf(result Result) sweep.Verdict {
	switch result {
	case ResultDone, ResultPlanned, ResultWaiting:
		return sweep.Done
	case ResultFailed:
		return sweep.Failed
	case resultThrottled:
		return sweep.Refused
	case resultUnanswered:
		return sweep.Unanswered
	}
	return sweep.Stale
}

// reportedOutcome gives a step that was taken one of the public results, and counts it in Attempts.
func reportedOutcome(step Outcome) Outcome {
	switch step.Result {
	case ResultDone:
		step.Attempts = 0
	case resultThrottled:
		step.Result = ResultWaiting
	case ResultFailed, resultUnanswered:
		step.Result = ResultFailed
		step.Attempts++
	}
	return step
}
