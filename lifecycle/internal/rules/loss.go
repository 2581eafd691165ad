package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Unreplaced reports whether the session's next sandbox will be a replacement.
func Unreplaced(b *binding.Binding) bool { return b.LastLoss != nil && b.LastLoss.ReplacedBy == "" }

func noteReplacement(b *binding.Binding, by binding.Token) {
	if Unreplaced(b) {
		b.LastLoss.ReplacedBy = by
	}
}

func takenForLost(e *binding.Entry) bool {
	return e.State == binding.Retained && e.Reason == binding.ReasonLost
}

// OutlivesExpiry reports whether a session's work goes on after this sandbox expires, as it does after a
// turn. The host then has its say on a loss.
func OutlivesExpiry(e *binding.Entry, now time.Time) bool {
	end := after(e.UsedAt, e.DeleteAfter)
	return TurnOver(e) && (end.IsZero() || now.Before(end))
}

// LoseCurrent records that the session's current sandbox is lost, so that it can be replaced. If it was
// untouched, the record says of losses what it did before the sandbox was made.
func LoseCurrent(token binding.Token, detail string, untouched bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || !e.State.Current() {
			return Unneeded, nil
		}
		lastLoss, predecessor := b.LastLoss, b.Predecessor
		recordLoss(b, e, detail, now)
		if untouched {
			b.LastLoss = lastLoss
			b.Predecessor = predecessor
			if lastLoss != nil && lastLoss.ReplacedBy == token {
				lastLoss.ReplacedBy = ""
			}
		}
		return Done, nil
	}
}

// LoseExpiring records that a sandbox which was to be saved before its end is lost. It is rechecked like
// any other, in case the unsaved work is there after all.
func LoseExpiring(claim Term, detail string) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) { recordLoss(b, e, detail, now) })
}

// recordLoss takes a lost sandbox out of use, and keeps it on record in case it returns.
func recordLoss(b *binding.Binding, e *binding.Entry, detail string, now time.Time) {
	if e.State.Current() {
		b.LastLoss = &binding.Loss{Token: e.Token, ID: e.ID, At: now, Detail: detail}
		notePredecessor(b, e, binding.ReasonLost, now)
	}
	endRun(b, e, now, false)
	retain(e, binding.ReasonLost, keepLostFor, now)
	e.Epoch++
	dropClaimOn(b, e.Token)
}

// markFound keeps a sandbox that was taken for lost. It may have been running ever since.
func markFound(e *binding.Entry, now time.Time) {
	openRun(e, purposeOfWake(e), e.ChangedAt)
	if e.Run != nil {
		e.Run.Estimated = true
		e.Run.SeenAt = now
	}
	retain(e, binding.ReasonFound, e.DeleteAfter, now)
}

// RecordRecheck records another look at a sandbox that was taken for lost. The outcome is Found if it is alive.
func RecordRecheck(token binding.Token, alive bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		switch e := b.Entry(token); {
		case e == nil || !takenForLost(e):
			return Unneeded, nil
		case alive:
			markFound(e, now)
			return Found, nil
		case len(e.Holds) == 0 && !now.Before(e.RetainUntil):
			markDeleting(e, binding.ReasonLost, now, now)
		default:
			e.Parked = true
			clearFailure(e)
		}
		return Done, nil
	}
}

// Reinstate makes a retained sandbox the current one, and retains the one that was.
func Reinstate(token binding.Token) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		current := b.Current()
		switch claim := LiveClaim(b, now); {
		case e == nil || e.State == binding.Deleting:
			return Refused, cmp.Or(checkOpen(b, now), ErrNoSandbox)
		case e == current:
			return Unneeded, nil
		case claim != nil:
			return Refused, cmp.Or(checkOpen(b, now), fmt.Errorf("%w: a %s is in progress", ErrBusy, claim.Purpose))
		case current != nil && e.Reason == binding.ReasonRewound:
			retain(current, binding.ReasonUndone, current.DeleteAfter, now)
		case current != nil:
			retain(current, binding.ReasonSuperseded, current.DeleteAfter, now)
		}
		if current != nil {
			notePredecessor(b, current, current.Reason, now)
		} else {
			noteSuccessor(b, token, binding.ReasonSuperseded, now)
		}
		if current != nil && e.TenantSlot == "" && SlotsOf(current)[TenantCap].Confirmed() {
			e.TenantSlot = current.TenantSlot
			takeOverSlot(b, e, now)
		}
		makeCurrent(e, binding.ReasonReinstated, now)
		if b.LastLoss != nil && b.LastLoss.Token == token {
			b.LastLoss = nil
		}
		noteReplacement(b, token)
		return Done, nil
	}
}
