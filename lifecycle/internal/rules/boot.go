package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Boot is what a provider has said of a sandbox's start, fit for a record. An empty field says nothing.
type Boot struct {
	System string // as in [binding.System.Name]
	Halt   binding.Halt
}

// HasNewHalt reports whether the boot has a halt that the entry lacks.
func (boot Boot) HasNewHalt(e *binding.Entry) bool {
	return boot.Halt.Cause != "" && !boot.Halt.At.Equal(e.Power.LastHalt.At)
}

// IsReset reports whether the files outside the workspace are no longer those on record.
func (boot Boot) IsReset(e *binding.Entry) bool {
	return e.System.Name != "" && boot.hasNewSystem(e)
}

func (boot Boot) hasNewSystem(e *binding.Entry) bool {
	return boot.System != "" && boot.System != e.System.Name
}

// Changes reports whether [NoteBoot] would change the entry.
func (boot Boot) Changes(e *binding.Entry) bool { return boot.HasNewHalt(e) || boot.hasNewSystem(e) }

// NoteBoot records a halt, and a reset, after which the sandbox needs the Warm hook again.
func NoteBoot(token binding.Token, boot Boot) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || !boot.Changes(e) {
			return Unneeded, nil
		}
		if boot.HasNewHalt(e) {
			e.Power.LastHalt = boot.Halt
		}
		if boot.IsReset(e) {
			e.System.ResetAt = now
			e.System.NeedsWarming = true
		}
		if boot.System != "" {
			e.System.Name = boot.System
		}
		return Done, nil
	}
}

// BeginWarming reserves the running of the Warm hook for as long as a hold lasts. It is Waiting while another
// hold has the reservation, and Unneeded once the sandbox is warm.
func BeginWarming(hold Term) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(hold.Token)
		if e == nil || !HasHold(e, hold.ID) || e.State == binding.Deleting {
			return Stale, nil
		}
		if !e.System.NeedsWarming {
			return Unneeded, nil
		}
		if e.System.WarmingHold != hold.ID && HasHold(e, e.System.WarmingHold) {
			return Waiting, nil
		}
		e.System.WarmingHold = hold.ID
		return Done, nil
	}
}

// EndWarming gives up the reservation. warmed names the system on which the hook succeeded, or is empty if it failed.
func EndWarming(hold Term, warmed string) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(hold.Token)
		if e == nil {
			return Stale, nil
		}
		if e.System.WarmingHold == hold.ID {
			e.System.WarmingHold = ""
		}
		if warmed == e.System.Name {
			e.System.NeedsWarming = false
		}
		return Done, nil
	}
}

// RecordNetwork records the digest of the network that a sandbox has been given.
func RecordNetwork(token binding.Token, digest string) Rule {
	return editEntry(token, func(e *binding.Entry) { e.Spec.Network = digest })
}
