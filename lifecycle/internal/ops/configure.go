package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// creation is one try at making a sandbox, for a session that has none, for a move or for a pool.
type creation struct {
	o *Ops
	rules.Ref
	env      *envs.Env
	claim    *records.Claim
	spec     providers.Spec
	origin   Origin
	replaces binding.Token
	// predecessor is the sandbox that this one follows, if any.
	predecessor *binding.Predecessor
	room        admission
	closed      bool // its tenant is
	// displaced means that it was for a pool, and that something else took it away.
	displaced bool
	// failures, if set, hears of a hook that fails.
	failures *failedSetUps
	// pool is set if the try counts as a hit or a miss of its environment's pool.
	pool *poolOffers
	// pooled is the pool's entry for the sandbox, if it came from there.
	pooled *binding.Entry

	entry    binding.Entry
	progress rules.Progress
	prepared rules.Prepared
}

func (o *Ops) newCreation(key binding.Key, origin Origin) *creation {
	ref := rules.Ref{Key: key, Token: binding.NewToken()}
	return &creation{o: o, Ref: ref, claim: o.records.NewClaim(ref), origin: origin, prepared: rules.Prepared{Hooks: o.has}}
}

// configure settles what to create for a session, and where there is room for it. inherited is a tenant's slot that
// the session has already, if any. It writes nothing to the session's record.
func (o *Ops) configure(ctx context.Context, key binding.Key, environment string, origin Origin, inherited rules.Slot) (*creation, error) {
	c := o.newCreation(key, origin)
	env, err := o.envs.Get(ctx, environment)
	if err != nil {
		return c, err
	}
	c.env = env
	c.spec = env.Spec
	c.room = admission{o: o, key: key, env: env, slots: rules.Slots{rules.TenantCap: inherited}}
	// A pooled sandbox brings its own place under the environment's cap, and needs no create.
	mayTakePooled := env.Pool.Size > 0 && origin != Moved
	caps := []rules.Cap{rules.TenantCap}
	if !mayTakePooled {
		caps = append(caps, rules.EnvironmentCap)
	}
	if err := c.chooseRoom(ctx, caps...); err != nil {
		return c, err
	}
	c.entry, err = o.remote.NewEntry(ctx, env, c.Token)
	if err == nil && !mayTakePooled {
		err = o.remote.AwaitCreates(ctx, env)
	}
	if err == nil && o.cfg.Hooks.Configure != nil {
		c.spec, err = o.cfg.Hooks.Configure(ctx, key, env.Name, envs.CloneSpec(env.Spec))
	}
	if err == nil && mayTakePooled {
		c.pool, err = o.findOffers(ctx, env, c.spec)
		if err == nil && len(c.pool.records) == 0 {
			err = c.findRoomToCreate(ctx)
		}
	}
	if err != nil {
		if !c.room.full && !c.closed {
			o.reportFailure(rules.StepCreate, key, &c.entry, err)
		}
		return c, err
	}
	c.describe()
	return c, nil
}

func (c *creation) chooseRoom(ctx context.Context, caps ...rules.Cap) error {
	err := c.room.choose(ctx, caps...)
	if err != nil {
		if closed := c.o.records.CheckNotClosed(ctx, c.Key.Tenant); errors.Is(closed, records.ErrTenantClosed) {
			// no room will come for it
			c.room.full = false
			c.closed = true
			err = closed
		}
	}
	return err
}

func (c *creation) findRoomToCreate(ctx context.Context) error {
	if err := c.o.remote.AwaitCreates(ctx, c.env); err != nil {
		return err
	}
	return c.chooseRoom(ctx, rules.EnvironmentCap)
}

// describe completes the spec and the entry.
func (c *creation) describe() {
	c.entry.GuardUsage = c.o.has.Usage
	rules.SetSlots(&c.entry, c.room.slots)
	c.spec.IdleTimeout = cmp.Or(c.spec.IdleTimeout, c.env.Policy.IdleTimeout())
	c.entry.IdleTimeout = c.spec.IdleTimeout
	c.spec, c.entry.Labels = c.o.remote.Label(c.spec, c.Ref, c.env.Name)
}
