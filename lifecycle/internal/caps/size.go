package caps

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
)

// A scope's size is a setting that says how many of its slots may be in use, so that a lowered cap can count those
// above it. To lower the size, a manager marks it closed, looks at the slots, and lowers it only if it is still
// closed. A manager that takes a slot opens it again. So one of the two always sees the other.

const (
	minSize = 16
	// maxSizeToRemove is the largest size that is removed once it is unused. Larger ones are few, and take long
	// to look at.
	maxSizeToRemove = 64
)

const closedSuffix = " closed"

type size struct {
	slots  int
	closed bool
	value  string // the setting as it was read
}

func (t *Table) readSize(ctx context.Context, scope Scope) (size, error) {
	value, err := t.records.Setting(ctx, scope.sizeSetting())
	s := size{value: value, closed: strings.HasSuffix(value, closedSuffix)}
	_, _ = fmt.Sscan(value, &s.slots) // An absent size is zero.
	return s, err
}

// sizeValue includes a random part, so that no value is ever written twice.
func sizeValue(slots int) string { return fmt.Sprint(slots, " ", random.Hex(8)) }

// includeInSize makes sure that the size is open, and includes a slot that has been taken.
func (t *Table) includeInSize(ctx context.Context, scope Scope, slot binding.Slot) error {
	nextPowerOfTwo := 1 << bits.Len(uint(slot.Index))
	needed := min(slot.Limit, max(minSize, nextPowerOfTwo))
	for {
		s, err := t.readSize(ctx, scope)
		if err != nil || !s.closed && s.slots > slot.Index {
			return err
		}
		err = t.records.SwapSetting(ctx, scope.sizeSetting(), s.value, sizeValue(max(s.slots, needed)))
		if !errors.Is(err, binding.ErrConflict) {
			return err
		}
	}
}

// shrink lowers the size, or with zero removes it, if no slot from there up is taken. It only saves later work, so it
// has no error.
func (t *Table) shrink(ctx context.Context, scope Scope, to int) {
	s, err := t.readSize(ctx, scope)
	if err != nil || s.slots <= to || to == 0 && s.slots > maxSizeToRemove {
		return
	}
	if !t.clearFreeSlots(ctx, scope, to, s.slots) {
		return
	}
	closed := sizeValue(s.slots) + closedSuffix
	if t.records.SwapSetting(ctx, scope.sizeSetting(), s.value, closed) != nil {
		return
	}
	if !t.clearFreeSlots(ctx, scope, to, s.slots) {
		return
	}
	var lowered string
	if to > 0 {
		lowered = sizeValue(to)
	}
	_ = t.records.SwapSetting(ctx, scope.sizeSetting(), closed, lowered)
}

// clearFreeSlots empties the settings of a range of slots, and reports false at the first that is taken.
func (t *Table) clearFreeSlots(ctx context.Context, scope Scope, from, to int) bool {
	for index := from; index < to; index++ {
		value, taken, err := t.readSlot(ctx, scope, index)
		if taken || err != nil {
			return false
		}
		if value != "" && t.records.SwapSetting(ctx, scope.slotSetting(index), value, "") != nil {
			return false
		}
	}
	return true
}
