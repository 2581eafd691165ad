package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

const (
	// checkSaveEvery is how soon a save learns that a user has returned through another manager.
	checkSaveEvery = time.Second
	// suspendOvertime is how long a suspend may take after a save that used up its caller's time.
	suspendOvertime = time.Minute
)

// idleStep is a suspend or an expiry in progress. It claims the sandbox, saves it, and then stops it or marks it
// as Deleting.
type idleStep struct {
	m     *Manager
	key   binding.Key
	env   *envs.Env
	step  Step
	claim *records.Claim
	// forNextTurn means that a user is waiting. The save then waits out no back-off, and no suspend follows it.
	forNextTurn bool
	// requested means that the host asked for the suspend, so leases are drained first.
	requested bool

	// record and entry are as they were last written.
	record binding.Binding
	entry  binding.Entry
	// seenRunning is what the provider has said of the sandbox since then, if it has been asked.
	seenRunning *bool

	save rules.SaveResult
	// saveErr is why the work is still unsaved, if it is.
	saveErr error
	// unstoppable means that the provider cannot suspend.
	unstoppable bool
	// hostRefused means that the step ends with the error of the BeforeReplace hook, or the policy's.
	hostRefused bool
	// suspendMayLand means that a suspend got no clear answer, so the claim is left to keep users off until it lapses.
	suspendMayLand bool
}

func (m *Manager) newIdleStep(env *envs.Env, ref rules.Ref, step Step) *idleStep {
	return &idleStep{m: m, key: ref.Key, env: env, step: step, claim: m.records.NewClaim(ref)}
}

// suspendOrExpire is a sweep's step for an idle sandbox. It saves the sandbox, and then stops it or deletes it. If
// the save fails the sandbox is stopped all the same, with its files, and the step backs off.
func (m *Manager) suspendOrExpire(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	token binding.Token,
	step Step,
) (Result, error) {
	s := m.newIdleStep(env, rules.Ref{Key: b.Key, Token: token}, step)
	result, err := s.run(ctx, b, rules.ClaimIdle(s.claim.Term, step, m.has))
	switch {
	case result != ResultDone:
		return result, err
	case s.save == rules.SavePostponed:
		return ResultWaiting, s.saveErr
	case s.saveFailed():
		s.reportSaveFailure()
		return ResultFailed, s.saveErr
	case s.entry.State == binding.Deleting:
		return m.deleteSandbox(ctx, env, b.Key, s.entry)
	}
	return ResultDone, nil
}

// endTurn clears away the sandbox of a turn that is over, so that the next turn can have its own. If the Save
// hook fails, it reports that instead, and leaves the sandbox for the next turn to use.
func (m *Manager) endTurn(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	e binding.Entry,
) (saveFailed bool, err error) {
	if e.Save.Failed && e.Save.Needed && !m.has.Save {
		return true, nil
	}
	s := m.newIdleStep(env, rules.Ref{Key: b.Key, Token: e.Token}, StepExpire)
	s.forNextTurn = true
	result, err := s.run(ctx, b, rules.ClaimFinishedTurn(s.claim.Term, m.has))
	switch {
	case result != ResultDone:
		return false, err
	case s.save == rules.SaveHookFailed:
		s.reportSaveFailure()
		return true, nil
	case s.entry.State == binding.Deleting:
		_ = m.tasks.GoWork(func() { m.tryDelete(ctx, b.Key, s.entry) }) // Best effort: a sweep would delete it too.
	case s.entry.Reason == binding.ReasonSuperseded:
		m.report(EventRetained, b.Key, &s.entry)
	}
	return false, nil
}

// afterLastLease takes the step that the end of a sandbox's last lease calls for, without waiting for a sweep.
func (m *Manager) afterLastLease(b binding.Binding, token binding.Token) {
	ctx := m.tasks.Context()
	if e := b.Entry(token); e != nil && ctx.Err() == nil {
		m.takeIdleStepNow(ctx, b, e)
	}
}

// takeIdleStepNow suspends or expires one of b's sandboxes, if that is due. A failure is on record for the sweep.
func (m *Manager) takeIdleStepNow(ctx context.Context, b binding.Binding, e *binding.Entry) {
	if step := rules.DueStep(&b, e, m.records.Now()); isIdleStep(step) {
		_, _ = m.takeEntryStep(ctx, b, *e, step)
	}
}

func isIdleStep(step Step) bool { return step == StepSuspend || step == StepExpire }

// run claims the sandbox by the given rule, takes the step, and puts a failure on record.
func (s *idleStep) run(ctx context.Context, b binding.Binding, takeClaim rules.Rule) (Result, error) {
	taken, err := s.m.records.ApplyTo(ctx, b, takeClaim)
	switch {
	case taken.Outcome == rules.Stale:
		return resultStale, nil
	case err != nil:
		if taken.Sent {
			_, _ = s.claim.Release(ctx) // The write may have landed.
		}
		return ResultFailed, err
	case taken.Outcome == rules.Unneeded:
		return ResultDone, nil
	}
	s.record = taken.Record
	s.entry = *taken.Record.Entry(s.claim.Token)

	claimed, stop := s.claim.Keep(ctx, s.record, checkSaveEvery)
	err = s.saveAndStop(claimed)
	err = wait.WithCause(claimed, err)
	stop()

	result := ResultDone
	if err != nil {
		result, err = s.fail(ctx, err)
	}
	if !s.claim.Gone() && !s.suspendMayLand {
		_, _ = s.claim.Release(ctx) // Best effort: the claim lapses in 30 s.
	}
	return result, err
}

// fail returns the result of a step that ended with an error. It writes the back-off while the claim still keeps
// other sweeps away.
func (s *idleStep) fail(ctx context.Context, err error) (Result, error) {
	if s.claim.Gone() {
		return resultStale, nil
	}
	if s.requested && ctx.Err() != nil {
		return ResultFailed, err // The host gave up, and nothing is wrong with the sandbox.
	}
	result := ResultFailed
	if !s.hostRefused {
		result = classify(err)
	}
	err = errors.Join(err, s.saveErr)
	s.m.backOff(ctx, s.step, s.key, &s.entry, result, err)
	return result, err
}

// saveAndStop is the step itself. claimed ends if the claim is lost.
func (s *idleStep) saveAndStop(claimed context.Context) error {
	if s.requested {
		if err := s.drain(claimed); err != nil {
			return err
		}
	}
	lost, err := s.saveOrObserve(claimed)
	switch {
	case err != nil:
		return err
	case lost != nil:
		return s.recordLoss(claimed, lost)
	case s.step == StepExpire && s.saveErr == nil:
		return s.apply(claimed, rules.Expire(s.claim.Term, s.save))
	case s.forNextTurn:
		return nil
	case s.saveErr != nil && errors.Is(claimed.Err(), context.DeadlineExceeded):
		ctx, stop := s.m.tasks.Detach(claimed, suspendOvertime)
		defer stop()
		return s.suspend(ctx)
	}
	return s.suspend(claimed)
}

// apply writes a rule under the claim, with anything that the provider has said since the last write.
func (s *idleStep) apply(ctx context.Context, rule rules.Rule) error {
	if s.seenRunning != nil {
		rule = rules.WithObservedState(s.entry, *s.seenRunning, rule)
		s.seenRunning = nil
	}
	b, err := s.claim.Apply(ctx, rule)
	if err != nil {
		return err
	}
	if e := b.Entry(s.claim.Token); e != nil {
		s.record = b
		s.entry = *e
	}
	return nil
}

// recordLoss deals with a sandbox that turns out to be gone.
func (s *idleStep) recordLoss(ctx context.Context, lost *loss) error {
	s.save = rules.SaveUnneeded
	s.saveErr = nil
	if s.step == StepSuspend {
		if err := s.apply(ctx, rules.SkipSuspend(s.claim.Term, s.env.Redact(lost.err().Error()))); err != nil {
			return err
		}
		s.m.reportFailure(s.step, s.key, &s.entry, lost.err())
		return nil
	}
	if !s.entry.Save.Needed {
		return s.apply(ctx, rules.Expire(s.claim.Term, s.save))
	}
	if rules.OutlivesExpiry(&s.entry, s.m.records.Now()) {
		if err := s.m.askToReplace(ctx, s.key, &s.entry, lost); err != nil {
			s.hostRefused = true
			return err
		}
	}
	if err := s.apply(ctx, rules.LoseExpiring(s.claim.Term, lost.detail)); err != nil {
		return err
	}
	s.m.report(EventLost, s.key, &s.entry)
	return nil
}
