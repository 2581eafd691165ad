package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// What a prewarm or a passive lease has done to a sandbox stays on its entry, for the next turn to hear.

// untoldWake is lifecycle.Woken, as a record holds it.
const untoldWake = "woken"

// Untouched reports whether a prewarm made a sandbox and nothing has used it since, so that losing it loses nothing.
func Untouched(e *binding.Entry) bool { return untoldNew(e) && !e.Unsaved }

func untoldNew(e *binding.Entry) bool { return e.UntoldOrigin != "" && e.UntoldOrigin != untoldWake }

// likelyStopped reports whether a sandbox's provider's timer has run out before any sweep came.
func likelyStopped(e *binding.Entry, now time.Time) bool {
	return !e.Parked && len(e.Holds) == 0 && e.IdleTimeout > 0 && now.Sub(e.UsedAt) > e.IdleTimeout
}

// noteUntoldWake leaves word of a wake for the next turn, unless a turn has seen it or has more to hear.
func noteUntoldWake(e *binding.Entry) {
	if e.UntoldOrigin == "" && !slices.ContainsFunc(e.Holds, isTurn) {
		e.UntoldOrigin = untoldWake
	}
}

// NoteUntoldWake records a wake, by no turn, of a sandbox that its record did not show to be stopped.
func NoteUntoldWake(token binding.Token) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if e := b.Entry(token); e != nil {
			noteUntoldWake(e)
		}
		return Done, nil
	}
}

// ClearUntoldOrigin records that a turn is told, or that there was no wake after all. It is Unneeded if
// another has been.
func ClearUntoldOrigin(token binding.Token) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.UntoldOrigin == "" {
			return Unneeded, nil
		}
		e.UntoldOrigin = ""
		return Done, nil
	}
}
