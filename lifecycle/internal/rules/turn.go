package rules

import (
	"cmp"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// turnIsOver reports whether an entry was for a single turn, and no turn holds it any more.
func turnIsOver(e *binding.Entry) bool { return e.Turns.Single && isEstablished(e) && !inUse(e) }

// WaitForFailedSave is how long a new turn waits for a save that has failed before.
const WaitForFailedSave = 30 * time.Second

// lapsedTurnEnd returns until when a turn whose hold lapsed may still be at work, or zero if none lapsed. Its
// manager may only be cut off from the store, so it gets as long as any idle sandbox runs.
func lapsedTurnEnd(e *binding.Entry) time.Time {
	if e.Delays.GraceUntil.IsZero() {
		return time.Time{}
	}
	return e.Delays.GraceUntil.Add(cmp.Or(e.Policy.SuspendAfter, time.Hour))
}

// StartTurn makes a held sandbox one that ends with its last lease. It comes only once the sandbox has been
// reached, so that a failure to reach it is never mistaken for the end of a turn.
func StartTurn(hold Term) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(hold.Token)
		if e == nil || !e.State.Current() {
			return Stale, nil
		}
		if err := putHold(b, e, hold, now); err != nil {
			return Refused, err
		}
		e.Turns.Single = true
		return Done, nil
	}
}

// ClaimFinishedTurn claims the sandbox of a turn that is over, for the next turn to save and clear away.
// Unlike a sweep it waits out no back-off.
func ClaimFinishedTurn(claim Term, hooks Hooks) Rule {
	return claimToSave(claim, StepExpire, hooks, func(_ *binding.Binding, e *binding.Entry, now time.Time) bool {
		return turnIsOver(e) && !now.Before(e.Delays.GraceUntil)
	})
}

// FailTurn retains the current sandbox for the given time, where zero is for ever.
func FailTurn(token binding.Token, keep time.Duration) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || !e.State.Current() {
			return Unneeded, nil
		}
		notePredecessor(b, e, binding.ReasonTurnFailed, now)
		retain(e, binding.ReasonTurnFailed, keep, now)
		return Done, nil
	}
}
