package memstore

import (
	"context"
	"iter"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

var _ binding.BatchReader = (*Store)(nil)

// GetBatch implements [binding.BatchReader].
func (s *Store) GetBatch(ctx context.Context, keys []binding.Key) iter.Seq2[binding.Binding, error] {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var rows []storekit.Row
	for _, key := range keys {
		if row, ok := s.rows[key]; ok {
			rows = append(rows, row)
		}
	}
	return storekit.Batch(rows, ctx.Err())
}

// SettingBatch implements [binding.BatchReader].
func (s *Store) SettingBatch(ctx context.Context, names []string) (map[string]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	found := map[string]string{}
	for _, name := range names {
		if value, ok := s.settings[name]; ok {
			found[name] = value
		}
	}
	return found, nil
}
