package slots

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// One more setting says how many of a scope's slots may be in use, so that a lowered cap can count those above it.
// Whoever lowers that first closes it, then looks at the slots, and lowers it only if it is still closed. Whoever
// takes a slot then opens it. So one always sees the other.

const (
	leastSize = 16
	// mostToShrink is the largest size that is removed once it is unused. Larger ones are few, and take long
	// to look at.
	mostToShrink = 64
)

const closedSuffix = " closed"

type size struct {
	slots  int
	closed bool
	value  string
}

func (t *Table) readSize(ctx context.Context, scope Scope) (s size, err error) {
	s.value, err = t.records.Setting(ctx, scope.prefix())
	_, _ = fmt.Sscan(s.value, &s.slots) // an absent one is zero
	s.closed = strings.HasSuffix(s.value, closedSuffix)
	return s, err
}

// sizeValue never repeats.
func sizeValue(slots int) string { return fmt.Sprint(slots, " ", random.Hex(8)) }

// cover makes sure that the size is open, and includes a slot that has been taken.
func (t *Table) cover(ctx context.Context, scope Scope, slot rules.Slot) error {
	covering := min(slot.Limit, max(leastSize, 1<<bits.Len(uint(slot.Index))))
	for {
		s, err := t.readSize(ctx, scope)
		if err != nil || !s.closed && s.slots > slot.Index {
			return err
		}
		if err := t.records.SwapSetting(ctx, scope.prefix(), s.value, sizeValue(max(s.slots, covering))); !errors.Is(err, binding.ErrConflict) {
			return err
		}
	}
}

// shrink lowers the size, or removes it, if no slot from there up is taken. It only saves work, so it has no error.
func (t *Table) shrink(ctx context.Context, scope Scope, to int) {
	s, err := t.readSize(ctx, scope)
	if err != nil || s.slots <= to || to == 0 && s.slots > mostToShrink || !t.clearStale(ctx, scope, to, s.slots) {
		return
	}
	closed := sizeValue(s.slots) + closedSuffix
	next := ""
	if to > 0 {
		next = sizeValue(to)
	}
	if t.records.SwapSetting(ctx, scope.prefix(), s.value, closed) == nil && t.clearStale(ctx, scope, to, s.slots) {
		_ = t.records.SwapSetting(ctx, scope.prefix(), closed, next)
	}
}

// clearStale empties a range of slots, and reports false at the first that is taken.
func (t *Table) clearStale(ctx context.Context, scope Scope, from, to int) bool {
	for index := from; index < to; index++ {
		value, taken, err := t.look(ctx, scope, index)
		if taken || err != nil || value != "" && t.records.SwapSetting(ctx, scope.slot(index), value, "") != nil {
			return false
		}
	}
	return true
}
