package otelsandbind

import (
	"context"
	"sync"
	"time"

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
	pools        []pools.Summary
}

type capScope struct {
	ofTenant bool
	name     string
}

// capUse is how full one cap is. limit is the lowest that its sandboxes record, since those differ after a change.
type capUse struct{ used, limit int }

// addPlace counts one sandbox against a cap, if it has one.
func (c *census) addPlace(scope capScope, limit int) {
	if limit <= 0 {
		return
	}
	use := c.caps[scope]
	use.used++
	if use.limit == 0 || limit < use.limit {
		use.limit = limit
	}
	c.caps[scope] = use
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
		c.runsWaiting += int64(len(b.Usage.Runs))
		for _, e := range b.Entries {
			c.addPlace(capScope{ofTenant: true, name: b.Key.Tenant}, e.Slots.Tenant.Limit)
			c.addPlace(capScope{name: e.Environment}, e.Slots.Environment.Limit)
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

// storeGauges describe the whole store, from a census that is taken at most once in each interval.
type storeGauges struct {
	store    binding.Store
	interval time.Duration

	sandboxes           metric.Int64ObservableGauge
	deleteAge           metric.Float64ObservableGauge
	capUsed, capFull    metric.Int64ObservableGauge
	runsWaiting         metric.Int64ObservableGauge
	poolSize, poolReady metric.Int64ObservableGauge

	mu   sync.Mutex
	last census
}

// watch registers the gauges of a store, until stop is called.
func watch(meter metric.Meter, store binding.Store, interval time.Duration) (stop func() error, err error) {
	f := &factory{meter: meter}
	g := &storeGauges{
		store:       store,
		interval:    interval,
		sandboxes:   f.observedGauge("sandbind.sandboxes", "Sandboxes on record"),
		deleteAge:   f.observedSeconds("sandbind.pending_delete.age", "Age of the oldest pending delete"),
		capUsed:     f.observedGauge("sandbind.cap.used", "Sandboxes with a place under a cap"),
		capFull:     f.observedGauge("sandbind.cap.full", "Caps with no room"),
		runsWaiting: f.observedGauge("sandbind.usage.waiting", "Runs that the Usage hook has yet to take"),
		poolSize:    f.observedGauge("sandbind.pool.size", "Sandboxes that a pool should have"),
		poolReady:   f.observedGauge("sandbind.pool.ready", "Sandboxes that a pool has on offer"),
	}
	if f.err != nil {
		return nil, f.err
	}
	registration, err := meter.RegisterCallback(g.observe,
		g.sandboxes, g.deleteAge, g.capUsed, g.capFull, g.runsWaiting, g.poolSize, g.poolReady)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}

func (g *storeGauges) observe(ctx context.Context, observer metric.Observer) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.last.takenAt) >= g.interval {
		g.last, err = takeCensus(ctx, g.store)
		if err != nil {
			return err
		}
	}
	for _, state := range binding.States() {
		observer.ObserveInt64(g.sandboxes, g.last.byState[state], label("sandbind.state", string(state)))
	}
	var seconds float64
	if !g.last.oldestDelete.IsZero() {
		seconds = max(0, time.Since(g.last.oldestDelete).Seconds())
	}
	observer.ObserveFloat64(g.deleteAge, seconds)
	for _, ofTenant := range []bool{true, false} {
		used, full := g.last.countCaps(ofTenant)
		observer.ObserveInt64(g.capUsed, used, capLabel(ofTenant))
		observer.ObserveInt64(g.capFull, full, capLabel(ofTenant))
	}
	observer.ObserveInt64(g.runsWaiting, g.last.runsWaiting)
	for _, pool := range g.last.pools {
		observer.ObserveInt64(g.poolSize, int64(pool.Size), poolLabel(pool.Environment))
		observer.ObserveInt64(g.poolReady, int64(pool.Ready), poolLabel(pool.Environment))
	}
	return nil
}
