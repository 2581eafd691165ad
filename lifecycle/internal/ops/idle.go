package ops

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

const (
	// checkSaveEvery is how soon a save hears that a user has returned through another manager.
	checkSaveEvery = time.Second
	// suspendOvertime is how long a suspend may take after a save that used up its caller's time.
	suspendOvertime = time.Minute
)

var errSavePostponed = errors.New("it has unsaved work, and its save is backing off")

// idleStep is a suspend or an expiry in progress.
type idleStep struct {
	o     *Ops
	key   binding.Key
	env   *envs.Env
	step  rules.Step
	claim *records.Claim
	// forNextTurn means that a user is waiting. The save then waits out no back-off, and no suspend follows it.
	forNextTurn bool
	// requested means that the host asked for the suspend, so leases are drained first.
	requested bool

	record binding.Binding // as it was claimed
	entry  binding.Entry   // as it was last written
	save   rules.SaveResult
	// sighted is whether the provider has said that the sandbox is running, if it has been asked.
	sighted *bool
	// unstoppable means that the provider cannot suspend.
	unstoppable bool
	// saveErr is why the work is still unsaved, if it is.
	saveErr error
	// hostRefused means that the step ends with the error of the BeforeReplace hook, or the policy's.
	hostRefused bool
	// suspendUnsure means that a suspend may yet land, so the claim is left to lapse and keep users off meanwhile.
	suspendUnsure bool
}

// suspendOrExpire saves an idle sandbox, and then stops it or deletes it. If the save fails the sandbox is
// stopped all the same, with its files, and the step backs off.
func (o *Ops) suspendOrExpire(ctx context.Context, env *envs.Env, b binding.Binding, token binding.Token, step rules.Step) (Result, error) {
	s := o.newIdleStep(env, rules.Ref{Key: b.Key, Token: token}, step)
	switch result, err := s.run(ctx, b, rules.ClaimIdle(s.claim.Term, step, o.has)); {
	case result != Done:
		return result, err
	case s.save == rules.SavePostponed:
		return Waiting, s.saveErr
	case s.saveErr != nil:
		o.reportFailure(step, b.Key, &s.entry, s.saveErr)
		return Failed, s.saveErr
	case s.entry.State == binding.Deleting:
		return o.deleteSandbox(ctx, env, b.Key, s.entry)
	}
	return Done, nil
}

// endTurn clears away the sandbox of a turn that is over, so that the next turn can have its own. If the Save
// hook fails, it reports that instead, and leaves the sandbox for the next turn to use.
func (o *Ops) endTurn(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (saveFailed bool, err error) {
	if e.SaveFailed && e.Unsaved && !o.has.Save {
		return true, nil
	}
	s := o.newIdleStep(env, rules.Ref{Key: b.Key, Token: e.Token}, rules.StepExpire)
	s.forNextTurn = true
	switch result, err := s.run(ctx, b, rules.ClaimFinishedTurn(s.claim.Term, o.has)); {
	case result != Done:
		return false, err
	case s.save == rules.SaveHookFailed:
		o.reportFailure(rules.StepExpire, b.Key, &s.entry, s.saveErr)
		return true, nil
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
	if e == nil || o.tasks.Context().Err() != nil {
		return
	}
	if step := rules.DueStep(&b, e, o.records.Now()); step == rules.StepSuspend || step == rules.StepExpire {
		_, _ = o.takeEntryStep(o.tasks.Context(), b, *e, step) // a failure is on record for the sweep
	}
}

func (o *Ops) newIdleStep(env *envs.Env, ref rules.Ref, step rules.Step) *idleStep {
	return &idleStep{o: o, key: ref.Key, env: env, step: step, claim: o.records.NewClaim(ref)}
}

// run claims the sandbox by the given rule, takes the step, and puts a failure on record.
func (s *idleStep) run(ctx context.Context, b binding.Binding, rule rules.Rule) (Result, error) {
	taken, err := s.o.records.ApplyTo(ctx, b, rule)
	switch {
	case taken.Outcome == rules.Stale:
		return overtaken, nil
	case err == nil && taken.Outcome == rules.Unneeded:
		return Done, nil
	case err != nil && taken.Sent:
		_, _ = s.claim.Release(ctx) // in case the write landed
		fallthrough
	case err != nil:
		return Failed, err
	}
	s.record, s.entry = taken.Record, *taken.Record.Entry(s.claim.Token)
	claimed, stop := s.claim.Keep(ctx, s.record, checkSaveEvery)
	err = wait.WithCause(claimed, s.saveAndStop(claimed))
	stop()

	result := Done
	switch {
	case err != nil && s.claim.Gone():
		return overtaken, nil
	case err != nil && s.requested && ctx.Err() != nil:
		result = Failed // the host gave up, and nothing is wrong with the sandbox
	case err != nil:
		// The back-off is written while the claim still keeps other sweeps away.
		result = Failed
		if !s.hostRefused {
			result = classify(err)
		}
		_, err = s.o.putOff(ctx, s.step, s.key, &s.entry, result, errors.Join(err, s.saveErr))
	}
	if !s.claim.Gone() && !s.suspendUnsure {
		_, _ = s.claim.Release(ctx) // or it lapses
	}
	return result, err
}

// saveAndStop is the step itself. claimed ends if the claim is lost.
func (s *idleStep) saveAndStop(claimed context.Context) error {
	if s.requested {
		if err := s.drain(claimed); err != nil {
			return err
		}
	}
	switch lost, err := s.saveOrExamine(claimed); {
	case err != nil:
		return err
	case lost != nil:
		return s.recordLoss(claimed, lost)
	case s.step == rules.StepExpire && s.saveErr == nil:
		return s.apply(claimed, rules.Expire(s.claim.Term, s.save))
	case s.forNextTurn:
		return nil
	case s.saveErr != nil && errors.Is(claimed.Err(), context.DeadlineExceeded):
		ctx, cancel := s.o.detached(claimed, suspendOvertime)
		defer cancel()
		return s.suspend(ctx)
	}
	return s.suspend(claimed)
}

func (s *idleStep) apply(ctx context.Context, rule rules.Rule) error {
	if s.sighted != nil {
		rule = rules.AfterSighting(s.entry, *s.sighted, rule)
		s.sighted = nil
	}
	b, err := s.claim.Apply(ctx, rule)
	if e := b.Entry(s.claim.Token); err == nil && e != nil {
		s.record = b
		s.entry = *e
	}
	return err
}

// saveOrExamine saves the sandbox if that is called for, and otherwise checks it if it is to be suspended.
// A failed save after which the sandbox may be running is no error here, and is in s.save.
func (s *idleStep) saveOrExamine(claimed context.Context) (*loss, error) {
	switch unsaved := s.o.has.Save && rules.NeedsSave(&s.entry, s.step, s.o.records.Now()); {
	case unsaved && (s.forNextTurn || rules.SaveDue(&s.entry, s.o.records.Now())):
		return s.connectAndSave(claimed)
	case unsaved:
		s.save = rules.SavePostponed
		s.saveErr = errSavePostponed
	case s.step == rules.StepExpire:
		return nil, nil
	}
	seen, err := s.o.remote.Examine(claimed, s.env, &s.entry)
	if err == nil {
		s.sighted = new(!seen.NeedsWake())
		s.o.noteHalt(claimed, s.env, rules.Ref{Key: s.key, Token: s.entry.Token}, seen.Halt)
	}
	return lossIn(seen), err
}

func (s *idleStep) connectAndSave(claimed context.Context) (*loss, error) {
	ctx, cancel := s.o.bounded(claimed)
	defer cancel()
	conn, err := s.o.connect(ctx, s.env, s.record, s.entry)
	switch {
	case conn.state == confirmedLost:
		return conn.lost, nil
	case conn.state == beingDeleted:
		return nil, s.claim.MarkLost()
	case conn.state == maybeRunning && !s.forNextTurn && !remote.Throttled(err):
		s.save = rules.SaveUnreached
	case conn.state != connected:
		return nil, err
	default:
		if s.forNextTurn && s.entry.SaveFailed {
			ctx, cancel = context.WithTimeout(ctx, rules.WaitForFailedSave)
			defer cancel()
		}
		s.save, err = rules.Saved, s.callSaveHook(ctx, conn.handle)
		if err != nil {
			s.save = rules.SaveHookFailed
		} else if e := conn.record.Entry(s.entry.Token); e != nil {
			// the hook has just used it
			s.entry.Run = e.Run
			s.sighted = new(true)
		}
	}
	if err != nil && errors.Is(claimed.Err(), context.Canceled) {
		return nil, err
	}
	s.saveErr = err
	return nil, nil
}

func (s *idleStep) callSaveHook(ctx context.Context, handle *remote.Handle) error {
	defer handle.KeepAwake(ctx)()
	return s.o.cfg.Hooks.Save(ctx, Saving{
		Key:        s.key,
		Token:      s.entry.Token,
		Sandbox:    checkedSandbox{handle.Sandbox, s.claim.Check},
		Retained:   s.entry.State == binding.Retained,
		UsedAt:     s.entry.UsedAt,
		Precaution: !s.entry.Unsaved && !rules.Untouched(&s.entry),
	})
}

// recordLoss deals with a sandbox that turns out gone.
func (s *idleStep) recordLoss(ctx context.Context, lost *loss) error {
	s.save = rules.SaveUnneeded
	s.saveErr = nil
	if s.step == rules.StepSuspend {
		err := s.apply(ctx, rules.SkipSuspend(s.claim.Term, s.env.Redact(lost.err().Error())))
		if err == nil {
			s.o.reportFailure(s.step, s.key, &s.entry, lost.err())
		}
		return err
	}
	if !s.entry.Unsaved {
		return s.apply(ctx, rules.Expire(s.claim.Term, s.save))
	}
	if rules.OutlivesExpiry(&s.entry, s.o.records.Now()) {
		if err := s.o.askToReplace(ctx, s.key, &s.entry, lost); err != nil {
			s.hostRefused = true
			return err
		}
	}
	err := s.apply(ctx, rules.LoseExpiring(s.claim.Term, lost.detail))
	if err == nil {
		s.o.report(eventLost, s.key, &s.entry)
	}
	return err
}

func (s *idleStep) suspend(ctx context.Context) error {
	var failure rules.Failure
	if s.saveErr != nil {
		failure = s.o.describeFailure(&s.entry, s.saveErr)
	}
	if err := s.apply(ctx, rules.BeginSuspend(s.claim.Term, s.save, failure)); err != nil {
		return err
	}
	began := s.o.records.Now()
	stopped, err := s.o.remote.Suspend(ctx, s.env, &s.entry)
	if err != nil {
		s.suspendUnsure = !providers.NoEffect(err)
		return err
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	event := newEvent(eventSuspended, s.key, &s.entry)
	event.Reason = reasonFor(rules.StepSuspend, &s.entry)
	if s.requested {
		event.Reason = binding.ReasonSuspended
	}
	s.unstoppable = !stopped
	err = s.apply(ctx, rules.FinishSuspend(s.claim.Term, began, stopped, event.Reason))
	if stopped {
		s.o.cfg.Report(event)
	}
	return err
}
