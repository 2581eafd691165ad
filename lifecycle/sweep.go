package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// Step is something that the library does to a sandbox or a record. Later releases may add steps.
type Step string

// The steps. A sweep takes all but the first two.
const (
	StepCreate  Step = "create"
	StepConnect Step = "connect" // reach an existing sandbox, and wake or replace it
	StepSuspend Step = "suspend" // save an idle sandbox, and stop it
	StepExpire  Step = "expire"  // save a sandbox that has reached its end, and delete it
	StepRecheck Step = "recheck" // look again at a sandbox that was taken for lost
	StepDelete  Step = "delete"  // finish a delete that is on record
	StepDiscard Step = "discard" // run the Discard hook
	StepTidy    Step = "tidy"    // read a record, and clear what has lapsed
)

// SweepOptions adjusts [Manager.Sweep]. A nil *SweepOptions is the zero value.
type SweepOptions struct {
	// DryRun reports what is due, and neither writes nor calls a provider.
	DryRun bool
	// Batch is the most records that one pass works on. The default is 500. Skipped ones do not count.
	Batch int
	// Concurrency is how many records are worked on at once. The default is 8.
	Concurrency int
}

// SweepReport tells what one pass did.
type SweepReport struct {
	// Examined is how many due records were read.
	Examined int
	// Outcomes has one item for each step, in no order. It lists at most Batch skipped ones.
	Outcomes []Outcome
	// More means that the batch was full, and more records are due.
	More bool
}

// Outcome is what became of one step of a sweep.
type Outcome struct {
	Key    binding.Key
	Token  binding.Token // empty for a step on the whole record
	ID     string
	Step   Step
	Result Result
	// Attempts is how many times in a row the step has failed, this one included.
	Attempts int
	Err      error // why it failed, waits or was skipped
}

// Result is how a step of a sweep ended.
type Result string

// The results.
const (
	ResultDone    Result = "done"
	ResultPlanned Result = "planned" // it is due, and this was a dry run
	ResultWaiting Result = "waiting" // a delete that cannot be confirmed yet
	ResultFailed  Result = "failed"  // it will be tried again after a back-off
	ResultSkipped Result = "skipped" // this manager cannot take it, and left it as it was
)

// Run sweeps until ctx ends, which cuts its steps short, or until the manager shuts down, which lets them
// finish. Failures are logged and tried again.
// Some process must call it, or [Manager.Sweep], or no idle sandbox is ever deleted.
func (m *Manager) Run(ctx context.Context) {
	repeating, stop := wait.EndingWith(ctx, m.tasks.Admitting())
	defer stop()
	sweep.Repeat(repeating, m.cfg.SweepInterval, func() bool { return m.sweepAndLog(ctx) })
}

// sweepAndLog reports whether another pass should follow at once.
func (m *Manager) sweepAndLog(ctx context.Context) bool {
	report, err := m.Sweep(ctx, nil)
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed) {
		m.cfg.Logger.Warn("sandbind: a sweep failed", "error", redact.Text(err.Error()))
	}
	if i := slices.IndexFunc(report.Outcomes, func(o Outcome) bool { return o.Result == ResultSkipped }); i >= 0 {
		o := report.Outcomes[i]
		m.cfg.Logger.Warn("sandbind: a sweep skipped records; this is one",
			"tenant", o.Key.Tenant, "session", o.Key.Session, "error", redact.Text(o.Err.Error()))
	}
	return report.More && slices.ContainsFunc(report.Outcomes, func(o Outcome) bool { return o.Result == ResultDone })
}

// Sweep makes one pass over the records that are due: it suspends idle sandboxes, deletes expired ones,
// finishes pending deletes, and recovers from managers that died. Any number of processes may sweep at
// once. A step that fails is in the report, and backs off; the error is for the pass as a whole.
func (m *Manager) Sweep(ctx context.Context, opts *SweepOptions) (SweepReport, error) {
	p := &pass{ops: m.ops, SweepOptions: *cmp.Or(opts, &SweepOptions{})}
	if p.Batch < 0 || p.Concurrency < 0 {
		return SweepReport{}, errors.New("sweep: Batch or Concurrency is negative")
	}
	p.Batch, p.Concurrency = cmp.Or(p.Batch, 500), cmp.Or(p.Concurrency, 8)
	err := m.operate(ctx, "sweep", binding.Key{}, func(ctx context.Context) (err error) {
		if err := context.Cause(m.tasks.Admitting()); err != nil {
			return err
		}
		p.report.More, err = sweep.Pass(ctx, m.tasks.Admitting(), m.records, p, p.Batch, p.Concurrency)
		return err
	})
	return p.report, err
}

// pass plans the work of one sweep, and gathers its report.
type pass struct {
	SweepOptions
	ops *ops.Ops

	mu      sync.Mutex
	report  SweepReport
	skipped int
}

// Plan implements [sweep.Planner].
func (p *pass) Plan(ctx context.Context, key binding.Key) (work func(), err error) {
	plan, err := p.ops.Plan(ctx, key)
	p.report.Examined++
	switch p.add(plan.Skipped); {
	case len(plan.Steps) == 0:
		return nil, err
	case p.DryRun:
		return func() { p.add(plan.Steps) }, nil
	}
	return func() { p.add(p.ops.Execute(ctx, plan)) }, nil
}

func (p *pass) add(outcomes []ops.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, o := range outcomes {
		if o.Result == ops.Skipped {
			if p.skipped++; p.skipped > p.Batch {
				continue
			}
		}
		p.report.Outcomes = append(p.report.Outcomes, Outcome{
			Key: o.Key, Token: o.Token, ID: o.ID, Step: Step(o.Step), Result: Result(o.Result), Attempts: o.Attempts, Err: o.Err,
		})
	}
}
