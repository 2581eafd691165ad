package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Boot is what a provider has told of a sandbox's start, fit for a record. An empty field tells nothing.
type Boot struct {
	System    string
	HaltCause string
	HaltedAt  time.Time
}

// Halts reports whether it tells of a halt that the entry lacks.
func (boot Boot) Halts(e *binding.Entry) bool {
	return boot.HaltCause != "" && !boot.HaltedAt.Equal(e.HaltedAt)
}

// Resets reports whether it shows that the files outside the workspace are no longer those on record.
func (boot Boot) Resets(e *binding.Entry) bool {
	return boot.System != "" && e.System != "" && boot.System != e.System
}

// IsNews reports whether [NoteBoot] would change the entry.
func (boot Boot) IsNews(e *binding.Entry) bool {
	return boot.Halts(e) || boot.System != "" && boot.System != e.System
}

// NoteBoot records a halt, and a reset, after which the sandbox needs the Warm hook again.
func NoteBoot(token binding.Token, boot Boot) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || !boot.IsNews(e) {
			return Unneeded, nil
		}
		if boot.Halts(e) {
			e.HaltCause = boot.HaltCause
			e.HaltedAt = boot.HaltedAt
		}
		if boot.Resets(e) {
			e.ResetAt = now
			e.Unwarmed = true
		}
		if boot.System != "" {
			e.System = boot.System
		}
		return Done, nil
	}
}

// BeginWarming reserves the running of the Warm hook for as long as a hold lasts. It is Waiting while another
// hold has that, and Unneeded once the sandbox is warm.
func BeginWarming(hold Term) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(hold.Token)
		if e == nil || !HasHold(e, hold) || e.State == binding.Deleting {
			return Stale, nil
		}
		if !e.Unwarmed {
			return Unneeded, nil
		}
		isWarming := func(h binding.Hold) bool { return h.ID == e.WarmingHold && h.ID != hold.ID }
		if slices.ContainsFunc(e.Holds, isWarming) {
			return Waiting, nil
		}
		e.WarmingHold = hold.ID
		return Done, nil
	}
}

// EndWarming gives that up. warmed names the files on which the hook has succeeded, or is empty if it failed.
func EndWarming(hold Term, warmed string) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(hold.Token)
		if e == nil {
			return Stale, nil
		}
		if e.WarmingHold == hold.ID {
			e.WarmingHold = ""
		}
		if warmed == e.System {
			e.Unwarmed = false
		}
		return Done, nil
	}
}
