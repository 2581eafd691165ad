package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// MayGiveWay reports whether an entry, which may be nil, has a place under a cap that nothing is using.
func MayGiveWay(b *binding.Binding, e *binding.Entry, hooks Hooks, now time.Time) bool {
	if e == nil || e.State != binding.Ready || !hasSlot(e) {
		return false
	}
	isIdle := !IsHeld(e) && b.Claim == nil && !now.Before(e.Delays.GraceUntil)
	canBeSuspended := awaitsSuspend(e) && !e.Turns.Single && hooks.CheckStep(StepSuspend, e) == nil
	return isIdle && canBeSuspended && !now.Before(stepNotBefore(e))
}

// BeingSuspended reports whether one of a record's sandboxes is being saved or suspended.
func BeingSuspended(b *binding.Binding) bool {
	return claimIs(b, binding.ClaimSave, binding.ClaimSuspend)
}

// ClaimForRoom claims an idle sandbox for a suspend before its time. A returning user overrides it as any other.
func ClaimForRoom(claim Term, hooks Hooks) Rule {
	return claimToSave(claim, StepSuspend, hooks, func(b *binding.Binding, e *binding.Entry, now time.Time) bool {
		return MayGiveWay(b, e, hooks, now)
	})
}
