package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A pooled sandbox holds a secret, its seal, which its taker removes before any user's code runs. So a record that
// is an old copy can neither hand a session's sandbox to another, nor have it deleted.

// NeedsSealCheck reports whether a sandbox may be deleted only if it still has its seal.
func NeedsSealCheck(e *binding.Entry) bool { return e.Seal != "" && e.HandedTo == "" }

// dropUnwrittenSeal is for a try that is given up. It may not have its seal yet, and cannot have been handed out,
// unless its record is an old copy.
func dropUnwrittenSeal(e *binding.Entry, now time.Time) {
	if e.State == binding.Creating && now.Sub(e.CreatedAt) <= staleAfter {
		e.Seal = ""
	}
}

// LongUnkept reports whether no manager has vouched for a pooled sandbox lately.
func LongUnkept(e *binding.Entry) bool {
	return e.ChangedAt.Sub(Later(e.UsedAt, e.CreatedAt)) > staleAfter
}

// BeginSealCheck marks the wake that reading a Deleting sandbox's seal may be.
func BeginSealCheck(token binding.Token, id string) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil {
			return Stale, nil
		}
		markWake(e, id, now)
		return Done, nil
	}
}

// FinishSealCheck takes that mark off.
func FinishSealCheck(token binding.Token, id string) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if e := b.Entry(token); e != nil {
			unmarkWake(e, id)
		}
		return Done, nil
	}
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

// DiscardUnopened is [DiscardPooled] for a taker that has not removed the seal, which is then checked like any other.
func DiscardUnopened(token, try binding.Token) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		outcome, err := DiscardPooled(token, try, binding.ReasonUnfit)(b, now)
		if outcome == Done {
			b.Entry(token).HandedTo = ""
		}
		return outcome, err
	}
}
