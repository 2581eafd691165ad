package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// WithObservedState returns a rule that first updates a sandbox's run with what the provider said of it, and then
// applies rule. before is its entry from before the provider was asked.
func WithObservedState(before binding.Entry, running bool, rule Rule) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if e := b.Entry(before.Token); e != nil && inSameRun(e, &before) {
			if running {
				noteRunning(e, now)
			} else if wasSeenRunning(before.Meter.Run) {
				closeRun(b, e, now, false)
			}
		}
		return rule(b, now)
	}
}

func inSameRun(a, b *binding.Entry) bool {
	return a.Meter.Run != nil && b.Meter.Run != nil && a.Meter.Run.ID == b.Meter.Run.ID
}

// meterAt returns when to ask whether the provider's timer has stopped a sandbox, or zero if there is no need.
func meterAt(e *binding.Entry) time.Time {
	if !mayStopUnseen(e) {
		return time.Time{}
	}
	run := e.Meter.Run
	wakeUntil := e.Power.Wakes.Until
	if e.State == binding.Suspended && wasSeenRunning(run) && run.SeenAt.Before(wakeUntil) {
		return wakeUntil.Add(MaxSkew) // It was stopped while a wake was in doubt.
	}
	lastAlive := e.UsedAt
	if run != nil {
		lastAlive = Later(lastAlive, Later(run.SeenAt, run.Start))
	}
	return Later(lastAlive.Add(e.Power.IdleTimeout), wakeUntil).Add(MaxSkew)
}

// mayStopUnseen reports whether a sandbox counts as running, and could be stopped by the provider's timer while no
// manager is attending to it.
func mayStopUnseen(e *binding.Entry) bool {
	countsAsRunning := e.Meter.Run != nil || hasSlot(e)
	hasTimer := e.Power.IdleTimeout > 0 && !isUnstoppable(e.Meter.Run)
	isInTransition := e.State == binding.Creating || e.State == binding.Deleting || e.Reason == binding.ReasonMoving
	isAttended := isInTransition || IsHeld(e) || e.Pool != nil
	return countsAsRunning && hasTimer && !isAttended
}

// RecordMeter records whether a sandbox is still running. before is its entry from before the provider was asked.
func RecordMeter(before binding.Entry, running bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(before.Token)
		if e == nil || meterAt(e).IsZero() || !meterAt(e).Equal(meterAt(&before)) {
			return Unneeded, nil
		}
		retryAt(e, e.Save.RetryAt)
		if !running {
			endRun(b, e, now, false)
			e.Power.Epoch++
			return Done, nil
		}
		openRun(e, binding.RunForMaintenance, now)
		noteRunning(e, now)
		return Done, nil
	}
}
