package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Move is the start of a move, a rebuild or a rewind.
type Move struct {
	Source       binding.Token // empty for a rewind of a session that has no sandbox
	Entry        binding.Entry // the new sandbox
	Policy       Policy        // of the new sandbox's environment
	Hooks        Hooks
	DrainTimeout time.Duration
}

// BeginMove sets the current sandbox aside to be drained, and puts a try at its successor on record.
func BeginMove(claim Term, m Move) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if b.Entry(claim.Token) != nil {
			return Done, nil
		}
		need, source, err := Admit(b, Request{ExistingOnly: m.Source != "", Mode: Upkeep}, now)
		switch {
		case err != nil:
			return Refused, err
		case need == NeedWait, source == nil && m.Hooks.MustDiscard(b):
			return Stale, nil
		case source != nil && source.Token != m.Source:
			return Refused, ErrBindingChanged
		}
		if err := checkRoom(b, now); err != nil {
			return Refused, err
		}
		if inherited := SlotsOf(&m.Entry)[TenantCap]; inherited.Confirmed() && (source == nil || SlotsOf(source)[TenantCap] != inherited) {
			return Stale, nil
		}
		if source == nil {
			addCreating(b, m.Entry, binding.ReasonMoved, ForMaintenance, now)
			takeClaim(b, claim, purposeMove, now)
			return Done, nil
		}
		// The new sandbox inherits the guards and the policy, in case this manager lacks them.
		e := m.Entry
		e.GuardSave = source.GuardSave
		e.GuardReplace = source.GuardReplace
		e.GuardUsage = e.GuardUsage || source.GuardUsage
		if m.Policy == (Policy{}) {
			e.SuspendAfter = source.SuspendAfter
			e.DeleteAfter = source.DeleteAfter
			e.FailOnLoss = source.FailOnLoss
		}
		retain(source, binding.ReasonMoving, 0, now)
		// No write may follow the copy, so every holder must have had time to hear of it.
		source.DrainUntil = now.Add(max(m.DrainTimeout, RenewEvery))
		addCreating(b, e, binding.ReasonMoved, ForMaintenance, now)
		takeClaim(b, claim, purposeMove, now)
		return Done, nil
	}
}

// FinishMove makes the new sandbox ready. The source is deleted if its files were copied, and else retained.
func FinishMove(claim Term, p Prepared, copied bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e, outcome := makeReady(b, claim, p, now)
		if e != nil {
			leaveSource(b, e, now)
		}
		switch source := MoveSource(b); {
		case e == nil || source == nil:
		case copied:
			e.UntoldOrigin = source.UntoldOrigin
			notePredecessor(b, source, binding.ReasonMoved, now)
			markDeleting(source, binding.ReasonMoved, now, now)
		default:
			notePredecessor(b, source, binding.ReasonRebuilt, now)
			retain(source, binding.ReasonSuperseded, source.DeleteAfter, now)
			source.DrainUntil = time.Time{}
		}
		return outcome, nil
	}
}

// FinishRewind makes the new sandbox ready, and retains the source. What an earlier rewind or its undoing
// retained expires, so that rewinds cannot fill the record.
func FinishRewind(claim Term, p Prepared) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e, outcome := makeReady(b, claim, p, now)
		if e == nil {
			return outcome, nil
		}
		leaveSource(b, e, now)
		for i := range b.Entries {
			if earlier := &b.Entries[i]; leftByRewind(earlier) {
				retain(earlier, binding.ReasonSuperseded, 0, now)
				earlier.RetainUntil = now
			}
		}
		if source := MoveSource(b); source != nil {
			notePredecessor(b, source, binding.ReasonRewound, now)
			retain(source, binding.ReasonRewound, source.DeleteAfter, now)
			source.DrainUntil = time.Time{}
		} else {
			noteSuccessor(b, e.Token, binding.ReasonRewound, now)
		}
		return outcome, nil
	}
}

// leaveSource has what is left of the source's run count as maintenance.
func leaveSource(b *binding.Binding, successor *binding.Entry, now time.Time) {
	if source := MoveSource(b); source != nil {
		markReplaced(source, now)
	}
	takeOverSlot(b, successor, now)
}

// leftByRewind reports whether an entry is retained because of a rewind or its undoing.
func leftByRewind(e *binding.Entry) bool {
	return e.State == binding.Retained && (e.Reason == binding.ReasonRewound || e.Reason == binding.ReasonUndone)
}

// MoveSource returns the entry that an unfinished move began from, if there is one.
func MoveSource(b *binding.Binding) *binding.Entry {
	return findEntry(b, func(e binding.Entry) bool {
		return e.State == binding.Retained && e.Reason == binding.ReasonMoving
	})
}

// restoreMoveSource undoes a move whose new sandbox will never be ready.
func restoreMoveSource(b *binding.Binding, now time.Time) {
	if source := MoveSource(b); source != nil && b.Current() == nil {
		makeCurrent(source, binding.ReasonReinstated, now)
	}
}

// WritesEndBy returns when a drained sandbox can last be written to. A holder that was cut off from the
// store ends its leases as soon as it is back.
func WritesEndBy(e *binding.Entry, now time.Time) time.Time {
	if slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return HoldLapsed(h, now) }) {
		return now.Add(lapseGrace)
	}
	return Later(e.GraceUntil, now)
}
