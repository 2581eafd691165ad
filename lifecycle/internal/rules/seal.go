package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A pooled sandbox holds a secret, its seal, which its taker removes before any user's code runs. So a record that
// is an old copy can neither hand a session's sandbox to another, nor have it deleted.

// NeedsSealCheck reports whether a sandbox may be deleted only if it still has its seal.
func NeedsSealCheck(e *binding.Entry) bool {
	return e.Pool != nil && e.Pool.Seal != "" && e.Pool.HandedTo == ""
}

// dropUnwrittenSeal is for a creation that is given up. The sandbox may not have its seal yet, and cannot have been
// handed out, unless its record is an old copy.
func dropUnwrittenSeal(e *binding.Entry, now time.Time) {
	if e.Pool != nil && e.State == binding.Creating && now.Sub(e.CreatedAt) <= staleAfter {
		e.Pool.Seal = ""
	}
}

// WasLongUnrenewed reports whether a pooled sandbox that is being deleted had gone so long without a renewal that
// its record may be an old copy.
func WasLongUnrenewed(e *binding.Entry) bool {
	return e.ChangedAt.Sub(Later(e.Pool.RenewedAt, e.CreatedAt)) > staleAfter
}

// BeginSealCheck marks a wake on a Deleting sandbox, which must be running for its seal to be read.
func BeginSealCheck(token binding.Token, wakeID string) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil {
			return Stale, nil
		}
		markWake(e, wakeID, now)
		return Done, nil
	}
}

// FinishSealCheck takes that mark off.
func FinishSealCheck(token binding.Token, wakeID string) Rule {
	return editEntry(token, func(e *binding.Entry) { unmarkWake(e, wakeID) })
}

// Disown takes a sandbox that has no seal, and so is some session's, off its pool's record.
func Disown(token binding.Token) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil {
			return Unneeded, nil
		}
		closeRun(b, e, now, false)
		removeEntry(b, token)
		return Done, nil
	}
}

// DiscardSealed is [DiscardPooled] for a taker that has not removed the seal, which is then checked like any other.
func DiscardSealed(token, taker binding.Token) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		outcome, err := DiscardPooled(token, taker, binding.ReasonUnfit)(b, now)
		if outcome == Done {
			b.Entry(token).Pool.HandedTo = ""
		}
		return outcome, err
	}
}
