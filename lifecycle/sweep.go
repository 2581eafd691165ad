package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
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
	if err := m.tasks.Enter(); err != nil {
		return
	}
	defer m.tasks.Leave()
	if err := m.tasks.Admit(); err != nil {
		return
	}
	defer m.tasks.End()
	ctx, stop := wait.EndingWith(ctx, m.tasks.Context())
	defer stop()
	admitting, stopAdmitting := wait.EndingWith(ctx, m.tasks.Admitting())
	defer stopAdmitting()

	var skipped skipExample
	cfg := sweeper{m: m, continuous: true, collect: skipped.collect}.config(m.cfg.SweepWorkers)
	cfg.Scanned = func(backlog sweep.Backlog, stalled []string, err error) {
		skipped.log(m.cfg.Logger)
		if err != nil {
			m.cfg.Logger.Warn("sandbind: a sweep failed", "error", redact.Text(err.Error()))
			return
		}
		m.callOnSweep(admitting, SweepStatus{Due: backlog.Due, Late: backlog.Late, Stalled: stalled})
	}
	var keeping sync.WaitGroup
	defer keeping.Wait()
	keeping.Go(func() { m.pools.Keep(admitting, cfg.Listed, m.cfg.DefaultEnvironment, m.cfg.SweepInterval) })
	sweep.Run(ctx, admitting, cfg, m.cfg.SweepInterval)
}

func (m *Manager) callOnSweep(ctx context.Context, status SweepStatus) {
	if m.cfg.OnSweep == nil {
		return
	}
	// The only failure of note is a panic, which callHost logs.
	_ = m.callHost(ctx, "OnSweep", func() error {
		m.cfg.OnSweep(status)
		return nil
	})
}

// skipExample keeps one of the records that a sweep has skipped, so that each scan logs at most one line.
type skipExample struct{ last atomic.Pointer[Outcome] }

func (s *skipExample) collect(key binding.Key, outcomes []Outcome, err error) {
	if i := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Result == ResultSkipped }); i >= 0 {
		err = outcomes[i].Err
	}
	if err != nil {
		s.last.Store(&Outcome{Key: key, Err: err})
	}
}

func (s *skipExample) log(log *slog.Logger) {
	if o := s.last.Swap(nil); o != nil {
		log.Warn("sandbind: a sweep skipped records; this is one",
			"tenant", o.Key.Tenant, "session", o.Key.Session, "error", redact.Text(o.Err.Error()))
	}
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
		cfg := sweeper{m: m, dryRun: opts.DryRun, collect: r.collect}.config(cmp.Or(opts.Concurrency, 8))
		r.report.More, err = sweep.Pass(ctx, admitting, cfg, r.batch)
		return cmp.Or(err, r.err)
	})
	return r.report, err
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
	key   binding.Key
	token binding.Token
	step  Step
}

func (r *reporter) collect(key binding.Key, outcomes []Outcome, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.examined[key] = true
	r.report.Examined = len(r.examined)
	r.err = cmp.Or(r.err, err)
	for _, o := range outcomes {
		if o.Result == ResultSkipped {
			id := skippedStep{key: o.Key, token: o.Token, step: o.Step}
			if r.skipped[id] || len(r.skipped) == r.batch {
				continue
			}
			r.skipped[id] = true
		}
		r.report.Outcomes = append(r.report.Outcomes, o)
	}
}
