package rules

import (
	"slices"

	"github.com/sandbind/sandbind/binding"
)

// Mode is how a lease shares its sandbox. Each has holds of its own.
type Mode int

// The modes.
const (
	Shared    Mode = iota
	Exclusive      // one turn at a time: its hold keeps all but passive ones away, and its claim lets those drain
	Passive        // neither waits for a turn nor delays one
	Prewarm        // passive, and with no lease at work, so that it leaves nothing to save
	Upkeep         // passive, and the library's own, so outside the caps
	Modes          // how many there are
)

var holdKinds = [Modes]binding.HoldKind{
	Shared:    binding.HoldShared,
	Exclusive: binding.HoldExclusive,
	Passive:   binding.HoldPassive,
	Prewarm:   binding.HoldPrewarm,
	Upkeep:    binding.HoldUpkeep,
}

// IsTurn reports whether leases of this mode are a conversation's turns.
func (m Mode) IsTurn() bool { return m == Shared || m == Exclusive }

// IsTurnHold reports whether a hold's leases are a conversation's turns.
func IsTurnHold(h binding.Hold) bool {
	return h.Kind == binding.HoldShared || h.Kind == binding.HoldExclusive
}

// IsHeld reports whether a sandbox has any hold, or is kept awake.
func IsHeld(e *binding.Entry) bool { return len(e.Holds) > 0 || e.KeepAwake != nil }

func heldByTurn(e *binding.Entry) bool { return slices.ContainsFunc(e.Holds, IsTurnHold) }

// inUse reports whether a sandbox's holds keep it from its next step. Only a turn's prolong a per-turn sandbox.
func inUse(e *binding.Entry) bool {
	if e.Turns.Single && e.State.Current() {
		return heldByTurn(e)
	}
	return IsHeld(e)
}
