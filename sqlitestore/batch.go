package sqlitestore

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

var _ binding.BatchReader = (*Store)(nil)

// GetBatch implements [binding.BatchReader].
func (s *Store) GetBatch(ctx context.Context, keys []binding.Key) iter.Seq2[binding.Binding, error] {
	pairs := make([][2]string, len(keys))
	for i, key := range keys {
		pairs[i] = [2]string{key.Tenant, key.Session}
	}
	var rows []storekit.Row
	err := s.readBatch(ctx, getBindings, &rows, pairs)
	return storekit.Batch(rows, err)
}

// SettingBatch implements [binding.BatchReader].
func (s *Store) SettingBatch(ctx context.Context, names []string) (map[string]string, error) {
	var rows []struct{ Name, Value string }
	if err := s.readBatch(ctx, getSettings, &rows, names); err != nil {
		return nil, err
	}
	found := make(map[string]string, len(rows))
	for _, row := range rows {
		found[row.Name] = row.Value
	}
	return found, nil
}

// readBatch runs a statement whose one argument is a list, as JSON.
func (s *Store) readBatch(ctx context.Context, statement readStatement, rows, list any) error {
	encoded, err := json.Marshal(list)
	if err != nil {
		return err
	}
	return s.read(ctx, func() error { return s.reads[statement].Select(rows, string(encoded)) })
}
