package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Reinstate makes a retained sandbox the current one, and retains the one that was.
func Reinstate(token binding.Token) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		current := b.Current()
		claim := LiveClaim(b, now)
		switch {
		case e == nil || e.State == binding.Deleting:
			return Refused, cmp.Or(CheckOpen(b, now), ErrNoSandbox)
		case e == current:
			return Unneeded, nil
		case claim != nil:
			return Refused, cmp.Or(CheckOpen(b, now), fmt.Errorf("%w: a %s is in progress", ErrBusy, claim.Purpose))
		}
		if current != nil {
			supersede(b, current, e, now)
		} else {
			noteSuccessor(b, token, binding.ReasonSuperseded, now)
		}
		makeCurrent(e, binding.ReasonReinstated, now)
		if b.LastLoss != nil && b.LastLoss.Token == token {
			b.LastLoss = nil
		}
		noteReplacement(b, token)
		return Done, nil
	}
}

// supersede retains the current sandbox, and passes its tenant's slot to the one that is being reinstated.
func supersede(b *binding.Binding, current, reinstated *binding.Entry, now time.Time) {
	reason := binding.ReasonSuperseded
	if reinstated.Reason == binding.ReasonRewound {
		reason = binding.ReasonUndone
	}
	retain(current, reason, current.Policy.DeleteAfter, now)
	notePredecessor(b, current, reason, now)
	if !IsSlot(reinstated.Slots.Tenant) && IsConfirmed(current.Slots.Tenant) {
		reinstated.Slots.Tenant = current.Slots.Tenant
		takeOverSlot(b, reinstated, now)
	}
}
