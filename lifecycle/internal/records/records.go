// Package records is the only user of a [binding.Store]. It gives each call a deadline, validates each
// record that it reads, applies rules by conditional writes, and gives notice of each write.
package records

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Holder is the part of a manager that has its holds.
type Holder interface {
	// Holding reports whether one of this manager's holds is still open. Any write takes the others off its record.
	Holding(key binding.Key, hold rules.Term) bool
	// Notice is called for each write that has landed, before its writer learns of that.
	Notice(Write)
}

// Write is a record as this manager has stored it. It must not be changed.
type Write struct {
	Record binding.Binding
	// Removed has the entries that the write took off the record.
	Removed []binding.Entry
	// Order rises with each write to a record. Notices may come out of that order.
	Order uint64
}

// Store is one manager's access to the records.
type Store struct {
	store   binding.Store
	batches binding.BatchReader
	owner   string
	skew    time.Duration
	holder  Holder
	// afterWrite is called for each write that has landed, and must not block.
	afterWrite func(before, after binding.Binding)
	order      atomic.Uint64

	mu     sync.Mutex
	claims map[binding.Key][]*Claim // those being kept
}

// New returns the access of the manager with the given name.
func New(store binding.Store, owner string) *Store {
	return &Store{
		store:   timedStore{store},
		batches: batchReader(store),
		owner:   owner,
		claims:  map[binding.Key][]*Claim{},
	}
}

// SetHolder names the holder. Call it before any record is written.
func (s *Store) SetHolder(h Holder) { s.holder = h }

// SetAfterWrite sets a function to call for each write that has landed. Call it before any record is written.
func (s *Store) SetAfterWrite(f func(before, after binding.Binding)) { s.afterWrite = f }

// SetSkew sets the clock apart from other managers', for tests. Call it before the store is used.
func (s *Store) SetSkew(d time.Duration) { s.skew = d }

// Owner returns the manager's name on its holds and claims.
func (s *Store) Owner() string { return s.owner }

// Now is the time as records hold it.
func (s *Store) Now() time.Time { return time.Now().Add(s.skew).UTC().Truncate(time.Millisecond) }

// Order returns a number that is less than the [Write.Order] of every write not yet sent.
func (s *Store) Order() uint64 { return s.order.Load() }

// NewTerm names a new hold or claim of this manager's.
func (s *Store) NewTerm(token binding.Token) rules.Term {
	return rules.Term{ID: random.Hex(8), Owner: s.owner, Token: token}
}

// Read returns the session's record, which has no revision if there is none.
func (s *Store) Read(ctx context.Context, key binding.Key) (binding.Binding, error) {
	b, err := s.store.Get(ctx, key)
	if errors.Is(err, binding.ErrNotFound) {
		return binding.Binding{Key: key}, nil
	}
	if err == nil {
		err = validateRecord(b, key)
	}
	if err != nil {
		return binding.Binding{Key: key}, err
	}
	return b, nil
}

// validateRecord checks a record again, since a custom store may not have.
func validateRecord(b binding.Binding, key binding.Key) error {
	if field, ok := errors.AsType[*binding.FieldError](b.Validate(key)); ok {
		return &binding.CorruptError{Key: key, Revision: b.Revision, Field: field.Field, Err: field.Err}
	}
	return nil
}

// List is [binding.Store.List], validated, filtered and without repeats. An unreadable record comes with its key.
func (s *Store) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		if err := q.Validate(); err != nil {
			yield(binding.Binding{}, err)
			return
		}
		seen := map[binding.Key]bool{}
		for b, err := range s.store.List(ctx, q) {
			b, err = validateListed(b, err)
			if _, unreadable := binding.Unreadable(err); err != nil && !unreadable {
				yield(b, err)
				return
			}
			isOtherTenant := q.Tenant != "" && b.Key.Tenant != q.Tenant
			if seen[b.Key] || isOtherTenant {
				continue
			}
			seen[b.Key] = true
			if !yield(b, err) {
				return
			}
		}
	}
}

// validateListed checks one item of a listing. With an error, the record has only its key, if that is known.
func validateListed(b binding.Binding, err error) (binding.Binding, error) {
	if err == nil {
		err = validateRecord(b, b.Key)
	}
	if err != nil {
		key, _ := binding.Unreadable(err)
		return binding.Binding{Key: key}, err
	}
	return b, nil
}

// Due yields the records that are due now. They are hints: read one again before acting on it.
func (s *Store) Due(ctx context.Context) iter.Seq2[binding.Binding, error] {
	return s.store.Due(ctx, s.Now())
}

// DeleteCorrupt removes a record that cannot be read.
func (s *Store) DeleteCorrupt(ctx context.Context, key binding.Key, revision binding.Revision) error {
	return s.store.Delete(ctx, key, revision)
}
