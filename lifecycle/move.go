package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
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

func (m *Manager) move(ctx context.Context, key binding.Key, environment string, transfer Transfer) error {
	b, err := m.update(ctx, key, onlyTidy)
	if err != nil {
		return err
	}
	current, err := admit(&b, request{key: key, existingOnly: true}, m.now())
	if err != nil {
		return err
	}
	source := sandboxRef{key, current.Token}
	c, err := m.newCreation(ctx, key, cmp.Or(environment, current.Environment), Moved)
	if err != nil {
		return err
	}
	p := plan{
		begin: func(b *binding.Binding, now time.Time) error {
			e, err := admit(b, request{key: key, existingOnly: true}, now)
			if err != nil {
				return err
			}
			if e.Token != source.token {
				return ErrBindingChanged
			}
			// The new sandbox inherits the guards and the policy, in case this manager lacks them.
			c.entry.GuardSave, c.entry.GuardReplace = e.GuardSave, e.GuardReplace
			if c.env.Policy == (Policy{}) {
				c.entry.SuspendAfter, c.entry.DeleteAfter, c.entry.FailOnLoss = e.SuspendAfter, e.DeleteAfter, e.FailOnLoss
			}
			retain(e, binding.ReasonMoving, 0, now)
			// No write may follow the copy, so every holder must have had time to hear of it.
			e.DrainUntil = now.Add(max(m.cfg.DrainTimeout, renewEvery))
			return c.record(b, purposeMove, binding.ReasonMoved, now)
		},
		before: func(ctx context.Context) error { return m.drainSource(ctx, source) },
		finish: func(b *binding.Binding, now time.Time) {
			switch e := moveSource(b); {
			case e == nil:
			case transfer != nil:
				condemn(e, binding.ReasonMoved, now, now)
			default:
				retain(e, binding.ReasonSuperseded, e.DeleteAfter, now)
				e.DrainUntil = time.Time{}
			}
		},
	}
	if transfer != nil {
		p.fill = func(ctx context.Context, to providers.Sandbox) error { return m.copyFrom(ctx, source, to, transfer) }
	}
	got, err := c.run(ctx, b, p)
	switch e := got.record.Entry(source.token); {
	case err != nil || e == nil:
	case e.State == binding.Deleting:
		m.reapSoon(ctx, key, *e)
	default:
		m.emit(EventRetained, key, e)
	}
	return err
}

func (m *Manager) readSource(ctx context.Context, source sandboxRef) (binding.Binding, *binding.Entry, error) {
	b, err := m.read(ctx, source.key)
	if err != nil {
		return b, nil, err
	}
	if e := moveSource(&b); e != nil && e.Token == source.token {
		return b, e, nil
	}
	return b, nil, fmt.Errorf("%w: the source of the move was destroyed or restored", errAgain)
}

func (m *Manager) drainSource(ctx context.Context, source sandboxRef) error {
	b, e, err := m.readSource(ctx, source)
	if err != nil {
		return err
	}
	m.observe(b)
	if e, err = m.awaitDrain(ctx, source.key, *e); err != nil || e == nil {
		return err
	}
	// A holder that was cut off from the store ends its leases as soon as it is back.
	if slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return holdLapsed(h, m.now()) }) {
		e.GraceUntil = m.now().Add(lapseGrace)
	}
	return sleep(ctx, later(e.GraceUntil, m.now()).Sub(m.now()))
}

func (m *Manager) copyFrom(ctx context.Context, source sandboxRef, to providers.Sandbox, transfer Transfer) error {
	b, e, err := m.readSource(ctx, source)
	if err != nil {
		return err
	}
	env, err := m.environment(ctx, e.Environment)
	if err != nil {
		return err
	}
	from, err := m.connect(ctx, env, b, *e)
	if err != nil {
		return err
	}
	defer keepAwake(ctx, from.handle)()
	return m.callHook(ctx, "Transfer", func(ctx context.Context) error { return transfer(ctx, from.handle.sandbox, to) })
}
