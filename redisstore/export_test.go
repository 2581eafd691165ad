package redisstore

import (
	"context"

	"github.com/sandbind/sandbind/binding"
)

// Plant overwrites a record's bytes.
func (s *Store) Plant(ctx context.Context, key binding.Key, data []byte) error {
	return s.client.HSet(ctx, s.keys(member(key))[0], "data", data).Err()
}
