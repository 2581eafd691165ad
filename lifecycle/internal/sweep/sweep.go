// Package sweep decides when records that are due are worked on, and how many at once. It knows nothing of
// what the work is.
package sweep

import (
	"context"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
)

// Source yields hints of the records that are due, as [binding.Store.Due] does.
type Source interface {
	Due(ctx context.Context) iter.Seq2[binding.Binding, error]
}

// Planner reads a record again, and returns the work that it needs, or nil.
type Planner interface {
	Plan(ctx context.Context, key binding.Key) (work func(), err error)
}

// Pass works on up to batch records, so many at once, and returns when that work is done. It starts no more
// once admitting has ended. more means that the batch was full.
func Pass(ctx, admitting context.Context, source Source, planner Planner, batch, concurrency int) (more bool, err error) {
	var workers sync.WaitGroup
	defer workers.Wait()
	slots := make(chan struct{}, concurrency)
	seen := map[binding.Key]bool{}
	started := 0
	for hint, err := range source.Due(ctx) {
		key, unreadable := binding.Unreadable(err)
		if err == nil {
			key = hint.Key
		} else if !unreadable {
			return false, err
		}
		if seen[key] {
			continue
		}
		if seen[key] = true; started == batch {
			return true, nil
		}
		if slots <- struct{}{}; admitting.Err() != nil { // before the read, so that what is read is recent
			return true, context.Cause(admitting)
		}
		work, err := planner.Plan(ctx, key)
		if work == nil {
			if <-slots; err != nil {
				return false, err
			}
			continue
		}
		started++
		workers.Go(func() {
			defer func() { <-slots }()
			work()
		})
	}
	return false, nil
}

// Repeat runs pass every interval, and sooner if it reports more to do, until ctx ends and the passes have
// returned. A pass that is held up by one slow step must not hold up the next, so a few may overlap.
func Repeat(ctx context.Context, interval time.Duration, pass func() (more bool)) {
	const maxPasses = 4
	var passes sync.WaitGroup
	defer passes.Wait()
	slots, more := make(chan struct{}, maxPasses), make(chan struct{}, 1)
	for ctx.Err() == nil {
		slots <- struct{}{}
		passes.Go(func() {
			defer func() { <-slots }()
			if pass() && wait.Sleep(ctx, 100*time.Millisecond) == nil {
				select {
				case more <- struct{}{}:
				default:
				}
			}
		})
		// The jitter keeps replicas that started together from sweeping together.
		select {
		case <-time.After(interval - rand.N(interval/10+1)):
		case <-more:
		case <-ctx.Done():
		}
	}
}
