package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A sandbox is kept awake by a hold that belongs to no manager, and is never renewed.

// kindAwake is that hold's kind, its ID and its owner. It is part of the stored format.
const kindAwake = "keep-awake"

func isAwake(h binding.Hold) bool { return h.Kind == kindAwake }

func dropAwake(e *binding.Entry) {
	e.Holds = slices.DeleteFunc(e.Holds, isAwake)
	if len(e.Holds) == 0 {
		e.Holds = nil
	}
	e.KeptAliveAt = time.Time{}
}

// AwakeUntil returns until when an entry is kept awake, or zero.
func AwakeUntil(e *binding.Entry) time.Time {
	if i := slices.IndexFunc(e.Holds, isAwake); i >= 0 {
		return e.Holds[i].ExpiresAt
	}
	return time.Time{}
}

// CheckKeepAwake refuses a time that the policy does not allow.
func (p Policy) CheckKeepAwake(d time.Duration) error {
	switch most := cmp.Or(p.MaxKeepAwake, time.Hour); {
	case d < 0 || d > most:
		return fmt.Errorf("%v is negative, or over the policy's MaxKeepAwake of %v", d, most)
	case d > 0 && p.PerTurn:
		return errors.New("the sandbox ends with its turn, under the policy PerTurn")
	}
	return nil
}

// KeepAwake sets the time until which a sandbox is kept awake, or with the zero time clears it. keptAliveAt is
// when its provider's timer was last restarted.
func KeepAwake(token binding.Token, until, keptAliveAt time.Time) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(token)
		switch deadline, cause := Drain(b, e); {
		case e != nil && until.IsZero():
			dropAwake(e)
			return Done, nil
		case e == nil || !deadline.IsZero():
			return Refused, cause
		case e.State != binding.Ready || claimedFor(b, purposeSuspend, token):
			return Refused, fmt.Errorf("%w: it is %s", ErrNoSandbox, e.State)
		case len(e.Holds) == binding.MaxHolds && AwakeUntil(e).IsZero():
			return Refused, fmt.Errorf("%w: %d managers hold its sandbox already", ErrBusy, len(e.Holds))
		}
		dropAwake(e)
		e.Holds = append(e.Holds, binding.Hold{ID: kindAwake, Owner: kindAwake, Kind: kindAwake, ExpiresAt: until})
		e.KeptAliveAt = keptAliveAt
		return Done, nil
	}
}

// RecordKeepAlive records a sweep's visit to a sandbox that is kept awake. One that has stopped has lost the
// processes that it was kept awake for, so it is let be.
func RecordKeepAlive(token binding.Token, running bool, at time.Time) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || AwakeUntil(e).IsZero() {
			return Unneeded, nil
		}
		clearFailure(e)
		if running {
			e.KeptAliveAt = Later(e.KeptAliveAt, at)
			noteRunning(e, now)
		} else if !e.KeptAliveAt.After(at) {
			dropAwake(e)
		}
		return Done, nil
	}
}
