package records

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

const (
	maxWriteFailures = 3
	maxConflicts     = 500
)

// Result is what became of a rule.
type Result struct {
	// Record is as it was stored. After an error it is as it was last read, if it could be.
	Record  binding.Binding
	Outcome rules.Outcome
	// Sent means that a write was sent with the rule's edit, and so may have landed even after an error.
	Sent bool
}

// Apply reads the session's record, and stores what the rule makes of it. The error is the store's, or the
// rule's refusal.
func (s *Store) Apply(ctx context.Context, key binding.Key, rule rules.Rule) (Result, error) {
	b, err := s.Read(ctx, key)
	if err != nil {
		return Result{Record: b}, err
	}
	return s.ApplyTo(ctx, b, rule)
}

// ApplyTo is [Store.Apply], starting from a record that was read already.
func (s *Store) ApplyTo(ctx context.Context, b binding.Binding, rule rules.Rule) (Result, error) {
	var sent bool
	for failures, conflicts := 0, 0; ; {
		now := s.Now()
		next := s.Tidied(b, now)
		outcome, err := rule(&next, now)
		if err != nil || outcome == rules.Stale || rules.Equal(&next, &b) {
			return Result{b, outcome, sent}, err
		}
		next.Revision = binding.NewRevision()
		if !rules.Settle(&next, now) {
			next = binding.Binding{Key: b.Key}
		}
		before := b
		order := s.order.Add(1)
		sent = true
		if err = s.write(ctx, next, b.Revision); err != nil {
			if errors.Is(err, binding.ErrConflict) {
				conflicts++
			} else {
				failures++
			}
			if _, invalid := errors.AsType[*binding.FieldError](err); invalid || failures == maxWriteFailures || conflicts == maxConflicts {
				return Result{Record: b, Sent: true}, fmt.Errorf("writing the record: %w", err)
			}
			pause := time.Duration(failures)*75*time.Millisecond + time.Duration(min(conflicts/2, 30))*time.Millisecond
			_ = wait.Sleep(ctx, wait.Jitter(pause)) // if ctx has ended, the read says so
			if b, err = s.Read(ctx, b.Key); err != nil {
				return Result{Record: b, Sent: true}, err
			}
			if next.Revision == "" || b.Revision != next.Revision {
				continue
			}
			// It landed, though the store said otherwise.
		}
		s.giveNotice(before, next, order)
		return Result{next, outcome, true}, nil
	}
}

// Tidied returns a copy of a record without what has lapsed, and without the holds that this manager has released.
func (s *Store) Tidied(b binding.Binding, now time.Time) binding.Binding {
	b = b.Clone()
	rules.Tidy(&b, now, func(hold rules.Term) bool { return hold.Owner == s.owner && !s.holder.Holding(b.Key, hold) })
	return b
}

// write stores b, or removes the record if b has no revision.
func (s *Store) write(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	switch {
	case b.Revision != "":
		return s.store.Put(ctx, b.Clone(), prev)
	case prev != "":
		return s.store.Delete(ctx, b.Key, prev)
	}
	return nil
}

func (s *Store) giveNotice(before, after binding.Binding, order uint64) {
	w := Write{Record: after, Order: order}
	for _, e := range before.Entries {
		if after.Entry(e.Token) == nil {
			w.Removed = append(w.Removed, e)
		}
	}
	s.noticeClaims(w)
	s.holder.Notice(w)
	if s.afterWrite != nil {
		s.afterWrite(before, after)
	}
}
