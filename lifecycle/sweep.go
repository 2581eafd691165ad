package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// Step is something that the library does to a sandbox or a record. Later releases may add steps.
type Step string

// The steps. A sweep takes all but the first two.
const (
	StepCreate    Step = "create"
	StepConnect   Step = "connect"    // reach an existing sandbox, and wake or replace it
	StepSuspend   Step = "suspend"    // save an idle sandbox, and stop it
	StepExpire    Step = "expire"     // save a sandbox that has reached its end, and delete it
	StepRecheck   Step = "recheck"    // look again at a sandbox that was taken for lost
	StepMeter     Step = "meter"      // see whether the provider's own timer has ended a run
	StepKeepAlive Step = "keep-alive" // restart the provider's timer, for [Lease.KeepAwake]
	StepUsage     Step = "usage"      // run the Usage hook
	StepDelete    Step = "delete"     // finish a delete that is on record
	StepDiscard   Step = "discard"    // run the Discard hook
	StepErase     Step = "erase"      // run the Erase hook
	StepTidy      Step = "tidy"       // read a record, and clear what has lapsed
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
	// Examined is how many due records were worked on or skipped.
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
	// for a rate limit, a back-off, a delete's confirmation, or a gap in sweeping to pass
	ResultWaiting Result = "waiting"
	ResultFailed  Result = "failed"  // it will be tried again after a back-off
	ResultSkipped Result = "skipped" // this manager cannot take it, or its environment is stalled, and it is as it was
)

// SweepStatus is how far behind a manager's sweep is. It leaves out steps that wait for a hook which the manager lacks.
type SweepStatus struct {
	// Due is how many records wait for a step. One that needs work in two environments counts twice.
	Due int
	// Late is how long the first of them has been due. Up to [Config.SweepInterval] is normal.
	Late time.Duration
	// Stalled names the environments in which no work gets done; see [EventStalled].
	Stalled []string
}

// Run sweeps until ctx ends, which cuts its steps short, or until the manager shuts down, which lets them
// finish. Failures are logged and tried again. No environment's trouble delays another, and a provider's rate
// limit slows the sweep, to leave room for users' calls. It also keeps each [Pool] full.
//
// Some process must call it, or [Manager.Sweep], or no idle sandbox is ever deleted.
func (m *Manager) Run(ctx context.Context) {
	if m.tasks.Enter() != nil {
		return
	}
	defer m.tasks.Leave()
	if m.tasks.Admit() != nil {
		return
	}
	defer m.tasks.End()
	ctx, stop := wait.EndingWith(ctx, m.tasks.Context())
	defer stop()
	admitting, stop := wait.EndingWith(ctx, m.tasks.Admitting())
	defer stop()

	var trouble atomic.Pointer[Outcome] // one example for each scan's log line
	cfg := m.sweepConfig(m.cfg.SweepWorkers, ops.Sweeper{
		KeepAwake: true,
		Trace: func(ctx context.Context, key binding.Key, work func(context.Context) error) error {
			return m.trace(ctx, "sweep", key, work)
		},
		Heard: func(key binding.Key, outcomes []ops.Outcome, err error) {
			if i := slices.IndexFunc(outcomes, func(o ops.Outcome) bool { return o.Result == ops.Skipped }); i >= 0 {
				err = outcomes[i].Err
			}
			if err != nil {
				trouble.Store(&Outcome{Key: key, Err: err})
			}
		},
	})
	cfg.Scanned = func(status sweep.Status, err error) {
		if o := trouble.Swap(nil); o != nil {
			m.cfg.Logger.Warn("sandbind: a sweep skipped records; this is one", "tenant", o.Key.Tenant, "session", o.Key.Session, "error", redact.Text(o.Err.Error()))
		}
		if err != nil {
			m.cfg.Logger.Warn("sandbind: a sweep failed", "error", redact.Text(err.Error()))
		} else if m.cfg.OnSweep != nil {
			_ = m.callHost(admitting, "OnSweep", func() error {
				m.cfg.OnSweep(SweepStatus(status))
				return nil
			}) // a panic is logged
		}
	}
	var keeping sync.WaitGroup
	defer keeping.Wait()
	keeping.Go(func() { m.ops.KeepPools(admitting, cfg.Listed, m.cfg.SweepInterval) })
	sweep.Run(ctx, admitting, cfg, m.cfg.SweepInterval)
}

// Sweep makes one pass over the records that are due: it suspends idle sandboxes, deletes expired ones,
// finishes pending deletes, and recovers from managers that died. Any number of processes may sweep at
// once. A step that fails is in the report, and backs off; the error is for the pass as a whole.
//
// Environments take turns, and the rest of one that stalls is skipped.
func (m *Manager) Sweep(ctx context.Context, opts *SweepOptions) (SweepReport, error) {
	opts = cmp.Or(opts, &SweepOptions{})
	if opts.Batch < 0 || opts.Concurrency < 0 {
		return SweepReport{}, errors.New("sweep: Batch or Concurrency is negative")
	}
	r := &reporter{batch: cmp.Or(opts.Batch, 500), examined: map[binding.Key]bool{}, skipped: map[skippedStep]bool{}}
	err := m.operate(ctx, "sweep", binding.Key{}, func(ctx context.Context) (err error) {
		if err := context.Cause(m.tasks.Admitting()); err != nil {
			return err
		}
		admitting, stop := wait.EndingWith(ctx, m.tasks.Admitting())
		defer stop()
		cfg := m.sweepConfig(cmp.Or(opts.Concurrency, 8), ops.Sweeper{DryRun: opts.DryRun, Heard: r.add})
		r.report.More, err = sweep.Pass(ctx, admitting, cfg, r.batch)
		return cmp.Or(err, r.err)
	})
	return r.report, err
}

func (m *Manager) sweepConfig(workers int, s ops.Sweeper) sweep.Config {
	s.Ops = m.ops
	return sweep.Config{
		Source: s, Environments: s, Stalled: s.Stalled, Workers: workers, Saves: m.cfg.SweepSaves,
		Listed: convertAll(m.cfg.Environments, func(env Environment) string { return env.Name }),
	}
}

// reporter gathers the report of one pass.
type reporter struct {
	batch int

	mu       sync.Mutex
	report   SweepReport
	err      error
	examined map[binding.Key]bool
	skipped  map[skippedStep]bool
}

type skippedStep struct {
	rules.Ref
	rules.Step
}

func (r *reporter) add(key binding.Key, outcomes []ops.Outcome, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.examined[key] = true
	r.report.Examined = len(r.examined)
	r.err = cmp.Or(r.err, err)
	for _, o := range outcomes {
		if id := (skippedStep{o.Ref, o.Step}); o.Result == ops.Skipped {
			if r.skipped[id] || len(r.skipped) == r.batch {
				continue
			}
			r.skipped[id] = true
		}
		r.report.Outcomes = append(r.report.Outcomes, Outcome{
			Key: o.Key, Token: o.Token, ID: o.ID, Step: Step(o.Step), Result: Result(o.Result), Attempts: o.Attempts, Err: o.Err,
		})
	}
}
