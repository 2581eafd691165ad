package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/caps"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Limits are one tenant's. A zero field is no limit.
type Limits struct {
	// MaxRunning caps the tenant's sandboxes that run at once, across all processes. Suspended ones do not count, nor
	// does maintenance. Lowering it stops none.
	MaxRunning int
}

// NoCap is an [Environment.MaxRunning] that lifts the cap which the store remembers.
const NoCap = caps.NoCap

// maxCap bounds the reads that it takes to find a cap full.
const maxCap = 100_000

// checkCap refuses a MaxRunning that cannot be kept.
func checkCap(limit int) error {
	if limit < 0 || limit > maxCap && limit != NoCap {
		return fmt.Errorf("MaxRunning is %d: it must be from 1 to %d, or zero for no cap", limit, maxCap)
	}
	return nil
}

// ErrQuota means that a cap is full. The error is a [*QuotaError].
var ErrQuota = errors.New("over the cap on running sandboxes")

// QuotaError tells which cap is full. Its text names no other tenant's session, though an environment's Sessions do.
type QuotaError struct {
	// One of these is set: whose cap it is.
	Tenant, Environment string
	Limit               int
	// Sessions are those that fill it. [MakeRoom] suspends one that is idle.
	Sessions []binding.Key
}

func (e *QuotaError) Error() string {
	scope := fmt.Sprintf("tenant %q", e.Tenant)
	if e.Tenant == "" {
		scope = fmt.Sprintf("environment %q", e.Environment)
	}
	return fmt.Sprintf("%v: %s may run %d, and %s", ErrQuota, scope, e.Limit, e.describeSessions())
}

func (e *QuotaError) describeSessions() string {
	const maxNamed = 5
	switch {
	case len(e.Sessions) == 0:
		return "is full of pooled sandboxes that could not be deleted"
	case e.Tenant == "":
		return "is full"
	case len(e.Sessions) > maxNamed:
		return fmt.Sprintf("has %v and %d more", e.Sessions[:maxNamed], len(e.Sessions)-maxNamed)
	}
	return fmt.Sprintf("has %v", e.Sessions)
}

// Unwrap returns [ErrQuota].
func (e *QuotaError) Unwrap() error { return ErrQuota }

func newQuotaError(scope caps.Scope, limit int, filledBy []binding.Key) error {
	sessions := slices.SortedFunc(slices.Values(filledBy), func(a, b binding.Key) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Session, b.Session))
	})
	e := &QuotaError{Limit: limit, Sessions: slices.Compact(sessions)}
	if scope.Cap == rules.TenantCap {
		e.Tenant = scope.Name
	} else {
		e.Environment = scope.Name
	}
	return e
}

// tenantLimit wraps the host's Limits, if it has one, in [Manager.callHost].
func (m *Manager) tenantLimit() func(ctx context.Context, tenant string) (int, error) {
	if m.cfg.Limits == nil {
		return nil
	}
	return func(ctx context.Context, tenant string) (int, error) {
		return wait.For(ctx, "Limits", lookupTimeout, func(ctx context.Context) (int, error) {
			return m.callLimits(ctx, tenant)
		})
	}
}

func (m *Manager) callLimits(ctx context.Context, tenant string) (maxRunning int, _ error) {
	var limits Limits
	err := m.callHost(ctx, "Limits", func() (err error) {
		limits, err = m.cfg.Limits(ctx, tenant)
		return cmp.Or(err, checkCap(limits.MaxRunning))
	})
	if err != nil {
		return 0, fmt.Errorf("the tenant's limits: %w", err)
	}
	return limits.MaxRunning, nil
}

// newAdmission begins to find a place under the caps for a sandbox that has the given slots so far. running means
// that it is surely running already.
func (m *Manager) newAdmission(key binding.Key, env *environment, slots binding.Slots, running bool) caps.Admission {
	return m.caps.NewAdmission(caps.Request{
		Key:              key,
		Environment:      env.Name,
		EnvironmentLimit: env.maxRunning,
		Slots:            slots,
		Running:          running,
		Displace: func(ctx context.Context, filledBy []binding.Key, tries int) (bool, error) {
			return m.pools.Displace(ctx, env.Env, filledBy, tries)
		},
	})
}
