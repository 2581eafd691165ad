package lifecycle

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// plan settles what to create for a session, and where there is room for it. inherited is a tenant's slot that
// the session has already, if any. It writes nothing to the session's record.
func (c *creation) plan(ctx context.Context, environment string, inherited binding.Slot) error {
	env, err := c.m.envs.get(ctx, environment)
	if err != nil {
		return err
	}
	c.setEnvironment(env, inherited)

	// A pooled sandbox brings its own place under the environment's cap, and needs no create.
	mayTakePooled := env.pool.Size > 0 && c.origin != Moved
	needed := []rules.Cap{rules.TenantCap}
	if !mayTakePooled {
		needed = append(needed, rules.EnvironmentCap)
	}
	if err := c.chooseSlots(ctx, needed...); err != nil {
		return err
	}
	if err := c.planSandbox(ctx, mayTakePooled); err != nil {
		if !c.wasTurnedAway() {
			c.m.reportFailure(StepCreate, c.Key, &c.entry, err)
		}
		return err
	}
	c.completeEntry()
	return nil
}

func (c *creation) setEnvironment(env *environment, inherited binding.Slot) {
	c.env = env
	c.spec = env.Spec
	c.admission = c.m.newAdmission(c.Key, env, binding.Slots{Tenant: inherited}, false)
}

// planSandbox settles the entry and the spec, and finds what the pool has on offer.
func (c *creation) planSandbox(ctx context.Context, mayTakePooled bool) (err error) {
	c.entry, err = c.m.newEntry(ctx, c.env, c.Token)
	if err != nil {
		return err
	}
	if !mayTakePooled {
		if err := c.m.remote.AwaitCreates(ctx, c.env.Env); err != nil {
			return err
		}
		return c.configure(ctx)
	}
	if err := c.configure(ctx); err != nil {
		return err
	}
	c.offers, err = c.m.pools.FindOffers(ctx, c.m.poolSettings(c.env), c.spec)
	if err != nil || c.offers.Any() {
		return err
	}
	return c.findRoomToCreate(ctx)
}

// configure lets the Configure hook edit the spec, or refuse.
func (c *creation) configure(ctx context.Context) error {
	hook := c.m.cfg.Hooks.Configure
	if hook == nil {
		return nil
	}
	configuration := &Configuration{Key: c.Key, Environment: c.env.Name, Spec: envs.CloneSpec(c.env.Spec)}
	err := c.m.callHook(ctx, "Configure", func(ctx context.Context) error {
		if err := hook(ctx, configuration); err != nil {
			return err
		}
		return checkSpec(configuration.Spec)
	})
	if err != nil {
		return err
	}
	c.spec = configuration.Spec
	return nil
}

// chooseSlots fails with ErrTenantClosed in place of any other error, if the tenant is closed.
func (c *creation) chooseSlots(ctx context.Context, caps ...rules.Cap) error {
	err := c.admission.Choose(ctx, caps...)
	if err == nil {
		return nil
	}
	if closedErr := c.m.records.CheckNotClosed(ctx, c.Key.Tenant); errors.Is(closedErr, ErrTenantClosed) {
		c.tenantClosed = true
		return closedErr
	}
	return err
}

// findRoomToCreate waits for the provider's rate limit, and chooses a slot under the environment's cap.
func (c *creation) findRoomToCreate(ctx context.Context) error {
	if err := c.m.remote.AwaitCreates(ctx, c.env.Env); err != nil {
		return err
	}
	return c.chooseSlots(ctx, rules.EnvironmentCap)
}

// completeEntry adds to the entry and the spec what planning has settled, and labels both.
func (c *creation) completeEntry() {
	c.spec.IdleTimeout = c.env.idleTimeout(c.spec)
	c.spec, c.entry.Labels = c.m.remote.Label(c.spec, c.Ref, c.env.Name)
	c.entry.Power.IdleTimeout = c.spec.IdleTimeout
	c.entry.Guards.Usage = c.m.has.Usage
	c.entry.Slots = c.admission.Slots()
}
