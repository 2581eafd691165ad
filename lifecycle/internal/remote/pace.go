package remote

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

const (
	// A refusal leaves this much of the rate: the least if it comes straight after the last, and the most if
	// there has been none for settleAfter. So refusals stay rare enough for users' calls to get through.
	minKept     = 0.82
	maxKept     = 0.97
	settleAfter = 5 * time.Second
	// recovery is how long the rate takes to double after a pause. It then grows ever faster.
	recovery = 26 * time.Second
	// measureOver is the time over which the recent rate is averaged.
	measureOver = 5 * time.Second
	minRate     = 0.02
	// usersFirst keeps background work paused a little past a Retry-After, when a user's retry goes out.
	usersFirst    = 200 * time.Millisecond
	maxRetryAfter = time.Hour
)

// pace is what one account's rate limit has allowed lately. Background steps start freely until one of them is
// refused. That pauses them, and from then on they start at even intervals: a provider that answers quickly can
// be swamped by a single worker, so bounding concurrency is not enough.
type pace struct {
	mu sync.Mutex
	// resumeAt is the end of the latest pause, and rate the steps a second from then. Zero is no limit.
	resumeAt time.Time
	rate     float64
	recovery time.Duration

	// yieldUntil is the end of the latest pause for a user's call.
	yieldUntil time.Time

	lastStart time.Time
	starts    float64 // a count that fades over measureOver, as of lastStart

	createRefusal error
	createsResume time.Time
}

func (p *pace) allowedLocked(now time.Time) float64 {
	if p.rate == 0 {
		return math.Inf(1)
	}
	t := now.Sub(p.resumeAt).Seconds() / p.recovery.Seconds()
	return p.rate * math.Exp2(t*t)
}

func (p *pace) startsLocked(now time.Time) float64 {
	return p.starts * math.Exp(-now.Sub(p.lastStart).Seconds()/measureOver.Seconds())
}

// reserve counts the start of a background step and returns zero, or returns how long to wait before asking again.
func (p *pace) reserve() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if until := rules.Later(p.resumeAt, p.yieldUntil); now.Before(until) {
		return until.Sub(now)
	}
	interval := time.Duration(float64(time.Second) / p.allowedLocked(now))
	if next := p.lastStart.Add(interval); now.Before(next) {
		return min(next.Sub(now), time.Second) // The rate will have grown by then.
	}
	p.starts = p.startsLocked(now) + 1
	p.lastStart = now
	return 0
}

// refused pauses background steps after one of them was refused. The refusals that come during one pause
// slow them down only once.
func (p *pace) refused(retryAfter time.Duration) {
	retryAfter = min(max(retryAfter, time.Second), maxRetryAfter)
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if !now.Before(p.resumeAt) {
		// The recent rate counts only where it was well below what was allowed, since pauses weigh on it.
		recent := max(1.3*p.startsLocked(now)/measureOver.Seconds(), 1)
		settled := min(1, now.Sub(p.resumeAt).Seconds()/settleAfter.Seconds())
		kept := minKept + (maxKept-minKept)*settled
		p.rate = max(kept*min(p.allowedLocked(now), recent), minRate)
		// A long wait means a limit over a long window, which shows only slowly that it is exceeded.
		p.recovery = recovery + 3*min(retryAfter-time.Second, time.Minute)
	}
	if until := now.Add(retryAfter + usersFirst); until.After(p.resumeAt) {
		p.resumeAt = until
	}
}

// userRefused makes way for a user's retry. Background work keeps at least half of the time, since the limit may
// be on creates alone, or on running sandboxes, which only the sweep can lower.
func (p *pace) userRefused(retryAfter time.Duration) {
	pause := min(max(retryAfter, time.Second), briefWait) + usersFirst
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); now.After(p.yieldUntil.Add(pause)) {
		p.yieldUntil = now.Add(pause)
	}
}

// createRefused keeps further creates from the provider for as long as it asked.
func (p *pace) createRefused(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.createRefusal = err
	p.createsResume = time.Now().Add(min(providers.RetryAfter(err), maxRetryAfter))
}

func (p *pace) createsRefusedFor() (time.Duration, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(p.createsResume), p.createRefusal
}

// Throttled reports whether a provider refused a call for its rate limit, and said when to come back.
func Throttled(err error) bool {
	return errors.Is(err, providers.ErrCapacity) && providers.RetryAfter(err) > 0
}
