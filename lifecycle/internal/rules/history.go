package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// keepHistoryFor is how long a record with no sandbox is kept for its predecessor or its identity.
const keepHistoryFor = 365 * day

// notePredecessor records why an entry is about to stop being the session's current sandbox, or just has.
func notePredecessor(b *binding.Binding, e *binding.Entry, reason binding.Reason, now time.Time) {
	if e.Pool != nil {
		return
	}
	noted := &binding.Predecessor{Token: e.Token, Reason: reason, Since: e.CreatedAt, At: now}
	if before := b.Predecessor; before != nil {
		noted.Since = Later(noted.Since, before.At)
		if reason == binding.ReasonMoved {
			noted.EarlierReason, noted.EarlierAt = lastChangeOfFiles(before)
		}
	}
	b.Predecessor = noted
}

// lastChangeOfFiles returns the latest change of sandbox that a predecessor knows of, other than a move.
func lastChangeOfFiles(p *binding.Predecessor) (binding.Reason, time.Time) {
	if p.Reason == binding.ReasonMoved {
		return p.EarlierReason, p.EarlierAt
	}
	return p.Reason, p.At
}

// noteSuccessor records that a session with no current sandbox has had one reinstated, adopted or rewound.
func noteSuccessor(b *binding.Binding, successor binding.Token, reason binding.Reason, now time.Time) {
	switch {
	case b.Predecessor == nil:
	case b.Predecessor.Token == successor:
		b.Predecessor = nil
	default:
		b.Predecessor.Reason = reason
		b.Predecessor.At = now
	}
}

// noteExpiry records the end of a current sandbox. An unused prewarm had no files, so its end is not recorded.
func noteExpiry(b *binding.Binding, e *binding.Entry, now time.Time) {
	switch {
	case !e.State.Current() || IsUnusedPrewarm(e):
	case turnIsOver(e):
		notePredecessor(b, e, binding.ReasonTurnEnded, now)
	default:
		notePredecessor(b, e, binding.ReasonExpired, now)
	}
}

// historyExpiry returns until when a record is kept for its predecessor, its identity or an interrupt, or zero.
func historyExpiry(b *binding.Binding) time.Time {
	var end time.Time
	if b.Predecessor != nil {
		end = b.Predecessor.At.Add(keepHistoryFor)
	}
	if b.Identity != nil {
		end = Later(end, b.Identity.AskedAt.Add(keepHistoryFor))
	}
	if b.LastInterrupt != nil {
		end = Later(end, b.LastInterrupt.At.Add(keepInterruptFor))
	}
	return end
}

// HasHistory reports whether a record says anything of the session's past that a destroy would remove.
func HasHistory(b *binding.Binding) bool {
	return b.Predecessor != nil || b.Identity != nil || b.LastLoss != nil
}

// IsDormant reports whether a record is kept only for its predecessor, its identity or its erasure.
func IsDormant(b *binding.Binding) bool {
	hasWork := len(b.Entries) > 0 || len(b.Usage.Runs) > 0 || b.Discard != nil
	return !hasWork && b.EndedUntil.IsZero() && !HasUnreplacedLoss(b)
}

// Identify gives the session the identity id, unless it has one.
func Identify(id string) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if err := CheckOpen(b, now); err != nil {
			return Refused, err
		}
		if b.Identity == nil {
			b.Identity = &binding.Identity{ID: id}
		}
		if now.Sub(b.Identity.AskedAt) > day {
			b.Identity.AskedAt = now
		}
		return Done, nil
	}
}
