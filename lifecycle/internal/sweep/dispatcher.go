package sweep

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

const (
	// Lookups have bounds of their own, so that those which hang take no worker, and those which have
	// failed before delay no other.
	maxOpening   = 512
	maxReopening = 32
	// youngFor is how long a task counts against its lane's limit, so that a few slow ones hold up no others.
	youngFor = 15 * time.Second
	// maxBackOff is how long a stall stands while none of its steps is due, since each may be backing off.
	maxBackOff = time.Hour + 5*time.Minute
)

// dispatcher needs no lock. One goroutine owns its state, and the others send that functions to call.
type dispatcher struct {
	Config
	ctx          context.Context // for the tasks
	admitting    context.Context // ends when no more may start
	interval     time.Duration   // zero for a single pass
	budget       int             // the tasks that may still start
	queueLimit   int
	initialLimit int

	events     chan func()
	goroutines int

	lanes   map[Lane]*lane
	order   []*lane
	turn    int
	busy    map[binding.Key]Lane
	tried   map[taskID]bool      // since the last regular scan
	stalled map[string]time.Time // until when each stall stands with no work due

	running   int // tasks
	saving    int // tasks of the kind Save
	opening   int // lookups
	reopening int // lookups of stalled environments
	scanning  bool
	scanAt    time.Time
	refillAt  time.Time
	err       error
}

func newDispatcher(ctx, admitting context.Context, cfg Config) *dispatcher {
	return &dispatcher{
		Config:     cfg,
		ctx:        ctx,
		admitting:  admitting,
		budget:     math.MaxInt,
		queueLimit: queueLimit,
		events:     make(chan func()),
		lanes:      map[Lane]*lane{},
		busy:       map[binding.Key]Lane{},
		tried:      map[taskID]bool{},
		stalled:    map[string]time.Time{},
	}
}

func (d *dispatcher) isSinglePass() bool { return d.interval == 0 }

// spawn runs work on a goroutine of its own, and then the function that it returns on the dispatcher's.
func (d *dispatcher) spawn(work func() (then func())) {
	d.goroutines++
	go func() {
		then := work()
		d.events <- func() {
			d.goroutines--
			then()
		}
	}()
}

func (d *dispatcher) run() {
	if d.isSinglePass() {
		d.startScan(false)
	}
	for d.admitting.Err() == nil {
		wakeIn := min(d.dispatch(), d.scanIfDue())
		if d.isSinglePass() && d.goroutines == 0 && (d.budget == 0 || !d.waiting()) {
			return
		}
		select {
		case event := <-d.events:
			event()
		case <-time.After(wakeIn):
		case <-d.admitting.Done():
		}
	}
	for d.goroutines > 0 {
		event := <-d.events
		event()
	}
	d.err = context.Cause(d.admitting)
}

// never is a wait that only an event ends.
const never = 24 * time.Hour

// scanIfDue starts a scan if it is time, and returns how soon to be called again.
func (d *dispatcher) scanIfDue() time.Duration {
	now := time.Now()
	wakeIn := never
	if d.scanning {
		return never
	}
	if !d.isSinglePass() {
		if wakeIn = d.scanAt.Sub(now); wakeIn <= 0 {
			// The jitter keeps replicas that started together from scanning together.
			d.scanAt = now.Add(d.interval - rand.N(d.interval/10+1))
			d.startScan(true)
			return never
		}
	}
	if d.budget == 0 || !slices.ContainsFunc(d.order, (*lane).needsRefill) {
		return wakeIn
	}
	if now.Before(d.refillAt) {
		return min(wakeIn, d.refillAt.Sub(now))
	}
	d.startScan(false)
	return never
}

// waiting reports whether any lane has tasks left.
func (d *dispatcher) waiting() bool {
	return slices.ContainsFunc(d.order, func(l *lane) bool { return len(l.queue) > 0 || l.incomplete })
}

// dispatch gives the lanes turns until none can start a task, and returns how soon a task wants asking again.
func (d *dispatcher) dispatch() (wakeIn time.Duration) {
	wakeIn = never
	for passedOver := 0; passedOver < len(d.order) && d.budget > 0 && d.running < d.Workers; passedOver++ {
		d.turn = (d.turn + 1) % len(d.order)
		l := d.order[d.turn]
		if len(l.queue) > 0 && !l.open {
			d.open(l)
		}
		if !l.open || !d.hasRoom(l) {
			continue
		}
		next := l.next(d.busy)
		if next < 0 {
			continue
		}
		var pause time.Duration
		if reserve := l.queue[next].Reserve; reserve != nil {
			pause = reserve()
		}
		switch {
		case pause > MaxPause:
			d.stall(l, fmt.Errorf("its provider asked for a pause, which has %v to run", pause.Round(time.Second)))
		case pause > 0:
			wakeIn = min(wakeIn, pause)
		default:
			d.start(l, next)
			passedOver = -1 // Go round all the lanes again.
		}
	}
	return wakeIn
}

// hasRoom lets a lane take a worker only while it has fewer than are free, so that one which hangs leaves
// some for the others. In a single pass the others are known, and a lane on its own may have them all.
func (d *dispatcher) hasRoom(l *lane) bool {
	if len(l.queue) == 0 || l.young >= l.limit {
		return false
	}
	if l.Kind == Save && l.running >= d.Saves-d.saving {
		return false
	}
	if l.running < d.Workers-d.running {
		return true
	}
	isOtherWithWork := func(other *lane) bool { return other != l && len(other.queue) > 0 }
	return d.isSinglePass() && !slices.ContainsFunc(d.order, isOtherWithWork)
}

func (d *dispatcher) open(l *lane) {
	count, limit := &d.opening, maxOpening
	if d.isStalled(l.Environment) {
		count, limit = &d.reopening, maxReopening
	}
	needsLookup := l.Environment != "" && !slices.Contains(d.Listed, l.Environment)
	if l.opening || needsLookup && *count >= limit {
		return
	}
	l.opening = true
	*count++
	d.spawn(func() func() {
		err := d.Environments.Open(d.admitting, l.Environment)
		return func() {
			l.opening = false
			*count--
			l.open = err == nil
			if err != nil && d.admitting.Err() == nil {
				d.stall(l, err)
			}
		}
	})
}

func (d *dispatcher) start(l *lane, i int) {
	task := l.queue[i]
	l.queue = slices.Delete(l.queue, i, i+1)
	d.busy[task.Key] = l.Lane
	d.tried[taskID{l.Lane, task.Key}] = true
	d.count(l, 1)
	d.budget--
	l.young++
	answered := l.answered
	d.spawn(func() func() {
		aged := make(chan struct{})
		ageing := time.AfterFunc(youngFor, func() {
			d.events <- func() { l.young-- }
			close(aged)
		})
		verdict, err := task.Run(d.ctx)
		young := ageing.Stop()
		if !young {
			<-aged
		}
		return func() {
			l.adapt(verdict, answered)
			d.finish(l, task, verdict, err)
			if young {
				l.young--
			}
		}
	})
}

func (d *dispatcher) count(l *lane, n int) {
	d.running += n
	l.running += n
	if l.Kind == Save {
		d.saving += n
	}
}

func (d *dispatcher) finish(l *lane, task Task, verdict Verdict, err error) {
	d.count(l, -1)
	delete(d.busy, task.Key)
	d.tried[taskID{l.Lane, task.Key}] = true
	wasStalled := d.isStalled(l.Environment)
	isSilent := l.unanswered >= stallAfter
	isStillSilent := wasStalled && l.unanswered > 0
	keepsFailing := wasStalled || l.failed >= stallAfterFailures
	switch {
	case verdict == Stale:
		d.budget++
	case verdict == Done && wasStalled && !d.anyLaneStalled(l.Environment):
		d.resume(l.Environment)
	case verdict == Unanswered && isSilent && d.isSinglePass():
		d.stall(l, err)
	case verdict == Unanswered && (isSilent || isStillSilent):
		d.report(l.Environment, err, maxBackOff) // The lane goes on at its lowest limit, to see when it recovers.
	case verdict == Failed && keepsFailing:
		d.report(l.Environment, err, maxBackOff)
	}
}
