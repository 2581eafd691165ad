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
	var retries writeRetries
	sent := false
	for {
		now := s.Now()
		next := s.Tidied(b, now)
		outcome, err := rule(&next, now)
		if err != nil || outcome == rules.Stale || rules.Equal(&next, &b) {
			return Result{Record: b, Outcome: outcome, Sent: sent}, err
		}
		next.Revision = binding.NewRevision()
		keep := rules.Finalize(&next, now)
		if !keep {
			next = binding.Binding{Key: b.Key}
		}

		order := s.order.Add(1)
		sent = true
		if err := s.write(ctx, next, b.Revision); err != nil {
			pause, tryAgain := retries.after(err)
			if !tryAgain {
				return Result{Record: b, Sent: true}, fmt.Errorf("writing the record: %w", err)
			}
			_ = wait.Sleep(ctx, pause) // If ctx has ended, the read says so.
			stored, err := s.Read(ctx, b.Key)
			if err != nil {
				return Result{Record: stored, Sent: true}, err
			}
			if landed := next.Revision != "" && stored.Revision == next.Revision; !landed {
				b = stored
				continue
			}
		}
		s.announce(b, next, order)
		return Result{Record: next, Outcome: outcome, Sent: true}, nil
	}
}

// writeRetries counts the failed writes of one rule.
type writeRetries struct {
	failures  int
	conflicts int
}

// after counts a failed write, and says whether to try again and after how long.
func (r *writeRetries) after(err error) (pause time.Duration, tryAgain bool) {
	if _, invalid := errors.AsType[*binding.FieldError](err); invalid {
		return 0, false
	}
	if errors.Is(err, binding.ErrConflict) {
		r.conflicts++
	} else {
		r.failures++
	}
	milliseconds := 75*r.failures + min(r.conflicts/2, 30)
	pause = wait.Jitter(time.Duration(milliseconds) * time.Millisecond)
	return pause, r.failures < maxWriteFailures && r.conflicts < maxConflicts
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

// announce tells this manager's claims, holds and other parts of a write that has landed.
func (s *Store) announce(before, after binding.Binding, order uint64) {
	w := Write{Record: after, Order: order}
	for i := range before.Entries {
		if e := &before.Entries[i]; after.Entry(e.Token) == nil {
			w.Removed = append(w.Removed, *e)
		}
	}
	s.updateClaims(w)
	s.holder.Notice(w)
	if s.afterWrite != nil {
		s.afterWrite(before, after)
	}
}
