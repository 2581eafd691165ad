package redisstore

import (
	"context"
	"errors"
	"iter"

	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

var _ binding.BatchReader = (*Store)(nil)

// GetBatch implements [binding.BatchReader].
func (s *Store) GetBatch(ctx context.Context, keys []binding.Key) iter.Seq2[binding.Binding, error] {
	pipe := s.client.Pipeline()
	replies := make([]*redis.SliceCmd, len(keys))
	for i, key := range keys {
		replies[i] = s.fetch(ctx, pipe, member(key))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return storekit.Failed(wrap(err))
	}
	return func(yield func(binding.Binding, error) bool) {
		for i, reply := range replies {
			b, err := s.decode(member(keys[i]), reply)
			if errors.Is(err, binding.ErrNotFound) {
				continue
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

// SettingBatch implements [binding.BatchReader].
func (s *Store) SettingBatch(ctx context.Context, names []string) (map[string]string, error) {
	found := map[string]string{}
	if len(names) == 0 {
		return found, nil
	}
	values, err := s.client.HMGet(ctx, s.settingsKey(), names...).Result()
	if err != nil {
		return nil, wrap(err)
	}
	for i, value := range values {
		if text, ok := value.(string); ok {
			found[names[i]] = text
		}
	}
	return found, nil
}
