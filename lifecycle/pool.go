package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Pool is a stock of running sandboxes that have had the Warm hook, so that a session's first message waits
// for neither that nor a create. [Manager.Run] keeps it full, in any number of processes together. Each
// sandbox goes to one session, ever, even if the store is restored from a backup, and only if the Configure
// hook leaves the spec as it is.
//
// They count against [Environment.MaxRunning], and are deleted when sessions need the room. A change to the
// environment's Spec, Version, Generation, MaxRunning or account replaces them. The zero Pool is none.
type Pool struct {
	// Size is how many to keep, up to 1,000.
	Size int
	// MaxAge is the longest that one is on offer before it is replaced. The default is 30 minutes.
	MaxAge time.Duration
}

// PoolStatus is what the store says of a pool, across all processes.
type PoolStatus struct {
	Environment string
	// Size is what it should have. Ready sandboxes are on offer, and Warming ones are being made.
	Size, Ready, Warming int
	// Hits counts the sessions that got a sandbox from it, and Misses those that had one created. Reconfigured
	// counts the misses whose spec the Configure hook had changed. A crash can lose a count.
	Hits, Misses, Reconfigured int
	// KeptAt is when a manager last said that it keeps the pool, which it does once a minute. It is zero if none has.
	KeptAt time.Time
	// LastError is why the pool cannot be filled, if it cannot.
	LastError string
}

// Pools returns the status of each pool, by its environment's name. It calls no provider.
func (m *Manager) Pools(ctx context.Context) (all []PoolStatus, err error) {
	err = m.query(ctx, "pools", binding.Key{}, func(ctx context.Context) error {
		found, err := m.records.Pools(ctx)
		all = convertAll(found, func(s pools.Status) PoolStatus { return PoolStatus(s) })
		return err
	})
	return all, err
}

// Prewarm starts to create or wake the session's sandbox, and returns at once. Call it when a user opens the
// conversation or starts typing, as often as you like. The first turn afterwards, in any
// process, has the [Origin] that it would have had without this. A sandbox that no turn comes for is idle as any other.
//
// It takes the options [InEnvironment] and [ExistingOnly]. The error is only for bad arguments, or
// [ErrClosed]. The work outlasts ctx, counts against the caps, and leaves any failure for Acquire to meet.
func (m *Manager) Prewarm(ctx context.Context, key binding.Key, opts ...AcquireOption) error {
	if err := rules.CheckSession(key); err != nil {
		return operationError("prewarm", binding.Key{}, err)
	}
	req := request{Request: rules.Request{Key: key}}
	for _, opt := range opts {
		opt(&req)
	}
	if req != (request{Request: rules.Request{Key: key, Environment: req.Environment, ExistingOnly: req.ExistingOnly}}) {
		return operationError("prewarm", key, errors.New("it takes only the options InEnvironment and ExistingOnly"))
	}
	if err := cmp.Or(ctx.Err(), context.Cause(m.tasks.Admitting())); err != nil {
		return operationError("prewarm", key, err)
	}
	return operationError("prewarm", key, m.ops.Prewarm(ctx, req.Request))
}
