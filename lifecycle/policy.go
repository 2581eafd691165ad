package lifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Forever means never, as a duration of a [Policy].
const Forever time.Duration = 1<<63 - 1

// Policy says when sandboxes stop and end. The zero Policy reuses a session's sandbox, suspends it after
// 15 idle minutes, and deletes it after 7 idle days.
//
// The durations are stamped on a sandbox when it is made, and again at each use under a policy that is
// not zero. So a manager with the zero Policy never shortens the life that another gave.
type Policy struct {
	// SuspendAfter is the idle time after which a sandbox is stopped with its files.
	SuspendAfter time.Duration
	// DeleteAfter is the idle time after which it is deleted. It is not less than SuspendAfter.
	DeleteAfter time.Duration
	// PerTurn deletes a sandbox once its last lease is released. Leases that overlap share one. If the Save
	// hook fails, the sandbox is stopped instead, and the next turn gets it, so that it can be mended.
	PerTurn bool
	// RetainFailed is how long [Lease.Fail] keeps a sandbox. If it is zero, Fail does nothing.
	RetainFailed time.Duration
	// FailOnLoss makes Acquire return [ErrLost] instead of replacing a lost sandbox.
	FailOnLoss bool
	// RefuseOutdated makes Acquire return [ErrOutdated] instead of an outdated sandbox. See [Lease.Outdated].
	RefuseOutdated bool
	// MaxKeepAwake is the longest that one call of [Lease.KeepAwake] may ask for. The default is an hour.
	MaxKeepAwake time.Duration
}

// validate names the field that makes the policy unworkable, if one does.
func (p Policy) validate() error {
	err := cmp.Or(
		checkDuration("Policy.SuspendAfter", zeroIfForever(p.SuspendAfter)),
		checkDuration("Policy.DeleteAfter", zeroIfForever(p.DeleteAfter)),
		checkDuration("Policy.RetainFailed", zeroIfForever(p.RetainFailed)),
		checkDuration("Policy.MaxKeepAwake", p.MaxKeepAwake),
	)
	if err != nil {
		return err
	}
	p = p.withDefaults()
	if p.SuspendAfter != Forever && p.DeleteAfter < p.SuspendAfter {
		return fmt.Errorf("Policy.DeleteAfter (%v) is before Policy.SuspendAfter (%v)", p.DeleteAfter, p.SuspendAfter)
	}
	return nil
}

func (p Policy) withDefaults() Policy {
	p.SuspendAfter = cmp.Or(p.SuspendAfter, 15*time.Minute)
	p.DeleteAfter = cmp.Or(p.DeleteAfter, 7*24*time.Hour)
	p.MaxKeepAwake = cmp.Or(p.MaxKeepAwake, time.Hour)
	return p
}

// isSet reports whether the host has set any of the policy. If not, it replaces no sandbox's stored policy.
func (p Policy) isSet() bool { return p != Policy{} }

// stored returns the part of the policy that goes on a sandbox's record.
func (p Policy) stored() binding.Policy {
	p = p.withDefaults()
	return binding.Policy{
		SuspendAfter: zeroIfForever(p.SuspendAfter),
		DeleteAfter:  zeroIfForever(p.DeleteAfter),
		FailOnLoss:   p.FailOnLoss,
	}
}

// idleTimeout picks the provider's own timer. It is well past the policy's, so that the Save hook runs
// before the sandbox stops, and within the hour that E2B's smallest plan allows.
func (p Policy) idleTimeout() time.Duration {
	suspendAfter := min(p.withDefaults().SuspendAfter, 30*time.Minute)
	return max(5*time.Minute, 2*suspendAfter)
}

// checkKeepAwake refuses a time that the policy does not allow.
func (p Policy) checkKeepAwake(d time.Duration) error {
	if limit := p.withDefaults().MaxKeepAwake; d < 0 || d > limit {
		return fmt.Errorf("%v is negative, or over the policy's MaxKeepAwake of %v", d, limit)
	}
	if d > 0 && p.PerTurn {
		return errors.New("the sandbox ends with its turn, under the policy PerTurn")
	}
	return nil
}

// zeroIfForever converts a policy's duration to a record's, where zero means never.
func zeroIfForever(d time.Duration) time.Duration {
	if d == Forever {
		return 0
	}
	return d
}
