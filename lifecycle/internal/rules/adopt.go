package rules

import (
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Existing is a sandbox that the provider has, and that is to go on record.
type Existing struct {
	// Entry has its CreatedAt set, which distinguishes it from the same sandbox added by someone else.
	Entry binding.Entry
	// Spare is a new token, in case the record has another sandbox with the entry's.
	Spare binding.Token
}

// In returns the sandbox's entry, if one of the rules below has put it on b.
func (x Existing) In(b *binding.Binding) *binding.Entry {
	return findEntry(b, func(e *binding.Entry) bool {
		hasToken := e.Token == x.Entry.Token || e.Token == x.Spare
		return hasToken && e.ID == x.Entry.ID && e.CreatedAt.Equal(x.Entry.CreatedAt)
	})
}

// AccountsFor reports whether a record has a sandbox, or the creation that is making it.
func AccountsFor(b *binding.Binding, token binding.Token, id string) bool {
	return anyEntry(b, func(e *binding.Entry) bool { return e.ID == id || e.ID == "" && e.Token == token })
}

// Adopt makes a sandbox the current one, or retains it if the session has one.
func Adopt(x Existing, hooks Hooks) Rule {
	return addExisting(x, func(b *binding.Binding, e *binding.Entry, now time.Time) error {
		return takeIntoUse(b, e, binding.ReasonAdopted, hooks, now)
	})
}

// Import makes a sandbox the current one, and refuses if the session has one.
func Import(x Existing, hooks Hooks) Rule {
	return addExisting(x, func(b *binding.Binding, e *binding.Entry, now time.Time) error {
		if b.Current() != nil && CheckOpen(b, now) == nil {
			return fmt.Errorf("%w: the session has another sandbox", ErrOnRecord)
		}
		return takeIntoUse(b, e, binding.ReasonImported, hooks, now)
	})
}

// MarkStray puts a sandbox on record as Deleting.
func MarkStray(x Existing) Rule {
	return addExisting(x, func(_ *binding.Binding, e *binding.Entry, now time.Time) error {
		markDeleting(e, binding.ReasonStray, now, now)
		return nil
	})
}

func takeIntoUse(b *binding.Binding, e *binding.Entry, reason binding.Reason, hooks Hooks, now time.Time) error {
	if err := CheckOpen(b, now); err != nil {
		return err
	}
	e.Save.Needed = true
	hooks.addGuards(e)
	if b.Current() != nil {
		retain(e, reason, e.Policy.DeleteAfter, now)
		return nil
	}
	makeCurrent(e, reason, now)
	noteReplacement(b, e.Token)
	noteSuccessor(b, e.Token, binding.ReasonSuperseded, now)
	return nil
}

// addExisting adds the sandbox to a record, in the state that setState gives it.
func addExisting(x Existing, setState func(b *binding.Binding, e *binding.Entry, now time.Time) error) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if AccountsFor(b, x.Entry.Token, x.Entry.ID) {
			return Refused, fmt.Errorf("%w: %q", ErrOnRecord, x.Entry.ID)
		}
		e := x.Entry.Clone()
		e.UsedAt = now
		if b.Entry(e.Token) != nil {
			e.Token = x.Spare
		}
		if err := setState(b, &e, now); err != nil {
			return Refused, err
		}
		b.Entries = append(b.Entries, e)
		return Done, nil
	}
}
