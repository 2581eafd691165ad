package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Policy is lifecycle.Policy.
type Policy struct {
	SuspendAfter   time.Duration
	DeleteAfter    time.Duration
	PerTurn        bool
	RetainFailed   time.Duration
	FailOnLoss     bool
	RefuseOutdated bool
	MaxKeepAwake   time.Duration
}

const forever time.Duration = 1<<63 - 1

// Validate names the field that makes the policy unworkable, if one does.
func (p Policy) Validate() error {
	for field, d := range map[string]time.Duration{"SuspendAfter": p.SuspendAfter, "DeleteAfter": p.DeleteAfter, "RetainFailed": p.RetainFailed} {
		if err := CheckDuration("Policy."+field, d); err != nil && d != forever {
			return err
		}
	}
	if err := CheckDuration("Policy.MaxKeepAwake", p.MaxKeepAwake); err != nil {
		return err
	}
	if p = p.withDefaults(); p.SuspendAfter != forever && p.DeleteAfter < p.SuspendAfter {
		return fmt.Errorf("Policy.DeleteAfter (%v) is before Policy.SuspendAfter (%v)", p.DeleteAfter, p.SuspendAfter)
	}
	return nil
}

// CheckDuration keeps a setting's deadlines within the years that a record can hold.
func CheckDuration(field string, d time.Duration) error {
	switch {
	case d < 0:
		return fmt.Errorf("%s is negative", field)
	case d > 100*365*day:
		return fmt.Errorf("%s is over 100 years", field)
	}
	return nil
}

func (p Policy) withDefaults() Policy {
	p.SuspendAfter = cmp.Or(p.SuspendAfter, 15*time.Minute)
	p.DeleteAfter = cmp.Or(p.DeleteAfter, 7*day)
	return p
}

// IdleTimeout picks the provider's own timer. It is well past the policy's, so that the Save hook runs
// before the sandbox stops, and within the hour that E2B's smallest plan allows.
func (p Policy) IdleTimeout() time.Duration {
	return max(5*time.Minute, 2*min(p.withDefaults().SuspendAfter, 30*time.Minute))
}

// Stamp writes the policy on an entry. PerTurn is left to [StartTurn] and [FinishCreate].
func (p Policy) Stamp(e *binding.Entry) {
	p = p.withDefaults()
	e.SuspendAfter, e.DeleteAfter = zeroIfForever(p.SuspendAfter), zeroIfForever(p.DeleteAfter)
	e.FailOnLoss = p.FailOnLoss
}

func zeroIfForever(d time.Duration) time.Duration {
	if d == forever {
		return 0
	}
	return d
}

// Hooks says which of the hooks that rules depend on a manager has.
type Hooks struct{ Save, BeforeReplace, Discard, Erase, Usage bool }

// stamp notes which hooks watch over an entry. A manager without them takes no guard away.
func (h Hooks) stamp(e *binding.Entry) {
	e.GuardSave = e.GuardSave || h.Save
	e.GuardReplace = e.GuardReplace || h.BeforeReplace
	e.GuardUsage = e.GuardUsage || h.Usage
}

// CheckStep refuses a step that is for a manager with the Save hook to take.
func (h Hooks) CheckStep(step Step, e *binding.Entry) error {
	if e.GuardSave && !h.Save && (step == StepExpire || step == StepSuspend && e.Unsaved) {
		return fmt.Errorf("%w: Save", ErrGuarded)
	}
	return nil
}

// CheckReplace refuses to replace a lost sandbox that a manager with the BeforeReplace hook has used.
func (h Hooks) CheckReplace(e *binding.Entry, lost error) error {
	if e.GuardReplace && !h.BeforeReplace {
		return fmt.Errorf("%w, and its replacement is %w", lost, ErrGuarded)
	}
	return nil
}

// CheckDiscard refuses to tell of a destroy unless this manager has the Discard hook.
func (h Hooks) CheckDiscard() error {
	if !h.Discard {
		return ErrGuarded
	}
	return nil
}

// CheckErase refuses an erasure unless this manager has the Erase hook.
func (h Hooks) CheckErase() error {
	if !h.Erase {
		return fmt.Errorf("%w: Erase", ErrGuarded)
	}
	return nil
}

// CheckUsage refuses to report runs unless this manager has the Usage hook.
func (h Hooks) CheckUsage() error {
	if !h.Usage {
		return fmt.Errorf("%w: Usage", ErrGuarded)
	}
	return nil
}

// MustDiscard reports whether the record has a destroy that this manager's Discard hook has yet to hear of.
func (h Hooks) MustDiscard(b *binding.Binding) bool { return b.Discard != nil && h.Discard }
