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

// The purposes of a run. They are part of the stored format.
const (
	ForUser        = ""
	ForMaintenance = "maintenance"
	ForPool        = "pool"
)

const (
	// exactWithin is the longest that a provider's call may take for the start or stop in it to count as seen.
	exactWithin = TermLength
	// With so many closed runs waiting for the Usage hook, no user's run is opened, and then no other.
	mostRunsForUser, mostRunsForMaintenance = 100, 250
)

func countsRuns(e *binding.Entry) bool { return e.GuardUsage || hasSlot(e) }

func seen(r *binding.Run) bool { return r != nil && !r.SeenAt.IsZero() }

// Unconfirmed reports whether an entry has a run in which it has not yet been seen running.
func Unconfirmed(e *binding.Entry) bool { return e.Run != nil && !seen(e.Run) }

// Billed reports whether an entry has a run that is being counted for a Usage hook, and was seen running.
func Billed(e *binding.Entry) bool { return e.GuardUsage && seen(e.Run) }

// openRun makes sure of an open run.
func openRun(e *binding.Entry, purpose string, now time.Time) {
	if e.Run == nil && countsRuns(e) {
		start := Later(now, e.RunEndedAt)
		e.Run = &binding.Run{ID: runID(e, start), Purpose: purpose, Start: start, Epoch: e.Epoch}
	}
}

// runID is unique, since one entry's runs never start at the same time, apart from those of no length, which nobody
// hears of. The first has a fixed one, so that a write of a try that lands again, late, counts nothing twice.
func runID(e *binding.Entry, start time.Time) string {
	if e.Run == nil && e.RunEndedAt.IsZero() {
		return string(e.Token) + "-first"
	}
	return fmt.Sprintf("%s-%d", e.Token, start.UnixMilli())
}

func purposeNow(r *binding.Run) string {
	if !r.ReplacedAt.IsZero() {
		return ForMaintenance
	}
	return r.Purpose
}

// markReplaced has the rest of a user's run count as maintenance. It is cut in two only when it closes, since
// until then nobody knows whether it was still running.
func markReplaced(e *binding.Entry, now time.Time) {
	if r := e.Run; r != nil && purposeNow(r) == ForUser && now.After(r.Start) {
		r.ReplacedAt = now
	} else if r != nil && r.ReplacedAt.IsZero() {
		r.Purpose = ForMaintenance
	}
}

// parts returns the open run as it would be if it ended at a time.
func parts(e *binding.Entry, end time.Time, estimated bool) []binding.Run {
	r := e.Run
	first := binding.Run{ID: r.ID, Token: e.Token, Environment: e.Environment, Purpose: r.Purpose, Start: r.Start, End: end, Estimated: estimated}
	if r.ReplacedAt.IsZero() || !end.After(r.ReplacedAt) {
		return []binding.Run{first}
	}
	rest := first
	first.End, rest.Start, rest.ID, rest.Purpose = r.ReplacedAt, r.ReplacedAt, runID(e, r.ReplacedAt), ForMaintenance
	return []binding.Run{first, rest}
}

// noteRunning records that the provider has just said that the sandbox is running.
func noteRunning(e *binding.Entry, now time.Time) {
	if r := e.Run; r != nil {
		r.Estimated = r.Estimated || !seen(r) && now.Sub(r.Start) > exactWithin
		r.SeenAt = Later(r.SeenAt, now)
	}
}

// mayHaveStopped reports whether the provider's timer, or a suspend whose end was never recorded, may have stopped a
// run. A hold restarts that timer whenever a quarter of it has run, so three quarters are certain.
func mayHaveStopped(e *binding.Entry, now time.Time) bool {
	r := e.Run
	return seen(r) && (r.Epoch != e.Epoch || !r.Unstoppable && e.IdleTimeout > 0 && now.Sub(r.SeenAt) >= e.IdleTimeout*3/4)
}

// likelyEnd returns when a run has ended, if it is known only that this is no later than now.
func likelyEnd(e *binding.Entry, now time.Time) time.Time {
	now = earlier(now, e.Run.End)
	if e.Run.Unstoppable {
		return now
	}
	return earlier(now, after(Later(e.Run.SeenAt, e.Run.Start), e.IdleTimeout))
}

// closeRun ends the open run, if there is one, at a time that is exact if the stop was seen.
func closeRun(b *binding.Binding, e *binding.Entry, at time.Time, exact bool) {
	r := e.Run
	if r == nil {
		return
	}
	began := seen(r) || e.WakeUntil.After(r.Start) || e.ID != "" && r.Start.Equal(e.CreatedAt)
	if !exact || !seen(r) || mayHaveStopped(e, at) || !r.End.IsZero() {
		at = likelyEnd(e, at)
		r.Estimated = true
	}
	at = Later(at, r.Start)
	if !r.ReportedAt.IsZero() {
		at = Later(at, r.Start.Add(time.Millisecond))
	}
	if began && at.After(r.Start) {
		e.RunEndedAt = at
		if e.GuardUsage {
			b.Runs = append(b.Runs, parts(e, at, r.Estimated)...)
		}
	}
	e.Run = nil
}

// endRun is closeRun for a sandbox that is known not to be running, which so needs no slot.
func endRun(b *binding.Binding, e *binding.Entry, at time.Time, exact bool) {
	closeRun(b, e, at, exact)
	e.TenantSlot = ""
	e.EnvironmentSlot = ""
}

// repurposeRun has the time from now on count for a purpose, if a run is open. One that may have stopped is
// cut there too.
func repurposeRun(b *binding.Binding, e *binding.Entry, purpose string, now time.Time) {
	was := e.Run
	doubted := mayHaveStopped(e, now)
	switch {
	case was == nil || purposeNow(was) == purpose && !doubted:
	case !seen(was):
		was.Purpose = purpose
		was.ReplacedAt = time.Time{}
	default:
		closeRun(b, e, now, true)
		openRun(e, purpose, now)
		if e.Run != nil && !doubted {
			// If the old one was in doubt, so is this.
			e.Run.SeenAt = was.SeenAt
			e.Run.Unstoppable = was.Unstoppable
			e.Run.Estimated = was.Estimated
		}
	}
}

// startUserRun has the time from now on count as a user's.
func startUserRun(b *binding.Binding, e *binding.Entry, now time.Time) {
	repurposeRun(b, e, ForUser, now)
	openRun(e, ForUser, now)
}

// purposeOfWake tells whose run a wake begins.
func purposeOfWake(e *binding.Entry) string {
	if slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return h.Kind != kindUpkeep }) {
		return ForUser
	}
	return ForMaintenance
}

// checkRunsWaiting refuses to add to runs that the Usage hook is not taking, since none may be dropped.
func checkRunsWaiting(b *binding.Binding, most int) error {
	if len(b.Runs) >= most {
		return fmt.Errorf("%w: %d of its runs are waiting for the Usage hook", ErrBusy, len(b.Runs))
	}
	return nil
}

// tidyRun drops the slots and the run that a failed wake left.
func tidyRun(b *binding.Binding, e *binding.Entry, now time.Time) {
	if len(e.Holds) > 0 || e.State == binding.Creating || e.HandedTo != "" {
		return
	}
	dropPendingSlots(e)
	if e.Parked && !wakeInFlight(e, now) && (e.Run == nil || !e.Run.Unstoppable) {
		endRun(b, e, now, false)
	}
}

// noteHolds takes each hold's last renewal for a sign that the sandbox was running.
func noteHolds(e *binding.Entry) {
	for _, h := range e.Holds {
		if renewed := h.ExpiresAt.Add(-TermLength); seen(e.Run) && renewed.After(e.Run.SeenAt) && !isAwake(h) {
			e.Run.Estimated = e.Run.Estimated || mayHaveStopped(e, renewed)
			e.Run.SeenAt = renewed
		}
	}
}

// AfterSighting has a rule first account for what the provider said of a sandbox. before is its entry from
// before it was asked.
func AfterSighting(before binding.Entry, running bool, rule Rule) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		switch e := b.Entry(before.Token); {
		case e == nil || e.Run == nil || before.Run == nil || e.Run.ID != before.Run.ID:
		case running:
			noteRunning(e, now)
		case seen(before.Run):
			closeRun(b, e, now, false)
		}
		return rule(b, now)
	}
}

// checkAt returns when to ask whether the provider's timer has stopped a sandbox, or zero if there is no need.
func checkAt(e *binding.Entry) time.Time {
	if len(e.Holds) > 0 || e.State == binding.Creating || e.State == binding.Deleting || e.Reason == binding.ReasonMoving || e.Pool != "" ||
		e.IdleTimeout == 0 || e.Run == nil && !hasSlot(e) || e.Run != nil && e.Run.Unstoppable {
		return time.Time{}
	}
	if e.State == binding.Suspended && seen(e.Run) && e.Run.SeenAt.Before(e.WakeUntil) {
		return e.WakeUntil.Add(MaxSkew) // it was stopped while a wake was in doubt
	}
	last := e.UsedAt
	if e.Run != nil {
		last = Later(last, Later(e.Run.SeenAt, e.Run.Start))
	}
	return Later(last.Add(e.IdleTimeout), e.WakeUntil).Add(MaxSkew)
}

// RecordCheck records whether a sandbox is still running. before is its entry from before the provider was asked.
func RecordCheck(before binding.Entry, running bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(before.Token)
		if e == nil || checkAt(e).IsZero() || !checkAt(e).Equal(checkAt(&before)) {
			return Unneeded, nil
		}
		e.RetryAt = e.SaveRetryAt
		if !running {
			endRun(b, e, now, false)
			e.Epoch++
			return Done, nil
		}
		openRun(e, ForMaintenance, now)
		noteRunning(e, now)
		return Done, nil
	}
}
