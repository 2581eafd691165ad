package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// lingerAllowance is how long a sandbox whose turn has just ended can still seem to be held.
const lingerAllowance = 2 * time.Second

// acquireWhenRoom acquires a lease, and at a full cap makes room or waits as the request's options say.
func (m *Manager) acquireWhenRoom(ctx context.Context, req request) (*Lease, error) {
	if err := m.awaitPrewarm(ctx, req.Request); err != nil {
		return nil, err
	}
	var fullSince time.Time
	pauses := 0
	for {
		lease, last, err := m.acquireLease(ctx, req.Request)
		if err == nil {
			m.applyPendingOrigin(ctx, req.Mode, lease)
			return lease, nil
		}
		if last.state != overCap {
			return nil, err
		}
		if fullSince.IsZero() {
			fullSince = time.Now()
		}

		shouldWait := req.waitForRoom
		if req.makeRoom {
			room, roomErr := m.makeRoom(ctx, last.filledBy)
			if roomErr != nil {
				return nil, fmt.Errorf("%w, and no room could be made: %w", err, roomErr)
			}
			if room == roomMade {
				continue
			}
			shouldWait = shouldWait || room == roomComing || time.Since(fullSince) < lingerAllowance
		}
		if !shouldWait {
			return nil, err
		}
		pauses++
		if waitErr := m.pauseForRoom(ctx, pauses); waitErr != nil {
			return nil, fmt.Errorf("%w while it waited: %w", waitErr, err)
		}
	}
}

// WithRoom calls do, such as a move or a rewind. While that fails with [ErrQuota], it makes room as [MakeRoom] does,
// and calls it again.
func (m *Manager) WithRoom(ctx context.Context, do func() error) error {
	began := time.Now()
	for pauses := 1; ; pauses++ {
		err := do()
		full, isFull := errors.AsType[*QuotaError](err)
		if !isFull {
			return err
		}
		var room roomResult
		roomErr := m.operate(ctx, "make room", binding.Key{}, func(ctx context.Context) (err error) {
			room, err = m.makeRoom(ctx, full.Sessions)
			if err != nil || room == roomMade {
				return err
			}
			return m.pauseForRoom(ctx, pauses)
		})
		if roomErr != nil {
			return fmt.Errorf("%w, and no room could be made: %w", err, roomErr)
		}
		if room == noRoom && time.Since(began) > lingerAllowance {
			return err
		}
	}
}

// pauseForRoom ends early at a shutdown, which does not wait for room that may never come.
func (m *Manager) pauseForRoom(ctx context.Context, pauses int) error {
	ctx, stop := wait.EndingWith(ctx, m.tasks.Admitting())
	defer stop()
	pause := wait.Jitter(wait.BackOff(100*time.Millisecond, 2*time.Second, pauses))
	return wait.WithCause(ctx, wait.Sleep(ctx, pause))
}

// roomResult is what came of trying to make room under a cap.
type roomResult int

const (
	noRoom     roomResult = iota
	roomComing            // a sandbox is being suspended already
	roomMade              // an idle sandbox was suspended, or came back into use meanwhile
)

// maxFailedSuspends is how many sandboxes may fail to be suspended before an Acquire gives up.
const maxFailedSuspends = 3

// idleSandbox is a sandbox that may give way, with its record as it is stored.
type idleSandbox struct {
	record binding.Binding
	entry  binding.Entry
}

// makeRoom saves and suspends the sandbox that has been idle for longest among some sessions', or if that fails
// the next.
func (m *Manager) makeRoom(ctx context.Context, sessions []binding.Key) (roomResult, error) {
	found, err := m.records.ReadAll(ctx, sessions)
	if err != nil {
		return noRoom, err
	}
	result := noRoom
	var idle []idleSandbox
	now := m.records.Now()
	for _, b := range found {
		if b == nil {
			continue
		}
		tidied := m.records.Tidied(*b, now)
		if rules.BeingSuspended(&tidied) {
			result = roomComing
		}
		// Tidying can change which sandbox is current, as after a move whose manager died.
		if current := tidied.Current(); rules.MayGiveWay(&tidied, current, m.has, now) {
			idle = append(idle, idleSandbox{record: *b, entry: *current})
		}
	}
	slices.SortFunc(idle, func(a, b idleSandbox) int { return a.entry.UsedAt.Compare(b.entry.UsedAt) })

	failures := 0
	for _, sandbox := range idle {
		err = m.suspendForRoom(ctx, sandbox.record, sandbox.entry)
		if err == nil {
			return roomMade, nil
		}
		if !errors.Is(err, ErrUnknownEnvironment) {
			failures++
		}
		if failures == maxFailedSuspends || ctx.Err() != nil {
			break
		}
	}
	return result, err
}

func (m *Manager) suspendForRoom(ctx context.Context, b binding.Binding, e binding.Entry) error {
	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return err
	}
	s := m.newIdleStep(env.Env, rules.Ref{Key: b.Key, Token: e.Token}, StepSuspend)
	if _, err := s.run(ctx, b, rules.ClaimForRoom(s.claim.Term, m.has)); err != nil {
		return err
	}
	if s.saveFailed() {
		s.reportSaveFailure()
	}
	return nil
}
