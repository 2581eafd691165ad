package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Cap is one of the two caps on running sandboxes.
type Cap int

// The caps, in the order in which their slots are taken.
const (
	TenantCap Cap = iota
	EnvironmentCap
)

// Slot is one naming of a place under a cap. A setting that points to its Nonce is taken for as long as an entry
// of that record has it. A naming that has been dropped never returns, so a pointer that was found stale stays so.
type Slot struct {
	Index, Limit int
	Nonce        string // empty in the zero Slot, which is none
	// Pending means that the setting is not yet known to point here. Nothing is started on a pending slot.
	Pending bool
}

// Slots has one for each [Cap].
type Slots [2]Slot

const pendingSuffix = " pending"

// String is the slot as an entry stores it.
func (s Slot) String() string {
	switch {
	case s.Nonce == "":
		return ""
	case s.Pending:
		return fmt.Sprintf("%d/%d %s%s", s.Index, s.Limit, s.Nonce, pendingSuffix)
	}
	return fmt.Sprintf("%d/%d %s", s.Index, s.Limit, s.Nonce)
}

// Confirmed reports whether it is a slot, and not pending.
func (s Slot) Confirmed() bool { return s.Nonce != "" && !s.Pending }

func slotField(e *binding.Entry, c Cap) *string {
	if c == TenantCap {
		return &e.TenantSlot
	}
	return &e.EnvironmentSlot
}

// SlotsOf returns an entry's slots.
func SlotsOf(e *binding.Entry) (slots Slots) {
	for c := range slots {
		if text := *slotField(e, Cap(c)); text != "" {
			s := &slots[c]
			_, _ = fmt.Sscanf(text, "%d/%d %s", &s.Index, &s.Limit, &s.Nonce) // without its nonce it is none
			s.Pending = strings.HasSuffix(text, pendingSuffix)
		}
	}
	return slots
}

// SetSlots gives an entry that is not yet on record its slots.
func SetSlots(e *binding.Entry, slots Slots) {
	e.TenantSlot, e.EnvironmentSlot = slots[TenantCap].String(), slots[EnvironmentCap].String()
}

// Pending reports whether either is.
func (s Slots) Pending() bool { return s[TenantCap].Pending || s[EnvironmentCap].Pending }

func hasSlot(e *binding.Entry) bool { return e.TenantSlot != "" || e.EnvironmentSlot != "" }

// lostSlot reports whether an entry is without a confirmed place under a cap for which it had one.
func lostSlot(e *binding.Entry, had Slots) bool {
	for c, slot := range SlotsOf(e) {
		if had[c].Nonce != "" && !slot.Confirmed() {
			return true
		}
	}
	return false
}

// NamesSlot reports whether any entry of a record has the naming.
func NamesSlot(b *binding.Binding, nonce string) bool {
	return slices.ContainsFunc(b.Entries, func(e binding.Entry) bool {
		slots := SlotsOf(&e)
		return slots[TenantCap].Nonce == nonce || slots[EnvironmentCap].Nonce == nonce
	})
}

func dropPendingSlots(e *binding.Entry) {
	for _, field := range []*string{&e.TenantSlot, &e.EnvironmentSlot} {
		if strings.HasSuffix(*field, pendingSuffix) {
			*field = ""
		}
	}
}

// nameSlots gives an entry those of the wanted pending slots that it has no other for. It reports false, and
// changes nothing, if the entry has lost one that was confirmed.
func nameSlots(e *binding.Entry, wanted Slots) bool {
	if wanted == (Slots{}) {
		return true
	}
	has := SlotsOf(e)
	for c, slot := range wanted {
		if has[c].Nonce == "" && slot.Confirmed() {
			return false
		} else if has[c].Nonce == "" {
			has[c] = slot
		}
	}
	SetSlots(e, has)
	return true
}

// RenameSlot puts another pending slot in place of one that somebody else took.
func RenameSlot(token binding.Token, c Cap, lost, next Slot) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting || SlotsOf(e)[c].Nonce == "" {
			return Stale, nil
		}
		if SlotsOf(e)[c] == lost {
			*slotField(e, c) = next.String()
		}
		return Done, nil
	}
}

// ConfirmSlots records that the settings point to an entry's slots, and starts its run.
func ConfirmSlots(token binding.Token, taken Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting {
			return Stale, nil
		}
		has := SlotsOf(e)
		for c, slot := range taken {
			if slot.Nonce == "" {
				continue
			}
			if has[c].Nonce != slot.Nonce {
				return Stale, nil
			}
			has[c].Pending = false
		}
		SetSlots(e, has)
		if e.State != binding.Creating {
			startUserRun(b, e, now)
		}
		return Done, nil
	}
}

// SpareSlot returns the tenant's slot of a sandbox that the session has finished with, which its next may inherit.
func SpareSlot(b *binding.Binding) Slot {
	for i := range b.Entries {
		if e := &b.Entries[i]; !e.State.Current() && finished(e) && SlotsOf(e)[TenantCap].Confirmed() {
			return SlotsOf(e)[TenantCap]
		}
	}
	return Slot{}
}

// finished reports whether no lease is left on a sandbox, apart from passive ones on one that is being deleted.
func finished(e *binding.Entry) bool {
	return len(e.Holds) == 0 || e.State == binding.Deleting && !slices.ContainsFunc(e.Holds, isTurn)
}

// takeOverSlot leaves an entry's tenant slot to it alone. What is left of the others' runs is maintenance.
func takeOverSlot(b *binding.Binding, heir *binding.Entry, now time.Time) {
	for i := range b.Entries {
		if e := &b.Entries[i]; e.Token != heir.Token && e.TenantSlot != "" && e.TenantSlot == heir.TenantSlot {
			markReplaced(e, now)
			e.TenantSlot = ""
		}
	}
}
