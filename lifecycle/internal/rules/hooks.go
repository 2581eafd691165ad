package rules

import (
	"fmt"

	"github.com/sandbind/sandbind/binding"
)

// Hooks says which hooks a manager has, of those that rules depend on.
type Hooks struct {
	Save          bool
	BeforeReplace bool
	Discard       bool
	Erase         bool
	Usage         bool
}

// addGuards records which hooks watch over an entry. A manager without them takes no guard away.
func (h Hooks) addGuards(e *binding.Entry) {
	e.Guards.Save = e.Guards.Save || h.Save
	e.Guards.Replace = e.Guards.Replace || h.BeforeReplace
	e.Guards.Usage = e.Guards.Usage || h.Usage
}

// CheckStep refuses a step on an entry that only a manager with the Save hook may take.
func (h Hooks) CheckStep(step Step, e *binding.Entry) error {
	needsHook := step == StepExpire || step == StepSuspend && e.Save.Needed
	if needsHook && e.Guards.Save && !h.Save {
		return fmt.Errorf("%w: Save", ErrGuarded)
	}
	return nil
}

// CheckRecordStep refuses a step on a whole record whose hook this manager lacks.
func (h Hooks) CheckRecordStep(step Step) error {
	switch {
	case step == StepDiscard && !h.Discard:
		return ErrGuarded
	case step == StepErase && !h.Erase:
		return fmt.Errorf("%w: Erase", ErrGuarded)
	case step == StepUsage && !h.Usage:
		return fmt.Errorf("%w: Usage", ErrGuarded)
	}
	return nil
}

// CheckReplace refuses to replace a lost sandbox that a manager with the BeforeReplace hook has used.
func (h Hooks) CheckReplace(e *binding.Entry, lost error) error {
	if e.Guards.Replace && !h.BeforeReplace {
		return fmt.Errorf("%w, and its replacement is %w", lost, ErrGuarded)
	}
	return nil
}

// MustDiscard reports whether the record has a destroy for which this manager's Discard hook has yet to run.
func (h Hooks) MustDiscard(b *binding.Binding) bool { return b.Discard != nil && h.Discard }
