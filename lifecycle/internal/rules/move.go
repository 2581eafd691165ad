package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Move is the start of a move, a rebuild or a rewind.
type Move struct {
	Source binding.Token // empty for a rewind of a session that has no sandbox
	Entry  binding.Entry // the new sandbox
	// InheritPolicy gives it the source's policy, because its environment sets none.
	InheritPolicy bool
	Hooks         Hooks
	DrainTimeout  time.Duration
}

// BeginMove sets the current sandbox aside to be drained, and puts the creation of its successor on record.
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
		if err := checkCanCreate(b, now); err != nil {
			return Refused, err
		}
		inherited := m.Entry.Slots.Tenant
		if IsConfirmed(inherited) && (source == nil || source.Slots.Tenant != inherited) {
			return Stale, nil
		}
		successor := m.Entry
		if source != nil {
			m.inherit(&successor, source)
			retain(source, binding.ReasonMoving, 0, now)
			// No write may follow the copy, so every holder must have had a renewal in which to learn of it.
			source.Removal.DrainUntil = now.Add(max(m.DrainTimeout, RenewEvery))
		}
		addCreating(b, successor, binding.ReasonMoved, binding.RunForMaintenance, now)
		takeClaim(b, claim, binding.ClaimMove, now)
		return Done, nil
	}
}

// inherit gives the new sandbox the source's guards and policy, in case this manager lacks them.
func (m Move) inherit(successor, source *binding.Entry) {
	successor.Guards = binding.Guards{
		Save:    source.Guards.Save,
		Replace: source.Guards.Replace,
		Usage:   source.Guards.Usage || successor.Guards.Usage,
	}
	if m.InheritPolicy {
		successor.Policy = source.Policy
	}
}

// FinishMove makes the new sandbox ready. The source is deleted if its files were copied, and else retained.
func FinishMove(claim Term, p Prepared, copied bool) Rule {
	return finishReplacement(claim, p, func(b *binding.Binding, e, source *binding.Entry, now time.Time) {
		switch {
		case source == nil:
		case copied:
			e.Turns.PendingOrigin = source.Turns.PendingOrigin
			notePredecessor(b, source, binding.ReasonMoved, now)
			markDeleting(source, binding.ReasonMoved, now, now)
		default:
			notePredecessor(b, source, binding.ReasonRebuilt, now)
			retainSource(source, binding.ReasonSuperseded, now)
		}
	})
}

// FinishRewind makes the new sandbox ready, and retains the source. What an earlier rewind or its undoing
// retained expires, so that rewinds cannot fill the record.
func FinishRewind(claim Term, p Prepared) Rule {
	return finishReplacement(claim, p, func(b *binding.Binding, e, source *binding.Entry, now time.Time) {
		for i := range b.Entries {
			if old := &b.Entries[i]; leftByRewind(old) {
				retain(old, binding.ReasonSuperseded, 0, now)
				old.Retention.Until = now
			}
		}
		if source == nil {
			noteSuccessor(b, e.Token, binding.ReasonRewound, now)
			return
		}
		notePredecessor(b, source, binding.ReasonRewound, now)
		retainSource(source, binding.ReasonRewound, now)
	})
}

// finishReplacement makes the new sandbox ready, and has dispose deal with the source, which may be nil.
func finishReplacement(
	claim Term,
	p Prepared,
	dispose func(b *binding.Binding, e, source *binding.Entry, now time.Time),
) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil {
			return outcomeOfEndedCreation(b, claim), nil
		}
		makeReady(b, e, p, now)
		source := MoveSource(b)
		if source != nil {
			markReplaced(source, now)
		}
		takeOverSlot(b, e, now)
		dispose(b, e, source, now)
		return Done, nil
	}
}

// retainSource keeps the source for a full idle lifetime, and lets it be opened again.
func retainSource(source *binding.Entry, reason binding.Reason, now time.Time) {
	retain(source, reason, source.Policy.DeleteAfter, now)
	source.Removal.DrainUntil = time.Time{}
}

// leftByRewind reports whether an entry is retained because of a rewind or its undoing.
func leftByRewind(e *binding.Entry) bool {
	return e.State == binding.Retained && (e.Reason == binding.ReasonRewound || e.Reason == binding.ReasonUndone)
}

// MoveSource returns the entry that an unfinished move began from, if there is one.
func MoveSource(b *binding.Binding) *binding.Entry {
	return findEntry(b, func(e *binding.Entry) bool {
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
	return Later(e.Delays.GraceUntil, now)
}
