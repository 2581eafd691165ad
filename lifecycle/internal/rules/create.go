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

// BeginCreate puts a try at creating on record, with its claim. replacing is whether the caller found that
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
		if need != NeedCreate || Unreplaced(b) != replacing || hooks.MustDiscard(b) {
			return Stale, nil
		}
		if err := checkRoom(b, now); err != nil {
			return Refused, err
		}
		if inherited := SlotsOf(&entry)[TenantCap]; inherited.Confirmed() && SpareSlot(b) != inherited {
			return Stale, nil
		}
		reason := binding.ReasonRequested
		if replacing {
			reason = binding.ReasonReplacement
		}
		addCreating(b, entry, reason, ForUser, now)
		takeOverSlot(b, &entry, now)
		takeClaim(b, claim, purposeCreate, now)
		return Done, nil
	}
}

func addCreating(b *binding.Binding, e binding.Entry, reason binding.Reason, purpose string, now time.Time) {
	e.CreatedAt = now
	openRun(&e, purpose, now)
	enter(&e, binding.Creating, reason, now)
	b.Entries = append(b.Entries, e)
}

// checkRoom refuses a new try while the record is full, or the failed tries on it are backing off.
func checkRoom(b *binding.Binding, now time.Time) error {
	if len(b.Entries) >= maxEntriesToCreate {
		return fmt.Errorf("%w: its record is full, with %d sandboxes", ErrBusy, len(b.Entries))
	}
	if err := checkRunsWaiting(b, mostRunsForUser); err != nil {
		return err
	}
	var failed int
	var last time.Time
	for _, e := range b.Entries {
		if e.State == binding.Deleting && e.Reason == binding.ReasonAbandoned {
			failed = failed + 1
			last = Later(last, e.ChangedAt)
		}
	}
	if left := last.Add(wait.BackOff(time.Second, 2*time.Minute, failed-1)).Sub(now); failed > 1 && left > 0 {
		return fmt.Errorf("%w: %d tries at creating its sandbox failed, and the next may be made in %v", ErrBusy, failed, left)
	}
	return nil
}

// creating returns a try's entry, if the try may still go on.
func creating(b *binding.Binding, claim Term) *binding.Entry {
	if e := b.Entry(claim.Token); e != nil && e.State == binding.Creating && HasClaim(b, claim) {
		return e
	}
	return nil
}

// RecordID notes what the provider named a try's sandbox.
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
	Hooks Hooks
	Restored
	// UntoldOrigin is its origin, if it is not made for a turn.
	UntoldOrigin string
	// System is as in [Boot].
	System string
}

// Restored is what an entry says of the files that its sandbox began with.
type Restored struct {
	At           time.Time
	From         string
	Omitted      []string
	OmittedCount int
	Damaged      []string
}

// FinishCreate makes a prepared sandbox ready, and holds it for the callers who are waiting. An exclusive
// request's turn takes over the record at once.
func FinishCreate(claim Term, p Prepared, hold, turn Term, perTurn bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e, outcome := makeReady(b, claim, p, now)
		if e == nil {
			return outcome, nil
		}
		e.Unsaved = hold.Mode != Prewarm
		e.PerTurn = perTurn && hold.Mode.IsTurn()
		if hold.Mode == Exclusive {
			claimTurn(b, turn, e.Token, now)
		}
		return Done, putHold(b, e, hold, now) // the first hold always has room
	}
}

// makeReady returns the entry that it changed, or else the outcome.
func makeReady(b *binding.Binding, claim Term, p Prepared, now time.Time) (*binding.Entry, Outcome) {
	e := creating(b, claim)
	if e == nil {
		return nil, outcomeOfEndedTry(b, claim)
	}
	enter(e, binding.Ready, e.Reason, now)
	e.UsedAt = now
	e.RestoredAt = p.At
	e.Unsaved = true
	e.UntoldOrigin = p.UntoldOrigin
	e.RestoredFrom = p.From
	e.Omitted = p.Omitted
	e.OmittedCount = p.OmittedCount
	e.Damaged = p.Damaged
	e.System = p.System
	p.Hooks.stamp(e)
	noteRunning(e, now)
	startUserRun(b, e, now)
	b.Claim = nil
	noteReplacement(b, e.Token)
	return e, Done
}

// outcomeOfEndedTry is Done if the try has succeeded, by a write that was thought to have failed.
func outcomeOfEndedTry(b *binding.Binding, claim Term) Outcome {
	if e := b.Entry(claim.Token); e != nil && e.State != binding.Creating && e.State != binding.Deleting {
		return Done
	}
	return Stale
}

// Progress is how far a try at creating got.
type Progress int

// The stages of a try.
const (
	NotSent  Progress = iota // the provider has certainly made nothing
	Sent                     // it may have made a sandbox
	Recorded                 // and the ID is on record, so whoever removes the entry has confirmed it gone
)

// AbandonCreate puts a failed try on record as such. entry is the try as its creator knows it. The outcome
// is TornDown if the host destroyed the try, and Vanished if it has left the record.
func AbandonCreate(claim Term, entry binding.Entry, progress Progress) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if HasClaim(b, claim) {
			b.Claim = nil
		}
		e := b.Entry(claim.Token)
		outcome := Done
		switch {
		case e == nil && progress == Sent:
			// Whoever removed the try did not know of this sandbox.
			entry.Run = nil
			entry.TenantSlot = ""
			entry.EnvironmentSlot = ""
			b.Entries = append(b.Entries, entry)
			e = b.Entry(claim.Token)
			outcome = Vanished
		case e == nil:
			return Vanished, nil
		case destroyedByHost(e):
			outcome = TornDown
		case e.State != binding.Creating && e.State != binding.Deleting:
			return Unneeded, nil
		}
		if progress == NotSent && e.ID == "" { // a write that gave it a pooled sandbox may have landed after all
			removeEntry(b, claim.Token)
			return outcome, nil
		}
		e.ID = cmp.Or(e.ID, entry.ID)
		e.Seal = "" // its creator knows that it was never on offer
		markDeleting(e, binding.ReasonAbandoned, now, now)
		if e.ID == "" {
			e.SeekUntil = now.Add(seekFor)
		}
		e.RetryAt = time.Time{}
		return outcome, nil
	}
}
