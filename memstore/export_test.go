package memstore

import (
	"context"

	"github.com/sandbind/sandbind/binding"
)

// Plant overwrites a record's bytes.
func (s *Store) Plant(_ context.Context, key binding.Key, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	row := s.rows[key]
	row.Data = data
	s.rows[key] = row
	return nil
}
