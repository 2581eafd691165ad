package records

import (
	"context"
	"iter"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

const (
	theStore = "the store"
	// listTimeout is for each record of a listing, which may pass over many on the way.
	listTimeout = time.Minute
)

// CleanupContext returns a context for the bookkeeping that follows work, even work that was cancelled. It
// leaves time for a second try after an unanswered call.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return wait.CleanupContext(ctx, 2*rules.StoreTimeout)
}

// timedStore gives each call a deadline.
type timedStore struct{ binding.Store }

func timed(ctx context.Context, call func(context.Context) error) error {
	_, err := wait.For(ctx, theStore, rules.StoreTimeout, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, call(ctx)
	})
	return err
}

func (s timedStore) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	return wait.For(ctx, theStore, rules.StoreTimeout, func(ctx context.Context) (binding.Binding, error) {
		return s.Store.Get(ctx, key)
	})
}

func (s timedStore) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	return timed(ctx, func(ctx context.Context) error { return s.Store.Put(ctx, b, prev) })
}

func (s timedStore) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	return timed(ctx, func(ctx context.Context) error { return s.Store.Delete(ctx, key, prev) })
}

func (s timedStore) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	return wait.ForEach(ctx, theStore, listTimeout, func(ctx context.Context) iter.Seq2[binding.Binding, error] {
		return s.Store.List(ctx, q)
	})
}

func (s timedStore) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return wait.ForEach(ctx, theStore, listTimeout, func(ctx context.Context) iter.Seq2[binding.Binding, error] {
		return s.Store.Due(ctx, by)
	})
}

func (s timedStore) Setting(ctx context.Context, name string) (string, error) {
	return wait.For(ctx, theStore, rules.StoreTimeout, func(ctx context.Context) (string, error) {
		return s.Store.Setting(ctx, name)
	})
}

func (s timedStore) SwapSetting(ctx context.Context, name, prev, next string) error {
	return timed(ctx, func(ctx context.Context) error { return s.Store.SwapSetting(ctx, name, prev, next) })
}

func (s timedStore) Settings(ctx context.Context) (map[string]string, error) {
	return wait.For(ctx, theStore, listTimeout, s.Store.Settings)
}
