package otelsandbind

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
)

// census is what one listing of the store found.
type census struct {
	takenAt      time.Time
	byState      map[binding.State]int64
	oldestDelete time.Time
	caps         map[capScope]capUse
	runsWaiting  int64
	pools        []pools.Status
}

type capScope struct {
	ofTenant bool
	name     string
}

// capUse has the least of its sandboxes' limits, which differ after a change.
type capUse struct{ used, limit int }

func (c *census) addPlace(scope capScope, limit int) {
	if use := c.caps[scope]; limit > 0 {
		c.caps[scope] = capUse{use.used + 1, min(cmp.Or(use.limit, limit), limit)}
	}
}

func (c *census) countCaps(ofTenant bool) (used, full int64) {
	for scope, use := range c.caps {
		if scope.ofTenant == ofTenant {
			used += int64(use.used)
			if use.used >= use.limit {
				full++
			}
		}
	}
	return used, full
}

func takeCensus(ctx context.Context, store binding.Store) (census, error) {
	c := census{takenAt: time.Now(), byState: map[binding.State]int64{}, caps: map[capScope]capUse{}}
	for b, err := range store.List(ctx, binding.Query{}) {
		if _, unreadable := binding.Unreadable(err); err != nil && !unreadable {
			return census{}, err
		}
		c.runsWaiting += int64(len(b.Runs))
		for _, e := range b.Entries {
			tenantCap, environmentCap := e.Caps()
			c.addPlace(capScope{true, b.Key.Tenant}, tenantCap)
			c.addPlace(capScope{false, e.Environment}, environmentCap)
			c.byState[e.State]++
			if e.State == binding.Deleting && (c.oldestDelete.IsZero() || e.ChangedAt.Before(c.oldestDelete)) {
				c.oldestDelete = e.ChangedAt
			}
		}
	}
	var err error
	c.pools, err = pools.Survey(ctx, store, c.takenAt)
	if err != nil {
		return census{}, err
	}
	return c, nil
}

func watch(meter metric.Meter, store binding.Store, interval time.Duration) (stop func() error, err error) {
	sandboxes, countErr := meter.Int64ObservableGauge("sandbind.sandboxes", metric.WithDescription("Sandboxes on record"))
	age, ageErr := meter.Float64ObservableGauge("sandbind.pending_delete.age", metric.WithUnit("s"), metric.WithDescription("Age of the oldest pending delete"))
	used, usedErr := meter.Int64ObservableGauge("sandbind.cap.used", metric.WithDescription("Sandboxes with a place under a cap"))
	full, fullErr := meter.Int64ObservableGauge("sandbind.cap.full", metric.WithDescription("Caps with no room"))
	waiting, waitingErr := meter.Int64ObservableGauge("sandbind.usage.waiting", metric.WithDescription("Runs that the Usage hook has yet to take"))
	size, sizeErr := meter.Int64ObservableGauge("sandbind.pool.size", metric.WithDescription("Sandboxes that a pool should have"))
	ready, readyErr := meter.Int64ObservableGauge("sandbind.pool.ready", metric.WithDescription("Sandboxes that a pool has on offer"))
	if err := errors.Join(countErr, ageErr, usedErr, fullErr, waitingErr, sizeErr, readyErr); err != nil {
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
		for _, ofTenant := range []bool{true, false} {
			places, scopes := last.countCaps(ofTenant)
			observer.ObserveInt64(used, places, capLabel(ofTenant))
			observer.ObserveInt64(full, scopes, capLabel(ofTenant))
		}
		observer.ObserveInt64(waiting, last.runsWaiting)
		for _, pool := range last.pools {
			observer.ObserveInt64(size, int64(pool.Size), poolLabel(pool.Environment))
			observer.ObserveInt64(ready, int64(pool.Ready), poolLabel(pool.Environment))
		}
		return nil
	}, sandboxes, age, used, full, waiting, size, ready)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
