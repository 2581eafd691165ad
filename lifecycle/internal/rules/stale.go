package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A store that was restored from a backup has old idle times, and says that work is saved which has changed since.
// Nothing tells it from a store that nobody has swept for a while, so both are treated alike.

const (
	// staleAfter is the age from which what a record says may be a restored copy's.
	staleAfter = time.Hour
	// maxWakesToExpire is how often a sandbox whose work is on record as saved may fail to wake, before it expires.
	maxWakesToExpire = 30
)

// idleSince returns when an entry's time to expiry began.
func idleSince(e *binding.Entry) time.Time {
	if e.State == binding.Retained {
		return e.ChangedAt
	}
	return e.UsedAt
}

// mayBeStale reports whether a session may have used a sandbox since its record was written.
func mayBeStale(e *binding.Entry, now time.Time) bool {
	return e.Pool == "" && !TurnOver(e) && now.Sub(idleSince(e)) > staleAfter
}

// NeedsSave reports whether the Save hook is to run before a suspend or an expiry.
func NeedsSave(e *binding.Entry, step Step, now time.Time) bool {
	if e.Unsaved {
		return true
	}
	givenUp := !e.SaveFailed && e.Attempts >= maxWakesToExpire
	return step == StepExpire && mayBeStale(e, now) && !givenUp
}

// ReprieveEnd returns until when an expiry must wait, after a gap in sweeping that ended at resumedAt, or zero.
// That is a day, if its work can be saved first. Otherwise it may have been in use until then, and gets its full time.
func ReprieveEnd(e *binding.Entry, resumedAt time.Time, hooks Hooks, now time.Time) time.Time {
	if !mayBeStale(e, now) || !idleSince(e).Before(resumedAt) || !e.ReprievedUntil.IsZero() {
		return time.Time{}
	}
	end := resumedAt.Add(day)
	if !hooks.Save && e.State.Current() {
		end = resumedAt.Add(max(day, e.DeleteAfter))
	}
	if !end.After(now) {
		return time.Time{}
	}
	return end
}

// Reprieve puts off an expiry that is due, as [ReprieveEnd] says. It is Stale if there is no need.
func Reprieve(token binding.Token, resumedAt time.Time, hooks Hooks) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || DueStep(b, e, now) != StepExpire {
			return Stale, nil
		}
		end := ReprieveEnd(e, resumedAt, hooks, now)
		if end.IsZero() {
			return Stale, nil
		}
		e.ReprievedUntil = end
		return Done, nil
	}
}
