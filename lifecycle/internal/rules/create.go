package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
)

// maxEntriesToCreate leaves room for sandboxes that turn up unrecorded.
const maxEntriesToCreate = binding.MaxEntries - 16

// BeginCreate puts a creation on record, with its claim. replacing is whether the caller found that
// the session's last sandbox was lost.
func BeginCreate(claim Term, entry binding.Entry, req Request, hooks Hooks, replacing bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if b.Entry(claim.Token) != nil {
			return Done, nil
		}
		need, _, err := Admit(b, req, now)
		if err != nil {
			return Refused, err
		}
		if need != NeedCreate || HasUnreplacedLoss(b) != replacing || hooks.MustDiscard(b) {
			return Stale, nil
		}
		if err := checkCanCreate(b, now); err != nil {
			return Refused, err
		}
		if inherited := entry.Slots.Tenant; IsConfirmed(inherited) && SpareSlot(b) != inherited {
			return Stale, nil
		}
		reason := binding.ReasonRequested
		if replacing {
			reason = binding.ReasonReplacement
		}
		addCreating(b, entry, reason, binding.RunForUser, now)
		takeOverSlot(b, &entry, now)
		takeClaim(b, claim, binding.ClaimCreate, now)
		return Done, nil
	}
}

// addCreating adds a copy of an entry to a record, as Creating.
func addCreating(
	b *binding.Binding,
	entry binding.Entry,
	reason binding.Reason,
	purpose binding.RunPurpose,
	now time.Time,
) {
	e := entry.Clone()
	e.CreatedAt = now
	openRun(&e, purpose, now)
	setState(&e, binding.Creating, reason, now)
	b.Entries = append(b.Entries, e)
}

// checkCanCreate refuses a creation while the record is full, or the failed creations on it are backing off.
func checkCanCreate(b *binding.Binding, now time.Time) error {
	if len(b.Entries) >= maxEntriesToCreate {
		return fmt.Errorf("%w: its record is full, with %d sandboxes", ErrBusy, len(b.Entries))
	}
	if err := checkRunsWaiting(b, maxRunsForUser); err != nil {
		return err
	}
	var failures int
	var lastFailure time.Time
	for i := range b.Entries {
		if e := &b.Entries[i]; isAbandoned(e) {
			failures++
			lastFailure = Later(lastFailure, e.ChangedAt)
		}
	}
	retryAt := lastFailure.Add(wait.BackOff(time.Second, 2*time.Minute, failures-1))
	if failures > 1 && now.Before(retryAt) {
		return fmt.Errorf("%w: %d tries at creating its sandbox failed, and the next may be made in %v",
			ErrBusy, failures, retryAt.Sub(now))
	}
	return nil
}

// creating returns a creation's entry, if the creation may still go on.
func creating(b *binding.Binding, claim Term) *binding.Entry {
	if e := b.Entry(claim.Token); e != nil && e.State == binding.Creating && HasClaim(b, claim) {
		return e
	}
	return nil
}

// RecordID records the provider's name for a sandbox that is being created.
func RecordID(claim Term, id string) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil {
			return Stale, nil
		}
		e.ID = id
		noteRunning(e, now)
		return Done, nil
	}
}

// Prepared is what is known of a new sandbox once it can be handed out.
type Prepared struct {
	Hooks    Hooks
	Restored binding.Restored
	// PendingOrigin is its origin, if it is not made for a turn.
	PendingOrigin binding.Origin
	// System is as in [Boot].
	System string
}

// FinishCreate makes a prepared sandbox ready, and holds it for the callers who are waiting. An exclusive
// request's turn takes over the record at once.
func FinishCreate(claim Term, p Prepared, hold, turn Term, perTurn bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil {
			return outcomeOfEndedCreation(b, claim), nil
		}
		makeReady(b, e, p, now)
		e.Save.Needed = hold.Mode != Prewarm
		e.Turns.Single = perTurn && hold.Mode.IsTurn()
		if hold.Mode == Exclusive {
			claimTurn(b, turn, e.Token, now)
		}
		return Done, putHold(b, e, hold, now) // The first hold always has room.
	}
}

// makeReady ends a creation with success, and releases its claim.
func makeReady(b *binding.Binding, e *binding.Entry, p Prepared, now time.Time) {
	setState(e, binding.Ready, e.Reason, now)
	e.UsedAt = now
	e.Save.Needed = true
	e.Turns.PendingOrigin = p.PendingOrigin
	e.Restored = p.Restored
	e.System.Name = p.System
	p.Hooks.addGuards(e)
	noteRunning(e, now)
	startUserRun(b, e, now)
	b.Claim = nil
	noteReplacement(b, e.Token)
}

// outcomeOfEndedCreation is Done if the creation has succeeded, by a write that was thought to have failed.
func outcomeOfEndedCreation(b *binding.Binding, claim Term) Outcome {
	if e := b.Entry(claim.Token); e != nil && e.State != binding.Creating && e.State != binding.Deleting {
		return Done
	}
	return Stale
}

// Progress is how far a creation got.
type Progress int

// The stages of a creation.
const (
	NotSent  Progress = iota // the provider has certainly made nothing
	Sent                     // it may have made a sandbox
	Recorded                 // and the ID is on record, so whoever removes the entry has confirmed it gone
)

// AbandonCreate marks a failed creation as Deleting. entry is the creator's own copy. The outcome is TornDown if
// the host destroyed the creation, and Vanished if it has left the record.
func AbandonCreate(claim Term, entry binding.Entry, progress Progress) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if HasClaim(b, claim) {
			b.Claim = nil
		}
		e := b.Entry(claim.Token)
		outcome := Done
		switch {
		case e == nil && progress == Sent:
			// Whoever removed the entry did not know of this sandbox, so it goes back on record.
			b.Entries = append(b.Entries, withoutRunOrSlots(entry))
			e = b.Entry(claim.Token)
			outcome = Vanished
		case e == nil:
			return Vanished, nil
		case destroyedByHost(e):
			outcome = TornDown
		case e.State != binding.Creating && e.State != binding.Deleting:
			return Unneeded, nil
		}
		// Even with nothing sent it can have an ID, if the write that gave it a pooled sandbox landed after all.
		if progress == NotSent && e.ID == "" {
			removeEntry(b, claim.Token)
			return outcome, nil
		}
		e.ID = cmp.Or(e.ID, entry.ID)
		if e.Pool != nil {
			e.Pool.Seal = "" // Its creator knows that no session was offered it.
		}
		markDeleting(e, binding.ReasonAbandoned, now, now)
		if e.ID == "" {
			e.Removal.SeekUntil = now.Add(seekFor)
		}
		retryAt(e, time.Time{})
		return outcome, nil
	}
}

// withoutRunOrSlots copies an entry from an earlier read. Its slots may be another session's by now.
func withoutRunOrSlots(entry binding.Entry) binding.Entry {
	e := entry.Clone()
	e.Meter.Run = nil
	e.Slots = binding.Slots{}
	return e
}
