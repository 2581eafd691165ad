package otelsandbind

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandbind/sandbind/binding"
)

// census is what one listing of the store found.
type census struct {
	takenAt      time.Time
	byState      map[binding.State]int64
	oldestDelete time.Time
}

func takeCensus(ctx context.Context, store binding.Store) (census, error) {
	c := census{takenAt: time.Now(), byState: map[binding.State]int64{}}
	for b, err := range store.List(ctx, binding.Query{}) {
		if _, unreadable := binding.Unreadable(err); err != nil && !unreadable {
			return census{}, err
		}
		for _, e := range b.Entries {
			if c.byState[e.State]++; e.State == binding.Deleting && (c.oldestDelete.IsZero() || e.ChangedAt.Before(c.oldestDelete)) {
				c.oldestDelete = e.ChangedAt
			}
		}
	}
	return c, nil
}

func watch(meter metric.Meter, store binding.Store, interval time.Duration) (stop func() error, err error) {
	sandboxes, countErr := meter.Int64ObservableGauge("sandbind.sandboxes", metric.WithDescription("Sandboxes on record"))
	age, ageErr := meter.Float64ObservableGauge("sandbind.pending_delete.age", metric.WithUnit("s"), metric.WithDescription("Age of the oldest pending delete"))
	if err := errors.Join(countErr, ageErr); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var last census
	registration, err := meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) (err error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(last.takenAt) >= interval {
			if last, err = takeCensus(ctx, store); err != nil {
				return err
			}
		}
		for _, state := range binding.States() {
			observer.ObserveInt64(sandboxes, last.byState[state], metric.WithAttributes(attribute.String("sandbind.state", string(state))))
		}
		var seconds float64
		if !last.oldestDelete.IsZero() {
			seconds = max(0, time.Since(last.oldestDelete).Seconds())
		}
		observer.ObserveFloat64(age, seconds)
		return nil
	}, sandboxes, age)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
