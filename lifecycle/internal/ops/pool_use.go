package ops

import (
	"sync"

	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
)

// poolUse carries word of hits and misses to the store, and to this manager's keepers, without delaying a session.
type poolUse struct {
	// used names environments whose pools may need filling. What does not fit is found by the keeper's next look.
	used chan string

	mu sync.Mutex
	// unwritten has an environment for as long as a goroutine is writing its counts.
	unwritten map[string]pools.Counts
}

func newPoolUse() *poolUse {
	return &poolUse{used: make(chan string, 256), unwritten: map[string]pools.Counts{}}
}

func (u *poolUse) tell(environment string) {
	select {
	case u.used <- environment:
	default:
	}
}

// add reports whether the caller must start the writer.
func (u *poolUse) add(environment string, more pools.Counts) (first bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	counts, writing := u.unwritten[environment]
	counts.Add(more)
	u.unwritten[environment] = counts
	return !writing
}

// next returns what the writer is to write, or false if it is to stop.
func (u *poolUse) next(environment string) (counts pools.Counts, more bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	counts = u.unwritten[environment]
	if counts == (pools.Counts{}) {
		delete(u.unwritten, environment)
		return counts, false
	}
	u.unwritten[environment] = pools.Counts{}
	return counts, true
}

func (o *Ops) countPoolUse(environment string, counts pools.Counts) {
	o.poolUse.tell(environment)
	if !o.poolUse.add(environment, counts) {
		return
	}
	_ = o.tasks.GoWork(func() {
		for counts, more := o.poolUse.next(environment); more; counts, more = o.poolUse.next(environment) {
			ctx, cancel := records.Afterwards(o.tasks.Context())
			// they are only for watching
			_ = o.records.NotePool(ctx, environment, func(note *pools.Note) { note.Add(counts) })
			cancel()
		}
	})
}
