package records

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/sandbind/sandbind/binding"
)

// ReadAll returns the records that exist under valid keys, with nil for one that is unreadable.
func (s *Store) ReadAll(ctx context.Context, keys []binding.Key) (map[binding.Key]*binding.Binding, error) {
	found := map[binding.Key]*binding.Binding{}
	for batch := range slices.Chunk(keys, binding.MaxBatch) {
		err := timed(ctx, func(ctx context.Context) error {
			for b, err := range s.batches.GetBatch(ctx, batch) {
				b, err = validateListed(b, err)
				key, unreadable := binding.Unreadable(err)
				switch {
				case unreadable:
					found[key] = nil
				case err != nil:
					return err
				default:
					found[b.Key] = &b
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// SettingsNamed returns those of the settings that are present.
func (s *Store) SettingsNamed(ctx context.Context, names []string) (map[string]string, error) {
	found := map[string]string{}
	for batch := range slices.Chunk(names, binding.MaxBatch) {
		err := timed(ctx, func(ctx context.Context) error {
			values, err := s.batches.SettingBatch(ctx, batch)
			maps.Copy(found, values)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func batchReader(store binding.Store) binding.BatchReader {
	if batches, ok := store.(binding.BatchReader); ok {
		return batches
	}
	return singleReads{store}
}

// singleReads stands in for a store's BatchReader, with several single reads at a time.
type singleReads struct{ store binding.Store }

func (r singleReads) GetBatch(ctx context.Context, keys []binding.Key) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		records, errs := readEach(ctx, keys, r.store.Get)
		for i, err := range errs {
			if !errors.Is(err, binding.ErrNotFound) && !yield(records[i], err) {
				return
			}
		}
	}
}

func (r singleReads) SettingBatch(ctx context.Context, names []string) (map[string]string, error) {
	values, errs := readEach(ctx, names, r.store.Setting)
	found := map[string]string{}
	for i, value := range values {
		if errs[i] != nil {
			return nil, errs[i]
		}
		if value != "" {
			found[names[i]] = value
		}
	}
	return found, nil
}

func readEach[K, V any](ctx context.Context, keys []K, read func(context.Context, K) (V, error)) ([]V, []error) {
	const readers = 16
	values := make([]V, len(keys))
	errs := make([]error, len(keys))
	var reading sync.WaitGroup
	for first := range min(readers, len(keys)) {
		reading.Go(func() {
			for i := first; i < len(keys); i += readers {
				values[i], errs[i] = read(ctx, keys[i])
			}
		})
	}
	reading.Wait()
	return values, errs
}
