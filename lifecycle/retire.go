package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
)

// ErrNoConsent means that a bulk delete was asked for without [Consent], and nothing was done.
var ErrNoConsent = errors.New("deleting these sandboxes needs consent")

// Consent lets [Manager.Retire] and [Manager.Purge] go ahead. The other calls need none.
func Consent() DestroyOption {
	return func(t *teardown) { t.consent = true }
}

// KeepClosed has [Manager.Purge] close the tenant first, so that a late message makes nothing. Its sessions then get
// [ErrTenantClosed], in every process, until [Manager.ReopenTenant]. The other calls refuse this option.
func KeepClosed() DestroyOption {
	return func(t *teardown) { t.keepClosed = true }
}

// Impact is what retiring an environment, or purging a tenant, deletes.
type Impact struct {
	// Sandboxes counts them all, and ByState counts them in each of [binding.States].
	Sandboxes int
	ByState   map[binding.State]int
	// Pooled counts those that are a [Pool]'s, and so of no session.
	Pooled int
	// Sessions lists the sessions that they belong to.
	Sessions []binding.Key
	// InProgress names the work that would be drained or overridden.
	InProgress []Activity
	// Unreadable lists records that may hold more. They keep the delete from being reported done.
	Unreadable []binding.Key
}

// Activity is work in progress on a sandbox.
type Activity struct {
	Key   binding.Key
	Token binding.Token
	// Purpose is "use" for leases, and otherwise that of the claim, such as "create".
	Purpose string
	Owner   string // the manager that is doing it
}

// PreviewRetire returns what [Manager.Retire] would delete now.
func (m *Manager) PreviewRetire(ctx context.Context, environment string) (Impact, error) {
	return m.preview(ctx, ops.Scope{Environment: environment})
}

// PreviewPurge returns what [Manager.Purge] would delete now.
func (m *Manager) PreviewPurge(ctx context.Context, tenant string) (Impact, error) {
	return m.preview(ctx, ops.Scope{Tenant: tenant})
}

// Retire closes an environment to new sandboxes, and tears down those it has, in every state, as
// [Manager.Destroy] does. Their sessions stay open, and get their next sandbox elsewhere. To keep their
// files, [Manager.Move] them first.
//
// Every session is marked before any is drained, so a sweep finishes the deletes if the call is cut short.
//
// Without [Consent] it does nothing, and returns the preview with [ErrNoConsent]. It returns nil only
// once no sandbox remains and every record could be read; after [ErrPending], call it again.
func (m *Manager) Retire(ctx context.Context, environment string, opts ...DestroyOption) (Impact, error) {
	return m.clear(ctx, "retire", ops.Scope{Environment: environment}, opts)
}

// Purge tears down every sandbox of a tenant, with the same consent and results as [Manager.Retire].
// It does not stop the tenant from getting new ones, unless with [KeepClosed].
func (m *Manager) Purge(ctx context.Context, tenant string, opts ...DestroyOption) (Impact, error) {
	return m.clear(ctx, "purge", ops.Scope{Tenant: tenant}, opts)
}

// Reopen lets a retired environment take new sandboxes again.
func (m *Manager) Reopen(ctx context.Context, environment string) error {
	return m.operate(ctx, "reopen", binding.Key{}, func(ctx context.Context) error {
		return m.ops.Reopen(ctx, environment)
	})
}

// ReopenTenant undoes [KeepClosed].
func (m *Manager) ReopenTenant(ctx context.Context, tenant string) error {
	return m.operate(ctx, "reopen", binding.Key{}, func(ctx context.Context) error {
		return m.ops.ReopenTenant(ctx, tenant)
	})
}

func (m *Manager) preview(ctx context.Context, s ops.Scope) (Impact, error) {
	var found ops.Impact
	err := m.query(ctx, "preview", binding.Key{}, func(ctx context.Context) (err error) {
		found, err = m.ops.Survey(ctx, s)
		return err
	})
	return newImpact(found), err
}

func (m *Manager) clear(ctx context.Context, name string, s ops.Scope, opts []DestroyOption) (Impact, error) {
	t := newTeardown(opts)
	var found ops.Impact
	err := m.operate(ctx, name, binding.Key{}, func(ctx context.Context) (err error) {
		switch {
		case t.only != "":
			return errOnlyToken
		case t.keepClosed && s.Tenant == "":
			return errKeepClosed
		case t.consent:
			found, err = m.ops.Clear(ctx, s, t.force, t.keepClosed)
			return err
		}
		found, err = m.ops.Survey(ctx, s)
		return cmp.Or(err, fmt.Errorf("%w: %d in %d sessions", ErrNoConsent, found.Sandboxes, len(found.Sessions)))
	})
	return newImpact(found), err
}

func newImpact(found ops.Impact) Impact {
	return Impact{
		Sandboxes: found.Sandboxes, Pooled: found.Pooled, ByState: found.ByState, Sessions: found.Sessions, Unreadable: found.Unreadable,
		InProgress: convertAll(found.InProgress, func(a ops.Activity) Activity { return Activity(a) }),
	}
}
