package ops

import (
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// failedSetUps slows down a session whose new sandboxes keep failing in a hook. Each such try is deleted at
// once, and the record with it, so only the manager can remember them.
type failedSetUps struct {
	mu       sync.Mutex
	sessions cache.Cache[binding.Key, failedSetUp]
}

type failedSetUp struct {
	count int
	at    time.Time
	cause error
}

// freeSetUps is how many may fail in a row before the next must wait.
const freeSetUps = 3

func newFailedSetUps() *failedSetUps {
	return &failedSetUps{sessions: cache.Cache[binding.Key, failedSetUp]{Limit: 10_000}}
}

func (f *failedSetUps) add(key binding.Key, cause error, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, _ := f.sessions.Get(key)
	f.sessions.Put(key, failedSetUp{last.count + 1, now, cause})
}

func (f *failedSetUps) clear(key binding.Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sessions.Remove(key)
}

// check fails, with the last cause, while the session must wait.
func (f *failedSetUps) check(key binding.Key, now time.Time) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, _ := f.sessions.Get(key)
	if last.count < freeSetUps {
		return nil
	}
	if left := last.at.Add(wait.BackOff(time.Second, 2*time.Minute, last.count-freeSetUps+1)).Sub(now); left > 0 {
		return fmt.Errorf("%w: %d new sandboxes could not be set up, and the next may be made in %v: %w", rules.ErrBusy, last.count, left, last.cause)
	}
	return nil
}
