package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// MayGiveWay reports whether an entry, which may be nil, has a place under a cap that nothing is using.
func MayGiveWay(b *binding.Binding, e *binding.Entry, hooks Hooks, now time.Time) bool {
	if e == nil || e.State != binding.Ready || !hasSlot(e) || !awaitsSuspend(e) || e.PerTurn {
		return false
	}
	idle := len(e.Holds) == 0 && b.Claim == nil && !now.Before(e.GraceUntil)
	return idle && !now.Before(e.RetryAt) && hooks.CheckStep(StepSuspend, e) == nil
}

// BeingStopped reports whether one of a record's sandboxes is being saved or suspended.
func BeingStopped(b *binding.Binding) bool {
	return b.Claim != nil && (b.Claim.Purpose == purposeSave || b.Claim.Purpose == purposeSuspend)
}

// ClaimForRoom claims an idle sandbox for a suspend before its time. A returning user overrides it as any other.
func ClaimForRoom(claim Term, hooks Hooks) Rule {
	return claimToSave(claim, StepSuspend, hooks, func(b *binding.Binding, e *binding.Entry, now time.Time) bool {
		return MayGiveWay(b, e, hooks, now)
	})
}
