package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Step is something that the library does to a sandbox or a record. Package lifecycle describes each.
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

// maxSweepGap is the longest that a record waits to be looked at, unless it is dormant.
const maxSweepGap = 30 * day

// NextStep returns the next step that an entry needs, and when. It is empty if there is none for now.
func NextStep(b *binding.Binding, e *binding.Entry, now time.Time) (Step, time.Time) {
	step, at := plannedStep(e, now)
	if meter := meterAt(e); !meter.IsZero() {
		comesFirst := meter.Before(at) && now.Before(at)
		if step == "" || comesFirst {
			step, at = StepMeter, meter
		}
	}
	if step == "" {
		return "", time.Time{}
	}
	if claim := LiveClaim(b, now); claim != nil && claimDelaysStep(b, e, step) {
		at = Later(at, claim.ExpiresAt)
	}
	if step != StepDelete {
		at = Later(at, e.Delays.GraceUntil)
	}
	return step, Later(at, stepNotBefore(e))
}

// claimDelaysStep reports whether an entry's step waits for the record's claim.
func claimDelaysStep(b *binding.Binding, e *binding.Entry, step Step) bool {
	if step == StepDelete {
		return claimIs(b, binding.ClaimDestroy)
	}
	return !turnElsewhere(b, e)
}

// DueStep returns the step that an entry needs now, if any.
func DueStep(b *binding.Binding, e *binding.Entry, now time.Time) Step {
	if step, at := NextStep(b, e, now); !at.After(now) {
		return step
	}
	return ""
}

// DueRecordSteps returns the steps that a record needs now, other than those of its entries.
func DueRecordSteps(b *binding.Binding, now time.Time) []Step {
	var steps []Step
	if b.Discard != nil {
		steps = append(steps, StepDiscard)
	}
	if EraseDue(b, now) {
		steps = append(steps, StepErase)
	}
	if len(DueReports(b, now)) > 0 {
		steps = append(steps, StepUsage)
	}
	return steps
}

// plannedStep returns an entry's next step as its state alone would have it.
func plannedStep(e *binding.Entry, now time.Time) (Step, time.Time) {
	switch {
	case e.State == binding.Deleting && inUse(e):
		return StepDelete, e.Removal.DrainUntil.Add(MaxSkew)
	case e.State == binding.Deleting:
		return StepDelete, e.ChangedAt
	case inUse(e) && !keepAliveAt(e).IsZero():
		return StepKeepAlive, keepAliveAt(e)
	case inUse(e) || e.State == binding.Creating:
		return "", time.Time{}
	case e.State == binding.Retained:
		return plannedStepWhileRetained(e, now)
	case turnIsOver(e):
		return StepExpire, Later(e.UsedAt, lapsedTurnEnd(e))
	case e.Pool != nil:
		return StepExpire, e.Pool.ExpiresAt
	}
	return suspendThenExpire(e, after(e.UsedAt, e.Policy.SuspendAfter), idleExpiry(e), now)
}

func plannedStepWhileRetained(e *binding.Entry, now time.Time) (Step, time.Time) {
	switch {
	case e.Reason == binding.ReasonMoving:
		return "", time.Time{}
	case e.Reason == binding.ReasonLost && !e.Retention.Rechecked:
		return StepRecheck, e.ChangedAt.Add(recheckLostAfter)
	case e.Reason == binding.ReasonLost:
		return StepRecheck, e.Retention.Until
	case e.Reason == binding.ReasonSuperseded && e.Turns.Single && now.Before(lapsedTurnEnd(e)):
		return suspendThenExpire(e, lapsedTurnEnd(e), e.Retention.Until, now) // Its turn may still be at work.
	}
	return suspendThenExpire(e, e.ChangedAt, e.Retention.Until, now)
}

// idleExpiry returns when a current sandbox expires unless it is used, or zero for never.
func idleExpiry(e *binding.Entry) time.Time { return after(e.UsedAt, e.Policy.DeleteAfter) }

// suspendThenExpire orders an entry's two deadlines, either of which may be zero for never. Once the expiry
// is due it goes first, so that a suspend which keeps failing cannot put it off.
func suspendThenExpire(e *binding.Entry, suspendAt, expireAt, now time.Time) (Step, time.Time) {
	needsSuspend := awaitsSuspend(e) && !suspendAt.IsZero()
	if expireAt.IsZero() {
		if needsSuspend {
			return StepSuspend, suspendAt
		}
		return "", time.Time{}
	}
	expireAt = Later(expireAt, e.Delays.ExpiryUntil)
	if needsSuspend && suspendAt.Before(expireAt) && now.Before(expireAt) {
		return StepSuspend, suspendAt
	}
	return StepExpire, expireAt
}

// awaitsSuspend reports whether a sandbox will need a suspend once it is idle. That is also true of a Suspended
// one that may have been woken, or whose save failed. One that is being handed over must stay running.
func awaitsSuspend(e *binding.Entry) bool { return !e.Power.StopConfirmed && handedTo(e) == "" }

// dueAt returns when a sweep should next look at a record.
func dueAt(b *binding.Binding, now time.Time) time.Time {
	due := earlier(now.Add(maxSweepGap), b.EndedUntil)
	if end := historyExpiry(b); IsDormant(b) && end.After(now) {
		due = end
	}
	if b.Claim != nil {
		due = earlier(due, b.Claim.ExpiresAt)
	}
	if b.Discard != nil {
		due = earlier(due, now.Add(time.Minute))
	} else if b.Erasure != nil {
		due = earlier(due, b.Erasure.DueAt)
	}
	due = earlier(due, usageDueAt(b, now))
	if len(b.Entries) == 0 && HasUnreplacedLoss(b) {
		due = earlier(due, Later(now, b.LastLoss.At.Add(keepLossFor)))
	}
	for i := range b.Entries {
		due = earlier(due, entryDueAt(b, &b.Entries[i], now))
	}
	return due.Add(time.Millisecond - 1).Truncate(time.Millisecond)
}

// entryDueAt returns when an entry next needs a step or a tidy, or zero.
func entryDueAt(b *binding.Binding, e *binding.Entry, now time.Time) time.Time {
	_, due := NextStep(b, e, now)
	for _, h := range e.Holds {
		due = earlier(due, h.ExpiresAt.Add(MaxSkew))
	}
	if e.KeepAwake != nil {
		due = earlier(due, e.KeepAwake.Until.Add(MaxSkew))
	}
	return due
}
