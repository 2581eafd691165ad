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
}

// AddHold puts a hold on the sandbox that a request is for, or renews it, and stamps the use.
func AddHold(hold Term, use Use) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		need, e, err := Admit(b, use.Request, now)
		if err != nil {
			return Refused, err
		}
		if e == nil || e.Token != hold.Token || need == NeedEndTurn && !use.AfterFailedSave {
			return Stale, nil
		}
		if !now.Before(lapsedTurnEnd(e)) {
			e.GraceUntil = time.Time{}
		}
		e.SaveFailed = use.AfterFailedSave || e.SaveFailed && e.Unsaved
		if err := putHold(b, e, hold, now); err != nil {
			return Refused, err
		}
		if use.Policy != (Policy{}) {
			use.Policy.Stamp(e)
			e.PerTurn = e.PerTurn && use.Policy.PerTurn
		}
		use.Hooks.stamp(e)
		clearFailure(e)
		return Done, nil
	}
}

// RenewHold starts a hold's time again. A hold that lapsed is put back, unless its sandbox was stopped, or
// began to be drained, meanwhile. A refusal is the reason why the hold's leases must end.
func RenewHold(hold Term) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		switch e := b.Entry(hold.Token); {
		case e == nil || Draining(e) && (!now.Before(e.DrainUntil) || !HasHold(e, hold)):
			return Refused, DrainCause(e)
		case HasHold(e, hold):
			return Done, putHold(b, e, hold, now)
		case e.State == binding.Suspended || claimedFor(b, purposeSuspend, e.Token):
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
		e.Holds = append(e.Holds, binding.Hold{ID: hold.ID, Owner: hold.Owner})
	}
	e.Holds[i].ExpiresAt = now.Add(TermLength)
	e.UsedAt, e.Unsaved = now, true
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
	if e.Holds = slices.DeleteFunc(e.Holds, match); len(e.Holds) == before {
		return false
	}
	e.UsedAt = now
	return true
}

// Draining reports whether the leases on an entry have a deadline.
func Draining(e *binding.Entry) bool { return !e.DrainUntil.IsZero() }

// Drained reports whether no lease on a draining entry can still be at work.
func Drained(e *binding.Entry, now time.Time) bool {
	return !now.Before(e.DrainUntil.Add(MaxSkew)) ||
		!slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return !HoldLapsed(h, now) })
}

// DrainCause says why the leases on an entry, which may have left the record, are ended.
func DrainCause(e *binding.Entry) error {
	if e != nil && (e.Reason == binding.ReasonMoving || e.Reason == binding.ReasonMoved) {
		return errMoving
	}
	return ErrDestroying
}
