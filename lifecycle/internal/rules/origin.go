package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// If a prewarm or a passive lease creates or wakes a sandbox, that origin stays pending on the entry, and the next
// turn reports it as its own.

// OriginWoken is the origin of a sandbox that was suspended. Any other pending origin is that of a new sandbox.
const OriginWoken binding.Origin = "woken"

// IsUnusedPrewarm reports whether a prewarm made a sandbox and nothing has used it since. Losing it loses nothing.
func IsUnusedPrewarm(e *binding.Entry) bool { return isNewToTurns(e) && !e.Save.Needed }

// isNewToTurns reports whether no turn has had a sandbox since it was created.
func isNewToTurns(e *binding.Entry) bool {
	return e.Turns.PendingOrigin != "" && e.Turns.PendingOrigin != OriginWoken
}

// wakesBeforeTurn reports whether a hold that is not a turn's is about to wake its sandbox.
func wakesBeforeTurn(e *binding.Entry, mode Mode, now time.Time) bool {
	switch mode {
	case Prewarm:
		return e.State == binding.Suspended || isLikelyStopped(e, now)
	case Passive:
		return e.State == binding.Suspended
	}
	return false
}

// isLikelyStopped reports whether the provider's timer on a sandbox has run out before any sweep came.
func isLikelyStopped(e *binding.Entry, now time.Time) bool {
	timerRanOut := e.Power.IdleTimeout > 0 && now.Sub(e.UsedAt) > e.Power.IdleTimeout
	return timerRanOut && !e.Power.StopConfirmed && !IsHeld(e)
}

// notePendingWake leaves a wake for the next turn to report, unless a turn has seen it or an origin is pending.
func notePendingWake(e *binding.Entry) {
	if e.Turns.PendingOrigin == "" && !heldByTurn(e) {
		e.Turns.PendingOrigin = OriginWoken
	}
}

// NotePendingWake records a wake, by no turn, of a sandbox that its record did not show to be stopped.
func NotePendingWake(token binding.Token) Rule { return editEntry(token, notePendingWake) }

// ClearPendingOrigin records that a turn is reporting the origin, or that there was no wake after all. It is
// Unneeded if another turn has reported it.
func ClearPendingOrigin(token binding.Token) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.Turns.PendingOrigin == "" {
			return Unneeded, nil
		}
		e.Turns.PendingOrigin = ""
		return Done, nil
	}
}
