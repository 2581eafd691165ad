package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// ErrNoConsent means that a bulk delete was asked for without [Consent], and nothing was done.
var ErrNoConsent = errors.New("deleting these sandboxes needs consent")

// Retire closes an environment to new sandboxes, and tears down those it has, in every state, as
// [Manager.Destroy] does. Their sessions stay open, and get their next sandbox elsewhere. To keep their
// files, [Manager.Move] them first.
//
// Every session is marked before any is drained, so a sweep finishes the deletes if the call is cut short.
//
// Without [Consent] it does nothing, and returns the preview with [ErrNoConsent]. It returns nil only
// once no sandbox remains and every record could be read; after [ErrPending], call it again.
func (m *Manager) Retire(ctx context.Context, environment string, opts ...DestroyOption) (Impact, error) {
	return m.bulkOperation(ctx, "retire", bulkScope{environment: environment}, newDestroyOptions(opts))
}

// Purge tears down every sandbox of a tenant, with the same consent and results as [Manager.Retire].
// It does not stop the tenant from getting new ones, unless with [KeepClosed].
func (m *Manager) Purge(ctx context.Context, tenant string, opts ...DestroyOption) (Impact, error) {
	return m.bulkOperation(ctx, "purge", bulkScope{tenant: tenant}, newDestroyOptions(opts))
}

// Reopen lets a retired environment take new sandboxes again.
func (m *Manager) Reopen(ctx context.Context, environment string) error {
	return m.operate(ctx, "reopen", binding.Key{}, func(ctx context.Context) error {
		if err := (bulkScope{environment: environment}).validate(); err != nil {
			return err
		}
		return m.records.SetRetired(ctx, environment, false)
	})
}

// ReopenTenant undoes [KeepClosed].
func (m *Manager) ReopenTenant(ctx context.Context, tenant string) error {
	return m.operate(ctx, "reopen", binding.Key{}, func(ctx context.Context) error {
		if err := (binding.Key{Tenant: tenant, Session: "-"}).Validate(); err != nil {
			return err
		}
		return m.records.SetClosed(ctx, tenant, false)
	})
}

func (m *Manager) bulkOperation(ctx context.Context, name string, scope bulkScope, o destroyOptions) (Impact, error) {
	var found survey
	err := m.operate(ctx, name, binding.Key{}, func(ctx context.Context) (err error) {
		switch {
		case o.only != "":
			return errOnlyToken
		case o.keepClosed && !scope.isTenant():
			return errKeepClosed
		case o.consent:
			found, err = m.destroyScope(ctx, scope, o)
			return err
		}
		found, err = m.survey(ctx, scope)
		if err != nil {
			return err
		}
		return fmt.Errorf("%w: %d in %d sessions", ErrNoConsent, found.Sandboxes, len(found.Sessions))
	})
	return found.Impact, err
}

// destroyScope retires an environment or purges a tenant, and returns what was there to begin with.
func (m *Manager) destroyScope(ctx context.Context, scope bulkScope, o destroyOptions) (survey, error) {
	if err := scope.validate(); err != nil {
		return survey{}, err
	}
	if err := m.closeScope(ctx, scope, o.keepClosed); err != nil {
		return survey{}, err
	}
	found, err := m.survey(ctx, scope)
	if err != nil {
		return found, err
	}
	request := rules.Teardown{
		Reason:      binding.ReasonRetired,
		Force:       o.force,
		Everything:  true,
		Environment: scope.environment,
	}
	if scope.isTenant() {
		request.Reason = binding.ReasonEnded
		if err := m.scheduleTenantErasure(ctx, scope.tenant); err != nil {
			return found, err
		}
	}
	allMarked, failure := m.destroyAll(ctx, slices.Concat(found.Sessions, found.pools, found.dormant), request)
	if err := m.checkScopeEmpty(ctx, scope, allMarked, failure); err != nil {
		return found, err
	}
	if scope.isTenant() {
		return found, m.finishPurge(ctx, scope.tenant)
	}
	return found, nil
}

// closeScope stops new sandboxes from being made in an environment, or with keepClosed for a tenant.
func (m *Manager) closeScope(ctx context.Context, scope bulkScope, keepClosed bool) error {
	if !scope.isTenant() {
		return m.records.SetRetired(ctx, scope.environment, true)
	}
	if keepClosed {
		return m.records.SetClosed(ctx, scope.tenant, true)
	}
	return nil
}

// checkScopeEmpty returns nil if nothing is left of a scope. Its other arguments are the results of destroyAll.
func (m *Manager) checkScopeEmpty(ctx context.Context, scope bulkScope, allMarked bool, failure error) error {
	left, err := m.survey(ctx, scope)
	switch {
	case err != nil && allMarked:
		return asPending(err)
	case err != nil:
		return errors.Join(err, failure)
	case len(left.Unreadable) > 0:
		return fmt.Errorf("%d records cannot be read and may hold more sandboxes, %v among them",
			len(left.Unreadable), left.Unreadable[0])
	case len(left.Sessions) > 0 || left.Pooled > 0:
		remain := fmt.Errorf("%w: %d sandboxes remain, in %d sessions", ErrPending, left.Sandboxes, len(left.Sessions))
		return errors.Join(remain, failure)
	case !allMarked:
		return failure
	}
	return nil
}

// finishPurge removes what is kept of a tenant that has no sandbox left.
func (m *Manager) finishPurge(ctx context.Context, tenant string) error {
	if err := m.caps.ForgetTenant(ctx, tenant); err != nil {
		return err
	}
	if m.cfg.Hooks.Purge == nil {
		return nil
	}
	return m.callHook(ctx, "Purge", func(ctx context.Context) error { return m.cfg.Hooks.Purge(ctx, tenant) })
}

// destroyAll marks every session, and only then drains and deletes. So all stop taking leases at once, their
// drain deadlines run together, and a sweep finishes whatever is cut short. It returns the first failure.
func (m *Manager) destroyAll(
	ctx context.Context,
	sessions []binding.Key,
	request rules.Teardown,
) (allMarked bool, _ error) {
	marked := make([]*teardown, len(sessions))
	markErr := forEachSession(ctx, sessions, func(i int) error {
		t, err := m.markTeardown(ctx, sessions[i], request)
		if err != nil {
			return err
		}
		// The records are not kept, since there may be very many, and each is read again.
		marked[i] = &teardown{Teardown: t.Teardown, claim: t.claim, interrupted: t.interrupted, paced: true}
		return nil
	})
	deleteErr := forEachSession(ctx, sessions, func(i int) error {
		if marked[i] == nil {
			return nil
		}
		b, err := m.records.Read(ctx, sessions[i])
		if err != nil {
			return err
		}
		t := *marked[i]
		t.first = b
		t.marked = b
		return m.finishTeardown(ctx, &t)
	})
	return markErr == nil, cmp.Or(markErr, deleteErr)
}

// bulkWorkers is how many sessions a bulk delete works on at once.
const bulkWorkers = 64

// forEachSession calls do with each session's index until ctx ends, several at once, and returns the first failure.
func forEachSession(ctx context.Context, sessions []binding.Key, do func(i int) error) error {
	var workers sync.WaitGroup
	var started atomic.Int64
	var once sync.Once
	var firstErr error
	for range min(bulkWorkers, len(sessions)) {
		workers.Go(func() {
			for ctx.Err() == nil {
				i := int(started.Add(1)) - 1
				if i >= len(sessions) {
					return
				}
				if err := do(i); err != nil {
					once.Do(func() { firstErr = fmt.Errorf("%v: %w", sessions[i], err) })
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(firstErr, ctx.Err())
}
