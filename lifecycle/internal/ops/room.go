package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// AtCap is what an Acquire does when a cap is full. The zero AtCap fails.
type AtCap struct {
	// MakeRoom suspends an idle sandbox, if there is one. Wait waits for as long as the context lasts.
	MakeRoom, Wait bool
}

// idleWithin is how long a sandbox whose turn has just ended can still seem to be held.
const idleWithin = 2 * time.Second

func (o *Ops) acquireWhenRoom(ctx context.Context, req rules.Request, atCap AtCap) (*Lease, error) {
	if err := o.awaitPrewarm(ctx, req); err != nil {
		return nil, err
	}
	var fullSince time.Time
	for pauses := 0; ; {
		lease, last, err := o.acquire(ctx, req)
		if err == nil {
			o.settleOrigin(ctx, req.Mode, lease)
		}
		if last.state != overCap {
			return lease, err
		}
		if fullSince.IsZero() {
			fullSince = time.Now()
		}
		patient := atCap.Wait
		if atCap.MakeRoom {
			tried, stopping, failure := o.suspendLongestIdle(ctx, last.filledBy)
			if failure != nil {
				return nil, fmt.Errorf("%w, and no room could be made: %w", err, failure)
			}
			if tried {
				continue
			}
			patient = patient || stopping || time.Since(fullSince) < idleWithin
		}
		if !patient {
			return nil, err
		}
		pauses++
		if cut := o.pauseForRoom(ctx, pauses); cut != nil {
			return nil, fmt.Errorf("%w while it waited: %w", cut, err)
		}
	}
}

// pauseForRoom ends early at a shutdown, which does not wait for room that may never come.
func (o *Ops) pauseForRoom(ctx context.Context, pauses int) error {
	ctx, stop := wait.EndingWith(ctx, o.tasks.Admitting())
	defer stop()
	pause := wait.Jitter(wait.BackOff(100*time.Millisecond, 2*time.Second, pauses))
	return wait.WithCause(ctx, wait.Sleep(ctx, pause))
}

// mostFailedSuspends is how many sandboxes may fail to give way before an Acquire does.
const mostFailedSuspends = 3

// suspendLongestIdle saves and stops the sandbox that has been idle for longest among some sessions', or if that
// fails the next. tried means that there was one, and stopping that another is being stopped already.
func (o *Ops) suspendLongestIdle(ctx context.Context, sessions []binding.Key) (tried, stopping bool, _ error) {
	found, err := o.records.ReadAll(ctx, sessions)
	if err != nil {
		return false, false, err
	}
	var idle []*binding.Binding
	now := o.records.Now()
	for _, b := range found {
		if b == nil {
			continue
		}
		view := o.records.Tidied(*b, now)
		stopping = stopping || rules.BeingStopped(&view)
		if rules.MayGiveWay(&view, view.Current(), o.has, now) {
			idle = append(idle, b)
		}
	}
	slices.SortFunc(idle, func(a, b *binding.Binding) int { return a.Current().UsedAt.Compare(b.Current().UsedAt) })

	var failure error
	failures := 0
	for _, b := range idle {
		err := o.suspendForRoom(ctx, *b)
		if err == nil {
			return true, stopping, nil
		}
		failure = err
		if !errors.Is(err, envs.ErrUnknown) {
			failures++
		}
		if failures == mostFailedSuspends || ctx.Err() != nil {
			break
		}
	}
	return false, stopping, failure
}

func (o *Ops) suspendForRoom(ctx context.Context, b binding.Binding) error {
	e := b.Current()
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return err
	}
	s := o.newIdleStep(env, rules.Ref{Key: b.Key, Token: e.Token}, rules.StepSuspend)
	if _, err := s.run(ctx, b, rules.ClaimForRoom(s.claim.Term, o.has)); err != nil {
		return err
	}
	if s.saveErr != nil && s.save != rules.SavePostponed {
		o.reportFailure(rules.StepSuspend, b.Key, &s.entry, s.saveErr)
	}
	return nil
}
