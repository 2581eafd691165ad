package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A store that was restored from a backup has old idle times, and says that work is saved which has changed since.
// It looks just like a store that nobody has swept for a while, so both are treated alike.

const (
	// staleAfter is the age from which what a record says may come from a restored copy.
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
	return e.Pool == nil && !turnIsOver(e) && now.Sub(idleSince(e)) > staleAfter
}

// NeedsSave reports whether the Save hook is to run before a suspend or an expiry.
func NeedsSave(e *binding.Entry, step Step, now time.Time) bool {
	if e.Save.Needed {
		return true
	}
	cannotBeWoken := !e.Save.Failed && e.Retry.Attempts >= maxWakesToExpire
	return step == StepExpire && mayBeStale(e, now) && !cannotBeWoken
}

// ExpiryDelayedUntil returns until when an expiry must wait, after a gap in sweeping that ended at resumedAt, or
// zero. The wait is a day if the work can be saved first. Otherwise the sandbox gets its full idle lifetime, since it
// may have been in use until the gap ended.
func ExpiryDelayedUntil(e *binding.Entry, resumedAt time.Time, hooks Hooks, now time.Time) time.Time {
	if !mayBeStale(e, now) || !idleSince(e).Before(resumedAt) || !e.Delays.ExpiryUntil.IsZero() {
		return time.Time{}
	}
	until := resumedAt.Add(day)
	if !hooks.Save && e.State.Current() {
		until = resumedAt.Add(max(day, e.Policy.DeleteAfter))
	}
	if !until.After(now) {
		return time.Time{}
	}
	return until
}

// DelayExpiry puts off an expiry that is due, as [ExpiryDelayedUntil] says. It is Stale if there is no need.
func DelayExpiry(token binding.Token, resumedAt time.Time, hooks Hooks) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || DueStep(b, e, now) != StepExpire {
			return Stale, nil
		}
		until := ExpiryDelayedUntil(e, resumedAt, hooks, now)
		if until.IsZero() {
			return Stale, nil
		}
		e.Delays.ExpiryUntil = until
		return Done, nil
	}
}
