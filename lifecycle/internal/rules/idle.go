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
		case e == nil || b.Claim != nil || !due(b, e, now):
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
		if e == nil || !HasClaim(b, claim) || len(e.Holds) > 0 || e.State == binding.Deleting {
			return Stale, nil
		}
		edit(b, e, now)
		return Done, nil
	}
}

// Expire marks a sandbox as Deleting. If its turn may still be at work it is retained until then instead.
func Expire(claim Term, saved bool) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		e.Unsaved, b.Claim = e.Unsaved && !saved, nil
		if end := lapsedTurnEnd(e); TurnOver(e) && now.Before(end) {
			retain(e, binding.ReasonSuperseded, end.Sub(now), now)
			e.GraceUntil = end
			return
		}
		markDeleting(e, binding.ReasonExpired, now, now)
		e.RetryAt = now.Add(TermLength) // the caller deletes it next, so other sweeps can leave it
	})
}

// BeginSuspend makes users wait, and outdates every handle on the sandbox.
func BeginSuspend(claim Term, saved bool) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		if e.Unsaved = e.Unsaved && !saved; !claimedFor(b, purposeSuspend, e.Token) {
			e.Epoch++
		}
		takeClaim(b, claim, purposeSuspend, now)
	})
}

// Suspension is how a suspend ended.
type Suspension struct {
	Began   time.Time // before the provider was asked
	Stopped bool      // false if the provider cannot suspend
	// SaveFailure, if set, is why the sandbox still has unsaved work.
	SaveFailure *Failure
}

// FinishSuspend records a suspend. The step comes due again if the save failed, or if a wake may yet land.
func FinishSuspend(claim Term, s Suspension) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, now time.Time) {
		b.Claim = nil
		if s.Stopped && e.State == binding.Ready {
			e.State, e.Reason, e.ChangedAt = binding.Suspended, binding.ReasonIdle, now
		}
		if e.Parked = s.SaveFailure == nil; e.Parked {
			clearFailure(e)
		} else {
			backOff(e, *s.SaveFailure, now)
		}
		if s.Stopped && wakeInFlight(e, s.Began) {
			e.Parked, e.RetryAt = false, earlier(e.RetryAt, e.WakeUntil.Add(MaxSkew))
		}
	})
}

// SkipSuspend records that there was no sandbox to stop. Whether to replace it is left to the next Acquire.
func SkipSuspend(claim Term, why string) Rule {
	return whileIdle(claim, func(b *binding.Binding, e *binding.Entry, _ time.Time) {
		clearFailure(e)
		e.Parked, e.LastError, b.Claim = true, why, nil
		e.Epoch++
	})
}
