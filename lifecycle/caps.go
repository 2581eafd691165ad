package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/slots"
)

// Limits are one tenant's. A zero field is no limit.
type Limits struct {
	// MaxRunning caps the tenant's sandboxes that run at once, across all processes. Suspended ones do not count, nor
	// does maintenance. Lowering it stops none.
	MaxRunning int
}

// NoCap is an [Environment.MaxRunning] that lifts the cap which the store remembers.
const NoCap = envs.NoCap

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
	if len(e.Sessions) == 0 {
		return fmt.Sprintf("%v: %s may run %d, and is full of pooled sandboxes that could not be deleted", ErrQuota, scope, e.Limit)
	}
	if e.Tenant == "" {
		return fmt.Sprintf("%v: %s may run %d, and is full", ErrQuota, scope, e.Limit)
	}
	named := e.Sessions[:min(len(e.Sessions), 5)]
	more := ""
	if len(named) < len(e.Sessions) {
		more = fmt.Sprintf(" and %d more", len(e.Sessions)-len(named))
	}
	return fmt.Sprintf("%v: %s may run %d, and has %v%s", ErrQuota, scope, e.Limit, named, more)
}

// Unwrap returns [ErrQuota].
func (e *QuotaError) Unwrap() error { return ErrQuota }

func newQuotaError(scope slots.Scope, limit int, filledBy []binding.Key) error {
	e := &QuotaError{Limit: limit, Sessions: slices.SortedFunc(slices.Values(filledBy), func(a, b binding.Key) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Session, b.Session))
	})}
	e.Sessions = slices.Compact(e.Sessions)
	if scope.Cap == rules.TenantCap {
		e.Tenant = scope.Name
	} else {
		e.Environment = scope.Name
	}
	return e
}

// limitsTimeout is as for a lookup.
const limitsTimeout = 30 * time.Second

// maxRunning wraps the host's Limits, if it has one, in [Manager.callHost].
func (m *Manager) maxRunning() func(context.Context, string) (int, error) {
	if m.cfg.Limits == nil {
		return nil
	}
	return func(ctx context.Context, tenant string) (int, error) {
		return wait.For(ctx, "Limits", limitsTimeout, func(ctx context.Context) (int, error) {
			var limits Limits
			err := m.callHost(ctx, "Limits", func() (err error) {
				limits, err = m.cfg.Limits(ctx, tenant)
				return cmp.Or(err, envs.CheckCap(limits.MaxRunning))
			})
			if err != nil {
				return 0, fmt.Errorf("the tenant's limits: %w", err)
			}
			return limits.MaxRunning, nil
		})
	}
}

// Suspend stops a session's sandbox now, with its files, as to make room under a cap. Acquire waits meanwhile. Leases
// in any process get [Config.DrainTimeout], and at least 10 s, and then end with [ErrSuspending].
//
// It saves as a sweep does. If that fails, or needs a hook that this manager lacks, the sandbox is stopped all the
// same, and a sweep wakes it later to save it. The result is nil if the sandbox is stopped, or was already. If there
// is none it is [ErrNoSandbox], and if the provider cannot suspend, [errors.ErrUnsupported].
//
// If a wake of the sandbox went unanswered, it keeps its place under a cap until 10 minutes after that.
func (m *Manager) Suspend(ctx context.Context, key binding.Key) error {
	return m.operateOn(ctx, "suspend", key, func(ctx context.Context) error { return m.ops.Suspend(ctx, key) })
}
