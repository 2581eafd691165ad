package pgstore

import (
	"context"
	"iter"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

var _ binding.BatchReader = (*Store)(nil)

// GetBatch implements [binding.BatchReader].
func (s *Store) GetBatch(ctx context.Context, keys []binding.Key) iter.Seq2[binding.Binding, error] {
	var tenants, sessions [][]byte
	for _, key := range keys {
		tenants = append(tenants, []byte(key.Tenant))
		sessions = append(sessions, []byte(key.Session))
	}
	const where = `(tenant, session) IN (SELECT * FROM unnest($2::bytea[], $3::bytea[]))`
	return storekit.Batch(s.rowsUpTo(ctx, binding.MaxBatch, where, tenants, sessions))
}

// SettingBatch implements [binding.BatchReader].
func (s *Store) SettingBatch(ctx context.Context, names []string) (map[string]string, error) {
	var wanted [][]byte
	for _, name := range names {
		wanted = append(wanted, []byte(name))
	}
	return s.settings(ctx, `name = ANY($1::bytea[])`, wanted)
}
