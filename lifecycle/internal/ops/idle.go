package ops

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

const (
	// checkSaveEvery is how soon a save hears that a user has returned through another manager.
	checkSaveEvery = time.Second
	// retrySaveFor is how long a user waits for a save that has failed before.
	retrySaveFor = 30 * time.Second
)

// idleStep is a suspend or an expiry in progress.
type idleStep struct {
	o     *Ops
	key   binding.Key
	env   *envs.Env
	step  rules.Step
	claim *records.Claim

	record binding.Binding // as it was claimed
	entry  binding.Entry   // as it was last written
	// saveErr is why the save failed, if it did, with the sandbox perhaps running.
	saveErr error
	// suspendUnsure means that a suspend may yet land, so the claim is left to lapse and keep users off meanwhile.
	suspendUnsure bool
}

// suspendOrExpire saves an idle sandbox, and then stops it or deletes it. If the save fails the sandbox is
// stopped all the same, with its files, and the step backs off.
func (o *Ops) suspendOrExpire(ctx context.Context, env *envs.Env, b binding.Binding, token binding.Token, step rules.Step) (Result, error) {
	s := o.newIdleStep(env, rules.Ref{Key: b.Key, Token: token}, step)
	result, err := s.underClaim(ctx, b, rules.ClaimIdle(s.claim.Term, step, o.has), func(claimed context.Context) error {
		saved, lost, err := s.save(claimed)
		switch {
		case err != nil:
			return err
		case lost != nil:
			return s.recordLoss(claimed, lost)
		case step == rules.StepExpire && s.saveErr == nil:
			return s.apply(claimed, rules.Expire(s.claim.Term, saved))
		}
		return s.suspend(claimed, saved)
	})
	switch {
	case result != Done:
		return result, err
	case s.saveErr != nil:
		o.reportFailure(step, b.Key, &s.entry, s.saveErr)
		return Failed, s.saveErr
	case s.entry.State == binding.Deleting:
		return o.deleteSandbox(ctx, env, b.Key, s.entry)
	}
	return Done, nil
}

// endTurn clears away the sandbox of a turn that is over, so that the next turn can have its own. If the
// turn's work cannot be saved it reports so instead, and leaves the sandbox for the caller to use.
func (o *Ops) endTurn(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (unsaved bool, err error) {
	if rules.SaveFailed(&e) && !o.has.Save {
		return true, nil
	}
	s := o.newIdleStep(env, rules.Ref{Key: b.Key, Token: e.Token}, rules.StepExpire)
	result, err := s.underClaim(ctx, b, rules.ClaimFinishedTurn(s.claim.Term, o.has), func(claimed context.Context) error {
		saving := claimed
		if rules.SaveFailed(&e) {
			var cancel context.CancelFunc
			saving, cancel = context.WithTimeout(claimed, retrySaveFor)
			defer cancel()
		}
		saved, lost, err := s.save(saving)
		switch {
		case err != nil || s.saveErr != nil:
			return err
		case lost != nil:
			return s.recordLoss(claimed, lost)
		}
		return s.apply(claimed, rules.Expire(s.claim.Term, saved))
	})
	switch {
	case result != Done:
		return false, err
	case s.saveErr != nil:
		o.reportFailure(rules.StepExpire, b.Key, &s.entry, s.saveErr)
		return true, nil //nolint:nilerr // it is reported, and the caller goes on
	case s.entry.State == binding.Deleting:
		_ = o.tasks.GoWork(func() { o.deleteSoon(ctx, b.Key, s.entry) }) // or a sweep does it
	case s.entry.Reason == binding.ReasonSuperseded:
		o.report(eventRetained, b.Key, &s.entry)
	}
	return false, nil
}

// afterLastLease takes the step that the end of a sandbox's last lease calls for, without waiting for a sweep.
func (o *Ops) afterLastLease(b binding.Binding, token binding.Token) {
	e := b.Entry(token)
	if e == nil || o.tasks.Open().Err() != nil {
		return
	}
	if step := rules.DueStep(&b, e, o.records.Now()); step == rules.StepSuspend || step == rules.StepExpire {
		_, _ = o.takeEntryStep(o.tasks.Open(), b, *e, step) // a failure is on record for the sweep
	}
}

func (o *Ops) newIdleStep(env *envs.Env, ref rules.Ref, step rules.Step) *idleStep {
	return &idleStep{o: o, key: ref.Key, env: env, step: step, claim: o.records.NewClaim(ref)}
}

// underClaim claims the sandbox by the given rule, and runs work, whose context ends if the claim is lost.
// It puts a failure on record.
func (s *idleStep) underClaim(ctx context.Context, b binding.Binding, rule rules.Rule, work func(claimed context.Context) error) (Result, error) {
	taken, err := s.o.records.ApplyTo(ctx, b, rule)
	switch {
	case taken.Outcome == rules.Stale:
		return Overtaken, nil
	case err != nil && taken.Sent:
		_, _ = s.claim.Release(ctx) // in case the write landed
		fallthrough
	case err != nil:
		return Failed, err
	}
	s.record, s.entry = taken.Record, *taken.Record.Entry(s.claim.Token)
	claimed, stop := s.claim.Keep(ctx, s.record, checkSaveEvery)
	err = wait.WithCause(claimed, work(claimed))
	stop()

	result := Done
	switch {
	case err != nil && s.claim.Lost():
		return Overtaken, nil
	case err != nil:
		// The back-off is written while the claim still keeps other sweeps away.
		result, err = Failed, errors.Join(s.saveErr, err)
		s.o.failStep(ctx, s.step, s.key, &s.entry, err, s.saveErr != nil)
	}
	if !s.claim.Lost() && !s.suspendUnsure {
		_, _ = s.claim.Release(ctx) // or it lapses
	}
	return result, err
}

func (s *idleStep) apply(ctx context.Context, rule rules.Rule) error {
	b, err := s.claim.Apply(ctx, rule)
	if e := b.Entry(s.claim.Token); err == nil && e != nil {
		s.entry = *e
	}
	return err
}

// save runs the Save hook if there is anything to save. For a suspend it checks the sandbox either way.
// A failure that may leave the sandbox running is no error, and is in s.saveErr.
func (s *idleStep) save(claimed context.Context) (saved bool, lost *loss, err error) {
	if !s.o.has.Save || !s.entry.Unsaved {
		if s.step != rules.StepSuspend {
			return false, nil, nil
		}
		seen, err := s.o.remote.Examine(claimed, s.env, &s.entry)
		return false, lossIn(seen), err
	}
	ctx, cancel := s.o.bounded(claimed)
	defer cancel()
	conn, err := s.o.connect(ctx, s.env, s.record, s.entry)
	switch {
	case conn.handle != nil:
		defer conn.handle.KeepAwake(ctx)()
		err = s.o.cfg.Hooks.Save(ctx, Saving{
			Key: s.key, Token: s.entry.Token, Retained: s.entry.State == binding.Retained,
			Sandbox: checkedSandbox{conn.handle.Sandbox, s.claim.Check},
		})
	case conn.lost != nil:
		return false, conn.lost, nil
	case err == nil:
		return false, nil, s.claim.MarkLost() // to a destroy
	case !conn.mayRun:
		return false, nil, err
	}
	if err != nil && errors.Is(claimed.Err(), context.Canceled) {
		return false, nil, err
	}
	s.saveErr = err
	return err == nil, nil, nil
}

// recordLoss deals with a sandbox that turns out gone.
func (s *idleStep) recordLoss(ctx context.Context, lost *loss) error {
	if s.step == rules.StepSuspend {
		err := s.apply(ctx, rules.SkipSuspend(s.claim.Term, s.env.Redact(lost.err().Error())))
		if err == nil {
			s.o.reportFailure(s.step, s.key, &s.entry, lost.err())
		}
		return err
	}
	if rules.OutlivesExpiry(&s.entry, s.o.records.Now()) {
		if err := s.o.askToReplace(ctx, s.key, &s.entry, lost); err != nil {
			return err
		}
	}
	err := s.apply(ctx, rules.LoseExpiring(s.claim.Term, lost.detail))
	if err == nil {
		s.o.report(eventLost, s.key, &s.entry)
	}
	return err
}

func (s *idleStep) suspend(ctx context.Context, saved bool) error {
	if err := s.apply(ctx, rules.BeginSuspend(s.claim.Term, saved)); err != nil {
		return err
	}
	suspension := rules.Suspension{Began: s.o.records.Now()}
	var err error
	if suspension.Stopped, err = s.o.remote.Suspend(ctx, s.env, &s.entry); err != nil {
		s.suspendUnsure = !providers.NoEffect(err)
		return err
	}
	if s.saveErr != nil {
		suspension.SaveFailure = new(s.o.describeFailure(&s.entry, s.saveErr))
		suspension.SaveFailure.OfSave = true
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	err = s.apply(ctx, rules.FinishSuspend(s.claim.Term, suspension))
	if suspension.Stopped {
		s.o.report(eventSuspended, s.key, &s.entry)
	}
	return err
}
