package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A run is opened by the write that comes before a create or a wake, and closed by a confirmed stop, loss or delete.
// Where a start or a stop was not seen, it is estimated and flagged. An entry has runs only if a Usage hook or a cap
// needs them.

const (
	// exactWithin is the longest that a provider's call may take for the start or stop in it to count as seen.
	exactWithin = TermLength
	// With this many ended runs waiting for the Usage hook, no user's run is opened.
	maxRunsForUser = 100
	// With this many, no run is opened at all.
	maxRunsForMaintenance = 250
)

func countsRuns(e *binding.Entry) bool { return e.Guards.Usage || hasSlot(e) }

// wasSeenRunning reports whether there is a run, and its sandbox has been seen running in it.
func wasSeenRunning(run *binding.OpenRun) bool { return run != nil && !run.SeenAt.IsZero() }

func isUnstoppable(run *binding.OpenRun) bool { return run != nil && run.Unstoppable }

// HasUnconfirmedRun reports whether an entry has a run in which it has not yet been seen running.
func HasUnconfirmedRun(e *binding.Entry) bool {
	return e.Meter.Run != nil && !wasSeenRunning(e.Meter.Run)
}

// IsBilled reports whether an entry has a run that is being counted for a Usage hook, and was seen running.
func IsBilled(e *binding.Entry) bool { return e.Guards.Usage && wasSeenRunning(e.Meter.Run) }

// inUserRun reports whether an entry has a user's run that a new hold would simply continue.
func inUserRun(e *binding.Entry, now time.Time) bool {
	run := e.Meter.Run
	return run != nil && currentPurpose(run) == binding.RunForUser && !mayHaveStopped(e, now)
}

// openRun opens a run, unless one is open or the entry's are not counted.
func openRun(e *binding.Entry, purpose binding.RunPurpose, now time.Time) {
	if e.Meter.Run == nil && countsRuns(e) {
		start := Later(now, e.Meter.LastEnd)
		e.Meter.Run = &binding.OpenRun{ID: runID(e, start), Purpose: purpose, Start: start, Epoch: e.Power.Epoch}
	}
}

// runID is unique, since one entry's runs never start at the same time, apart from those of no length, which are
// not reported. The first has a fixed ID, so that a creation's write that lands a second time counts nothing twice.
func runID(e *binding.Entry, start time.Time) string {
	if e.Meter.Run == nil && e.Meter.LastEnd.IsZero() {
		return string(e.Token) + "-first"
	}
	return fmt.Sprintf("%s-%d", e.Token, start.UnixMilli())
}

func currentPurpose(run *binding.OpenRun) binding.RunPurpose {
	if !run.ReplacedAt.IsZero() {
		return binding.RunForMaintenance
	}
	return run.Purpose
}

// markReplaced makes the rest of a run count as maintenance. A user's run is cut in two only when it closes, since
// until then nobody knows whether it was still running.
func markReplaced(e *binding.Entry, now time.Time) {
	run := e.Meter.Run
	switch {
	case run == nil || !run.ReplacedAt.IsZero():
	case run.Purpose == binding.RunForUser && now.After(run.Start):
		run.ReplacedAt = now
	default:
		run.Purpose = binding.RunForMaintenance
	}
}

// endedRuns returns what the open run becomes if it ends at a time: one run, or two if its sandbox was replaced.
func endedRuns(e *binding.Entry, end time.Time, estimated bool) []binding.Run {
	open := e.Meter.Run
	whole := binding.Run{
		ID:          open.ID,
		Token:       e.Token,
		Environment: e.Environment,
		Purpose:     open.Purpose,
		Start:       open.Start,
		End:         end,
		Estimated:   estimated,
	}
	if open.ReplacedAt.IsZero() || !end.After(open.ReplacedAt) {
		return []binding.Run{whole}
	}
	first := whole
	first.End = open.ReplacedAt

	rest := whole
	rest.ID = runID(e, open.ReplacedAt)
	rest.Purpose = binding.RunForMaintenance
	rest.Start = open.ReplacedAt
	return []binding.Run{first, rest}
}

// noteRunning records that the provider has just said that the sandbox is running.
func noteRunning(e *binding.Entry, now time.Time) {
	run := e.Meter.Run
	if run == nil {
		return
	}
	if !wasSeenRunning(run) && now.Sub(run.Start) > exactWithin {
		run.Estimated = true
	}
	run.SeenAt = Later(run.SeenAt, now)
}

// mayHaveStopped reports whether the provider's timer, or a suspend whose end was never recorded, may have stopped a
// run.
func mayHaveStopped(e *binding.Entry, now time.Time) bool {
	run := e.Meter.Run
	if !wasSeenRunning(run) {
		return false
	}
	if run.Epoch != e.Power.Epoch {
		return true
	}
	// A hold restarts the timer whenever a quarter of it has run, so three quarters are certain.
	hasTimer := !run.Unstoppable && e.Power.IdleTimeout > 0
	return hasTimer && now.Sub(run.SeenAt) >= e.Power.IdleTimeout*3/4
}

// likelyEnd returns when a run has ended, if it is known only that this is no later than now.
func likelyEnd(e *binding.Entry, now time.Time) time.Time {
	run := e.Meter.Run
	end := earlier(now, run.HandedOverAt)
	if run.Unstoppable {
		return end
	}
	timerEnd := after(Later(run.SeenAt, run.Start), e.Power.IdleTimeout)
	return earlier(end, timerEnd)
}

// mayHaveStarted reports whether the sandbox ran in its open run, or a create or a wake was sent for it.
func mayHaveStarted(e *binding.Entry) bool {
	run := e.Meter.Run
	wasCreated := e.ID != "" && run.Start.Equal(e.CreatedAt)
	return wasSeenRunning(run) || wasCreated || e.Power.Wakes.Until.After(run.Start)
}

// closeRun ends the open run, if there is one. exact means that the stop was seen at the given time.
func closeRun(b *binding.Binding, e *binding.Entry, at time.Time, exact bool) {
	run := e.Meter.Run
	if run == nil {
		return
	}
	ranUntilThen := wasSeenRunning(run) && !mayHaveStopped(e, at) && run.HandedOverAt.IsZero()
	if !exact || !ranUntilThen {
		at = likelyEnd(e, at)
		run.Estimated = true
	}
	if !run.ReportedAt.IsZero() {
		// The Usage hook was told that it is open, so it must be told of an end.
		at = Later(at, run.Start.Add(time.Millisecond))
	}
	if mayHaveStarted(e) && at.After(run.Start) {
		e.Meter.LastEnd = at
		if e.Guards.Usage {
			b.Usage.Runs = append(b.Usage.Runs, endedRuns(e, at, run.Estimated)...)
		}
	}
	e.Meter.Run = nil
}

// endRun is closeRun for a sandbox that is known not to be running, and so needs no slot.
func endRun(b *binding.Binding, e *binding.Entry, at time.Time, exact bool) {
	closeRun(b, e, at, exact)
	e.Slots = binding.Slots{}
}

// repurposeRun makes the time from now on count for a purpose, if a run is open. A run that may have stopped is
// cut here even if it has that purpose already.
func repurposeRun(b *binding.Binding, e *binding.Entry, purpose binding.RunPurpose, now time.Time) {
	old := e.Meter.Run
	inDoubt := mayHaveStopped(e, now)
	if old == nil || currentPurpose(old) == purpose && !inDoubt {
		return
	}
	if !wasSeenRunning(old) {
		old.Purpose = purpose
		old.ReplacedAt = time.Time{}
		return
	}
	closeRun(b, e, now, true)
	openRun(e, purpose, now)
	if run := e.Meter.Run; run != nil && !inDoubt {
		// The sandbox ran on, so what was known of the old run holds for the new.
		run.SeenAt = old.SeenAt
		run.Unstoppable = old.Unstoppable
		run.Estimated = old.Estimated
	}
}

// startUserRun makes the time from now on count as a user's.
func startUserRun(b *binding.Binding, e *binding.Entry, now time.Time) {
	repurposeRun(b, e, binding.RunForUser, now)
	openRun(e, binding.RunForUser, now)
}

// purposeOfWake returns the purpose of a run that a wake begins.
func purposeOfWake(e *binding.Entry) binding.RunPurpose {
	isForUser := func(h binding.Hold) bool { return h.Kind != binding.HoldUpkeep }
	if e.KeepAwake != nil || slices.ContainsFunc(e.Holds, isForUser) {
		return binding.RunForUser
	}
	return binding.RunForMaintenance
}

// checkRunsWaiting refuses to add to runs that the Usage hook is not taking, since none may be dropped.
func checkRunsWaiting(b *binding.Binding, limit int) error {
	if len(b.Usage.Runs) >= limit {
		return fmt.Errorf("%w: %d of its runs are waiting for the Usage hook", ErrBusy, len(b.Usage.Runs))
	}
	return nil
}

// tidyRun drops the slots and the run that a failed wake left.
func tidyRun(b *binding.Binding, e *binding.Entry, now time.Time) {
	if IsHeld(e) || e.State == binding.Creating || handedTo(e) != "" {
		return
	}
	dropPendingSlots(e)
	if isKnownStopped(e) && !wakeInFlight(e, now) && !isUnstoppable(e.Meter.Run) {
		endRun(b, e, now, false)
	}
}

// noteHolds takes each hold's last renewal as a sign that the sandbox was running.
func noteHolds(e *binding.Entry) {
	run := e.Meter.Run
	if !wasSeenRunning(run) {
		return
	}
	for _, h := range e.Holds {
		renewedAt := h.ExpiresAt.Add(-TermLength)
		if !renewedAt.After(run.SeenAt) {
			continue
		}
		if mayHaveStopped(e, renewedAt) {
			run.Estimated = true
		}
		run.SeenAt = renewedAt
	}
}
