package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A wake is marked on its entry before it is sent, because it can land after a suspend or a delete that
// overtakes it.

// unnamedWake stands for wakes whose IDs are not kept. Nobody finishes it, so it lasts until the wakes' deadline.
const unnamedWake = "unnamed"

const maxNamedWakes = 16

func wakeInFlight(e *binding.Entry, now time.Time) bool { return now.Before(e.Power.Wakes.Until) }

// MustBeRunning reports whether neither a sweep nor the provider's own timer can have stopped a sandbox.
func MustBeRunning(e *binding.Entry, now time.Time) bool {
	return e.State == binding.Ready && now.Before(e.UsedAt.Add(e.Power.IdleTimeout/2))
}

// HeldAgainstSuspend reports whether a sandbox still has a hold, and each of its holds would keep a sweep from
// suspending it. The entry may have been read before its reader froze.
func HeldAgainstSuspend(e *binding.Entry, now time.Time) bool {
	isUnexpired := func(h binding.Hold) bool { return now.Before(h.ExpiresAt) }
	if !slices.ContainsFunc(e.Holds, isUnexpired) {
		return false
	}
	if !e.Turns.Single {
		return true
	}
	isPassive := func(h binding.Hold) bool { return !IsTurnHold(h) }
	return e.KeepAwake == nil && !slices.ContainsFunc(e.Holds, isPassive)
}

// BeginWake marks a wake, so that a sweep stops the sandbox again whatever becomes of the caller. slots are the
// confirmed ones that the wake relies on.
func BeginWake(token binding.Token, id string, slots binding.Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting {
			return Stale, nil
		}
		if err := checkRunsWaiting(b, maxRunsForMaintenance); err != nil {
			return Refused, err
		}
		if hasLostAny(e, slots) {
			return Stale, nil
		}
		openRun(e, purposeOfWake(e), now)
		markWake(e, id, now)
		return Done, nil
	}
}

func markWake(e *binding.Entry, id string, now time.Time) {
	wakes := &e.Power.Wakes
	switch {
	case !wakeInFlight(e, now):
		wakes.IDs = nil
	case len(wakes.IDs) >= maxNamedWakes:
		wakes.IDs = []string{unnamedWake}
	}
	if !slices.Contains(wakes.IDs, id) {
		wakes.IDs = append(wakes.IDs, id)
	}
	wakes.Until = Later(wakes.Until, now.Add(WakeWindow))
	noteMayBeRunning(e)
}

func unmarkWake(e *binding.Entry, id string) {
	wakes := &e.Power.Wakes
	i := slices.Index(wakes.IDs, id)
	if i < 0 {
		return
	}
	wakes.IDs = slices.Delete(wakes.IDs, i, i+1)
	if len(wakes.IDs) == 0 {
		*wakes = binding.Wakes{}
	}
}

// FinishWake records that a sandbox is running, and takes off the mark with the given ID, if any. The
// outcome is Found if the sandbox had been thought lost.
func FinishWake(token binding.Token, id string) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil {
			return Unneeded, nil
		}
		unmarkWake(e, id)
		if isLost(e) {
			markFound(e, now)
			return Found, nil
		}
		markRunning(e, now)
		return Done, nil
	}
}

// RecordUncertainWake records a connect that got no clear answer. The sandbox may be running, or may start later,
// so it counts as running until that is known.
func RecordUncertainWake(token binding.Token) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting {
			return Unneeded, nil
		}
		markWake(e, unnamedWake, now)
		markRunning(e, now)
		if run := e.Meter.Run; run != nil {
			run.Estimated = true
		}
		return Done, nil
	}
}

// CancelWake takes off the mark of a wake that certainly had no effect. before is the entry from before the mark.
func CancelWake(before binding.Entry, id string) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(before.Token)
		if e == nil {
			return Unneeded, nil
		}
		unmarkWake(e, id)
		if e.State == binding.Suspended && e.Power.Wakes.Until.IsZero() && before.Power.StopConfirmed {
			e.Power.StopConfirmed = true
		}
		return Done, nil
	}
}

// markRunning keeps any failure on the entry, since the wake may be for another try at a save.
func markRunning(e *binding.Entry, now time.Time) {
	openRun(e, purposeOfWake(e), now)
	noteRunning(e, now)
	noteMayBeRunning(e)
	if e.State == binding.Suspended {
		e.State = binding.Ready
		e.Reason = binding.ReasonWoken
		e.ChangedAt = now
	}
}
