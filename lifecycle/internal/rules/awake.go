package rules

import (
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// KeepAwake sets the time until which a sandbox is kept awake, or with the zero time clears it. keptAliveAt is
// when its provider's timer was last restarted.
func KeepAwake(token binding.Token, until, keptAliveAt time.Time) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(token)
		drainUntil, cause := Drain(b, e)
		switch {
		case e == nil:
			return Refused, cause
		case until.IsZero():
			e.KeepAwake = nil
			return Done, nil
		case !drainUntil.IsZero():
			return Refused, cause
		case e.State != binding.Ready || claimedFor(b, binding.ClaimSuspend, token):
			return Refused, fmt.Errorf("%w: it is %s", ErrNoSandbox, e.State)
		}
		e.KeepAwake = &binding.KeepAwake{Until: until, KeptAliveAt: keptAliveAt}
		return Done, nil
	}
}

// keepAliveAt returns when a sweep must next restart the provider's timer for a keep-awake, or zero.
func keepAliveAt(e *binding.Entry) time.Time {
	if e.KeepAwake == nil || e.KeepAwake.KeptAliveAt.IsZero() || e.Power.IdleTimeout == 0 {
		return time.Time{}
	}
	at := e.KeepAwake.KeptAliveAt.Add(e.Power.IdleTimeout / 4)
	if !at.Before(e.KeepAwake.Until) {
		return time.Time{}
	}
	return at
}

// RecordKeepAlive records what a sweep found, at the given time, of a sandbox that is kept awake. If it had
// stopped, the processes that it was kept awake for are gone, so the keep-awake ends.
func RecordKeepAlive(token binding.Token, running bool, at time.Time) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.KeepAwake == nil {
			return Unneeded, nil
		}
		clearFailure(e)
		if running {
			e.KeepAwake.KeptAliveAt = Later(e.KeepAwake.KeptAliveAt, at)
			noteRunning(e, now)
		} else if !e.KeepAwake.KeptAliveAt.After(at) {
			e.KeepAwake = nil
		}
		return Done, nil
	}
}
