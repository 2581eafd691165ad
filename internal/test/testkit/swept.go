package testkit

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// SweptAllAlong returns a store that managers take to have been swept without a gap, for tests that skip days.
func SweptAllAlong(store binding.Store) binding.Store { return sweptStore{store} }

type sweptStore struct{ binding.Store }

func (s sweptStore) Setting(ctx context.Context, name string) (string, error) {
	if name == "swept" {
		return fmt.Sprintf(`{"at":%q}`, time.Now().Format(time.RFC3339Nano)), ctx.Err()
	}
	return s.Store.Setting(ctx, name)
}
