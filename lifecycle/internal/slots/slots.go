// Package slots keeps the caps on running sandboxes. A cap of N is N settings. Each is only a pointer to a record,
// and is taken for as long as that record names it, so a crash leaks none: ordinary recovery ends the run.
//
// To take one: choose a slot that is free, write the record that names it, swap the setting, and confirm it on the
// record. Only then call the provider.
package slots

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Scope is one tenant, or one environment.
type Scope struct {
	Cap  rules.Cap
	Name string
}

// ScopeOf returns the scope of one of an entry's caps.
func ScopeOf(c rules.Cap, key binding.Key, environment string) Scope {
	if c == rules.TenantCap {
		return Scope{c, key.Tenant}
	}
	return Scope{c, environment}
}

// The names of settings, and their values, are part of the stored format.
func (s Scope) prefix() string {
	return fmt.Sprintf("slots/%s/%s", [...]string{"tenant", "environment"}[s.Cap], binding.Key{Tenant: s.Name}.Hash())
}

func (s Scope) slot(index int) string { return fmt.Sprint(s.prefix(), "/", index) }

type pointer struct {
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
	Nonce   string `json:"nonce"`
}

func (p pointer) key() binding.Key { return binding.Key{Tenant: p.Tenant, Session: p.Session} }

func pointerTo(key binding.Key, slot rules.Slot) string {
	value, _ := json.Marshal(pointer{key.Tenant, key.Session, slot.Nonce}) // it has only text
	return string(value)
}

// Table is one manager's access to the slots.
type Table struct {
	records *records.Store

	mu    sync.Mutex
	full  cache.Cache[Scope, fullness]
	noted cache.Cache[Scope, notedLimit]
}

// fullness remembers that a large cap was full, since finding that out reads each slot and its record.
type fullness struct {
	limit    int
	sessions []binding.Key
	until    time.Time
}

// A cap of over rememberedOver is taken to be still full for rememberedPerSlot times its size.
const (
	rememberedOver    = 32
	rememberedPerSlot = 2 * time.Millisecond
)

// New returns a table on the records' store.
func New(records *records.Store) *Table {
	return &Table{
		records: records,
		full:    cache.Cache[Scope, fullness]{Limit: 1024},
		noted:   cache.Cache[Scope, notedLimit]{Limit: 16384},
	}
}

// Choose returns a pending slot that was free just now, or else none and the sessions that fill the cap.
func (t *Table) Choose(ctx context.Context, scope Scope, limit int) (slot rules.Slot, filledBy []binding.Key, err error) {
	t.mu.Lock()
	last, _ := t.full.Get(scope)
	t.mu.Unlock()
	if last.limit == limit && time.Now().Before(last.until) {
		return slot, last.sessions, nil
	}
	size, err := t.readSize(ctx, scope)
	if err != nil {
		return slot, nil, err
	}
	var index int
	if size.slots > limit {
		index, filledBy, err = t.chooseUnderLoweredCap(ctx, scope, limit, size.slots)
	} else {
		index, filledBy, err = t.chooseAny(ctx, scope, limit, size.slots)
	}
	if err == nil && filledBy == nil {
		slot = rules.Slot{Index: index, Limit: limit, Nonce: random.Hex(8), Pending: true}
	} else if err == nil && limit > rememberedOver {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.full.Put(scope, fullness{limit, filledBy, time.Now().Add(time.Duration(limit) * rememberedPerSlot)})
	}
	return slot, filledBy, err
}

// chooseAny looks for an empty slot first, which takes one read each, and then for one whose run is over. It keeps to
// the lowest slots until those are crowded, so that the size follows use and not the cap.
func (t *Table) chooseAny(ctx context.Context, scope Scope, limit, size int) (int, []binding.Key, error) {
	const probes = 4
	for window := max(size, leastSize); window < limit; window *= 2 {
		for range probes {
			index := rand.IntN(window)
			if value, err := t.records.Setting(ctx, scope.slot(index)); value == "" {
				return index, nil, err
			}
		}
	}
	order := rand.Perm(limit)
	var values []string
	for batch := 1; len(values) < limit; batch *= 8 {
		more, err := t.values(ctx, scope, order[len(values):min(len(values)+batch, limit)])
		if err != nil {
			return 0, nil, err
		}
		values = append(values, more...)
		if empty := slices.Index(values, ""); empty >= 0 {
			return order[empty], nil, nil
		}
	}
	filledBy, err := t.holders(ctx, values)
	if err != nil {
		return 0, nil, err
	}
	if free := slices.Index(filledBy, binding.Key{}); free >= 0 {
		return order[free], nil, nil
	}
	return 0, filledBy, nil
}

// chooseUnderLoweredCap counts the slots above the limit too, and gives only the lowest free one. However such
// takers race, the highest has left room for all that were taken above it.
func (t *Table) chooseUnderLoweredCap(ctx context.Context, scope Scope, limit, size int) (lowest int, filledBy []binding.Key, _ error) {
	// From the top down, as they are to be read.
	indexes := make([]int, size)
	for i := range indexes {
		indexes[i] = size - 1 - i
	}
	values, err := t.values(ctx, scope, indexes)
	if err != nil {
		return 0, nil, err
	}
	holders, err := t.holders(ctx, values)
	if err != nil {
		return 0, nil, err
	}
	above := 0
	for i, key := range holders {
		if key == (binding.Key{}) {
			lowest = indexes[i]
			continue
		}
		filledBy = append(filledBy, key)
		if indexes[i] >= limit {
			above++
		}
	}
	if above == 0 {
		t.shrink(ctx, scope, limit)
	}
	if len(filledBy) < limit {
		return lowest, nil, nil
	}
	return 0, filledBy, nil
}

// look reads one slot's setting, and whether it is taken.
func (t *Table) look(ctx context.Context, scope Scope, index int) (value string, taken bool, err error) {
	if value, err = t.records.Setting(ctx, scope.slot(index)); value == "" {
		return "", false, err
	}
	holders, err := t.holders(ctx, []string{value})
	return value, err == nil && holders[0] != binding.Key{}, err
}

// values reads the settings of some slots.
func (t *Table) values(ctx context.Context, scope Scope, indexes []int) ([]string, error) {
	names := make([]string, len(indexes))
	for i, index := range indexes {
		names[i] = scope.slot(index)
	}
	found, err := t.records.SettingsNamed(ctx, names)
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = found[name]
	}
	return values, err
}

// holders returns, for each setting, the record that has its slot, or the zero key if it points to nothing.
// A record that cannot be read may be running.
func (t *Table) holders(ctx context.Context, values []string) ([]binding.Key, error) {
	pointers := make([]pointer, len(values))
	var keys []binding.Key
	for i, value := range values {
		if json.Unmarshal([]byte(value), &pointers[i]) == nil && pointers[i].key().Validate() == nil {
			keys = append(keys, pointers[i].key())
		}
	}
	found, err := t.records.ReadAll(ctx, keys)
	if err != nil {
		return nil, err
	}
	holders := make([]binding.Key, len(values))
	for i, p := range pointers {
		if b, exists := found[p.key()]; exists && (b == nil || rules.NamesSlot(b, p.Nonce)) {
			holders[i] = p.key()
		}
	}
	return holders, nil
}

// Take makes a setting point to a slot that the session's record names. It reports false if another session has it.
func (t *Table) Take(ctx context.Context, scope Scope, key binding.Key, slot rules.Slot) (bool, error) {
	name := scope.slot(slot.Index)
	ours := pointerTo(key, slot)
	for value, err := "", t.records.SwapSetting(ctx, name, "", ours); err != nil; err = t.records.SwapSetting(ctx, name, value, ours) {
		if !errors.Is(err, binding.ErrConflict) {
			return false, err
		}
		var taken bool
		if value, taken, err = t.look(ctx, scope, slot.Index); value == ours {
			break
		} else if taken || err != nil {
			return false, err
		}
	}
	return true, t.cover(ctx, scope, slot)
}

// Repoint passes a slot that two records name from one to the other, and reports whether that is known to have worked.
func (t *Table) Repoint(ctx context.Context, scope Scope, slot rules.Slot, from, to binding.Key) bool {
	name := scope.slot(slot.Index)
	ours := pointerTo(to, slot)
	if t.records.SwapSetting(ctx, name, pointerTo(from, slot), ours) == nil {
		return true
	}
	value, _ := t.records.Setting(ctx, name)
	return value == ours
}

// NoteRoom forgets that a cap was full.
func (t *Table) NoteRoom(scope Scope) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.full.Remove(scope)
}

// Release clears the setting of a slot that its record no longer names, so that settings do not pile up. If that
// fails, the slot is free all the same.
func (t *Table) Release(ctx context.Context, scope Scope, key binding.Key, slot rules.Slot) {
	if t.records.SwapSetting(ctx, scope.slot(slot.Index), pointerTo(key, slot), "") == nil {
		t.shrink(ctx, scope, 0)
	}
}
