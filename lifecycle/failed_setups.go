package lifecycle

import (
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/wait"
)

// failedSetups slows down a session whose new sandboxes keep failing in a hook. Each such sandbox is deleted at
// once, and the record with it, so only the manager can remember them.
type failedSetups struct {
	mu       sync.Mutex
	sessions cache.Cache[binding.Key, failedSetup]
}

type failedSetup struct {
	count int
	at    time.Time
	cause error
}

// freeSetups is how many may fail in a row before the next must wait.
const freeSetups = 3

func newFailedSetups() *failedSetups {
	return &failedSetups{sessions: cache.Cache[binding.Key, failedSetup]{Limit: 10_000}}
}

func (f *failedSetups) add(key binding.Key, cause error, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, _ := f.sessions.Get(key)
	f.sessions.Put(key, failedSetup{last.count + 1, now, cause})
}

func (f *failedSetups) clear(key binding.Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sessions.Remove(key)
}

// check fails, with the last cause, while the session must wait.
func (f *failedSetups) check(key binding.Key, now time.Time) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, _ := f.sessions.Get(key)
	if last.count < freeSetups {
		return nil
	}
	retryAt := last.at.Add(wait.BackOff(time.Second, 2*time.Minute, last.count-freeSetups+1))
	if now.Before(retryAt) {
		return fmt.Errorf("%w: %d new sandboxes could not be set up, and the next may be made in %v: %w",
			ErrBusy, last.count, retryAt.Sub(now), last.cause)
	}
	return nil
}
