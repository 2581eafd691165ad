package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// DestroyOption adjusts [Manager.Destroy] and the other calls that tear sandboxes down.
type DestroyOption func(*teardown)

// Force skips the wait for leases. It skips no check of a sandbox's ID, labels or account.
func Force() DestroyOption {
	return func(t *teardown) { t.force = true }
}

// OnlyToken limits [Manager.Destroy] to one sandbox, current or retained. If that one has been replaced,
// the error is [ErrBindingChanged]. The other calls refuse this option.
func OnlyToken(token binding.Token) DestroyOption {
	return func(t *teardown) { t.only = cmp.Or(token, "none") }
}

// teardown holds the options of a call that tears sandboxes down.
type teardown struct {
	force, consent, keepClosed bool
	only                       binding.Token
}

func newTeardown(opts []DestroyOption) (t teardown) {
	for _, opt := range opts {
		opt(&t)
	}
	return t
}

var (
	errOnlyToken  = errors.New("the option OnlyToken is for Destroy alone")
	errKeepClosed = errors.New("the option KeepClosed is for Purge alone")
)

// Destroy deletes the session's sandboxes, retained ones included, and does not run the Save hook.
// It refuses new leases at once, and waits up to [Config.DrainTimeout] for those in any process.
//
// Nil means that they are confirmed gone, or that there were none. [ErrPending] means that the deletes
// are on record and a sweep will finish them; the session can be acquired afresh meanwhile, once any
// Discard hook has succeeded.
// [ErrBindingChanged] means that the session got a newer sandbox, which survives. After any other
// error the request may not be on record: make it again.
func (m *Manager) Destroy(ctx context.Context, key binding.Key, opts ...DestroyOption) error {
	t := newTeardown(opts)
	return m.operateOn(ctx, "destroy", key, func(ctx context.Context) error {
		if t.keepClosed {
			return errKeepClosed
		}
		return m.ops.Destroy(ctx, key, rules.Teardown{Reason: binding.ReasonDestroyed, Force: t.force, Only: t.only})
	})
}

// End destroys whatever the session has, as [Manager.Destroy] does, and makes Acquire fail with
// [ErrEnded] for a day, so that a late message cannot bring it back.
func (m *Manager) End(ctx context.Context, key binding.Key, opts ...DestroyOption) error {
	t := newTeardown(opts)
	return m.operateOn(ctx, "end", key, func(ctx context.Context) error {
		switch {
		case t.only != "":
			return errOnlyToken
		case t.keepClosed:
			return errKeepClosed
		}
		return m.ops.Destroy(ctx, key, rules.Teardown{Reason: binding.ReasonEnded, Force: t.force, Everything: true, End: true})
	})
}
