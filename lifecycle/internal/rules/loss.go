package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// HasUnreplacedLoss reports whether the session's next sandbox will be a replacement for a lost one.
func HasUnreplacedLoss(b *binding.Binding) bool {
	return b.LastLoss != nil && b.LastLoss.ReplacedBy == ""
}

func noteReplacement(b *binding.Binding, by binding.Token) {
	if HasUnreplacedLoss(b) {
		b.LastLoss.ReplacedBy = by
	}
}

// isLost reports whether a sandbox was confirmed lost, and is kept on record in case it returns.
func isLost(e *binding.Entry) bool {
	return e.State == binding.Retained && e.Reason == binding.ReasonLost
}

// OutlivesExpiry reports whether a session's work goes on after this sandbox expires, as it does after a
// turn. The host is then asked before a loss is accepted.
func OutlivesExpiry(e *binding.Entry, now time.Time) bool {
	end := idleExpiry(e)
	return turnIsOver(e) && (end.IsZero() || now.Before(end))
}

// LoseCurrent records that the session's current sandbox is lost, so that it can be replaced. If it was
// untouched the session has lost nothing, and its LastLoss and Predecessor stay as they were before it was made.
func LoseCurrent(token binding.Token, detail string, untouched bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || !e.State.Current() {
			return Unneeded, nil
		}
		if !untouched {
			noteLoss(b, e, detail, now)
		} else if b.LastLoss != nil && b.LastLoss.ReplacedBy == token {
			b.LastLoss.ReplacedBy = ""
		}
		markLost(b, e, now)
		return Done, nil
	}
}

// LoseExpiring records that a sandbox which was to be saved before its end is lost. It is rechecked like
// any other, in case the unsaved work is there after all.
func LoseExpiring(claim Term, detail string) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		if e.State.Current() {
			noteLoss(b, e, detail, now)
		}
		markLost(b, e, now)
	})
}

// noteLoss records, for later leases to report, that the session has lost its current sandbox.
func noteLoss(b *binding.Binding, e *binding.Entry, detail string, now time.Time) {
	b.LastLoss = &binding.Loss{Token: e.Token, ID: e.ID, At: now, Detail: detail}
	notePredecessor(b, e, binding.ReasonLost, now)
}

// markLost takes a lost sandbox out of use, and keeps it on record in case it returns.
func markLost(b *binding.Binding, e *binding.Entry, now time.Time) {
	endRun(b, e, now, false)
	retain(e, binding.ReasonLost, keepLostFor, now)
	e.Power.Epoch++
	dropClaimOn(b, e.Token)
}

// markFound keeps a sandbox that was thought lost. It may have been running ever since.
func markFound(e *binding.Entry, now time.Time) {
	openRun(e, purposeOfWake(e), e.ChangedAt)
	if run := e.Meter.Run; run != nil {
		run.Estimated = true
		run.SeenAt = now
	}
	retain(e, binding.ReasonFound, e.Policy.DeleteAfter, now)
}

// RecordRecheck records another look at a lost sandbox. The outcome is Found if it is alive.
func RecordRecheck(token binding.Token, alive bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		switch {
		case e == nil || !isLost(e):
			return Unneeded, nil
		case alive:
			markFound(e, now)
			return Found, nil
		case !IsHeld(e) && !now.Before(e.Retention.Until):
			markDeleting(e, binding.ReasonLost, now, now)
		default:
			e.Retention.Rechecked = true
			clearFailure(e)
		}
		return Done, nil
	}
}
