package sweep

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// queueLimit is wide enough that managers who shuffle the same tasks seldom pick the same one.
const queueLimit = 4096

// taskID names a task across scans.
type taskID struct {
	Lane
	binding.Key
}

// scan is one reading of what is due.
type scan struct {
	regular bool
	// only, unless it is empty, has the lanes to refill. The scan ends once they are full.
	only       map[Lane]bool
	began      time.Time
	queues     map[Lane][]Task
	incomplete map[Lane]bool
	backlog    Backlog
	err        error
}

// startScan reads on a goroutine of its own, while the old queues are still served. A regular scan lets
// every task be tried again. Any later one between those only refills the queues that have run out.
func (d *dispatcher) startScan(regular bool) {
	d.scanning = true
	if regular {
		clear(d.tried)
	}
	s := &scan{
		regular:    regular,
		only:       map[Lane]bool{},
		began:      time.Now(),
		queues:     map[Lane][]Task{},
		incomplete: map[Lane]bool{},
	}
	for _, l := range d.order {
		if !regular && l.needsRefill() {
			s.only[l.Lane] = true
		}
	}
	tried := maps.Clone(d.tried)
	limit := d.queueLimit
	d.spawn(func() func() {
		for task, err := range d.Source.Due(d.admitting) {
			s.err = err
			if err != nil {
				break
			}
			s.add(task, tried, limit)
			if len(s.only) > 0 && len(s.incomplete) == len(s.only) {
				break
			}
		}
		return func() { d.finishScan(s) }
	})
}

func (s *scan) covers(l Lane) bool { return len(s.only) == 0 || s.only[l] }

// add passes over a task whose queue is full, since those of other lanes may lie behind it.
func (s *scan) add(task Task, tried map[taskID]bool, limit int) {
	if task.Kind != KeepAlive {
		s.backlog.Due++
		s.backlog.Late = max(s.backlog.Late, s.began.Sub(task.DueAt))
	}
	id := taskID{task.Lane, task.Key}
	switch {
	case tried[id], !s.covers(task.Lane):
	case len(s.queues[task.Lane]) >= limit:
		s.incomplete[task.Lane] = true
	default:
		tried[id] = true // A listing may repeat a record.
		s.queues[task.Lane] = append(s.queues[task.Lane], task)
	}
}

func (d *dispatcher) finishScan(s *scan) {
	d.scanning = false
	d.queueLimit = max(d.queueLimit, queueLimit)
	d.refillAt = time.Now().Add(time.Since(s.began)) // Scans take at most half of the time.
	if s.err != nil && d.isSinglePass() {
		d.err = s.err
	}
	for id := range s.queues {
		if d.lanes[id] == nil {
			d.lanes[id] = &lane{Lane: id, limit: d.initialLimit}
			d.order = append(d.order, d.lanes[id])
		}
	}
	for _, l := range d.order {
		if s.regular {
			l.open = false
			l.closed = false
		}
		if !l.closed && s.covers(l.Lane) {
			d.refill(l, s)
		}
	}
	if s.regular && s.err == nil {
		d.dropIdleLanes()
	}
	if s.regular && d.Scanned != nil && d.admitting.Err() == nil {
		d.Scanned(s.backlog, slices.Sorted(maps.Keys(d.stalled)), s.err)
	}
}

// refill gives a lane the tasks that a scan found, in a random order, apart from those that have started since.
func (d *dispatcher) refill(l *lane, s *scan) {
	l.queue = slices.DeleteFunc(s.queues[l.Lane], func(task Task) bool {
		runningIn, busy := d.busy[task.Key]
		return d.tried[taskID{l.Lane, task.Key}] || busy && runningIn == l.Lane
	})
	rand.Shuffle(len(l.queue), func(i, j int) { l.queue[i], l.queue[j] = l.queue[j], l.queue[i] })
	l.incomplete = s.incomplete[l.Lane] && s.err == nil
	l.stale = 0
	l.fresh = 0
}

func (d *dispatcher) dropIdleLanes() {
	active := map[string]bool{}
	d.order = slices.DeleteFunc(d.order, func(l *lane) bool {
		idle := len(l.queue) == 0 && !l.incomplete && l.running == 0 && !l.opening
		active[l.Environment] = active[l.Environment] || !idle
		if idle {
			delete(d.lanes, l.Lane)
		}
		return idle
	})
	for environment, keepUntil := range d.stalled {
		if !active[environment] && time.Now().After(keepUntil) {
			d.resume(environment)
		}
	}
}
