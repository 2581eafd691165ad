package lifecycle

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// createAndHold makes a sandbox for a session that has none, and holds it.
func (m *Manager) createAndHold(ctx context.Context, a *attempt, b binding.Binding) (holdResult, error) {
	if m.has.MustDiscard(&b) {
		return holdResult{}, m.discard(ctx, b)
	}
	c, environment, err := m.newSessionCreation(&b, a.req)
	if err != nil {
		return holdResult{}, err
	}
	if err := c.plan(ctx, environment, rules.SpareSlot(&b)); err != nil {
		return c.notAdmitted(), err
	}

	previousWatch := a.swapWatch(rules.Watch{Token: c.Token})
	begin := rules.BeginCreate(c.claim.Term, c.entry, a.req, m.has, c.origin == Replaced)
	begun, err := m.records.ApplyTo(ctx, b, begin)
	if begun.Outcome == rules.Stale || begun.Outcome == rules.Refused {
		a.swapWatch(previousWatch)
		return notHeld(begun.Outcome), err
	}
	if err != nil {
		return holdResult{}, c.abandon(ctx, err)
	}
	_ = a.observe(&begun.Record, m.records.Now()) // If the creation is destroyed already, its claim says so.
	c.predecessor = begun.Record.Predecessor

	var result holdResult
	err = c.underClaim(ctx, begun.Record, func(claimed context.Context) error {
		handle, stop, err := c.build(ctx, claimed, nil)
		if err != nil {
			return err
		}
		defer stop()
		result, err = c.finishAndHold(claimed, handle, a.req)
		return err
	})
	if err != nil {
		return c.notAdmitted(), err
	}
	return result, nil
}

// newSessionCreation returns a creation for a request, and the name of its environment. It fails if the session must
// wait after failed set-ups, or if this manager may not replace its lost sandbox.
func (m *Manager) newSessionCreation(b *binding.Binding, req rules.Request) (*creation, string, error) {
	c := m.newCreation(b.Key, Created)
	c.failedSetups = m.failedSetups
	if req.Mode == rules.Prewarm {
		c.failedSetups = m.failedPrewarms // Prewarms come with every keystroke, and must not use up a turn's tries.
	}
	if err := c.failedSetups.check(b.Key, m.records.Now()); err != nil {
		return nil, "", err
	}
	environment := m.cfg.DefaultEnvironment
	if rules.HasUnreplacedLoss(b) {
		c.origin = Replaced
		c.replaces = b.LastLoss.Token
		if lost := b.Entry(c.replaces); lost != nil && lost.State == binding.Retained {
			if err := m.has.CheckReplace(lost, ErrLost); err != nil {
				return nil, "", err
			}
			environment = lost.Environment
		}
	}
	if !req.Mode.IsTurn() {
		c.prepared.PendingOrigin = c.origin
	}
	return c, cmp.Or(req.Environment, environment), nil
}

// finishAndHold makes the sandbox ready, with a hold for the callers who are waiting.
func (c *creation) finishAndHold(ctx context.Context, handle *remote.Handle, req rules.Request) (holdResult, error) {
	b, err := c.m.records.Read(ctx, c.Key)
	if err != nil {
		return holdResult{}, err
	}
	hold := c.m.holds.Pin(c.Ref, req.Mode)
	defer hold.Unpin()
	finish := rules.FinishCreate(c.claim.Term, c.prepared, hold.Term, req.Turn, c.env.policy.PerTurn)
	ready, err := hold.Write(ctx, b, finish)
	if ready.Outcome == rules.Stale {
		err = c.claim.MarkLost()
	}
	if err != nil {
		return holdResult{}, err
	}
	hold.Attach(handle)
	return holdResult{state: held, record: ready.Record, env: c.env, handle: handle, origin: c.origin}, nil
}
