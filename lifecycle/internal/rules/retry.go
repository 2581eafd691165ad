package rules

import (
	"fmt"
	"hash/crc32"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
)

// stepNotBefore returns until when an entry's step is backing off, or is reserved by a manager.
func stepNotBefore(e *binding.Entry) time.Time { return Later(e.Retry.At, e.Delays.ReservedUntil) }

// retryAt ends any reservation of an entry's step, and puts the step off until a time. The zero time is no delay.
func retryAt(e *binding.Entry, at time.Time) {
	e.Delays.ReservedUntil = time.Time{}
	e.Retry.At = at
}

// clearFailure forgets an entry's failures, and lets its step and its save be tried at once.
func clearFailure(e *binding.Entry) {
	e.Retry = binding.Retry{}
	e.Delays.ReservedUntil = time.Time{}
	e.Save.RetryAt = time.Time{}
}

// ReserveStep makes other sweeps leave a step that is due. That is enough for the steps that are safe to repeat.
// If it meets its own edit it is Stale, and the step waits until the reservation ends.
func ReserveStep(token binding.Token, step Step) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || DueStep(b, e, now) != step {
			return Stale, nil
		}
		e.Delays.ReservedUntil = now.Add(TermLength)
		return Done, nil
	}
}

// Failure is why a step failed.
type Failure struct {
	Text       string        // fit for a record
	RetryAfter time.Duration // what the provider asked for
}

// RecordFailure backs off the step that failed, so that it starves no other.
func RecordFailure(token binding.Token, step Step, f Failure) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if !stepStillApplies(e, step) {
			return Unneeded, nil
		}
		retryAt(e, backOff(e, f, time.Hour, now))
		return Done, nil
	}
}

// Postpone puts off a step that a rate limit refused. That does not count as a failure.
func Postpone(token binding.Token, step Step, retryAfter time.Duration) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if !stepStillApplies(e, step) {
			return Unneeded, nil
		}
		retryAt(e, now.Add(min(retryAfter, time.Hour)))
		return Done, nil
	}
}

// stepStillApplies keeps the failure of an earlier step from delaying a delete. The entry may be nil.
func stepStillApplies(e *binding.Entry, step Step) bool {
	if e == nil {
		return false
	}
	if e.State == binding.Deleting {
		return step == StepDelete
	}
	return step != StepDelete
}

// backOff counts a failure, and returns the time of the next try.
func backOff(e *binding.Entry, f Failure, limit time.Duration, now time.Time) time.Time {
	e.Retry.Attempts++
	e.Retry.LastError = f.Text
	pause := wait.BackOff(30*time.Second, limit, e.Retry.Attempts)
	// Up to a tenth comes off, so that sandboxes which failed together spread out. The first pauses are too short
	// for that to matter.
	if e.Retry.Attempts > 2 {
		jitter := crc32.ChecksumIEEE(fmt.Append(nil, e.Token, e.Retry.Attempts)) % 1000
		pause -= (pause / 10_000 * time.Duration(jitter)).Truncate(time.Millisecond)
	}
	return now.Add(max(min(f.RetryAfter, time.Hour), pause))
}
