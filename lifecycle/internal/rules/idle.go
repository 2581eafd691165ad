package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A suspend or an expiry begins with a claim to save, which a returning user overrides. So while the claim
// stands nobody has used the sandbox, and each later rule here is Stale without it.

// ClaimIdle claims a sandbox whose suspend or expiry is due.
func ClaimIdle(claim Term, step Step, hooks Hooks) Rule {
	return claimToSave(claim, step, hooks, func(b *binding.Binding, e *binding.Entry, now time.Time) bool {
		return DueStep(b, e, now) == step
	})
}

func claimToSave(claim Term, step Step, hooks Hooks, due func(*binding.Binding, *binding.Entry, time.Time) bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(claim.Token)
		if e == nil {
			return Stale, nil
		}
		if HasClaim(b, claim) {
			return Done, nil
		}
		if claimBlocksSave(b, e) || !due(b, e, now) {
			return Stale, nil
		}
		if err := hooks.CheckStep(step, e); err != nil {
			return Refused, err
		}
		takeClaim(b, claim, binding.ClaimSave, now)
		return Done, nil
	}
}

// claimBlocksSave reports whether the record has a claim that a save of the entry may not override.
func claimBlocksSave(b *binding.Binding, e *binding.Entry) bool {
	if claimIs(b, binding.ClaimTurn) {
		return !turnElsewhere(b, e) && !turnIsOver(e)
	}
	return b.Claim != nil
}

// whileIdle returns a rule that makes an edit only if the claim stands and its sandbox is idle.
func whileIdle(claim Term, edit func(b *binding.Binding, e *binding.Entry, now time.Time)) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(claim.Token)
		if e == nil || !HasClaim(b, claim) || inUse(e) || e.State == binding.Deleting {
			return Stale, nil
		}
		edit(b, e, now)
		return Done, nil
	}
}

// BeginDrain claims the current sandbox for a suspend on request, over any turn or save, and gives its leases a
// deadline. It is Unneeded if the sandbox is stopped already.
func BeginDrain(claim Term, timeout time.Duration) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if HasClaim(b, claim) {
			return Done, nil
		}
		_, e, err := Admit(b, Request{ExistingOnly: true, Mode: Upkeep}, now)
		switch {
		case err != nil:
			return Refused, err
		case e == nil || e.Token != claim.Token:
			return Stale, nil
		case b.Claim != nil && !claimIs(b, binding.ClaimTurn, binding.ClaimSave):
			return Stale, nil
		case isSurelySuspended(e):
			return Unneeded, nil
		}
		e.KeepAwake = nil
		takeClaim(b, claim, binding.ClaimDrain, now)
		// Every holder must have had a renewal in which to learn of it.
		b.Claim.DrainUntil = now.Add(max(timeout, RenewEvery))
		return Done, nil
	}
}

// isSurelySuspended reports whether nothing can have woken a suspended sandbox.
func isSurelySuspended(e *binding.Entry) bool {
	if e.State != binding.Suspended || IsHeld(e) {
		return false
	}
	return e.Power.StopConfirmed || e.Power.Wakes.Until.IsZero() && !hasSlot(e)
}

// LeaveSaveDue is for a suspend by a manager without the Save hook. It leaves the save to a sweep that has it.
func LeaveSaveDue(claim Term) Rule {
	return whileIdle(claim, func(_ *binding.Binding, e *binding.Entry, now time.Time) {
		e.Save.RetryAt = Later(e.Save.RetryAt, now)
	})
}

// SaveResult is what became of the save before a suspend or an expiry.
type SaveResult int

// The results. After the last three the sandbox has unsaved work, and so is suspended and never expired.
const (
	SaveUnneeded SaveResult = iota
	Saved
	SavePostponed  // an earlier one failed, and it is not yet time for the next
	SaveUnreached  // the sandbox could not be connected to
	SaveHookFailed // the hook failed
)

// SaveDue reports whether an entry's save may be tried now.
func SaveDue(e *binding.Entry, now time.Time) bool { return !now.Before(e.Save.RetryAt) }

func recordSave(e *binding.Entry, result SaveResult, f Failure, now time.Time) {
	switch result {
	case Saved:
		e.Save = binding.Save{}
		if isNewToTurns(e) {
			e.Turns.PendingOrigin = OriginWoken // Otherwise it would now look untouched.
		}
	case SaveUnneeded:
		e.Save.RetryAt = time.Time{}
	case SaveUnreached, SaveHookFailed:
		if result == SaveHookFailed {
			e.Save.Failed = true
		}
		e.Save.RetryAt = backOff(e, f, day, now) // The limit is long, since each try wakes the sandbox.
	}
}

// Expire marks a sandbox as Deleting. If its turn may still be at work it is retained until then instead.
func Expire(claim Term, save SaveResult) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		noteExpiry(b, e, now)
		recordSave(e, save, Failure{}, now)
		b.Claim = nil
		if end := lapsedTurnEnd(e); turnIsOver(e) && now.Before(end) {
			retain(e, binding.ReasonSuperseded, end.Sub(now), now)
			return
		}
		markDeleting(e, binding.ReasonExpired, now, now)
		e.Delays.ReservedUntil = now.Add(TermLength) // The caller deletes it next.
	})
}

// BeginSuspend records the save, with its failure if any. It makes users wait, and outdates every handle.
func BeginSuspend(claim Term, save SaveResult, f Failure) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		if claimedFor(b, binding.ClaimSuspend, e.Token) {
			return
		}
		recordSave(e, save, f, now)
		if run := e.Meter.Run; run != nil && run.Epoch != e.Power.Epoch {
			run.Estimated = true
		}
		e.Power.Epoch++
		takeClaim(b, claim, binding.ClaimSuspend, now)
	})
}

// FinishSuspend records a suspend that was asked for at began. stopped is false if the provider cannot
// suspend. The step comes due again if a save is outstanding, or if a wake may yet land.
func FinishSuspend(claim Term, began time.Time, stopped bool, reason binding.Reason) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		b.Claim = nil
		if stopped && e.State == binding.Ready {
			e.State = binding.Suspended
			e.Reason = reason
			e.ChangedAt = now
		}
		mayWakeAgain := stopped && wakeInFlight(e, began)
		if run := e.Meter.Run; run != nil {
			run.Epoch = e.Power.Epoch
			run.Unstoppable = !stopped
			if mayWakeAgain || stopped && now.Sub(began) > exactWithin {
				run.Estimated = true
			}
		}
		// A sandbox that may be woken again keeps its run and its slots until that is known.
		if stopped && !mayWakeAgain {
			endRun(b, e, began, true)
		}

		repeatAt := e.Save.RetryAt
		if repeatAt.IsZero() {
			clearFailure(e)
		}
		if mayWakeAgain {
			repeatAt = earlier(repeatAt, e.Power.Wakes.Until.Add(MaxSkew))
		}
		retryAt(e, repeatAt)
		e.Power.StopConfirmed = repeatAt.IsZero()
	})
}

// SkipSuspend records that there was no sandbox to stop. Whether to replace it is left to the next Acquire.
func SkipSuspend(claim Term, why string) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		b.Claim = nil
		endRun(b, e, now, false)
		clearFailure(e)
		e.Retry.LastError = why
		e.Power.StopConfirmed = true
		e.Power.Epoch++
	})
}

// NeedsKeepAliveForSave reports whether a sandbox, which may be nil, has waited so long for its save that the
// provider's timer is about to stop it. keptAliveAt is when the timer was last restarted for that reason. After an
// hour the timer is left to run out, since saves that hang would otherwise keep a whole fleet running.
func NeedsKeepAliveForSave(b *binding.Binding, e *binding.Entry, keptAliveAt, now time.Time) bool {
	if e == nil || e.State == binding.Suspended || !e.Save.Needed || !SaveDue(e, now) {
		return false
	}
	step, dueAt := NextStep(b, e, now)
	waited := now.Sub(dueAt)
	isWaiting := step != "" && waited > time.Minute && waited < time.Hour

	// A hold restarts the timer whenever a quarter of it has run, so three quarters are certain.
	idle := now.Sub(Later(e.UsedAt, keptAliveAt))
	isAboutToStop := idle >= e.Power.IdleTimeout*5/8 && idle < e.Power.IdleTimeout
	return isWaiting && isAboutToStop
}
