package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Discovered is a sandbox that was found by the labels of an entry that has no ID.
type Discovered struct {
	ID string
	// Spare is a new token, in case the creation made more than one sandbox, as it can behind a gateway that
	// repeats a request.
	Spare binding.Token
}

// RecordDiscovered gives a Deleting entry its ID, and each further sandbox with its labels an entry of its own.
func RecordDiscovered(entry binding.Entry, found []Discovered) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		for _, sandbox := range found {
			isRecorded := anyEntry(b, func(e *binding.Entry) bool {
				return e.ID == sandbox.ID && e.Provider.Kind == entry.Provider.Kind
			})
			if isRecorded {
				continue
			}
			own := b.Entry(entry.Token)
			if own != nil && own.ID == "" {
				own.ID = sandbox.ID
				continue
			}
			extra := withoutRunOrSlots(entry)
			extra.Token = sandbox.Spare
			extra.ID = sandbox.ID
			if own != nil {
				extra.Slots = own.Slots
			}
			b.Entries = append(b.Entries, extra)
		}
		return Done, nil
	}
}

// RemoveIfGone removes an entry of which the provider has nothing. began is a time from before it was
// asked. If something may still turn up, the entry stays, and the outcome is Seeking or Waking. wasRunning is
// whether it was found running just before it was deleted.
func RemoveIfGone(checked binding.Entry, began time.Time, wasRunning bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(checked.Token)
		if e == nil {
			return Unneeded, nil
		}
		seekUntil := e.Removal.SeekUntil.Add(MaxSkew)
		switch {
		case e.ID != checked.ID:
			return Seeking, nil // Its creator has just recorded the ID.
		case e.ID == "" && began.Before(seekUntil):
			pause := max(5*time.Second, now.Sub(e.ChangedAt)/2)
			retryAt(e, earlier(now.Add(pause), seekUntil))
			return Seeking, nil
		case wakeInFlight(e, began):
			retryAt(e, Later(now.Add(WakeWindow), e.Power.Wakes.Until))
			return Waking, nil
		}
		exact := wasRunning && now.Sub(began) <= exactWithin
		closeRun(b, e, began, exact)
		removeEntry(b, checked.Token)
		return Done, nil
	}
}

// Forget removes entries whatever has become of their sandboxes. With whole set, a record that then has no
// entry goes too.
func Forget(tokens []binding.Token, whole bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		for _, token := range tokens {
			dropClaimOn(b, token)
			e := b.Entry(token)
			if e == nil {
				continue
			}
			closeRun(b, e, now, false)
			if isEstablished(e) {
				notePredecessor(b, e, binding.ReasonLost, now)
			}
			removeEntry(b, token)
		}
		if whole && len(b.Entries) == 0 {
			*b = binding.Binding{Key: b.Key, Usage: binding.Usage{Runs: b.Usage.Runs}, Erasure: b.Erasure}
		}
		return Done, nil
	}
}
