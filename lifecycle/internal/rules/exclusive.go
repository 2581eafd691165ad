package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// ErrOtherTurn is for a request that would have had to wait for another turn.
var ErrOtherTurn = fmt.Errorf("%w: another turn is in progress", ErrBusy)

// blockedByTurn reports whether another exclusive turn stands in the way of a request.
func blockedByTurn(b *binding.Binding, req Request, now time.Time) bool {
	isWanted := func(token binding.Token) bool { return req.Token == "" || req.Token == token }
	if claim := LiveClaim(b, now); claim != nil && claim.Purpose == binding.ClaimTurn && claim.ID != req.Turn.ID {
		return req.Mode.IsTurn() && isWanted(claim.Token)
	}
	if !req.Mode.IsTurn() {
		return false
	}
	if req.Mode == Exclusive && b.Current() != nil {
		return false // It takes the claim first, and then waits for the holds.
	}
	return anyHold(b, func(e *binding.Entry, h binding.Hold) bool {
		return h.Kind == binding.HoldExclusive && !HoldLapsed(h, now) && isWanted(e.Token)
	})
}

// turnElsewhere reports whether the record's claim is a turn's on another sandbox. This sandbox's steps may
// override that, since a turn can go on without its claim.
func turnElsewhere(b *binding.Binding, e *binding.Entry) bool {
	return claimIs(b, binding.ClaimTurn) && b.Claim.Token != e.Token
}

func anyHold(b *binding.Binding, match func(*binding.Entry, binding.Hold) bool) bool {
	return anyEntry(b, func(e *binding.Entry) bool {
		return slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return match(e, h) })
	})
}

// turnMustWait reports whether another turn holds the sandbox, or another exclusive one holds any of the session's.
func turnMustWait(b *binding.Binding, hold Term) bool {
	return anyHold(b, func(e *binding.Entry, h binding.Hold) bool {
		sharesSandbox := h.Kind == binding.HoldShared && e.Token == hold.Token
		return h.ID != hold.ID && (h.Kind == binding.HoldExclusive || sharesSandbox)
	})
}

// claimTurn takes or renews a turn's claim, unless the turn has a fresh one.
func claimTurn(b *binding.Binding, turn Term, token binding.Token, now time.Time) {
	turn.Token = token
	isFresh := HasClaim(b, turn) && b.Claim.Token == token && b.Claim.ExpiresAt.Sub(now) > TermLength-RenewEvery/2
	if !isFresh {
		takeClaim(b, turn, binding.ClaimTurn, now)
	}
}

// NameTurn records an exclusive lease's name, and that it has been told of any turn that was cut short before it.
func NameTurn(token binding.Token, name string) Rule {
	return editEntry(token, func(e *binding.Entry) {
		e.Turns.Cut = false
		e.Turns.Name = name
	})
}

// keepInterruptFor is how long a record with nothing else in it is kept for the watches that have yet to read it.
const keepInterruptFor = 10 * time.Minute

// NoteInterrupt adds to a rule that it tells the session's watches to stop. It sets *found if that rule is Done.
func NoteInterrupt(id string, rule Rule, found *bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		outcome, err := rule(b, now)
		*found = outcome == Done
		b.LastInterrupt = &binding.Interrupt{ID: id, At: now}
		return Done, err
	}
}

// InterruptedSince reports whether b has an interrupt that an earlier read had not.
func InterruptedSince(first, b *binding.Binding) bool {
	return b.LastInterrupt != nil && (first.LastInterrupt == nil || first.LastInterrupt.ID != b.LastInterrupt.ID)
}

// Interrupt tells the turns that were at work in an earlier read to stop. It is Unneeded if there were none,
// or they have ended.
func Interrupt(first binding.Binding) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		outcome := Unneeded
		for i := range b.Entries {
			e := &b.Entries[i]
			isStillAtWork := func(h binding.Hold) bool { return IsSessionTurn(e, h) && HasHold(e, h.ID) }
			if was := first.Entry(e.Token); was != nil && slices.ContainsFunc(was.Holds, isStillAtWork) {
				e.Turns.Interrupts = max(e.Turns.Interrupts, was.Turns.Interrupts+1)
				outcome = Done
			}
		}
		return outcome, nil
	}
}

// IsSessionTurn reports whether a hold is a turn of the conversation. An ordinary lease on a sandbox that is
// not the current one is only looking at it.
func IsSessionTurn(e *binding.Entry, h binding.Hold) bool {
	return h.Kind == binding.HoldExclusive || h.Kind == binding.HoldShared && e.State.Current()
}
