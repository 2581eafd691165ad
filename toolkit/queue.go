package toolkit

import (
	"slices"
	"sync"

	"github.com/sandbind/sandbind/lifecycle"
)

// queue has each lease's calls run one at a time, in the order in which they joined it.
type queue struct {
	mu sync.Mutex
	// places has a channel for each call, which is closed once that call is first.
	places map[*lifecycle.Lease][]chan struct{}
}

func newQueue() *queue { return &queue{places: map[*lifecycle.Lease][]chan struct{}{}} }

// join returns a channel that is closed when the call may run, and a function to call when it ends or gives up.
func (q *queue) join(lease *lifecycle.Lease) (first <-chan struct{}, leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	place := make(chan struct{})
	if len(q.places[lease]) == 0 {
		close(place)
	}
	q.places[lease] = append(q.places[lease], place)
	return place, func() { q.leave(lease, place) }
}

func (q *queue) leave(lease *lifecycle.Lease, place chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.places[lease], place)
	rest := slices.Delete(q.places[lease], i, i+1)
	if len(rest) == 0 {
		delete(q.places, lease)
		return
	}
	q.places[lease] = rest
	if i == 0 {
		close(rest[0])
	}
}
