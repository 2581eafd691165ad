package lifecycle

import (
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/pool"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// fillPool makes a warm sandbox for the pool's record b, which has the given index.
func (m *Manager) fillPool(
	ctx context.Context,
	env *environment,
	b binding.Binding,
	wanted rules.WantedPool,
	index int,
) (pool.Result, error) {
	c := m.newCreation(b.Key, Created)
	c.setEnvironment(env, binding.Slot{})
	err := c.createForPool(ctx, b, wanted, index)
	switch {
	case err != nil && c.admission.Full(), c.displaced:
		return pool.CapFull, err
	case err != nil:
		return pool.Failed, err
	case c.progress == rules.NotSent:
		return pool.Stale, nil
	}
	return pool.Done, nil
}

func (c *creation) createForPool(
	ctx context.Context,
	b binding.Binding,
	wanted rules.WantedPool,
	index int,
) (err error) {
	c.entry, err = c.m.newEntry(ctx, c.env, c.Token)
	if err != nil {
		return err
	}
	ctx, err = c.m.remote.Background(&c.entry).Await(ctx)
	if err != nil {
		return err
	}
	if err := c.m.records.CheckNotRetired(ctx, c.env.Name); err != nil {
		return err
	}
	if err := c.findRoomToCreate(ctx); err != nil {
		return err
	}
	c.completeEntry()

	begun, err := c.m.records.ApplyTo(ctx, b, rules.BeginPooled(c.claim.Term, c.entry, random.Hex(16), wanted, index))
	if begun.Outcome == rules.Stale || begun.Outcome == rules.Refused {
		return err
	}
	if err != nil {
		return c.abandon(ctx, err)
	}
	return c.underClaim(ctx, begun.Record, func(claimed context.Context) error {
		return c.buildForPool(ctx, claimed, wanted)
	})
}

// buildForPool creates, warms and seals a sandbox, and puts it on offer.
func (c *creation) buildForPool(ctx, claimed context.Context, wanted rules.WantedPool) error {
	// The keeper's end does not cancel the create, whose sandbox would then have to be looked for.
	detached, cancel := c.m.tasks.Detach(ctx, c.m.cfg.OperationTimeout)
	defer cancel()
	handle, err := c.createAndConnect(detached, claimed)
	if err != nil {
		return err
	}
	stop := handle.KeepRunning(claimed)
	defer stop()
	if err := c.setUp(claimed, handle.Sandbox, c.m.warmStep()); err != nil {
		return err
	}
	if err := handle.WriteSeal(claimed, c.entry.Pool.Seal); err != nil {
		return err
	}
	if boot := handle.Boot(); boot.System != "" {
		if _, err := c.claim.Apply(claimed, rules.NoteBoot(c.Token, boot)); err != nil {
			return err
		}
	}
	c.m.holds.KeepHandle(c.Ref, handle)
	keptAliveAt := handle.KeptAliveAt(c.m.records.Now())
	_, err = c.claim.Apply(claimed, rules.FinishPooled(c.claim.Term, wanted, keptAliveAt))
	return err
}

// takePooled gives a session's creation a sandbox from its environment's pool. If there is none it returns nil and no
// error, and the creation has room to make its own.
func (c *creation) takePooled(claimed context.Context) (*pool.Taken, error) {
	if c.offers == nil {
		return nil, nil
	}
	if c.offers.Any() {
		taken, err := c.offers.Take(claimed, pool.Taker{Claim: c.claim, Received: c.notePooledReceived})
		if err != nil {
			return nil, err
		}
		if taken != nil {
			c.offers.CountHit()
			c.m.report(EventPoolHit, c.Key, &c.entry)
			return taken, nil
		}
		if err := c.takeRoomToCreate(claimed); err != nil {
			return nil, err
		}
	}
	c.offers.CountMiss()
	c.m.report(EventPoolMiss, c.Key, &c.entry)
	return nil, nil
}

func (c *creation) notePooledReceived(e binding.Entry) {
	c.entry = e
	c.progress = rules.Recorded
}

// takeRoomToCreate is for a creation that is on record, and had expected a pooled sandbox to bring a slot.
func (c *creation) takeRoomToCreate(claimed context.Context) error {
	if err := c.findRoomToCreate(claimed); err != nil {
		return err
	}
	if !rules.AnyPending(c.admission.Slots()) {
		return nil
	}
	b, err := c.claim.Apply(claimed, rules.AddSlots(c.claim.Term, c.admission.Slots()))
	if err != nil {
		return err
	}
	return c.takeSlots(claimed, b)
}
