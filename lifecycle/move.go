package lifecycle

import (
	"cmp"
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
		return m.move(ctx, key, environment, transfer)
	})
}

// Rebuild gives a session a clean sandbox from its environment's present template. The old one is not
// touched, so it may be lost, and it is retained for a full idle lifetime. Otherwise it is as [Manager.Move].
func (m *Manager) Rebuild(ctx context.Context, key binding.Key) error {
	return m.operateOn(ctx, "rebuild", key, func(ctx context.Context) error { return m.move(ctx, key, "", nil) })
}

// move is Move, or with a nil transfer Rebuild.
func (m *Manager) move(ctx context.Context, key binding.Key, environment string, transfer Transfer) error {
	tidied, err := m.records.Apply(ctx, key, rules.OnlyTidy)
	if err != nil {
		return err
	}
	current, err := m.currentForUpkeep(&tidied.Record)
	if current == nil {
		return cmp.Or(err, rules.ErrChanged)
	}
	r := replacement{
		source:      rules.Ref{Key: key, Token: current.Token},
		environment: cmp.Or(environment, current.Environment),
		reason:      binding.ReasonRebuilt,
		finish: func(claim rules.Term, p rules.Prepared) rules.Rule {
			return rules.FinishMove(claim, p, transfer != nil)
		},
	}
	if transfer != nil {
		r.reason = binding.ReasonMoved
		r.fill = func(ctx context.Context, p *Preparation) error {
			return m.copyFrom(ctx, r.source, p.Sandbox, transfer)
		}
	}
	_, err = m.replace(ctx, tidied.Record, r)
	return err
}

// currentForUpkeep returns the session's current sandbox for the library's own work. It returns nil and no error
// while another operation has the record.
func (m *Manager) currentForUpkeep(b *binding.Binding) (*binding.Entry, error) {
	_, e, err := rules.Admit(b, rules.Request{ExistingOnly: true, Mode: rules.Upkeep}, m.records.Now())
	return e, err
}

// copyFrom wakes the source of a move if need be, and runs the transfer.
func (m *Manager) copyFrom(ctx context.Context, source rules.Ref, to providers.Sandbox, transfer Transfer) error {
	b, e, err := m.readSource(ctx, source)
	if err != nil {
		return err
	}
	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return err
	}
	from, err := m.connect(ctx, env.Env, b, *e)
	if from.state == confirmedLost {
		return from.loss.err()
	}
	if from.state != connected {
		return cmp.Or(err, errSourceGone)
	}
	stop := from.handle.KeepRunning(ctx)
	defer stop()
	return m.callHook(ctx, "Transfer", func(ctx context.Context) error {
		return transfer(ctx, from.handle.Sandbox, to)
	})
}
