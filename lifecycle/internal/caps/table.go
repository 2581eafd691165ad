package caps

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// readSlot reads one slot's setting, and whether the slot is taken.
func (t *Table) readSlot(ctx context.Context, scope Scope, index int) (value string, taken bool, err error) {
	value, err = t.records.Setting(ctx, scope.slotSetting(index))
	if value == "" {
		return "", false, err
	}
	holders, err := t.holders(ctx, []string{value})
	if err != nil {
		return value, false, err
	}
	return value, holders[0] != binding.Key{}, nil
}

// readSlots reads the settings of some slots.
func (t *Table) readSlots(ctx context.Context, scope Scope, indexes []int) ([]string, error) {
	names := make([]string, len(indexes))
	for i, index := range indexes {
		names[i] = scope.slotSetting(index)
	}
	found, err := t.records.SettingsNamed(ctx, names)
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = found[name]
	}
	return values, err
}

// holders returns, for each setting's value, the record that has its slot, or the zero key if none does.
// A record that cannot be read counts as having it, since its sandbox may be running.
func (t *Table) holders(ctx context.Context, values []string) ([]binding.Key, error) {
	pointers := make([]pointer, len(values))
	var keys []binding.Key
	for i, value := range values {
		err := json.Unmarshal([]byte(value), &pointers[i])
		if err == nil && pointers[i].key().Validate() == nil {
			keys = append(keys, pointers[i].key())
		}
	}
	found, err := t.records.ReadAll(ctx, keys)
	if err != nil {
		return nil, err
	}
	holders := make([]binding.Key, len(values))
	for i, p := range pointers {
		b, exists := found[p.key()]
		isUnreadable := exists && b == nil // It may have the nonce, so its slot stays taken.
		if isUnreadable || exists && rules.HasNonce(b, p.Nonce) {
			holders[i] = p.key()
		}
	}
	return holders, nil
}

// take makes a setting point to a slot that the session's record has. It reports false if another session has it.
func (t *Table) take(ctx context.Context, scope Scope, key binding.Key, slot binding.Slot) (bool, error) {
	ours := pointerTo(key, slot)
	// The first try expects an empty setting, and each later one the stale pointer that it found there.
	expected := ""
	for expected != ours {
		err := t.records.SwapSetting(ctx, scope.slotSetting(slot.Index), expected, ours)
		if err == nil {
			break
		}
		if !errors.Is(err, binding.ErrConflict) {
			return false, err
		}
		value, taken, err := t.readSlot(ctx, scope, slot.Index)
		if value != ours && (taken || err != nil) {
			return false, err
		}
		expected = value
	}
	return true, t.includeInSize(ctx, scope, slot)
}

// Transfer passes a slot under an environment's cap from one record to another. Both must have it. It reports
// whether that is known to have worked.
func (t *Table) Transfer(ctx context.Context, environment string, slot binding.Slot, from, to binding.Key) bool {
	name := Scope{Cap: rules.EnvironmentCap, Name: environment}.slotSetting(slot.Index)
	ours := pointerTo(to, slot)
	if t.records.SwapSetting(ctx, name, pointerTo(from, slot), ours) == nil {
		return true
	}
	value, _ := t.records.Setting(ctx, name)
	return value == ours
}

// AfterWrite clears, in the background, the settings of the slots that a write has taken off a record, so that
// settings do not pile up. This is best effort: the slots are free whether or not it works.
func (t *Table) AfterWrite(before, after binding.Binding) {
	for i := range before.Entries {
		e := &before.Entries[i]
		for _, c := range rules.Caps {
			if slot := *c.Slot(&e.Slots); rules.IsSlot(slot) && !rules.HasNonce(&after, slot.Nonce) {
				t.releaseSoon(scopeOf(c, before.Key, e.Environment), before.Key, slot)
			}
		}
	}
}

func (t *Table) releaseSoon(scope Scope, key binding.Key, slot binding.Slot) {
	t.forgetFull(scope)
	_ = t.cfg.Tasks.GoWork(func() {
		ctx, cancel := records.CleanupContext(t.cfg.Tasks.Context())
		defer cancel()
		if t.records.SwapSetting(ctx, scope.slotSetting(slot.Index), pointerTo(key, slot), "") == nil {
			t.shrink(ctx, scope, 0)
		}
	})
}
