package rules

import (
	"reflect"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Tidy runs before every rule. It takes off the record the holds that their owner has released, and
// recovers it from managers that died or froze.
func Tidy(b *binding.Binding, now time.Time, released func(Term) bool) {
	b.Claim = LiveClaim(b, now)
	if claimIs(b, binding.ClaimTurn) && released(Term{ID: b.Claim.ID, Owner: b.Claim.Owner}) {
		b.Claim = nil
	}
	for i := range b.Entries {
		e := &b.Entries[i]
		tidyHolds(e, now, released)
		// Nobody knows how far an interrupted creation got, so it is never finished by another manager.
		if e.State == binding.Creating && (b.Claim == nil || b.Claim.Token != e.Token) {
			markDeleting(e, binding.ReasonAbandoned, now, now)
		}
		if e.Pool != nil {
			tidyPooled(e, now)
		}
		if countsRuns(e) || e.Meter.Run != nil {
			tidyRun(b, e, now)
		}
	}
	restoreMoveSource(b, now)
}

func tidyHolds(e *binding.Entry, now time.Time, released func(Term) bool) {
	noteHolds(e)
	// Unlike the end of a lease, the end of a keep-awake does not restart the idle time.
	if e.KeepAwake != nil && (!now.Before(e.KeepAwake.Until) || e.State != binding.Ready) {
		e.KeepAwake = nil
	}
	isLapsed := func(h binding.Hold) bool { return HoldLapsed(h, now) }
	for _, h := range e.Holds {
		if h.Kind == binding.HoldExclusive && isLapsed(h) {
			e.Turns.Cut = true
		}
	}
	removeHolds(e, now, func(h binding.Hold) bool {
		return released(Term{ID: h.ID, Owner: h.Owner, Token: e.Token})
	})
	if slices.ContainsFunc(e.Holds, isLapsed) {
		removeHolds(e, now, isLapsed)
		e.Delays.GraceUntil = now.Add(lapseGrace)
	}
}

// NeedsTidy reports whether [Tidy] could find anything to do on a session's record.
func NeedsTidy(b *binding.Binding) bool {
	return b.Claim != nil || anyEntry(b, func(e *binding.Entry) bool {
		isUnfinished := e.State == binding.Creating || e.Reason == binding.ReasonMoving
		isLeftByFailedWake := isKnownStopped(e) && e.Meter.Run != nil || e.Slots.Tenant.Pending
		return IsHeld(e) || isUnfinished || isLeftByFailedWake
	})
}

// Finalize runs after every rule that changed the record. It clears what the change has made obsolete, and sets
// DueAt. It reports whether the record is still worth keeping.
func Finalize(b *binding.Binding, now time.Time) (keep bool) {
	restoreMoveSource(b, now)
	isDeleting := func(e *binding.Entry) bool { return e.State == binding.Deleting }
	if claimIs(b, binding.ClaimDestroy) && !anyEntry(b, isDeleting) {
		b.Claim = nil
	}
	if !now.Before(b.EndedUntil) {
		b.EndedUntil = time.Time{}
	}
	if len(b.Entries) == 0 && b.LastLoss != nil && !now.Before(b.LastLoss.At.Add(keepLossFor)) {
		b.LastLoss = nil
	}
	b.DueAt = dueAt(b, now)
	return !IsDormant(b) || b.Erasure != nil || now.Before(historyExpiry(b))
}

// Equal reports whether a record is the same as another, which it is a clone of.
func Equal(a, b *binding.Binding) bool {
	// Most writes add or drop a hold, which is quick to see.
	sameHolds := func(a, b binding.Entry) bool { return slices.Equal(a.Holds, b.Holds) }
	return slices.EqualFunc(a.Entries, b.Entries, sameHolds) && reflect.DeepEqual(a, b)
}

// OnlyTidy is the rule that changes nothing, so that the record is written only if [Tidy] changed it.
func OnlyTidy(*binding.Binding, time.Time) (Outcome, error) { return Done, nil }

// Reschedule forces a write of a record that is due, which moves its due time or removes it.
func Reschedule(b *binding.Binding, now time.Time) (Outcome, error) {
	if b.DueAt.After(now) {
		return Unneeded, nil
	}
	b.DueAt = time.Time{}
	return Done, nil
}
