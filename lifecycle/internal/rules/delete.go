package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Sighted is a sandbox that was found by the labels of a try whose ID is not on record.
type Sighted struct {
	ID string
	// Spare is a new token, in case the try turns out to have made more than one sandbox, as it can
	// behind a gateway that repeats a request.
	Spare binding.Token
}

// RecordSighted gives a Deleting try its ID, and each further sandbox of that try an entry of its own.
func RecordSighted(try binding.Entry, found []Sighted) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		for _, sandbox := range found {
			if findEntry(b, func(e binding.Entry) bool { return e.ID == sandbox.ID && e.Kind == try.Kind }) != nil {
				continue
			}
			own := b.Entry(try.Token)
			if own != nil && own.ID == "" {
				own.ID = sandbox.ID
				continue
			}
			twin := try
			twin.Token = sandbox.Spare
			twin.ID = sandbox.ID
			twin.Run = nil
			// A slot that the try has dropped since it was read may be another session's.
			SetSlots(&twin, Slots{})
			if own != nil {
				SetSlots(&twin, SlotsOf(own))
			}
			b.Entries = append(b.Entries, twin)
		}
		return Done, nil
	}
}

// RemoveIfGone removes an entry of which the provider has nothing. began is a time from before it was
// asked. If something may still turn up, the entry stays, and the outcome is Seeking or Waking. wasRunning is
// whether it was found running just before it was deleted.
func RemoveIfGone(seen binding.Entry, began time.Time, wasRunning bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(seen.Token)
		switch {
		case e == nil:
			return Unneeded, nil
		case e.ID != seen.ID:
			return Seeking, nil // its creator has just recorded the ID
		case e.ID == "" && began.Before(e.SeekUntil.Add(MaxSkew)):
			e.RetryAt = earlier(now.Add(max(5*time.Second, now.Sub(e.ChangedAt)/2)), e.SeekUntil.Add(MaxSkew))
			return Seeking, nil
		case wakeInFlight(e, began):
			e.RetryAt = Later(now.Add(WakeWindow), e.WakeUntil)
			return Waking, nil
		}
		closeRun(b, e, began, wasRunning && now.Sub(began) <= exactWithin)
		removeEntry(b, seen.Token)
		return Done, nil
	}
}

// Forget removes entries whatever has become of their sandboxes. With whole set, a record that then has no
// entry goes too.
func Forget(tokens []binding.Token, whole bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		for _, token := range tokens {
			e := b.Entry(token)
			if e == nil {
				continue
			}
			closeRun(b, e, now, false)
			if hasFiles(e) {
				notePredecessor(b, e, binding.ReasonLost, now)
			}
		}
		b.Entries = slices.DeleteFunc(b.Entries, func(e binding.Entry) bool { return slices.Contains(tokens, e.Token) })
		for _, token := range tokens {
			dropClaimOn(b, token)
		}
		if whole && len(b.Entries) == 0 {
			*b = binding.Binding{Key: b.Key, Runs: b.Runs, Erasure: b.Erasure}
		}
		return Done, nil
	}
}
