package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// prewarmWoke is lifecycle.Woken, as a record holds it.
const prewarmWoke = "woken"

// likelyStopped reports whether a sandbox was suspended, or its provider's timer has run out before any sweep came.
func likelyStopped(e *binding.Entry, now time.Time) bool {
	return e.State == binding.Suspended || !e.Parked && len(e.Holds) == 0 && e.IdleTimeout > 0 && now.Sub(e.UsedAt) > e.IdleTimeout
}

// notePrewarmWake leaves word of a wake for the next turn, unless a turn has seen it or has more to hear.
func notePrewarmWake(e *binding.Entry) {
	if e.Prewarmed == "" && !slices.ContainsFunc(e.Holds, isTurn) {
		e.Prewarmed = prewarmWoke
	}
}

// NotePrewarmWake records that a prewarm woke a sandbox, which its record did not show to be stopped.
func NotePrewarmWake(token binding.Token) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if e := b.Entry(token); e != nil {
			notePrewarmWake(e)
		}
		return Done, nil
	}
}

// ClearPrewarmed records that a turn is told what a prewarm did. It is Unneeded if another has been.
func ClearPrewarmed(token binding.Token) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.Prewarmed == "" {
			return Unneeded, nil
		}
		e.Prewarmed = ""
		return Done, nil
	}
}
