package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// giveUp decides about a sandbox that is confirmed lost. It returns errAgain once the way is clear for
// a replacement, and otherwise the reason why the binding stays.
func (m *Manager) giveUp(ctx context.Context, req request, b binding.Binding, e binding.Entry, lost *lostError) error {
	// It may be gone because another manager has destroyed or replaced it meanwhile.
	b, err := m.read(ctx, b.Key)
	if err != nil {
		return err
	}
	if again, err := admit(&b, req, m.now()); err != nil || again == nil || again.Token != e.Token {
		return cmp.Or(err, errAgain)
	}
	if req.existingOnly {
		return lost
	}
	if b.Discard != nil && m.cfg.Hooks.Discard != nil {
		if err := m.discard(ctx, b); err != nil {
			return err
		}
	}
	if err := m.mayReplace(ctx, b.Key, &e, lost); err != nil {
		return err
	}
	return cmp.Or(m.declareLost(ctx, sandboxRef{b.Key, e.Token}, lost, func(_ *binding.Binding, e *binding.Entry) bool {
		return e.State.Current()
	}), errAgain)
}

// mayReplace asks the policy and the host whether a lost sandbox may be replaced.
func (m *Manager) mayReplace(ctx context.Context, key binding.Key, e *binding.Entry, lost *lostError) error {
	hook := m.cfg.Hooks.BeforeReplace
	switch {
	case e.FailOnLoss:
		return lost
	case hook == nil && e.GuardReplace:
		return fmt.Errorf("%w, and its replacement is %w", lost, ErrGuarded)
	case hook == nil:
		return nil
	}
	loss := binding.Loss{Token: e.Token, ID: e.ID, At: m.now(), Detail: lost.detail}
	if err := m.callHook(ctx, "BeforeReplace", func(ctx context.Context) error { return hook(ctx, key, loss) }); err != nil {
		return fmt.Errorf("%w, and was not replaced: %w", lost, err)
	}
	return nil
}

// declareLost records a loss, if the entry still meets the condition.
func (m *Manager) declareLost(ctx context.Context, ref sandboxRef, lost *lostError, still func(*binding.Binding, *binding.Entry) bool) error {
	var declared bool
	b, err := m.update(ctx, ref.key, func(b *binding.Binding, now time.Time) error {
		e := b.Entry(ref.token)
		if declared = e != nil && still(b, e); !declared {
			return errUnchanged
		}
		recordLoss(b, e, lost.detail, now)
		if b.Claim != nil && b.Claim.Token == ref.token {
			b.Claim = nil
		}
		return nil
	})
	if err == nil && declared {
		m.emit(EventLost, ref.key, b.Entry(ref.token))
	}
	return err
}

// recheck looks again at a sandbox that was taken for lost: soon after, and before its end.
func (m *Manager) recheck(ctx context.Context, env *environment, key binding.Key, seen binding.Entry) error {
	_, err := m.examine(ctx, env, &seen)
	alive := err == nil
	if !alive && !errors.Is(err, ErrLost) {
		return err
	}
	b, err := m.updateEntry(ctx, sandboxRef{key, seen.Token}, func(e *binding.Entry, now time.Time) error {
		switch {
		case e.State != binding.Retained || e.Reason != binding.ReasonLost:
			return errUnchanged
		case alive:
			retain(e, binding.ReasonFound, e.DeleteAfter, now)
		case len(e.Holds) == 0 && !now.Before(e.RetainUntil):
			condemn(e, binding.ReasonLost, now, now)
		default:
			e.Parked = true
			clearFailure(e)
		}
		return nil
	})
	switch e := b.Entry(seen.Token); {
	case err != nil || e == nil:
		return err
	case e.State == binding.Deleting:
		return m.reap(ctx, key, *e)
	case alive:
		m.emit(EventFound, key, e)
	}
	return nil
}

// Reinstate makes a retained sandbox the session's current one again: one that was taken for lost and
// turned out alive, say, or one from a failed turn. The current sandbox, if there is one, is retained
// for a full idle lifetime, and leases on it go on.
func (m *Manager) Reinstate(ctx context.Context, key binding.Key, token binding.Token) error {
	return m.operateOn(ctx, "reinstate", key, func(ctx context.Context) error {
		// The lease proves it alive, and keeps the sweep off it meanwhile.
		lease, err := m.acquire(ctx, request{key: key, token: cmp.Or(token, "none"), existingOnly: true})
		if err != nil {
			return err
		}
		defer lease.Release()
		var displaced binding.Token
		b, err := m.update(ctx, key, func(b *binding.Binding, now time.Time) error {
			e, current := b.Entry(token), b.Current()
			switch claim := liveClaim(b, now); {
			case e == nil || e.State == binding.Deleting:
				return cmp.Or(checkOpen(b, now), ErrNoSandbox)
			case e == current:
				return errUnchanged
			case claim != nil:
				return cmp.Or(checkOpen(b, now), fmt.Errorf("%w: a %s is in progress", ErrBusy, claim.Purpose))
			case current != nil:
				displaced = current.Token
				retain(current, binding.ReasonSuperseded, current.DeleteAfter, now)
			}
			makeCurrent(e, binding.ReasonReinstated, now)
			if b.LastLoss != nil && b.LastLoss.Token == token {
				b.LastLoss = nil
			} else if unreplaced(b) {
				b.LastLoss.ReplacedBy = token
			}
			return nil
		})
		if err != nil {
			return err
		}
		if e := b.Entry(displaced); e != nil {
			m.emit(EventRetained, key, e)
		}
		m.emit(EventAdopted, key, b.Entry(token))
		return nil
	})
}
