package binding

import (
	"maps"
	"slices"
)

// Clone returns a copy that shares no mutable memory with b.
func (b Binding) Clone() Binding {
	b.Entries = slices.Clone(b.Entries)
	for i := range b.Entries {
		b.Entries[i].unshare()
	}
	b.Claim = clonePointer(b.Claim)
	b.LastLoss = clonePointer(b.LastLoss)
	b.Predecessor = clonePointer(b.Predecessor)
	b.Identity = clonePointer(b.Identity)
	b.LastInterrupt = clonePointer(b.LastInterrupt)
	b.Usage.Runs = slices.Clone(b.Usage.Runs)
	if b.Discard != nil {
		b.Discard = clonePointer(b.Discard)
		b.Discard.Tokens = slices.Clone(b.Discard.Tokens)
	}
	if b.Erasure != nil {
		b.Erasure = clonePointer(b.Erasure)
		b.Erasure.Tokens = slices.Clone(b.Erasure.Tokens)
	}
	return b
}

// Clone returns a copy that shares no mutable memory with e.
func (e Entry) Clone() Entry {
	e.unshare()
	return e
}

// unshare replaces each of the entry's maps, slices and pointers with a copy.
func (e *Entry) unshare() {
	e.Labels = maps.Clone(e.Labels)
	e.Power.Wakes.IDs = slices.Clone(e.Power.Wakes.IDs)
	e.Restored.Omitted = slices.Clone(e.Restored.Omitted)
	e.Restored.Damaged = slices.Clone(e.Restored.Damaged)
	e.Meter.Run = clonePointer(e.Meter.Run)
	e.KeepAwake = clonePointer(e.KeepAwake)
	e.Pool = clonePointer(e.Pool)
	e.Holds = slices.Clone(e.Holds)
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
