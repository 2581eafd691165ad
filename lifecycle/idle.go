package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// checkGuard refuses a step that is for a manager with the Save hook to take.
func (m *Manager) checkGuard(step Step, e *binding.Entry) error {
	if e.GuardSave && m.cfg.Hooks.Save == nil && (step == StepExpire || step == StepSuspend && e.Unsaved) {
		return fmt.Errorf("%w: Save", ErrGuarded)
	}
	return nil
}

// idleStep is a suspend or an expiry in progress.
type idleStep struct {
	m     *Manager
	env   *environment
	claim *claim
	step  Step
	entry binding.Entry
	// unsure means that a suspend may yet land, so the claim is left to lapse and keep users off meanwhile.
	unsure bool
}

// putAway saves an idle sandbox and then suspends it or marks it as Deleting, if due says that the step
// is still called for. It returns the entry as it left it, or errAgain if the sandbox came back into use.
func (m *Manager) putAway(ctx context.Context, env *environment, ref sandboxRef, step Step, due func(*binding.Binding, *binding.Entry, time.Time) bool) (binding.Entry, error) {
	s := &idleStep{m: m, env: env, claim: m.newClaim(ref), step: step}
	var attempted bool
	b, err := m.update(ctx, ref.key, func(b *binding.Binding, now time.Time) error {
		if s.claim.on(b) {
			return errUnchanged
		}
		e := b.Entry(ref.token)
		if e == nil || b.Claim != nil || !due(b, e, now) {
			return errAgain
		}
		if err := m.checkGuard(step, e); err != nil {
			return err
		}
		attempted = true
		s.claim.take(b, purposeSave, now)
		return nil
	})
	if e := b.Entry(ref.token); err == nil && e != nil {
		s.entry = *e
		claimed, stop := s.claim.keep(ctx)
		err = withCause(claimed, s.run(claimed, b))
		stop()
		if err != nil && !errors.Is(err, errAgain) {
			// The back-off is written while the claim still keeps other sweeps away.
			m.fail(ctx, step, ref.key, &s.entry, err)
			err = &recordedError{err}
		}
	}
	if attempted && !s.unsure {
		_, _ = s.claim.release(ctx) // or it lapses
	}
	return s.entry, err
}

func (s *idleStep) run(ctx context.Context, b binding.Binding) error {
	saved, err := s.save(ctx, b)
	if lost, ok := errors.AsType[*lostError](err); ok {
		return s.lost(ctx, lost)
	}
	if err != nil {
		return err
	}
	err = s.commit(ctx, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		e.Unsaved = e.Unsaved && !saved
		if s.step == StepExpire {
			condemn(e, binding.ReasonExpired, now, now)
			e.RetryAt = now.Add(termLength) // the delete follows here, so other sweeps can leave it
			s.claim.drop(b)
			return
		}
		// From here users wait, and no handle from before is trusted.
		e.Epoch++
		s.claim.take(b, purposeSuspend, now)
	})
	if err != nil || s.step == StepExpire {
		return err
	}
	return s.suspend(ctx)
}

// commit edits the entry if the claim still stands, which means that nobody has used the sandbox since.
func (s *idleStep) commit(ctx context.Context, edit func(*binding.Binding, *binding.Entry, time.Time)) error {
	var edited binding.Entry
	_, err := s.m.update(ctx, s.claim.ref.key, func(b *binding.Binding, now time.Time) error {
		e := b.Entry(s.claim.ref.token)
		if e == nil || !s.claim.on(b) || len(e.Holds) > 0 || e.State == binding.Deleting {
			return errClaimLost
		}
		edit(b, e, now)
		edited = *e
		return nil
	})
	if err == nil {
		s.entry = edited
	}
	return err
}

// save runs the Save hook if there is anything to save. For a suspend it checks the sandbox either way.
func (s *idleStep) save(ctx context.Context, b binding.Binding) (saved bool, err error) {
	hook := s.m.cfg.Hooks.Save
	if hook == nil || !s.entry.Unsaved {
		if s.step == StepSuspend {
			_, err = s.m.examine(ctx, s.env, &s.entry)
		}
		return false, err
	}
	got, err := s.m.connect(ctx, s.env, b, s.entry)
	if err != nil {
		return false, err
	}
	saving := Saving{Key: b.Key, Token: s.entry.Token, Sandbox: got.handle.sandbox, Retained: s.entry.State == binding.Retained}
	// The provider's timer must not stop the sandbox under a long save.
	defer keepAwake(ctx, got.handle)()
	err = s.m.callHook(ctx, "Save", func(ctx context.Context) error { return hook(ctx, saving) })
	return err == nil, err
}

// lost deals with a sandbox that turns out gone. Before its end, whether to replace it is left to the
// next Acquire. At its end it is rechecked like any other, in case unsaved work is there after all.
func (s *idleStep) lost(ctx context.Context, lost *lostError) error {
	if s.step == StepExpire {
		// The end of a turn is not the end of the session's work, so the host still has its say.
		if end := after(s.entry.UsedAt, s.entry.DeleteAfter); turnOver(&s.entry) && (end.IsZero() || s.m.now().Before(end)) {
			if err := s.m.mayReplace(ctx, s.claim.ref.key, &s.entry, lost); err != nil {
				return err
			}
		}
		return s.m.declareLost(ctx, s.claim.ref, lost, func(b *binding.Binding, _ *binding.Entry) bool { return s.claim.on(b) })
	}
	err := s.commit(ctx, func(_ *binding.Binding, e *binding.Entry, _ time.Time) {
		clearFailure(e)
		e.Parked, e.LastError = true, recordable(lost.Error(), nil)
		e.Epoch++
	})
	if err == nil {
		s.m.emitFailure(StepSuspend, s.claim.ref.key, &s.entry, lost)
	}
	return err
}

func (s *idleStep) suspend(ctx context.Context) error {
	err := s.env.Provider.Suspend(ctx, s.entry.ID)
	stopped := err == nil
	if !stopped && !errors.Is(err, errors.ErrUnsupported) {
		s.unsure = !providers.NoEffect(err)
		return err
	}
	ctx, cancel := afterwards(ctx)
	defer cancel()
	err = s.commit(ctx, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		if stopped && e.State == binding.Ready {
			enter(e, binding.Suspended, binding.ReasonIdle, now)
		}
		e.Parked = true
		clearFailure(e)
		s.claim.drop(b)
	})
	if stopped {
		event := s.entry
		if event.State != binding.Retained {
			event.Reason = binding.ReasonIdle
		}
		s.m.emit(EventSuspended, s.claim.ref.key, &event)
	}
	return err
}

// endTurn clears away the sandbox of a turn that is over, so that the next turn can have its own.
func (m *Manager) endTurn(ctx context.Context, key binding.Key, e binding.Entry) error {
	env, err := m.environment(ctx, e.Environment)
	if err != nil {
		return err
	}
	e, err = m.putAway(ctx, env, sandboxRef{key, e.Token}, StepExpire, func(_ *binding.Binding, e *binding.Entry, now time.Time) bool {
		return turnOver(e) && !now.Before(e.GraceUntil)
	})
	if err == nil && e.State == binding.Deleting {
		m.spawn(func() { m.reapSoon(ctx, key, e) })
	}
	return cmp.Or(err, errAgain)
}

// followUp takes the step that the end of a sandbox's last lease calls for, without waiting for a sweep.
func (m *Manager) followUp(b binding.Binding, e binding.Entry) {
	now := m.now()
	if step, at := nextStep(&b, &e, now); m.open.Err() == nil && (step == StepSuspend || step == StepExpire) && !at.After(now) {
		_ = m.takeStep(m.open, b.Key, e, step) // a failure is on record for the sweep
	}
}

// takeStep does what a sweep found due for one entry.
func (m *Manager) takeStep(ctx context.Context, key binding.Key, e binding.Entry, step Step) error {
	ctx, cancel := context.WithTimeout(ctx, 2*m.cfg.OperationTimeout)
	defer cancel()
	env, err := m.environment(ctx, e.Environment)
	if err != nil {
		return err
	}
	ref := sandboxRef{key, e.Token}
	due := func(b *binding.Binding, e *binding.Entry, now time.Time) bool {
		next, at := nextStep(b, e, now)
		return next == step && !at.After(now)
	}
	if step == StepSuspend || step == StepExpire {
		if e, err = m.putAway(ctx, env, ref, step, due); err != nil || e.State != binding.Deleting {
			return err
		}
		return m.reap(ctx, key, e)
	}
	// The other steps are safe to repeat, so putting them off is enough to keep other sweeps away.
	var reserved time.Time
	b, err := m.update(ctx, key, func(b *binding.Binding, now time.Time) error {
		e := b.Entry(ref.token)
		if e == nil || !due(b, e, now) && (reserved.IsZero() || !e.RetryAt.Equal(reserved)) {
			return errAgain
		}
		reserved = now.Add(termLength)
		e.RetryAt = reserved
		return nil
	})
	if err != nil {
		return err
	}
	if e = *b.Entry(ref.token); step == StepDelete {
		return m.reap(ctx, key, e)
	}
	err = m.recheck(ctx, env, key, e)
	if _, recorded := errors.AsType[*recordedError](err); err != nil && !recorded && !errors.Is(err, ErrPending) {
		m.fail(ctx, step, key, &e, err)
	}
	return err
}
