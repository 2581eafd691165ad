// Package memstore keeps bindings in memory, for tests. It validates and encodes as the durable
// stores do, and works under testing/synctest.
//
// Its records end with the process, and the sandboxes that they name are then forgotten.
package memstore

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

// Store is a [binding.Store] in memory. Make one with [New].
type Store struct {
	mu       sync.RWMutex
	rows     map[binding.Key]storekit.Row
	settings map[string]string
	codec    storekit.Codec
}

var _ binding.Store = (*Store)(nil)

// New returns an empty store.
func New() *Store {
	return &Store{rows: map[binding.Key]storekit.Row{}, settings: map[string]string{}}
}

// Get implements [binding.Store].
func (s *Store) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if err := cmp.Or(key.Validate(), ctx.Err()); err != nil {
		return binding.Binding{}, err
	}
	s.mu.RLock()
	row, ok := s.rows[key]
	s.mu.RUnlock()
	if !ok {
		return binding.Binding{}, binding.ErrNotFound
	}
	return s.codec.Decode(key, binding.Revision(row.Revision), row.Data)
}

// Put implements [binding.Store].
func (s *Store) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	row, err := s.codec.Encode(b)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rows[b.Key].Revision != string(prev) {
		return binding.ErrConflict
	}
	s.rows[b.Key] = row
	return nil
}

// Delete implements [binding.Store].
func (s *Store) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	if err := cmp.Or(key.Validate(), ctx.Err()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rows[key].Revision != string(prev) {
		return binding.ErrConflict
	}
	delete(s.rows, key)
	return nil
}

// List implements [binding.Store].
func (s *Store) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	if err := q.Validate(); err != nil {
		return storekit.Failed(err)
	}
	return s.scan(ctx, func(row storekit.Row) bool { return q.Tenant == "" || row.Tenant == q.Tenant })
}

// Due implements [binding.Store].
func (s *Store) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return s.scan(ctx, func(row storekit.Row) bool { return row.DueAt <= by.UnixMilli() })
}

// scan yields a snapshot of the matching rows, soonest due first.
func (s *Store) scan(ctx context.Context, match func(storekit.Row) bool) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		var rows []storekit.Row
		s.mu.RLock()
		for _, row := range s.rows {
			if match(row) {
				rows = append(rows, row)
			}
		}
		s.mu.RUnlock()
		slices.SortFunc(rows, func(a, b storekit.Row) int {
			return cmp.Or(
				cmp.Compare(a.DueAt, b.DueAt),
				cmp.Compare(a.Tenant, b.Tenant),
				cmp.Compare(a.Session, b.Session),
			)
		})
		pages := storekit.Pages(ctx, func(storekit.Row) ([]storekit.Row, error) {
			page := rows[:min(len(rows), storekit.PageSize)]
			rows = rows[len(page):]
			return page, nil
		})
		pages(yield)
	}
}

// Setting implements [binding.Store].
func (s *Store) Setting(ctx context.Context, name string) (string, error) {
	if err := cmp.Or(binding.ValidateSetting(name, ""), ctx.Err()); err != nil {
		return "", err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.settings[name], nil
}

// SwapSetting implements [binding.Store].
func (s *Store) SwapSetting(ctx context.Context, name, prev, next string) error {
	if err := cmp.Or(binding.ValidateSetting(name, next), ctx.Err()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.settings[name] != prev:
		return binding.ErrConflict
	case next == "":
		delete(s.settings, name)
	default:
		s.settings[name] = next
	}
	return nil
}

// Settings implements [binding.Store].
func (s *Store) Settings(ctx context.Context) (map[string]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.settings), nil
}
