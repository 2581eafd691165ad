package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Mode is how a lease shares its sandbox. Each has holds of its own.
type Mode int

// The modes.
const (
	Shared    Mode = iota
	Exclusive      // one turn at a time: its hold keeps all but passive ones away, and its claim lets those drain
	Passive        // neither waits for a turn nor delays one
	Prewarm        // passive, and with no lease at work, so that it leaves nothing to save
	Upkeep         // passive, and the library's own, so outside the caps
	Modes          // how many there are
)

// The kinds of hold. They are part of the stored format.
const (
	kindTurn    = "turn"
	kindPassive = "passive"
	kindUpkeep  = "upkeep"
	kindPrewarm = "prewarm"
)

var holdKinds = [Modes]string{Exclusive: kindTurn, Passive: kindPassive, Prewarm: kindPrewarm, Upkeep: kindUpkeep}

// IsTurn reports whether leases of this mode are a conversation's turns.
func (m Mode) IsTurn() bool { return m == Shared || m == Exclusive }

func isTurn(h binding.Hold) bool { return h.Kind == "" || h.Kind == kindTurn }

// inUse reports whether a sandbox's holds keep it from its next step. Passive ones never prolong a per-turn sandbox.
func inUse(e *binding.Entry) bool {
	if e.PerTurn && e.State.Current() {
		return slices.ContainsFunc(e.Holds, isTurn)
	}
	return len(e.Holds) > 0
}

// ErrOtherTurn is for a request that would have had to wait for another turn.
var ErrOtherTurn = fmt.Errorf("%w: another turn is in progress", ErrBusy)

// otherTurn reports whether an exclusive turn stands in the way of a request.
func otherTurn(b *binding.Binding, req Request, now time.Time) bool {
	concerns := func(token binding.Token) bool { return req.Token == "" || req.Token == token }
	if claim := LiveClaim(b, now); claim != nil && claim.Purpose == purposeTurn && claim.ID != req.Turn.ID {
		return req.Mode.IsTurn() && concerns(claim.Token)
	}
	// An exclusive request takes the claim all the same, and then waits for the holds.
	if req.Mode != Shared && (req.Mode != Exclusive || b.Current() != nil) {
		return false
	}
	return anyHold(b, func(e *binding.Entry, h binding.Hold) bool {
		return h.Kind == kindTurn && !HoldLapsed(h, now) && concerns(e.Token)
	})
}

// turnElsewhere reports whether the record's claim is a turn's on another sandbox. That gives way to this one's steps,
// since a turn goes on without it.
func turnElsewhere(b *binding.Binding, e *binding.Entry) bool {
	return b.Claim != nil && b.Claim.Purpose == purposeTurn && b.Claim.Token != e.Token
}

func anyHold(b *binding.Binding, match func(*binding.Entry, binding.Hold) bool) bool {
	for i := range b.Entries {
		for _, h := range b.Entries[i].Holds {
			if match(&b.Entries[i], h) {
				return true
			}
		}
	}
	return false
}

// turnMustWait reports whether another's leases are on the sandbox, or another exclusive one on any of the session's.
func turnMustWait(b *binding.Binding, hold Term) bool {
	return anyHold(b, func(e *binding.Entry, h binding.Hold) bool {
		return h.ID != hold.ID && (h.Kind == kindTurn || h.Kind == "" && e.Token == hold.Token)
	})
}

// claimTurn takes or renews a turn's claim, unless it has a fresh one.
func claimTurn(b *binding.Binding, turn Term, token binding.Token, now time.Time) {
	turn.Token = token
	if !HasClaim(b, turn) || b.Claim.Token != token || b.Claim.ExpiresAt.Sub(now) <= TermLength-RenewEvery/2 {
		takeClaim(b, turn, purposeTurn, now)
	}
}

// ClearTurnCut records that a lease has been told of the turn that was cut short before it.
func ClearTurnCut(token binding.Token) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if e := b.Entry(token); e != nil {
			e.TurnCut = false
		}
		return Done, nil
	}
}

// Interrupt tells the turns that were at work in an earlier read to stop. It is Unneeded if there were none,
// or they have ended.
func Interrupt(first binding.Binding) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		outcome := Unneeded
		for i := range b.Entries {
			e := &b.Entries[i]
			was := first.Entry(b.Entries[i].Token)
			if was != nil && slices.ContainsFunc(was.Holds, func(h binding.Hold) bool {
				return (h.Kind == kindTurn || h.Kind == "" && e.State.Current()) && HasHold(e, Term{ID: h.ID})
			}) {
				e.Interrupts = max(e.Interrupts, was.Interrupts+1)
				outcome = Done
			}
		}
		return outcome, nil
	}
}
