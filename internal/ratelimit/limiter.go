package ratelimit

import (
	"sync"
	"time"
)

// RetryAfter is what a [Limiter]'s refusals ask for: the least that a Retry-After header can say.
const RetryAfter = time.Second

// Limiter lets each account make so many calls a second, in bursts of up to a second's worth. The zero
// Limiter is ready, and is safe for concurrent use.
type Limiter struct {
	mu sync.Mutex
	// paidUntil is, for each account, when the calls that it has made will have been paid for.
	paidUntil map[string]time.Time
}

// Allow counts a call, unless the account is over the limit. A limit that is not positive allows all.
func (l *Limiter) Allow(account string, perSecond int, now time.Time) bool {
	if perSecond <= 0 {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	owed := max(0, l.paidUntil[account].Sub(now)) + time.Second/time.Duration(perSecond)
	if owed > time.Second {
		return false
	}
	if l.paidUntil == nil {
		l.paidUntil = map[string]time.Time{}
	}
	l.paidUntil[account] = now.Add(owed)
	return true
}
