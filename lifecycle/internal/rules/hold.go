package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Use is the start of a manager's use of an existing sandbox.
type Use struct {
	Request Request
	Hooks   Hooks
	// Policy, unless it is nil, replaces the entry's. PerTurn then says whether the sandbox may go on being
	// for a single turn.
	Policy  *binding.Policy
	PerTurn bool
	// AfterFailedSave lets it have the sandbox of a turn that is over, since that has the only copy of the work.
	AfterFailedSave bool
	// Slots are those that it needs: confirmed ones that the entry had, or pending ones to add.
	Slots binding.Slots
}

// AddHold puts a hold on the sandbox that a request is for, or renews it, and records the use. An exclusive
// request takes its claim first, and is Waiting, with no hold, while others hold the sandbox.
func AddHold(hold Term, use Use) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		need, e, err := Admit(b, use.Request, now)
		if err != nil {
			return Refused, err
		}
		if e == nil || e.Token != hold.Token || need == NeedEndTurn && !use.AfterFailedSave {
			return Stale, nil
		}
		if hold.Mode == Exclusive {
			if outcome, err := takeTurn(b, e, hold, use.Request, now); outcome != Done {
				return outcome, err
			}
		}
		if outcome, err := accountForUse(b, e, hold, use, now); outcome != Done {
			return outcome, err
		}
		if hold.Mode.IsTurn() && !now.Before(lapsedTurnEnd(e)) {
			e.Delays.GraceUntil = time.Time{}
		}
		// This is noted before the wake, since a turn that comes during the wake may find the sandbox running.
		if wakesBeforeTurn(e, hold.Mode, now) {
			notePendingWake(e)
		}
		e.Save.Failed = use.AfterFailedSave || e.Save.Failed && e.Save.Needed
		if err := putHold(b, e, hold, now); err != nil {
			return Refused, err
		}
		if use.Policy != nil {
			e.Policy = *use.Policy
			e.Turns.Single = e.Turns.Single && use.PerTurn
		}
		clearFailure(e)
		return Done, nil
	}
}

// takeTurn takes the claim of an exclusive request, and says whether its hold must wait.
func takeTurn(b *binding.Binding, e *binding.Entry, hold Term, req Request, now time.Time) (Outcome, error) {
	if turnMustWait(b, hold) {
		if req.FailIfBusy {
			return Refused, ErrOtherTurn
		}
		claimTurn(b, req.Turn, e.Token, now)
		return Waiting, nil
	}
	// Another sandbox's save is not cut short for a claim that the turn can do without.
	savingAnother := claimIs(b, binding.ClaimSave) && b.Claim.Token != e.Token
	if !savingAnother {
		claimTurn(b, req.Turn, e.Token, now)
	}
	return Done, nil
}

// accountForUse gives an entry the slots, the guards and the run that a new hold needs.
func accountForUse(b *binding.Binding, e *binding.Entry, hold Term, use Use, now time.Time) (Outcome, error) {
	if !inUserRun(e, now) {
		if err := checkRunsWaiting(b, maxRunsForUser); err != nil {
			return Refused, err
		}
	}
	if hasLostAny(e, use.Slots) {
		return Stale, nil
	}
	addSlots(e, use.Slots)
	use.Hooks.addGuards(e)
	if hold.Mode == Upkeep || AnyPending(e.Slots) {
		// No user's run starts yet. But one that may have stopped is cut now, before the hold makes it look alive.
		if run := e.Meter.Run; run != nil {
			repurposeRun(b, e, currentPurpose(run), now)
		}
		return Done, nil
	}
	isFirstRun := e.Meter.Run == nil && e.Meter.LastEnd.IsZero()
	startUserRun(b, e, now)
	if isFirstRun && MustBeRunning(e, now) && !e.Power.StopConfirmed {
		noteRunning(e, now)
	}
	return Done, nil
}

// RenewHold extends a hold, and its turn's claim if it is exclusive. had is the sandbox's slots when the hold was
// last written. A hold that has lapsed is put back if that is safe. A refusal is the reason why its leases must end.
func RenewHold(hold, turn Term, had binding.Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(hold.Token)
		drainUntil, cause := Drain(b, e)
		if e == nil {
			return Refused, cause
		}
		draining := !drainUntil.IsZero()
		if draining && (!now.Before(drainUntil) || !HasHold(e, hold.ID)) {
			return Refused, cause
		}
		if !HasHold(e, hold.ID) {
			return restoreHold(b, e, hold, had, now)
		}
		// A turn whose claim was overridden goes on with its hold alone, and takes the claim back once it is free.
		claimIsFree := b.Claim == nil && !draining
		if turn.ID != "" && (HasClaim(b, turn) || claimIsFree) {
			claimTurn(b, turn, e.Token, now)
		}
		return Done, putHold(b, e, hold, now)
	}
}

// restoreHold puts back a hold that lapsed, unless its sandbox was suspended, lost a slot, or may have gone to
// another turn meanwhile.
func restoreHold(b *binding.Binding, e *binding.Entry, hold Term, had binding.Slots, now time.Time) (Outcome, error) {
	suspended := e.State == binding.Suspended || claimedFor(b, binding.ClaimSuspend, e.Token)
	overtaken := hold.Mode == Exclusive || blockedByTurn(b, Request{Mode: hold.Mode, Token: e.Token}, now)
	if suspended || overtaken || lacksConfirmedSlot(e, had) {
		return Refused, ErrLeaseExpired
	}
	if err := putHold(b, e, hold, now); err != nil {
		return Refused, err
	}
	e.Delays.GraceUntil = time.Time{}
	return Done, nil
}

// putHold adds or renews a hold, and overrides a save that is under way.
func putHold(b *binding.Binding, e *binding.Entry, hold Term, now time.Time) error {
	i := slices.IndexFunc(e.Holds, func(h binding.Hold) bool { return h.ID == hold.ID })
	if i < 0 {
		if len(e.Holds) == binding.MaxHolds {
			return fmt.Errorf("%w: %d managers hold its sandbox already", ErrBusy, len(e.Holds))
		}
		i = len(e.Holds)
		e.Holds = append(e.Holds, binding.Hold{ID: hold.ID, Owner: hold.Owner, Kind: holdKinds[hold.Mode]})
	}
	e.Holds[i].ExpiresAt = now.Add(TermLength)
	if hold.Mode.IsTurn() {
		e.Turns.LastAt = now
	}
	noteHolds(e)
	if !inUse(e) {
		return nil
	}
	e.UsedAt = now
	e.Delays.ExpiryUntil = time.Time{}
	if hold.Mode != Prewarm {
		e.Save.Needed = true
	}
	if e.State != binding.Suspended {
		noteMayBeRunning(e)
	}
	if claimedFor(b, binding.ClaimSave, e.Token) {
		b.Claim = nil
	}
	return nil
}

// HasHold reports whether the hold with the given ID is on the entry.
func HasHold(e *binding.Entry, id string) bool {
	return slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return h.ID == id })
}

// HoldLapsed reports whether a hold has expired on every manager's clock.
func HoldLapsed(h binding.Hold, now time.Time) bool { return !now.Before(h.ExpiresAt.Add(MaxSkew)) }

// removeHolds removes the matching holds. If there are any, that restarts the idle time.
func removeHolds(e *binding.Entry, now time.Time, match func(binding.Hold) bool) {
	if slices.ContainsFunc(e.Holds, match) {
		e.Holds = slices.DeleteFunc(e.Holds, match)
		e.UsedAt = now
	}
}

// Drain returns when the leases on an entry, which may have left the record, must end and why. The time is zero
// if they have no deadline.
func Drain(b *binding.Binding, e *binding.Entry) (deadline time.Time, cause error) {
	switch {
	case e == nil:
		return time.Time{}, ErrDestroying
	case e.Removal.DrainUntil.IsZero() && claimedFor(b, binding.ClaimDrain, e.Token):
		return b.Claim.DrainUntil, ErrSuspending
	case e.Reason == binding.ReasonMoving || e.Reason == binding.ReasonMoved:
		return e.Removal.DrainUntil, errMoving
	}
	return e.Removal.DrainUntil, ErrDestroying
}

// Drained reports whether no lease on a draining entry can still be at work.
func Drained(e *binding.Entry, now time.Time) bool {
	pastDeadline := !now.Before(e.Removal.DrainUntil.Add(MaxSkew))
	isLive := func(h binding.Hold) bool { return !HoldLapsed(h, now) }
	return pastDeadline || !slices.ContainsFunc(e.Holds, isLive)
}
