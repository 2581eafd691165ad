package crashes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

const day = 24 * time.Hour

// successor is the manager that starts after a crash. It writes down what it sees.
type successor struct {
	t       *testing.T
	began   time.Time
	cloud   *fake.Cloud
	manager *lifecycle.Manager
	lines   []string

	mu        sync.Mutex
	hookCalls []string
	runs      map[string]lifecycle.Run
}

// start sets the clock to the time of the crash, and starts a manager on a store that has the crash's records.
func (c Crash) start(t *testing.T, store binding.Store) *successor {
	time.Sleep(time.Until(c.At))
	s := &successor{t: t, began: c.At, cloud: c.restoreCloud(t), runs: map[string]lifecycle.Run{}}
	cfg := Config(s.cloud)
	cfg.Hooks.Save = func(_ context.Context, saving lifecycle.Saving) error {
		s.noteHook("save " + saving.Sandbox.ID())
		return nil
	}
	cfg.Hooks.Discard = func(_ context.Context, d lifecycle.Discarding) error {
		s.noteHook(fmt.Sprint("discard ", d.Destroyed, d.Final))
		return nil
	}
	cfg.Hooks.Usage = func(_ context.Context, run lifecycle.Run) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.runs[run.ID] = run
		return nil
	}
	var err error
	s.manager, err = lifecycle.New(t.Context(), store, cfg)
	check(t, err)
	return s
}

// Use tells what the session's user, and another of its tenant, get when they come back a minute after the crash.
func (c Crash) Use(t *testing.T, store binding.Store) []string {
	s := c.start(t, store)
	time.Sleep(time.Minute)
	s.describeLease(Other)
	check(t, s.manager.Destroy(t.Context(), Other))
	s.describeLease(Chat)
	return s.finish()
}

// Leave tells what the records say at the crash, and what a day of sweeping then does if nobody comes back.
func (c Crash) Leave(t *testing.T, store binding.Store) []string {
	s := c.start(t, store)
	s.describeRecords()
	const minute = time.Minute
	for _, elapsed := range []time.Duration{minute, 9 * minute, 12 * minute, 18 * minute, 40 * minute, 55 * minute} {
		s.sweepAt(elapsed)
		s.describeRecords()
		s.describeEffects()
	}
	return s.finish()
}

// finish sweeps until every sandbox has expired, and fails the test if one is left.
func (s *successor) finish() []string {
	for _, elapsed := range []time.Duration{3 * time.Hour, 2 * day, 9 * day, 17 * day, 18 * day} {
		s.sweepAt(elapsed)
	}
	if left := s.cloud.Sandboxes(); len(left) > 0 {
		s.t.Errorf("these sandboxes were never deleted: %v", left)
	}
	check(s.t, s.manager.Close(s.t.Context()))
	return s.lines
}

// sweepAt sweeps twice, since one step can make another due.
func (s *successor) sweepAt(elapsed time.Duration) {
	time.Sleep(time.Until(s.began.Add(elapsed)))
	for range 2 {
		_, err := s.manager.Sweep(s.t.Context(), &lifecycle.SweepOptions{Concurrency: 1})
		check(s.t, err)
		synctest.Wait()
	}
}

func (s *successor) printf(format string, args ...any) {
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *successor) noteHook(call string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hookCalls = append(s.hookCalls, call)
}

// since gives a time as the whole minutes from the crash.
func (s *successor) since(at time.Time) string {
	if at.IsZero() {
		return "never"
	}
	return at.Sub(s.began).Round(time.Minute).String()
}

func (s *successor) describeLease(key binding.Key) {
	ctx := s.t.Context()
	lease, err := s.manager.Acquire(ctx, key, lifecycle.Exclusive())
	for _, refusal := range []error{lifecycle.ErrQuota, lifecycle.ErrEnded, lifecycle.ErrRetired} {
		if errors.Is(err, refusal) {
			s.printf("%s is refused: %v", key.Session, refusal)
			return
		}
	}
	check(s.t, err)
	defer lease.Release()
	work, err := lease.ReadFile(ctx, "work")
	if !errors.Is(err, fs.ErrNotExist) {
		check(s.t, err)
	}
	loss, _ := lease.LastLoss()
	restoration, _ := lease.Restoration()
	s.printf("%s is %s in %s, with the work %q, a cut turn %t, the loss of %q, and the restoration %v of %s",
		key.Session, lease.Origin(), lease.Environment(), work, lease.PreviousTurnCut(), loss.ID,
		restoration, s.since(lease.RestoredAt()))
}

func (s *successor) describeRecords() {
	poolRecord := binding.Key{Tenant: binding.PoolPrefix + "pooled", Session: "0"}
	for _, key := range []binding.Key{Chat, poolRecord} {
		status, err := s.manager.Status(s.t.Context(), key)
		check(s.t, err)
		for _, sandbox := range status.Sandboxes {
			s.printf("at %s, %s has %q, %s (%s), used %s, awake until %s, with %d failures; next is %q at %s",
				s.since(time.Now()), key.Session, sandbox.ID, sandbox.State, sandbox.Reason, s.since(sandbox.UsedAt),
				s.since(sandbox.AwakeUntil), sandbox.Attempts, sandbox.Next, s.since(sandbox.NextAt))
		}
	}
}

// describeEffects tells what the provider has, and what the hooks were given since it was last called.
func (s *successor) describeEffects() {
	for _, info := range s.cloud.Sandboxes() {
		s.printf("%s is %s", info.ID, info.State)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.Sort(s.hookCalls)
	s.lines = append(s.lines, s.hookCalls...)
	var runs []string
	for run := range maps.Values(s.runs) {
		runs = append(runs, fmt.Sprintf("a run of %s for %s from %s to %s, open %t, estimated %t",
			run.Token, run.Purpose, s.since(run.Start), s.since(run.End), run.Open, run.Estimated))
	}
	slices.Sort(runs)
	s.lines = append(s.lines, runs...)
	s.hookCalls = nil
	clear(s.runs)
}
