// Package rules holds every transition of a record, and the schedule that follows from one. All of it
// is pure: no context, no clock and no I/O.
package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Rule edits a record in place, and says what it found. The record is written only if it then differs.
//
// After a failed write a rule runs again on a fresh read, where it may meet its own earlier edit, and
// must not make it twice. Its error is a refusal to pass on; a rule that refuses changes nothing.
type Rule func(b *binding.Binding, now time.Time) (Outcome, error)

// Outcome is what a [Rule] found. The zero Outcome means that the store failed.
type Outcome int

// The outcomes that any rule may have.
const (
	Done     Outcome = iota + 1
	Unneeded         // there was nothing to do
	Stale            // the record is not as it was when the step was chosen: read, and decide again
	Refused          // it comes with an error

	// The rest are outcomes of particular rules, whose comments say when.
	Found
	Interrupted
	TornDown
	Vanished
	Seeking
	Waking
	Waiting
)

// Ref names one entry of one record.
type Ref struct {
	Key   binding.Key
	Token binding.Token
}

// Term names one hold or one claim, from when it is taken until it leaves the record.
type Term struct {
	ID    string
	Owner string        // the manager
	Token binding.Token // the sandbox; empty for a destroy's claim
	Mode  Mode          // of a hold
}

// The times that every manager of a store agrees on.
const (
	MaxSkew      = 5 * time.Second  // between the clocks of any two managers
	TermLength   = 30 * time.Second // of a hold or a claim
	RenewEvery   = 10 * time.Second
	StoreTimeout = 10 * time.Second // for one call
	WakeWindow   = 10 * time.Minute // a wake is taken to finish within this

	// lapseGrace lets the owner of a lapsed hold come back, as after a store outage, before a step is taken.
	lapseGrace = RenewEvery + StoreTimeout + MaxSkew

	seekFor          = time.Hour // any other call to a provider is taken to land within this
	endedFor         = day
	recheckLostAfter = 10 * time.Minute
	keepLostFor      = day
	keepLossFor      = 30 * day // the notice of a loss that was never replaced

	day = 24 * time.Hour
)

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// earlier returns the earlier of two times, and ignores a zero one.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// after returns start plus d, or the zero time for the zero duration, which means never.
func after(start time.Time, d time.Duration) time.Time {
	if d == 0 {
		return time.Time{}
	}
	return start.Add(d)
}
