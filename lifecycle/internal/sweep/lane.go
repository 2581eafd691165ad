package sweep

import (
	"slices"

	"github.com/sandbind/sandbind/binding"
)

const (
	initialLimit = 8
	minLimit     = 4
	// stallAfter is how many tasks in a row must go unanswered for their environment to count as stalled.
	stallAfter = 3
	// stallAfterFailures is the same for tasks that fail promptly. It is higher, since one record can be to blame.
	stallAfterFailures = 8
	// minStaleToRescan keeps a few stale tasks from causing a scan.
	minStaleToRescan = 8
)

// lane is the queue of a [Lane], and how much of it may run at once.
type lane struct {
	Lane
	queue []Task
	// incomplete means that more is due than the queue was given.
	incomplete bool

	// open means that its environment has been looked up, and opening that a lookup is running.
	open    bool
	opening bool
	// closed means that it is given up on until the next regular scan.
	closed bool

	running int
	// limit bounds young: the tasks that have not yet run for long. It doubles with each round of successes.
	limit      int
	young      int
	answered   int // in all
	unanswered int // of the tasks that began after the last answer
	failed     int // since the last success
	stale      int // tasks that had nothing to do, since the queue was filled
	fresh      int // tasks that had something to do, since then
}

// next returns the index of a queued task whose record is not busy, or -1.
func (l *lane) next(busy map[binding.Key]Lane) int {
	for i := range slices.Backward(l.queue) {
		if _, isBusy := busy[l.queue[i].Key]; !isBusy {
			return i
		}
	}
	return -1
}

// adapt adapts the lane to a task's verdict. It is called while the task still counts as running. answered
// is what that count was when the task began.
func (l *lane) adapt(v Verdict, answered int) {
	switch v {
	case Stale:
		// Other managers are at work on the same records, and a scan finds what is left more cheaply.
		l.stale++
		if l.stale >= minStaleToRescan && 2*l.stale > l.fresh && len(l.queue) > 0 {
			l.queue = nil
			l.incomplete = true
		}
		return
	case Done:
		l.answered++
		l.unanswered = 0
		l.failed = 0
		if l.young >= l.limit/2 {
			l.limit++
		}
	case Failed:
		l.answered++
		l.unanswered = 0
		l.failed++
	case Unanswered:
		if answered == l.answered {
			l.unanswered++
		}
		fallthrough
	case Refused:
		l.limit = max(minLimit, l.limit/2)
	}
	l.fresh++
}

func (l *lane) needsRefill() bool { return l.incomplete && len(l.queue) == 0 }

// close gives up on the queued tasks.
func (l *lane) close(why error) {
	for _, task := range l.queue {
		task.Skip(why)
	}
	l.queue = nil
	l.incomplete = false
	l.closed = true
}
