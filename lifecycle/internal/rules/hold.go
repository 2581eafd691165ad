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
	Policy  Policy
	Hooks   Hooks
	// AfterFailedSave lets it have the sandbox of a turn that is over, since that has the only copy of the work.
	AfterFailedSave bool
	// Slots are those that it needs: confirmed ones that the entry had, or pending ones to name.
	Slots Slots
}

// AddHold puts a hold on the sandbox that a request is for, or renews it, and stamps the use. An exclusive
// request takes its claim first, and gets no hold while it must wait for others.
func AddHold(hold Term, use Use) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		need, e, err := Admit(b, use.Request, now)
		if err != nil {
			return Refused, err
		}
		if e == nil || e.Token != hold.Token || need == NeedEndTurn && !use.AfterFailedSave {
			return Stale, nil
		}
		if outcome, err := reserve(b, e, hold, use, now); outcome != Done {
			return outcome, err
		}
		if !now.Before(lapsedTurnEnd(e)) && hold.Mode.IsTurn() {
			e.GraceUntil = time.Time{}
		}
		// It is noted before the wake, since a turn that comes during that may find the sandbox running.
		if hold.Mode == Prewarm && likelyStopped(e, now) || (hold.Mode == Prewarm || hold.Mode == Passive) && e.State == binding.Suspended {
			noteUntoldWake(e)
		}
		e.SaveFailed = use.AfterFailedSave || e.SaveFailed && e.Unsaved
		if err := putHold(b, e, hold, now); err != nil {
			return Refused, err
		}
		if use.Policy != (Policy{}) {
			use.Policy.Stamp(e)
			e.PerTurn = e.PerTurn && use.Policy.PerTurn
		}
		clearFailure(e)
		return Done, nil
	}
}

// reserve does what must come before a new hold: the turn's claim, the slots and the run.
func reserve(b *binding.Binding, e *binding.Entry, hold Term, use Use, now time.Time) (Outcome, error) {
	if hold.Mode == Exclusive {
		mustWait := turnMustWait(b, hold)
		if mustWait && use.Request.FailIfBusy {
			return Refused, ErrOtherTurn
		}
		// Another sandbox's save is not cut short for a claim that the turn can do without.
		if mustWait || b.Claim == nil || b.Claim.Purpose != purposeSave || b.Claim.Token == e.Token {
			claimTurn(b, use.Request.Turn, e.Token, now)
		}
		if mustWait {
			return Waiting, nil
		}
	}
	if inUserRun := e.Run != nil && purposeNow(e.Run) == ForUser && !mayHaveStopped(e, now); !inUserRun {
		if err := checkRunsWaiting(b, mostRunsForUser); err != nil {
			return Refused, err
		}
	}
	if !nameSlots(e, use.Slots) {
		return Stale, nil
	}
	running := MustBeRunning(e, now) && (e.Run == nil || !mayHaveStopped(e, now)) && !e.Parked
	use.Hooks.stamp(e)
	if hold.Mode == Upkeep || SlotsOf(e).Pending() {
		if e.Run != nil {
			repurposeRun(b, e, purposeNow(e.Run), now) // before the hold hides any doubt
		}
		return Done, nil
	}
	isNew := e.Run == nil && e.RunEndedAt.IsZero()
	startUserRun(b, e, now)
	if running && isNew {
		noteRunning(e, now)
	}
	return Done, nil
}

// RenewHold starts a hold's time again, and that of the turn's claim if it is exclusive. A hold that lapsed is put
// back, unless its sandbox was suspended, lost a slot that it had, began to be drained, or went to an exclusive turn
// meanwhile. A refusal is the reason why the hold's leases must end.
func RenewHold(hold, turn Term, had Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(hold.Token)
		switch deadline, cause := Drain(b, e); {
		case e == nil || !deadline.IsZero() && (!now.Before(deadline) || !HasHold(e, hold)):
			return Refused, cause
		case HasHold(e, hold):
			// A turn whose claim was overridden goes on, on its hold.
			if turn.ID != "" && (HasClaim(b, turn) || b.Claim == nil && deadline.IsZero()) {
				claimTurn(b, turn, e.Token, now)
			}
			return Done, putHold(b, e, hold, now)
		case e.State == binding.Suspended || claimedFor(b, purposeSuspend, e.Token) || lostSlot(e, had),
			hold.Mode == Exclusive || otherTurn(b, Request{Mode: hold.Mode, Token: e.Token}, now):
			return Refused, ErrLeaseExpired
		default:
			if err := putHold(b, e, hold, now); err != nil {
				return Refused, err
			}
			e.GraceUntil = time.Time{}
			return Done, nil
		}
	}
}

// putHold adds or renews a hold, and takes the record from a save that is under way.
func putHold(b *binding.Binding, e *binding.Entry, hold Term, now time.Time) error {
	i := slices.IndexFunc(e.Holds, func(h binding.Hold) bool { return h.ID == hold.ID })
	if i < 0 {
		if i = len(e.Holds); i == binding.MaxHolds {
			return fmt.Errorf("%w: %d managers hold its sandbox already", ErrBusy, i)
		}
		e.Holds = append(e.Holds, binding.Hold{ID: hold.ID, Owner: hold.Owner, Kind: holdKinds[hold.Mode]})
	}
	e.Holds[i].ExpiresAt = now.Add(TermLength)
	if hold.Mode.IsTurn() {
		e.TurnAt = now
	}
	noteHolds(e)
	if !inUse(e) {
		return nil
	}
	e.UsedAt = now
	e.Unsaved = e.Unsaved || hold.Mode != Prewarm
	e.ReprievedUntil = time.Time{}
	e.Parked = e.Parked && e.State == binding.Suspended
	if claimedFor(b, purposeSave, e.Token) {
		b.Claim = nil
	}
	return nil
}

// HasHold reports whether this term of a hold is on the entry.
func HasHold(e *binding.Entry, hold Term) bool {
	return slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return h.ID == hold.ID })
}

// HoldLapsed reports whether a hold has run out on every manager's clock.
func HoldLapsed(h binding.Hold, now time.Time) bool { return !now.Before(h.ExpiresAt.Add(MaxSkew)) }

// removeHolds removes the matching holds, which restarts the idle time.
func removeHolds(e *binding.Entry, now time.Time, match func(binding.Hold) bool) bool {
	before := len(e.Holds)
	e.Holds = slices.DeleteFunc(e.Holds, match)
	if len(e.Holds) == before {
		return false
	}
	e.UsedAt = now
	return true
}

// Drain returns when the leases on an entry, which may have left the record, must end and why. The time is zero
// if they have no deadline.
func Drain(b *binding.Binding, e *binding.Entry) (deadline time.Time, cause error) {
	switch {
	case e == nil:
		return time.Time{}, ErrDestroying
	case e.DrainUntil.IsZero() && claimedFor(b, purposeDrain, e.Token):
		return b.Claim.DrainUntil, ErrSuspending
	case e.Reason == binding.ReasonMoving || e.Reason == binding.ReasonMoved:
		return e.DrainUntil, errMoving
	}
	return e.DrainUntil, ErrDestroying
}

// Drained reports whether no lease on a draining entry can still be at work.
func Drained(e *binding.Entry, now time.Time) bool {
	return !now.Before(e.DrainUntil.Add(MaxSkew)) ||
		!slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return !HoldLapsed(h, now) })
}

// RecordNetwork records the digest of the network that a sandbox has been given.
func RecordNetwork(token binding.Token, digest string) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if e := b.Entry(token); e != nil {
			e.Network = digest
		}
		return Done, nil
	}
}
