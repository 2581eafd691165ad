package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A wake is marked on its entry before it is sent, because it can land after a suspend or a delete that
// overtakes it. Wakes has a name for each, and WakeUntil is the deadline of the latest.

// unnamedWake stands for wakes whose names are not kept. Nobody finishes it, so it lasts until WakeUntil.
const unnamedWake = "unnamed"

const maxNamedWakes = 16

func wakeInFlight(e *binding.Entry, now time.Time) bool { return now.Before(e.WakeUntil) }

// MustBeRunning reports whether neither a sweep nor the provider's own timer can have stopped a sandbox.
func MustBeRunning(e *binding.Entry, now time.Time) bool {
	return e.State == binding.Ready && now.Before(e.UsedAt.Add(e.IdleTimeout/2))
}

// HeldAgainstSuspend reports whether a sandbox still has a manager's hold, and each of its holds would keep a sweep
// from suspending it. The entry may be from before its reader froze.
func HeldAgainstSuspend(e *binding.Entry, now time.Time) bool {
	return slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return !isAwake(h) && now.Before(h.ExpiresAt) }) &&
		(!e.PerTurn || !slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return !isTurn(h) }))
}

// BeginWake marks a wake, and has the sweep stop the sandbox again whatever becomes of the waker. slots are the
// confirmed ones that it relies on.
func BeginWake(token binding.Token, id string, slots Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting {
			return Stale, nil
		}
		if err := checkRunsWaiting(b, mostRunsForMaintenance); err != nil {
			return Refused, err
		}
		if !nameSlots(e, slots) {
			return Stale, nil
		}
		openRun(e, purposeOfWake(e), now)
		markWake(e, id, now)
		return Done, nil
	}
}

func markWake(e *binding.Entry, id string, now time.Time) {
	switch {
	case !wakeInFlight(e, now):
		e.Wakes = nil
	case len(e.Wakes) >= maxNamedWakes:
		e.Wakes = []string{unnamedWake}
	}
	if !slices.Contains(e.Wakes, id) {
		e.Wakes = append(e.Wakes, id)
	}
	e.WakeUntil = Later(e.WakeUntil, now.Add(WakeWindow))
	e.Parked = false
}

// FinishWake records that a sandbox is running, and takes off the mark with the given name, if any. The
// outcome is Found if the sandbox had been taken for lost.
func FinishWake(token binding.Token, id string) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil {
			return Unneeded, nil
		}
		unmarkWake(e, id)
		if takenForLost(e) {
			markFound(e, now)
			return Found, nil
		}
		markRunning(e, now)
		return Done, nil
	}
}

// DoubtWake records a connect whose outcome is unknown. Doubt counts as running, and it may yet land.
func DoubtWake(token binding.Token) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting {
			return Unneeded, nil
		}
		markWake(e, unnamedWake, now)
		markRunning(e, now)
		if e.Run != nil {
			e.Run.Estimated = true
		}
		return Done, nil
	}
}

// CancelWake takes off the mark of a wake that certainly had no effect. before is the entry as it was then.
func CancelWake(before binding.Entry, id string) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(before.Token)
		if e == nil {
			return Unneeded, nil
		}
		unmarkWake(e, id)
		if e.State == binding.Suspended && e.WakeUntil.IsZero() && !awaitsSuspend(&before) {
			e.Parked = true
		}
		return Done, nil
	}
}

func unmarkWake(e *binding.Entry, id string) {
	if i := slices.Index(e.Wakes, id); i >= 0 {
		e.Wakes = slices.Delete(e.Wakes, i, i+1)
		if len(e.Wakes) == 0 {
			e.Wakes = nil
			e.WakeUntil = time.Time{}
		}
	}
}

// markRunning keeps any failure on the entry, since the wake may be for another try at a save.
func markRunning(e *binding.Entry, now time.Time) {
	openRun(e, purposeOfWake(e), now)
	noteRunning(e, now)
	e.Parked = false
	if e.State == binding.Suspended {
		e.State = binding.Ready
		e.Reason = binding.ReasonWoken
		e.ChangedAt = now
	}
}
