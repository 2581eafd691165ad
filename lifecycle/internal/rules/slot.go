package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A slot's nonce is never reused. So once a setting is found to point to a nonce that its record lacks, that
// stays true, and the setting can be taken over.

// Cap is one of the two caps on running sandboxes.
type Cap int

// The caps.
const (
	TenantCap Cap = iota
	EnvironmentCap
)

// Caps lists the caps in the order in which their slots are taken.
var Caps = [...]Cap{TenantCap, EnvironmentCap}

// Slot returns the one of the slots that is under this cap.
func (c Cap) Slot(slots *binding.Slots) *binding.Slot {
	if c == TenantCap {
		return &slots.Tenant
	}
	return &slots.Environment
}

// IsSlot reports whether s is a slot, pending or confirmed, and not the zero value.
func IsSlot(s binding.Slot) bool { return s.Nonce != "" }

// IsConfirmed reports whether s is a slot that its setting is known to point to.
func IsConfirmed(s binding.Slot) bool { return IsSlot(s) && !s.Pending }

// AnyPending reports whether either slot is pending.
func AnyPending(slots binding.Slots) bool { return slots.Tenant.Pending || slots.Environment.Pending }

func hasSlot(e *binding.Entry) bool { return IsSlot(e.Slots.Tenant) || IsSlot(e.Slots.Environment) }

// HasNonce reports whether any entry of a record has a slot with the given nonce.
func HasNonce(b *binding.Binding, nonce string) bool {
	return anyEntry(b, func(e *binding.Entry) bool {
		return e.Slots.Tenant.Nonce == nonce || e.Slots.Environment.Nonce == nonce
	})
}

// lacksConfirmedSlot reports whether an entry is without a confirmed slot under a cap for which it had a slot.
func lacksConfirmedSlot(e *binding.Entry, had binding.Slots) bool {
	for _, c := range Caps {
		if IsSlot(*c.Slot(&had)) && !IsConfirmed(*c.Slot(&e.Slots)) {
			return true
		}
	}
	return false
}

// hasLostAny reports whether an entry has no slot at all under a cap for which the caller saw a confirmed one.
func hasLostAny(e *binding.Entry, seen binding.Slots) bool {
	for _, c := range Caps {
		if IsConfirmed(*c.Slot(&seen)) && !IsSlot(*c.Slot(&e.Slots)) {
			return true
		}
	}
	return false
}

// addSlots gives an entry the wanted slot under each cap for which it has none. Check hasLostAny first.
func addSlots(e *binding.Entry, wanted binding.Slots) {
	for _, c := range Caps {
		if slot := c.Slot(&e.Slots); !IsSlot(*slot) {
			*slot = *c.Slot(&wanted)
		}
	}
}

func dropPendingSlots(e *binding.Entry) {
	for _, c := range Caps {
		if slot := c.Slot(&e.Slots); slot.Pending {
			*slot = binding.Slot{}
		}
	}
}

// ReplaceSlot puts another pending slot in place of one that somebody else took.
func ReplaceSlot(token binding.Token, c Cap, lost, next binding.Slot) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting || !IsSlot(*c.Slot(&e.Slots)) {
			return Stale, nil
		}
		if slot := c.Slot(&e.Slots); *slot == lost {
			*slot = next
		}
		return Done, nil
	}
}

// ConfirmSlots records that the settings point to an entry's slots, and starts its run.
func ConfirmSlots(token binding.Token, taken binding.Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting {
			return Stale, nil
		}
		confirmed := e.Slots
		for _, c := range Caps {
			nonce := c.Slot(&taken).Nonce
			if nonce == "" {
				continue
			}
			slot := c.Slot(&confirmed)
			if slot.Nonce != nonce {
				return Stale, nil
			}
			slot.Pending = false
		}
		e.Slots = confirmed
		if e.State != binding.Creating {
			startUserRun(b, e, now)
		}
		return Done, nil
	}
}

// SpareSlot returns the tenant's slot of a sandbox that the session has finished with, which its next may inherit.
func SpareSlot(b *binding.Binding) binding.Slot {
	e := findEntry(b, func(e *binding.Entry) bool { return isFinishedWith(e) && IsConfirmed(e.Slots.Tenant) })
	if e == nil {
		return binding.Slot{}
	}
	return e.Slots.Tenant
}

// isFinishedWith reports whether a sandbox is no longer current and has no lease, apart from passive ones on a
// sandbox that is being deleted.
func isFinishedWith(e *binding.Entry) bool {
	if e.State == binding.Deleting {
		return !heldByTurn(e)
	}
	return !e.State.Current() && !IsHeld(e)
}

// takeOverSlot takes the heir's tenant slot from any other entry that has it. The rest of their runs is maintenance.
func takeOverSlot(b *binding.Binding, heir *binding.Entry, now time.Time) {
	if !IsSlot(heir.Slots.Tenant) {
		return
	}
	for i := range b.Entries {
		if e := &b.Entries[i]; e.Token != heir.Token && e.Slots.Tenant == heir.Slots.Tenant {
			markReplaced(e, now)
			e.Slots.Tenant = binding.Slot{}
		}
	}
}
