package lifecycle

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Transfer copies a workspace from one sandbox to another, and returns nil only once it has verified the
// copy. workspace.Transfer is one.
type Transfer func(ctx context.Context, from, to providers.Sandbox) error

// Move gives a session a new sandbox with the files of its current one, in the named environment, or
// in the same one if the name is empty. Leases are drained first, as for a destroy, and Acquire waits
// meanwhile. The new sandbox is prepared, filled by transfer, and made current; only then is the old one
// deleted. If anything fails before that, or the process dies, the old one is current again.
func (m *Manager) Move(ctx context.Context, key binding.Key, environment string, transfer Transfer) error {
	return m.operateOn(ctx, "move", key, func(ctx context.Context) error {
		if transfer == nil {
			return errors.New("the transfer is nil: see Rebuild for a new sandbox without the files")
		}
		return m.ops.Move(ctx, key, environment, func(ctx context.Context, from, to providers.Sandbox) error {
			return m.callHook(ctx, "Transfer", func(ctx context.Context) error { return transfer(ctx, from, to) })
		})
	})
}

// Rebuild gives a session a clean sandbox from its environment's present template. The old one is not
// touched, so it may be lost, and it is retained for a full idle lifetime. Otherwise it is as [Manager.Move].
func (m *Manager) Rebuild(ctx context.Context, key binding.Key) error {
	return m.operateOn(ctx, "rebuild", key, func(ctx context.Context) error { return m.ops.Move(ctx, key, "", nil) })
}

// Rewind gives a session a new sandbox, which fill fills after the Prepare hook. workspace.Backups.Rewind calls
// it with a checkpoint. The session need have no sandbox. If environment is empty, the new one is made where the
// old one is, or else in the default environment.
//
// The old sandbox is not changed. It is saved and stopped before Rewind returns, or failing that by a sweep, and
// retained for a full idle lifetime with [binding.ReasonRewound], so that [Manager.Reinstate] undoes the rewind.
// The one that an earlier rewind retained expires. Otherwise it is as [Manager.Move].
func (m *Manager) Rewind(ctx context.Context, key binding.Key, environment string, fill func(context.Context, *Preparation) error) error {
	return m.operateOn(ctx, "rewind", key, func(ctx context.Context) error {
		if fill == nil {
			return errors.New("the fill is nil: see Rebuild for a new sandbox without files")
		}
		return m.ops.Rewind(ctx, key, environment, m.setUpStep("fill", fill))
	})
}

// Reinstate makes a retained sandbox the session's current one again: one that was taken for lost and
// turned out alive, say, or one from a failed turn. The current sandbox, if there is one, is retained
// for a full idle lifetime, and leases on it go on.
func (m *Manager) Reinstate(ctx context.Context, key binding.Key, token binding.Token) error {
	return m.operateOn(ctx, "reinstate", key, func(ctx context.Context) error {
		return m.ops.Reinstate(ctx, rules.Ref{Key: key, Token: token})
	})
}
