package caps

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
)

// fullCap remembers that a large cap was full, since finding that out reads each slot and its record.
type fullCap struct {
	limit    int
	filledBy []binding.Key
	until    time.Time
}

// A cap of over largeCap is taken to be still full for stillFullPerSlot times its size.
const (
	largeCap         = 32
	stillFullPerSlot = 2 * time.Millisecond
)

// choose returns a pending slot that was free just now, or else the records that fill the cap.
func (t *Table) choose(ctx context.Context, scope Scope, limit int) (_ binding.Slot, filledBy []binding.Key, _ error) {
	if filledBy := t.recentlyFilledBy(scope, limit); filledBy != nil {
		return binding.Slot{}, filledBy, nil
	}
	size, err := t.readSize(ctx, scope)
	if err != nil {
		return binding.Slot{}, nil, err
	}
	chooseIndex := t.chooseAny
	if size.slots > limit {
		chooseIndex = t.chooseUnderLoweredCap
	}
	index, filledBy, err := chooseIndex(ctx, scope, limit, size.slots)
	if err != nil {
		return binding.Slot{}, nil, err
	}
	if filledBy != nil {
		t.rememberFull(scope, limit, filledBy)
		return binding.Slot{}, filledBy, nil
	}
	return binding.Slot{Index: index, Limit: limit, Nonce: random.Hex(8), Pending: true}, nil, nil
}

func (t *Table) recentlyFilledBy(scope Scope, limit int) []binding.Key {
	t.mu.Lock()
	defer t.mu.Unlock()
	if last, _ := t.full.Get(scope); last.limit == limit && time.Now().Before(last.until) {
		return last.filledBy
	}
	return nil
}

func (t *Table) rememberFull(scope Scope, limit int, filledBy []binding.Key) {
	if limit <= largeCap {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	until := time.Now().Add(time.Duration(limit) * stillFullPerSlot)
	t.full.Put(scope, fullCap{limit: limit, filledBy: filledBy, until: until})
}

func (t *Table) forgetFull(scope Scope) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.full.Remove(scope)
}

// chooseAny looks for an empty slot first, which takes one read each, and then for one whose run is over. It keeps to
// the lowest slots until those are crowded, so that the size follows use and not the cap.
func (t *Table) chooseAny(ctx context.Context, scope Scope, limit, size int) (int, []binding.Key, error) {
	const probes = 4
	for window := max(size, minSize); window < limit; window *= 2 {
		for range probes {
			index := rand.IntN(window)
			if value, err := t.records.Setting(ctx, scope.slotSetting(index)); value == "" {
				return index, nil, err
			}
		}
	}

	// Read all the slots in a random order, in batches that grow.
	order := rand.Perm(limit)
	var values []string
	for batch := 1; len(values) < limit; batch *= 8 {
		end := min(len(values)+batch, limit)
		more, err := t.readSlots(ctx, scope, order[len(values):end])
		if err != nil {
			return 0, nil, err
		}
		values = append(values, more...)
		if empty := slices.Index(values, ""); empty >= 0 {
			return order[empty], nil, nil
		}
	}
	holders, err := t.holders(ctx, values)
	if err != nil {
		return 0, nil, err
	}
	if free := slices.Index(holders, binding.Key{}); free >= 0 {
		return order[free], nil, nil
	}
	return 0, holders, nil
}

// chooseUnderLoweredCap counts the slots above the limit too, and gives only the lowest free one. However such
// takers race, the one with the highest slot has left room for all that are taken above the limit.
func (t *Table) chooseUnderLoweredCap(ctx context.Context, scope Scope, limit, size int) (int, []binding.Key, error) {
	indexes := make([]int, size)
	for i := range indexes {
		indexes[i] = size - 1 - i // They must be read from the top down.
	}
	values, err := t.readSlots(ctx, scope, indexes)
	if err != nil {
		return 0, nil, err
	}
	holders, err := t.holders(ctx, values)
	if err != nil {
		return 0, nil, err
	}
	var lowestFree, takenAboveLimit int
	var filledBy []binding.Key
	for i, key := range holders {
		if key == (binding.Key{}) {
			lowestFree = indexes[i]
			continue
		}
		filledBy = append(filledBy, key)
		if indexes[i] >= limit {
			takenAboveLimit++
		}
	}
	if takenAboveLimit == 0 {
		t.shrink(ctx, scope, limit)
	}
	if len(filledBy) < limit {
		return lowestFree, nil, nil
	}
	return 0, filledBy, nil
}
