// Package wait pauses under a context, bounds calls, and spaces out retries.
package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep waits for d, or until ctx ends, and then returns the context's error. If d is not positive it
// returns nil at once.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// BackOff returns first for attempt 1, and doubles from there up to limit.
func BackOff(first, limit time.Duration, attempt int) time.Duration {
	for ; attempt > 1 && first < limit; attempt-- {
		first *= 2
	}
	return min(first, limit)
}

// Jitter returns a random duration between half of d and d.
func Jitter(d time.Duration) time.Duration { return d - rand.N(d/2+1) }
