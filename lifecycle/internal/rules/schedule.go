package rules

import (
	"fmt"
	"hash/crc32"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
)

// Step is lifecycle.Step.
type Step string

// The steps.
const (
	StepCreate    Step = "create"
	StepConnect   Step = "connect"
	StepSuspend   Step = "suspend"
	StepExpire    Step = "expire"
	StepRecheck   Step = "recheck"
	StepMeter     Step = "meter"
	StepKeepAlive Step = "keep-alive"
	StepUsage     Step = "usage"
	StepDelete    Step = "delete"
	StepDiscard   Step = "discard"
	StepErase     Step = "erase"
	StepTidy      Step = "tidy"
)

// longestUnseen is the most that a record waits to be looked at, whatever it holds.
const longestUnseen = 30 * day

// NextStep returns the next step that an entry needs, and when. It is empty if there is none for now.
func NextStep(b *binding.Binding, e *binding.Entry, now time.Time) (Step, time.Time) {
	step, at := plannedStep(e, now)
	if check := checkAt(e); !check.IsZero() && (step == "" || check.Before(at) && now.Before(at)) {
		step, at = StepMeter, check
	}
	if step == "" {
		return "", time.Time{}
	}
	if claim := LiveClaim(b, now); claim != nil && !turnElsewhere(b, e) && (step != StepDelete || claim.Purpose == purposeDestroy) {
		at = Later(at, claim.ExpiresAt)
	}
	if step != StepDelete {
		at = Later(at, e.GraceUntil)
	}
	return step, Later(at, e.RetryAt)
}

// DueStep returns the step that an entry needs now, if any.
func DueStep(b *binding.Binding, e *binding.Entry, now time.Time) Step {
	if step, at := NextStep(b, e, now); !at.After(now) {
		return step
	}
	return ""
}

func plannedStep(e *binding.Entry, now time.Time) (Step, time.Time) {
	held := inUse(e)
	switch {
	case e.State == binding.Deleting && held:
		return StepDelete, e.DrainUntil.Add(MaxSkew)
	case e.State == binding.Deleting:
		return StepDelete, e.ChangedAt
	case held && !e.KeptAliveAt.IsZero() && e.IdleTimeout > 0 && e.KeptAliveAt.Add(e.IdleTimeout/4).Before(AwakeUntil(e)):
		return StepKeepAlive, e.KeptAliveAt.Add(e.IdleTimeout / 4)
	case held || e.State == binding.Creating:
		return "", time.Time{}
	case TurnOver(e):
		return StepExpire, Later(e.UsedAt, lapsedTurnEnd(e))
	case e.State == binding.Retained && e.PerTurn && e.Reason == binding.ReasonSuperseded && now.Before(lapsedTurnEnd(e)):
		return suspendThenExpire(e, lapsedTurnEnd(e), e.RetainUntil, now)
	case e.State != binding.Retained:
		return suspendThenExpire(e, after(e.UsedAt, e.SuspendAfter), after(e.UsedAt, e.DeleteAfter), now)
	case e.Reason == binding.ReasonMoving:
		return "", time.Time{}
	case e.Reason == binding.ReasonLost && !rechecked(e):
		return StepRecheck, e.ChangedAt.Add(recheckLostAfter)
	case e.Reason == binding.ReasonLost:
		return StepRecheck, e.RetainUntil
	}
	return suspendThenExpire(e, e.ChangedAt, e.RetainUntil, now)
}

// suspendThenExpire orders an entry's two deadlines, either of which may be zero for never. Once the end
// has come it goes first, so that a suspend which keeps failing cannot put it off.
func suspendThenExpire(e *binding.Entry, stopAt, endAt, now time.Time) (Step, time.Time) {
	if !endAt.IsZero() {
		endAt = Later(endAt, e.ReprievedUntil)
	}
	switch {
	case awaitsSuspend(e) && !stopAt.IsZero() && (endAt.IsZero() || stopAt.Before(endAt) && now.Before(endAt)):
		return StepSuspend, stopAt
	case !endAt.IsZero():
		return StepExpire, endAt
	}
	return "", time.Time{}
}

// Parked means that the first visit after an entry's last use is done. These say what that visit is.

// awaitsSuspend is also true of a Suspended entry that may have been woken, or whose save failed.
func awaitsSuspend(e *binding.Entry) bool { return !e.Parked }
func rechecked(e *binding.Entry) bool     { return e.Parked }

// dueAt returns when a sweep should next look at a record.
func dueAt(b *binding.Binding, now time.Time) time.Time {
	due := earlier(now.Add(longestUnseen), b.EndedUntil)
	if end := notesEnd(b); Dormant(b) && end.After(now) {
		due = end
	}
	if b.Erasure != nil && b.Discard == nil {
		due = earlier(due, b.Erasure.DueAt)
	}
	if b.Claim != nil {
		due = earlier(due, b.Claim.ExpiresAt)
	}
	if b.Discard != nil {
		due = earlier(due, now.Add(time.Minute))
	}
	due = earlier(due, usageDueAt(b, now))
	if len(b.Entries) == 0 && Unreplaced(b) {
		due = earlier(due, Later(now, b.LastLoss.At.Add(keepNoticeFor)))
	}
	for i := range b.Entries {
		_, at := NextStep(b, &b.Entries[i], now)
		due = earlier(due, at)
		for _, h := range b.Entries[i].Holds {
			due = earlier(due, h.ExpiresAt.Add(MaxSkew))
		}
	}
	return due.Add(time.Millisecond - 1).Truncate(time.Millisecond)
}

// ReserveStep puts off a step that is due, so that other sweeps leave it. That is enough for the steps
// that are safe to repeat. If it meets its own edit it is Stale, and the step waits one term.
func ReserveStep(token binding.Token, step Step) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || DueStep(b, e, now) != step {
			return Stale, nil
		}
		e.RetryAt = now.Add(TermLength)
		return Done, nil
	}
}

// Failure is why a step failed.
type Failure struct {
	Text       string        // fit for a record
	RetryAfter time.Duration // what the provider asked for
}

// RecordFailure puts off the step that failed, so that it starves no other.
func RecordFailure(token binding.Token, step Step, f Failure) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || (e.State == binding.Deleting) != (step == StepDelete) {
			return Unneeded, nil
		}
		e.RetryAt = backOff(e, f, time.Hour, now)
		return Done, nil
	}
}

// backOff counts a failure, and returns the time of the next try.
func backOff(e *binding.Entry, f Failure, limit time.Duration, now time.Time) time.Time {
	e.Attempts++
	e.LastError = f.Text
	pause := wait.BackOff(30*time.Second, limit, e.Attempts)
	// Sandboxes that failed together spread out. The first pauses are too short for that to matter.
	if e.Attempts > 2 {
		share := crc32.ChecksumIEEE(fmt.Append(nil, e.Token, e.Attempts)) % 1000
		pause -= (pause / 10_000 * time.Duration(share)).Truncate(time.Millisecond)
	}
	return now.Add(max(min(f.RetryAfter, time.Hour), pause))
}

// Postpone puts off a step that a rate limit refused. That is no failure.
func Postpone(token binding.Token, step Step, retryAfter time.Duration) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || (e.State == binding.Deleting) != (step == StepDelete) {
			return Unneeded, nil
		}
		e.RetryAt = now.Add(min(retryAfter, time.Hour))
		return Done, nil
	}
}

func clearFailure(e *binding.Entry) {
	e.Attempts = 0
	e.RetryAt = time.Time{}
	e.SaveRetryAt = time.Time{}
	e.LastError = ""
}
