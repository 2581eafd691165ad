package lifecycle

// This file and schedule.go hold the rules of a record: pure functions of it and of the time.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

const (
	maxSkew = 5 * time.Second // between the clocks of any two managers

	termLength  = 30 * time.Second // of a hold or a claim
	renewEvery  = 10 * time.Second
	reuseMargin = 10 * time.Second // a hold with less left is renewed before it backs a new lease
	lingerFor   = time.Second      // a hold outlasts its last lease by this
	// lapseGrace lets the owner of a lapsed hold come back, as after a store outage, before a step is taken.
	lapseGrace = renewEvery + storeTimeout + maxSkew

	seekFor    = time.Hour        // provider calls are taken to land within this
	wakeWindow = 10 * time.Minute // and a wake to finish within this
	endedFor   = 24 * time.Hour

	confirmAfter     = 2 * time.Second // between the two reads that confirm a sandbox gone
	recheckLostAfter = 10 * time.Minute
	keepLostFor      = 24 * time.Hour
	keepNoticeFor    = 30 * 24 * time.Hour // of a loss that was never replaced

	// maxEntriesToCreate leaves room for sandboxes that turn up unrecorded.
	maxEntriesToCreate = binding.MaxEntries - 16
)

// The purposes of a claim. They are part of the stored format.
const (
	purposeCreate  = "create"
	purposeMove    = "move"
	purposeSave    = "save" // gives way to a returning user
	purposeSuspend = "suspend"
	purposeDestroy = "destroy"
)

func liveClaim(b *binding.Binding, now time.Time) *binding.Claim {
	if b.Claim != nil && now.Before(b.Claim.ExpiresAt) {
		return b.Claim
	}
	return nil
}

// enter moves an entry to a state, with a clean slate for whatever step is due there.
func enter(e *binding.Entry, state binding.State, reason binding.Reason, now time.Time) {
	e.State, e.Reason, e.ChangedAt = state, reason, now
	e.Parked, e.RetainUntil = state == binding.Suspended, time.Time{}
	clearFailure(e)
}

func clearFailure(e *binding.Entry) {
	e.Attempts, e.RetryAt, e.LastError = 0, time.Time{}, ""
}

// retain keeps an entry for the given time, where zero is for ever.
func retain(e *binding.Entry, reason binding.Reason, keep time.Duration, now time.Time) {
	enter(e, binding.Retained, reason, now)
	if keep > 0 {
		e.RetainUntil = now.Add(keep)
	}
}

// makeCurrent makes an existing sandbox the current one, with its idle time starting now.
func makeCurrent(e *binding.Entry, reason binding.Reason, now time.Time) {
	enter(e, binding.Ready, reason, now)
	e.UsedAt, e.DrainUntil, e.PerTurn = now, time.Time{}, false
	e.Epoch++
}

// condemn marks an entry as Deleting. Doing so again can only bring its drain deadline forward.
func condemn(e *binding.Entry, reason binding.Reason, drainUntil, now time.Time) {
	if e.DrainUntil.IsZero() || drainUntil.Before(e.DrainUntil) {
		e.DrainUntil = drainUntil
	}
	if e.State == binding.Deleting {
		return
	}
	enter(e, binding.Deleting, reason, now)
	if e.ID == "" {
		e.SeekUntil = now.Add(seekFor)
	}
}

func removeEntry(b *binding.Binding, token binding.Token) {
	b.Entries = slices.DeleteFunc(b.Entries, func(e binding.Entry) bool { return e.Token == token })
}

func stampPolicy(e *binding.Entry, p Policy) {
	p = p.withDefaults()
	e.SuspendAfter, e.DeleteAfter = zeroIfForever(p.SuspendAfter), zeroIfForever(p.DeleteAfter)
	e.FailOnLoss = p.FailOnLoss
}

func zeroIfForever(d time.Duration) time.Duration {
	if d == Forever {
		return 0
	}
	return d
}

// stampGuards notes which hooks watch over an entry. A manager without them takes no guard away.
func stampGuards(e *binding.Entry, hooks *Hooks) {
	e.GuardSave = e.GuardSave || hooks.Save != nil
	e.GuardReplace = e.GuardReplace || hooks.BeforeReplace != nil
}

// stampUse records the start of a use.
func stampUse(e *binding.Entry, p Policy, hooks *Hooks) {
	if p != (Policy{}) {
		stampPolicy(e, p)
		e.PerTurn = e.PerTurn && p.PerTurn // it is turned on only once the sandbox has been reached
	}
	stampGuards(e, hooks)
	clearFailure(e)
}

// putHold adds a hold to an entry, or renews it.
func putHold(e *binding.Entry, id, owner string, now time.Time) error {
	i := slices.IndexFunc(e.Holds, func(h binding.Hold) bool { return h.ID == id })
	if i < 0 {
		if i = len(e.Holds); i == binding.MaxHolds {
			return fmt.Errorf("%w: %d managers hold its sandbox already", ErrBusy, i)
		}
		e.Holds = append(e.Holds, binding.Hold{ID: id, Owner: owner})
	}
	e.Holds[i].ExpiresAt = now.Add(termLength)
	e.GraceUntil = time.Time{}
	e.UsedAt, e.Unsaved, e.Parked = now, true, e.State == binding.Suspended
	return nil
}

func hasHold(e *binding.Entry, id string) bool {
	return slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return h.ID == id })
}

// removeHolds removes the matching holds, which restarts the idle time.
func removeHolds(e *binding.Entry, now time.Time, match func(binding.Hold) bool) bool {
	before := len(e.Holds)
	if e.Holds = slices.DeleteFunc(e.Holds, match); len(e.Holds) == before {
		return false
	}
	e.UsedAt = now
	return true
}

// turnOver reports whether an entry was for one turn, and that turn has ended.
func turnOver(e *binding.Entry) bool {
	return e.PerTurn && len(e.Holds) == 0 && (e.State == binding.Ready || e.State == binding.Suspended)
}

// drained reports whether no lease on an entry can still be at work.
func drained(e *binding.Entry, now time.Time) bool {
	return !now.Before(e.DrainUntil.Add(maxSkew)) ||
		!slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return !holdLapsed(h, now) })
}

func holdLapsed(h binding.Hold, now time.Time) bool { return !now.Before(h.ExpiresAt.Add(maxSkew)) }

// clearLapsed recovers a record from managers that died or froze.
func clearLapsed(b *binding.Binding, now time.Time) (changed bool) {
	if b.Claim != nil && liveClaim(b, now) == nil {
		b.Claim, changed = nil, true
	}
	for i := range b.Entries {
		e := &b.Entries[i]
		if removeHolds(e, now, func(h binding.Hold) bool { return holdLapsed(h, now) }) {
			e.GraceUntil, changed = now.Add(lapseGrace), true
		}
		// Nobody knows how far an interrupted try got, so it is never adopted.
		if e.State == binding.Creating && (b.Claim == nil || b.Claim.Token != e.Token) {
			condemn(e, binding.ReasonAbandoned, now, now)
			changed = true
		}
	}
	return restoreMoveSource(b, now) || changed
}

// restoreMoveSource undoes a move whose new sandbox will never be ready.
func restoreMoveSource(b *binding.Binding, now time.Time) bool {
	source := moveSource(b)
	if source == nil || b.Current() != nil {
		return false
	}
	makeCurrent(source, binding.ReasonReinstated, now)
	return true
}

func moveSource(b *binding.Binding) *binding.Entry {
	return findEntry(b, func(e *binding.Entry) bool { return e.State == binding.Retained && e.Reason == binding.ReasonMoving })
}

func findEntry(b *binding.Binding, match func(*binding.Entry) bool) *binding.Entry {
	for i := range b.Entries {
		if match(&b.Entries[i]) {
			return &b.Entries[i]
		}
	}
	return nil
}

// settle draws the consequences of a change, before it is written.
func settle(b *binding.Binding, now time.Time) {
	restoreMoveSource(b, now)
	deleting := findEntry(b, func(e *binding.Entry) bool { return e.State == binding.Deleting })
	if b.Claim != nil && b.Claim.Purpose == purposeDestroy && deleting == nil {
		b.Claim = nil
	}
	if !now.Before(b.EndedUntil) {
		b.EndedUntil = time.Time{}
	}
	b.DueAt = dueAt(b, now)
}

func worthKeeping(b *binding.Binding, now time.Time) bool {
	return len(b.Entries) > 0 || b.Discard != nil || !b.EndedUntil.IsZero() ||
		unreplaced(b) && now.Before(b.LastLoss.At.Add(keepNoticeFor))
}

// unreplaced reports whether the session's next sandbox will be a replacement.
func unreplaced(b *binding.Binding) bool { return b.LastLoss != nil && b.LastLoss.ReplacedBy == "" }

// recordLoss takes a lost sandbox out of use, and keeps it on record in case it returns.
func recordLoss(b *binding.Binding, e *binding.Entry, detail string, now time.Time) {
	if e.State.Current() {
		b.LastLoss = &binding.Loss{Token: e.Token, ID: e.ID, At: now, Detail: detail}
	}
	retain(e, binding.ReasonLost, keepLostFor, now)
	e.Epoch++
}

// checkOpen refuses a session that has ended or is being destroyed.
func checkOpen(b *binding.Binding, now time.Time) error {
	if now.Before(b.EndedUntil) {
		return ErrEnded
	}
	if claim := liveClaim(b, now); claim != nil && claim.Purpose == purposeDestroy {
		return ErrDestroying
	}
	return nil
}

// checkRoom refuses a new try while the record is full, or the failed tries on it are backing off.
func checkRoom(b *binding.Binding, now time.Time) error {
	if len(b.Entries) >= maxEntriesToCreate {
		return fmt.Errorf("%w: its record is full, with %d sandboxes", ErrBusy, len(b.Entries))
	}
	var failed int
	var last time.Time
	for _, e := range b.Entries {
		if e.State == binding.Deleting && e.Reason == binding.ReasonAbandoned {
			failed, last = failed+1, later(last, e.ChangedAt)
		}
	}
	if wait := last.Add(backOff(time.Second, 2*time.Minute, failed-1)).Sub(now); failed > 1 && wait > 0 {
		return fmt.Errorf("%w: %d tries at creating its sandbox failed, and the next may be made in %v", ErrBusy, failed, wait)
	}
	return nil
}

// recordFailure puts off the step that is due, so that it starves no other.
func recordFailure(e *binding.Entry, text string, atLeast time.Duration, now time.Time) {
	e.Attempts++
	e.LastError = text
	e.RetryAt = now.Add(max(min(atLeast, time.Hour), backOff(30*time.Second, time.Hour, e.Attempts)))
}

// backOff returns first for attempt 1, and doubles from there up to limit.
func backOff(first, limit time.Duration, attempt int) time.Duration {
	return min(limit, first<<min(max(attempt-1, 0), 20))
}

func later(a, b time.Time) time.Time {
	return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare)
}

// earlier ignores a zero time.
func earlier(a, b time.Time) time.Time {
	return slices.MinFunc([]time.Time{cmp.Or(a, b), cmp.Or(b, a)}, time.Time.Compare)
}
