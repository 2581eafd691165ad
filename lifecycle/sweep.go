package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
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

// Run sweeps until ctx ends or the manager is closed. Failures are logged and tried again.
// Some process must call it, or [Manager.Sweep], or no idle sandbox is ever deleted.
func (m *Manager) Run(ctx context.Context) {
	ctx, stop := m.untilClosed(ctx)
	defer stop()
	// A pass that is held up by one slow step must not hold up the next, so a few may overlap.
	const maxPasses = 4
	var passes sync.WaitGroup
	defer passes.Wait()
	slots, more := make(chan struct{}, maxPasses), make(chan struct{}, 1)
	for ctx.Err() == nil && m.open.Err() == nil {
		slots <- struct{}{}
		passes.Go(func() {
			defer func() { <-slots }()
			if m.sweepAndLog(ctx) && sleep(ctx, 100*time.Millisecond) == nil {
				select {
				case more <- struct{}{}:
				default:
				}
			}
		})
		// The jitter keeps replicas that started together from sweeping together.
		select {
		case <-time.After(m.cfg.SweepInterval - rand.N(m.cfg.SweepInterval/10+1)):
		case <-more:
		case <-ctx.Done():
		}
	}
}

// sweepAndLog reports whether another pass should follow at once.
func (m *Manager) sweepAndLog(ctx context.Context) bool {
	report, err := m.Sweep(ctx, nil)
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed) {
		m.log.Warn("sandbind: a sweep failed", "error", recordable(err.Error(), nil))
	}
	if i := slices.IndexFunc(report.Outcomes, func(o Outcome) bool { return o.Result == ResultSkipped }); i >= 0 {
		o := report.Outcomes[i]
		m.log.Warn("sandbind: a sweep skipped records; this is one",
			"tenant", o.Key.Tenant, "session", o.Key.Session, "error", recordable(o.Err.Error(), nil))
	}
	return report.More && slices.ContainsFunc(report.Outcomes, func(o Outcome) bool { return o.Result == ResultDone })
}

// Sweep makes one pass over the records that are due: it suspends idle sandboxes, deletes expired ones,
// finishes pending deletes, and recovers from managers that died. Any number of processes may sweep at
// once. A step that fails is in the report, and backs off; the error is for the pass as a whole.
func (m *Manager) Sweep(ctx context.Context, opts *SweepOptions) (SweepReport, error) {
	p := &pass{m: m, SweepOptions: *cmp.Or(opts, &SweepOptions{})}
	if p.Batch < 0 || p.Concurrency < 0 {
		return SweepReport{}, errors.New("sweep: Batch or Concurrency is negative")
	}
	p.Batch, p.Concurrency = cmp.Or(p.Batch, 500), cmp.Or(p.Concurrency, 8)
	err := m.operate(ctx, "sweep", binding.Key{}, p.run)
	return p.report, err
}

type pass struct {
	SweepOptions
	m *Manager

	mu      sync.Mutex
	report  SweepReport
	skipped int
}

// agenda is what one record needs.
type agenda struct {
	record binding.Binding
	tidy   bool
	steps  []Outcome
}

func (p *pass) run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	slots := make(chan struct{}, p.Concurrency)
	seen := map[binding.Key]bool{}
	started := 0
	for hint, err := range p.m.store.Due(ctx, p.m.now()) {
		key, unreadable := binding.Unreadable(err)
		if err == nil {
			key = hint.Key
		} else if !unreadable {
			return err
		}
		if seen[key] {
			continue
		}
		seen[key] = true
		if started == p.Batch {
			p.report.More = true
			break
		}
		slots <- struct{}{} // before the read, so that what is read is recent
		a, err := p.plan(ctx, key)
		if err != nil || !a.tidy && len(a.steps) == 0 {
			if <-slots; err != nil {
				return err
			}
			continue
		}
		started++
		workers.Go(func() {
			defer func() { <-slots }()
			p.work(ctx, a)
		})
	}
	return nil
}

// plan reads a record again, since Due is only a hint, and reports what must be skipped.
func (p *pass) plan(ctx context.Context, key binding.Key) (agenda, error) {
	m := p.m
	b, err := m.read(ctx, key)
	p.report.Examined++
	if _, unreadable := binding.Unreadable(err); unreadable || errors.Is(err, binding.ErrInvalidKey) {
		p.add(Outcome{Key: key, Step: StepTidy, Result: ResultSkipped, Err: err})
		return agenda{}, nil
	}
	now := m.now()
	if err != nil || b.Revision == "" || b.DueAt.After(now) {
		return agenda{}, err
	}
	a, view := agenda{record: b}, b.Clone()
	a.tidy = m.tidy(&view, now)
	skipped, known := false, len(view.Entries) == 0
	consider := func(o Outcome) {
		if o.Err == nil {
			a.steps = append(a.steps, o)
			return
		}
		skipped, o.Result = true, ResultSkipped
		p.add(o)
	}
	if view.Discard != nil {
		o := Outcome{Key: key, Step: StepDiscard}
		if m.cfg.Hooks.Discard == nil {
			o.Err = ErrGuarded
		}
		consider(o)
	}
	for _, e := range view.Entries {
		step, at := nextStep(&view, &e, now)
		due := step != "" && !at.After(now)
		o := Outcome{Key: key, Token: e.Token, ID: e.ID, Step: cmp.Or(step, StepTidy), Attempts: e.Attempts}
		if _, o.Err = m.environment(ctx, e.Environment); o.Err == nil {
			if known = true; !due {
				continue
			}
			o.Err = m.checkGuard(step, &e)
		}
		consider(o)
	}
	// A record that is due with nothing to do needs a write all the same, to move DueAt or remove it.
	a.tidy = known && (a.tidy || !skipped && len(a.steps) == 0)
	return a, nil
}

func (p *pass) work(ctx context.Context, a agenda) {
	if len(a.steps) == 0 {
		a.steps = []Outcome{{Key: a.record.Key, Step: StepTidy}}
	}
	for _, o := range a.steps {
		if p.DryRun {
			o.Result = ResultPlanned
			p.add(o)
			continue
		}
		switch o.Err = p.take(ctx, a.record, o); {
		case o.Err == nil:
			o.Result, o.Attempts = ResultDone, 0
		case errors.Is(o.Err, errAgain):
			continue // it came back into use, or another sweep got there first
		case errors.Is(o.Err, ErrPending):
			o.Result = ResultWaiting
		default:
			o.Result = ResultFailed
			o.Attempts++
		}
		p.add(o)
	}
}

func (p *pass) take(ctx context.Context, b binding.Binding, o Outcome) error {
	if o.Token != "" {
		return p.m.takeStep(ctx, b.Key, *b.Entry(o.Token), o.Step)
	}
	var err error
	if o.Step == StepDiscard {
		if err = p.m.discard(ctx, b); err == nil {
			return nil
		}
	}
	_, rewriting := p.m.updateFrom(ctx, b, func(*binding.Binding, time.Time) error { return nil })
	return cmp.Or(err, rewriting)
}

func (p *pass) add(o Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if o.Result == ResultSkipped {
		if p.skipped++; p.skipped > p.Batch {
			return
		}
	}
	p.report.Outcomes = append(p.report.Outcomes, o)
}
