package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// enter moves an entry to a state, with a clean slate for whatever step is due there.
func enter(e *binding.Entry, state binding.State, reason binding.Reason, now time.Time) {
	e.State = state
	e.Reason = reason
	e.ChangedAt = now
	e.Parked = state == binding.Suspended
	e.RetainUntil = time.Time{}
	e.ReprievedUntil = time.Time{}
	clearFailure(e)
	dropAwake(e)
}

// retain keeps an entry for the given time, where zero is for ever.
func retain(e *binding.Entry, reason binding.Reason, keep time.Duration, now time.Time) {
	enter(e, binding.Retained, reason, now)
	e.RetainUntil = after(now, keep)
}

// makeCurrent makes an existing sandbox the current one, with its idle time starting now.
func makeCurrent(e *binding.Entry, reason binding.Reason, now time.Time) {
	enter(e, binding.Ready, reason, now)
	e.UsedAt = now
	e.DrainUntil = time.Time{}
	e.PerTurn = false
	e.Epoch++
	if e.Run != nil {
		e.Run.Epoch++
	}
}

// markDeleting makes an entry Deleting. Doing so again can only bring its drain deadline forward.
func markDeleting(e *binding.Entry, reason binding.Reason, drainUntil, now time.Time) {
	e.DrainUntil = earlier(e.DrainUntil, drainUntil)
	if e.State == binding.Deleting {
		return
	}
	dropUnwrittenSeal(e, now)
	enter(e, binding.Deleting, reason, now)
	if e.ID == "" {
		e.SeekUntil = now.Add(seekFor)
	}
}

func removeEntry(b *binding.Binding, token binding.Token) {
	b.Entries = slices.DeleteFunc(b.Entries, func(e binding.Entry) bool { return e.Token == token })
}

func findEntry(b *binding.Binding, match func(binding.Entry) bool) *binding.Entry {
	if i := slices.IndexFunc(b.Entries, match); i >= 0 {
		return &b.Entries[i]
	}
	return nil
}

// hasFiles reports whether an entry is its session's current sandbox, and has been handed out.
func hasFiles(e *binding.Entry) bool { return e.State == binding.Ready || e.State == binding.Suspended }

// destroyedByHost reports whether an entry is being deleted because the host gave up the session's files.
func destroyedByHost(e *binding.Entry) bool {
	return e.State == binding.Deleting && (e.Reason == binding.ReasonDestroyed || e.Reason == binding.ReasonEnded)
}
