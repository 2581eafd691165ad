package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

var errCannotSuspend = fmt.Errorf("the provider cannot suspend: %w", errors.ErrUnsupported)

// Suspend drains, saves and stops a session's current sandbox. It waits for any other operation on the record.
func (o *Ops) Suspend(ctx context.Context, key binding.Key) error {
	for tries := 1; ; tries++ {
		tidied, err := o.records.Apply(ctx, key, rules.OnlyTidy)
		if err != nil {
			return err
		}
		_, e, err := rules.Admit(&tidied.Record, rules.Request{ExistingOnly: true, Mode: rules.Upkeep}, o.records.Now())
		if e != nil {
			var result Result
			if result, err = o.suspendNow(ctx, tidied.Record, *e); result != overtaken {
				return err
			}
		}
		if err := cmp.Or(err, wait.Sleep(ctx, wait.BackOff(time.Millisecond, longestPoll, tries))); err != nil {
			return err
		}
	}
}

func (o *Ops) suspendNow(ctx context.Context, b binding.Binding, e binding.Entry) (Result, error) {
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return Failed, err
	}
	s := o.newIdleStep(env, rules.Ref{Key: b.Key, Token: e.Token}, rules.StepSuspend)
	s.requested = true
	result, err := s.run(ctx, b, rules.BeginDrain(s.claim.Term, o.cfg.DrainTimeout))
	switch {
	case result != Done:
		return result, err
	case s.saveErr != nil && s.save != rules.SavePostponed:
		o.reportFailure(rules.StepSuspend, b.Key, &s.entry, s.saveErr)
	case s.unstoppable:
		return Failed, errCannotSuspend
	}
	return Done, nil
}

// drain returns once no hold is on the sandbox. A live manager's leases end at the deadline, and a dead one's
// hold lapses.
func (s *idleStep) drain(ctx context.Context) error {
	for tries := 1; len(s.entry.Holds) > 0; tries++ {
		if err := wait.Sleep(ctx, wait.BackOff(2*time.Millisecond, longestPoll, tries)); err != nil {
			return err
		}
		if err := s.apply(ctx, rules.WhileClaimed(s.claim.Term)); err != nil {
			return err
		}
	}
	if s.o.has.CheckStep(s.step, &s.entry) != nil {
		s.save = rules.SavePostponed
		return s.apply(ctx, rules.LeaveSaveDue(s.claim.Term))
	}
	return nil
}
