package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// setState moves an entry to a state, and clears what concerned the old one.
func setState(e *binding.Entry, state binding.State, reason binding.Reason, now time.Time) {
	e.State = state
	e.Reason = reason
	e.ChangedAt = now
	e.Power.StopConfirmed = false
	e.Retention = binding.Retention{}
	e.Delays.ExpiryUntil = time.Time{}
	e.KeepAwake = nil
	clearFailure(e)
}

// retain keeps an entry for the given time, where zero is for ever.
func retain(e *binding.Entry, reason binding.Reason, keep time.Duration, now time.Time) {
	setState(e, binding.Retained, reason, now)
	e.Retention.Until = after(now, keep)
}

// makeCurrent makes an existing sandbox the current one, with its idle time starting now.
func makeCurrent(e *binding.Entry, reason binding.Reason, now time.Time) {
	setState(e, binding.Ready, reason, now)
	e.UsedAt = now
	e.Removal.DrainUntil = time.Time{}
	e.Turns.Single = false
	e.Power.Epoch++
	if run := e.Meter.Run; run != nil {
		run.Epoch++
	}
}

// markDeleting makes an entry Deleting. Doing so again can only bring its drain deadline forward.
func markDeleting(e *binding.Entry, reason binding.Reason, drainUntil, now time.Time) {
	e.Removal.DrainUntil = earlier(e.Removal.DrainUntil, drainUntil)
	if e.State == binding.Deleting {
		return
	}
	dropUnwrittenSeal(e, now)
	setState(e, binding.Deleting, reason, now)
	if e.ID == "" {
		e.Removal.SeekUntil = now.Add(seekFor)
	}
}

// isKnownStopped reports whether a suspend, or a second look at a lost sandbox, has found nothing left running.
func isKnownStopped(e *binding.Entry) bool { return e.Power.StopConfirmed || e.Retention.Rechecked }

// noteMayBeRunning records that a sandbox is being used or woken, so that a sweep must look at it again.
func noteMayBeRunning(e *binding.Entry) {
	e.Power.StopConfirmed = false
	e.Retention.Rechecked = false
}

// isEstablished reports whether an entry is its session's current sandbox, and has been handed out.
func isEstablished(e *binding.Entry) bool {
	return e.State == binding.Ready || e.State == binding.Suspended
}

// destroyedByHost reports whether an entry is being deleted because the host gave up the session's files.
func destroyedByHost(e *binding.Entry) bool {
	return e.State == binding.Deleting && (e.Reason == binding.ReasonDestroyed || e.Reason == binding.ReasonEnded)
}

// isAbandoned reports whether an entry is being deleted because its creation failed.
func isAbandoned(e *binding.Entry) bool {
	return e.State == binding.Deleting && e.Reason == binding.ReasonAbandoned
}

// editEntry returns a rule that edits an entry, if it is still on record.
func editEntry(token binding.Token, edit func(*binding.Entry)) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if e := b.Entry(token); e != nil {
			edit(e)
		}
		return Done, nil
	}
}

func removeEntry(b *binding.Binding, token binding.Token) {
	b.Entries = slices.DeleteFunc(b.Entries, func(e binding.Entry) bool { return e.Token == token })
}

// findEntry returns the first entry that matches, or nil.
func findEntry(b *binding.Binding, match func(*binding.Entry) bool) *binding.Entry {
	for i := range b.Entries {
		if match(&b.Entries[i]) {
			return &b.Entries[i]
		}
	}
	return nil
}

func anyEntry(b *binding.Binding, match func(*binding.Entry) bool) bool {
	return findEntry(b, match) != nil
}
