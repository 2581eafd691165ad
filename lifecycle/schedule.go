package lifecycle

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Step is something that the library does to a sandbox or a record. Later releases may add steps.
type Step string

// The steps. A sweep takes all but the first two.
const (
	StepCreate  Step = "create"
	StepConnect Step = "connect" // reach an existing sandbox, and wake or replace it
	StepSuspend Step = "suspend" // save an idle sandbox, and stop it
	StepExpire  Step = "expire"  // save a sandbox that has reached its end, and delete it
	StepRecheck Step = "recheck" // look again at a sandbox that was taken for lost
	StepDelete  Step = "delete"  // finish a delete that is on record
	StepDiscard Step = "discard" // run the Discard hook
	StepTidy    Step = "tidy"    // read a record, and clear what has lapsed
)

// longestUnseen is the most that a record waits to be looked at, whatever it holds.
const longestUnseen = 30 * 24 * time.Hour

// nextStep returns the next step that an entry needs, and when. It is empty if there is none for now.
func nextStep(b *binding.Binding, e *binding.Entry, now time.Time) (Step, time.Time) {
	step, at := plannedStep(e, now)
	if step == "" {
		return "", time.Time{}
	}
	if claim := liveClaim(b, now); claim != nil && (step != StepDelete || claim.Purpose == purposeDestroy) {
		at = later(at, claim.ExpiresAt)
	}
	if step != StepDelete {
		at = later(at, e.GraceUntil)
	}
	return step, later(at, e.RetryAt)
}

func plannedStep(e *binding.Entry, now time.Time) (Step, time.Time) {
	held := len(e.Holds) > 0
	switch {
	case e.State == binding.Deleting && held:
		return StepDelete, e.DrainUntil.Add(maxSkew)
	case e.State == binding.Deleting:
		return StepDelete, e.ChangedAt
	case held || e.State == binding.Creating:
		return "", time.Time{}
	case turnOver(e):
		return StepExpire, e.UsedAt
	case e.State != binding.Retained:
		return stopThenEnd(e, after(e.UsedAt, e.SuspendAfter), after(e.UsedAt, e.DeleteAfter), now)
	case e.Reason == binding.ReasonMoving:
		return "", time.Time{}
	case e.Reason == binding.ReasonLost && !e.Parked:
		return StepRecheck, e.ChangedAt.Add(recheckLostAfter)
	case e.Reason == binding.ReasonLost:
		return StepRecheck, e.RetainUntil
	}
	return stopThenEnd(e, e.ChangedAt, e.RetainUntil, now)
}

// stopThenEnd orders an entry's two deadlines, either of which may be zero for never. Once the end has
// come it goes first, so that a suspend which keeps failing cannot put it off.
func stopThenEnd(e *binding.Entry, stopAt, endAt, now time.Time) (Step, time.Time) {
	switch {
	case !e.Parked && !stopAt.IsZero() && (endAt.IsZero() || stopAt.Before(endAt) && now.Before(endAt)):
		return StepSuspend, stopAt
	case !endAt.IsZero():
		return StepExpire, endAt
	}
	return "", time.Time{}
}

// after returns start plus d, or the zero time for the zero duration, which means never.
func after(start time.Time, d time.Duration) time.Time {
	if d == 0 {
		return time.Time{}
	}
	return start.Add(d)
}

// dueAt returns when a sweep should next look at a record.
func dueAt(b *binding.Binding, now time.Time) time.Time {
	due := earlier(now.Add(longestUnseen), b.EndedUntil)
	if b.Claim != nil {
		due = earlier(due, b.Claim.ExpiresAt)
	}
	if b.Discard != nil {
		due = earlier(due, now.Add(time.Minute))
	}
	if len(b.Entries) == 0 && unreplaced(b) {
		due = earlier(due, later(now, b.LastLoss.At.Add(keepNoticeFor)))
	}
	for i := range b.Entries {
		_, at := nextStep(b, &b.Entries[i], now)
		due = earlier(due, at)
		for _, h := range b.Entries[i].Holds {
			due = earlier(due, h.ExpiresAt.Add(maxSkew))
		}
	}
	return due.Add(time.Millisecond - 1).Truncate(time.Millisecond)
}
