package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

var errCannotSuspend = fmt.Errorf("the provider cannot suspend: %w", errors.ErrUnsupported)

// Suspend stops a session's sandbox now, with its files, as to make room under a cap. Acquire waits meanwhile. Leases
// in any process get [Config.DrainTimeout], and at least 10 s, and then end with [ErrSuspending].
//
// It saves as a sweep does. If that fails, or needs a hook that this manager lacks, the sandbox is stopped all the
// same, and a sweep wakes it later to save it. The result is nil if the sandbox is stopped, or was already. If there
// is none it is [ErrNoSandbox], and if the provider cannot suspend, [errors.ErrUnsupported].
//
// If a wake of the sandbox went unanswered, it keeps its place under a cap until 10 minutes after that.
func (m *Manager) Suspend(ctx context.Context, key binding.Key) error {
	return m.operateOn(ctx, "suspend", key, func(ctx context.Context) error {
		for tries := 1; ; tries++ {
			if result, err := m.trySuspend(ctx, key); result != resultStale {
				return err
			}
			if err := pollPause(ctx, tries); err != nil {
				return err
			}
		}
	})
}

// trySuspend drains, saves and stops a session's current sandbox. It is stale if another operation has the record.
func (m *Manager) trySuspend(ctx context.Context, key binding.Key) (Result, error) {
	tidied, err := m.records.Apply(ctx, key, rules.OnlyTidy)
	if err != nil {
		return ResultFailed, err
	}
	e, err := m.currentForUpkeep(&tidied.Record)
	if err != nil {
		return ResultFailed, err
	}
	if e == nil {
		return resultStale, nil
	}
	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return ResultFailed, err
	}

	s := m.newIdleStep(env.Env, rules.Ref{Key: key, Token: e.Token}, StepSuspend)
	s.requested = true
	result, err := s.run(ctx, tidied.Record, rules.BeginDrain(s.claim.Term, m.cfg.DrainTimeout))
	switch {
	case result != ResultDone:
		return result, err
	case s.saveFailed():
		s.reportSaveFailure()
	case s.unstoppable:
		return ResultFailed, errCannotSuspend
	}
	return ResultDone, nil
}

// drain returns once no hold is on the sandbox. A live manager's leases end at the deadline, and a dead one's
// hold lapses.
func (s *idleStep) drain(ctx context.Context) error {
	for tries := 1; rules.IsHeld(&s.entry); tries++ {
		if err := drainPause(ctx, tries); err != nil {
			return err
		}
		if err := s.apply(ctx, rules.RequireClaim(s.claim.Term)); err != nil {
			return err
		}
	}
	if lacksSaveHook := s.m.has.CheckStep(s.step, &s.entry) != nil; lacksSaveHook {
		s.save = rules.SavePostponed
		return s.apply(ctx, rules.LeaveSaveDue(s.claim.Term))
	}
	return nil
}

// suspend records the save, stops the sandbox, and records that.
func (s *idleStep) suspend(ctx context.Context) error {
	var failure rules.Failure
	if s.saveErr != nil {
		failure = s.m.describeFailure(&s.entry, s.saveErr)
	}
	if err := s.apply(ctx, rules.BeginSuspend(s.claim.Term, s.save, failure)); err != nil {
		return err
	}
	began := s.m.records.Now()
	stopped, err := s.m.remote.Suspend(ctx, s.env, &s.entry)
	if err != nil {
		s.suspendMayLand = !providers.NoEffect(err)
		return err
	}
	s.unstoppable = !stopped

	event := newEvent(EventSuspended, s.key, &s.entry)
	event.Reason = reasonFor(StepSuspend, &s.entry)
	if s.requested {
		event.Reason = binding.ReasonSuspended
	}
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	err = s.apply(ctx, rules.FinishSuspend(s.claim.Term, began, stopped, event.Reason))
	if stopped {
		s.m.publish(event)
	}
	return err
}
