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
		switch {
		case e != nil && HasClaim(b, claim):
			return Done, nil
		case e == nil || b.Claim != nil && !turnElsewhere(b, e) && (b.Claim.Purpose != purposeTurn || !TurnOver(e)) || !due(b, e, now):
			return Stale, nil
		}
		if err := hooks.CheckStep(step, e); err != nil {
			return Refused, err
		}
		takeClaim(b, claim, purposeSave, now)
		return Done, nil
	}
}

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
		switch _, e, err := Admit(b, Request{ExistingOnly: true, Mode: Upkeep}, now); {
		case err != nil:
			return Refused, err
		case e == nil || e.Token != claim.Token || b.Claim != nil && b.Claim.Purpose != purposeTurn && b.Claim.Purpose != purposeSave:
			return Stale, nil
		case e.State == binding.Suspended && len(e.Holds) == 0 && (e.Parked || e.WakeUntil.IsZero() && !hasSlot(e)):
			return Unneeded, nil
		}
		dropAwake(b.Entry(claim.Token))
		takeClaim(b, claim, purposeDrain, now)
		b.Claim.DrainUntil = now.Add(max(timeout, RenewEvery)) // every holder must have had time to hear of it
		return Done, nil
	}
}

// LeaveSaveDue has a suspend by a manager without the Save hook leave the save to a sweep that has it.
func LeaveSaveDue(claim Term) Rule {
	return whileIdle(claim, func(_ *binding.Binding, e *binding.Entry, now time.Time) {
		e.SaveRetryAt = Later(e.SaveRetryAt, now)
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
func SaveDue(e *binding.Entry, now time.Time) bool { return !now.Before(e.SaveRetryAt) }

// recordSave backs a failed save off to a day, since each try wakes the sandbox.
func recordSave(e *binding.Entry, save SaveResult, f Failure, now time.Time) {
	switch save {
	case Saved:
		e.Unsaved = false
		e.SaveFailed = false
		e.SaveRetryAt = time.Time{}
		if untoldNew(e) {
			e.UntoldOrigin = untoldWake // or it would pass for untouched
		}
	case SaveUnneeded:
		e.SaveRetryAt = time.Time{}
	case SaveUnreached, SaveHookFailed:
		e.SaveFailed = e.SaveFailed || save == SaveHookFailed
		e.SaveRetryAt = backOff(e, f, day, now)
	}
}

// Expire marks a sandbox as Deleting. If its turn may still be at work it is retained until then instead.
func Expire(claim Term, save SaveResult) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		noteExpiry(b, e, now)
		recordSave(e, save, Failure{}, now)
		b.Claim = nil
		if end := lapsedTurnEnd(e); TurnOver(e) && now.Before(end) {
			retain(e, binding.ReasonSuperseded, end.Sub(now), now)
			return
		}
		markDeleting(e, binding.ReasonExpired, now, now)
		e.RetryAt = now.Add(TermLength) // the caller deletes it next, so other sweeps can leave it
	})
}

// BeginSuspend records the save, with its failure if any. It makes users wait, and outdates every handle.
func BeginSuspend(claim Term, save SaveResult, f Failure) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		if !claimedFor(b, purposeSuspend, e.Token) {
			recordSave(e, save, f, now)
			if e.Run != nil && e.Run.Epoch != e.Epoch {
				e.Run.Estimated = true
			}
			e.Epoch++
			takeClaim(b, claim, purposeSuspend, now)
		}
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
		if r := e.Run; r != nil {
			r.Epoch = e.Epoch
			r.Unstoppable = !stopped
			r.Estimated = r.Estimated || stopped && (wakeInFlight(e, began) || now.Sub(began) > exactWithin)
		}
		if stopped && !wakeInFlight(e, began) { // doubt counts as running
			endRun(b, e, began, true)
		}
		e.RetryAt = e.SaveRetryAt
		if e.RetryAt.IsZero() {
			clearFailure(e)
		}
		if stopped && wakeInFlight(e, began) {
			e.RetryAt = earlier(e.RetryAt, e.WakeUntil.Add(MaxSkew))
		}
		e.Parked = e.RetryAt.IsZero()
	})
}

// SkipSuspend records that there was no sandbox to stop. Whether to replace it is left to the next Acquire.
func SkipSuspend(claim Term, why string) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		endRun(b, e, now, false)
		clearFailure(e)
		e.Parked = true
		e.LastError = why
		b.Claim = nil
		e.Epoch++
	})
}

// NeedsKeepingAwake reports whether a sandbox, which may be nil, has waited so long for its save that the
// provider's timer is about to stop it. keptAt is when the timer was last restarted for that reason. After an
// hour the timer is left to run out, since saves that hang would otherwise keep a whole fleet running.
func NeedsKeepingAwake(b *binding.Binding, e *binding.Entry, keptAt, now time.Time) bool {
	if e == nil || e.State == binding.Suspended || !e.Unsaved || !SaveDue(e, now) {
		return false
	}
	// A hold restarts the timer whenever a quarter of it has run, so three quarters are certain.
	step, at := NextStep(b, e, now)
	waited := now.Sub(at)
	idle := now.Sub(Later(e.UsedAt, keptAt))
	return step != "" && waited > time.Minute && waited < time.Hour && idle >= e.IdleTimeout*5/8 && idle < e.IdleTimeout
}
