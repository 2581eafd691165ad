package ops

import (
	"context"
	"math/rand/v2"
	"reflect"
	"strconv"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/slots"
	"github.com/sandbind/sandbind/providers"
)

// mostDead is how many dead pooled sandboxes one try passes over, since each costs a round trip.
const mostDead = 5

func isPool(key binding.Key) bool {
	_, pool := key.Pool()
	return pool
}

func poolQuery(environment string) binding.Query {
	return binding.Query{Tenant: binding.PoolPrefix + environment}
}

func poolKey(environment string, index int) binding.Key {
	return binding.Key{Tenant: poolQuery(environment).Tenant, Session: strconv.Itoa(index)}
}

// poolOffers is what a pool has for one try.
type poolOffers struct {
	wanted rules.WantedPool
	// records had a sandbox on offer when they were read. complete means that no other had.
	records  []binding.Binding
	complete bool
	// reconfigured means that the try has a spec of its own.
	reconfigured bool
}

// findOffers reads one of a pool's records, which is enough while it is full, and otherwise all.
func (o *Ops) findOffers(ctx context.Context, env *envs.Env, spec providers.Spec) (_ *poolOffers, err error) {
	p := &poolOffers{reconfigured: !reflect.DeepEqual(envs.CloneSpec(spec), env.Spec)}
	p.wanted, err = o.remote.WantedPool(ctx, env, o.cfg.Hooks.Warm != nil)
	if err != nil || p.reconfigured {
		return p, err
	}
	if b, _ := o.records.Read(ctx, poolKey(env.Name, rand.IntN(env.Pool.Size))); p.wanted.Offered(&b, o.records.Now()) != nil {
		p.records = []binding.Binding{b}
	} else {
		o.listOffers(ctx, env, p)
	}
	return p, nil
}

// listOffers takes what cannot be read for no offer, since the try can do without.
func (o *Ops) listOffers(ctx context.Context, env *envs.Env, p *poolOffers) {
	p.records = nil
	p.complete = true
	for b := range o.records.List(ctx, poolQuery(env.Name)) {
		if p.wanted.Offered(&b, o.records.Now()) != nil {
			p.records = append(p.records, b)
		}
	}
	rand.Shuffle(len(p.records), func(i, j int) { p.records[i], p.records[j] = p.records[j], p.records[i] })
}

// takePooled gives the try a sandbox from its environment's pool. If there is none it returns no handle and no
// error, and the try has room to create one.
func (c *creation) takePooled(ctx context.Context) (handle *remote.Handle, err error) {
	if c.pool == nil {
		return nil, nil
	}
	if len(c.pool.records) > 0 {
		if handle, err = c.takeOffered(ctx); handle == nil && err == nil {
			err = c.takeRoomToCreate(ctx)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case handle != nil:
		c.o.countPoolUse(c.env.Name, pools.Counts{Hits: 1})
		c.o.report(eventPoolHit, c.Key, &c.entry)
		return handle, nil
	case c.pool.reconfigured:
		c.o.countPoolUse(c.env.Name, pools.Counts{Misses: 1, Reconfigured: 1})
	default:
		c.o.countPoolUse(c.env.Name, pools.Counts{Misses: 1})
	}
	c.o.report(eventPoolMiss, c.Key, &c.entry)
	return nil, nil
}

func (c *creation) takeRoomToCreate(ctx context.Context) error {
	if err := c.findRoomToCreate(ctx); err != nil || !c.room.slots.Pending() {
		return err
	}
	b, err := c.claim.Apply(ctx, rules.NameSlots(c.claim.Term, c.room.slots))
	if err != nil {
		return err
	}
	return c.takeRoom(ctx, b)
}

// takeOffered goes through the offers until one is won and alive. Nothing that it has won is ever offered again.
func (c *creation) takeOffered(ctx context.Context) (*remote.Handle, error) {
	p := c.pool
	for dead := 0; dead < mostDead; {
		if len(p.records) == 0 && !p.complete {
			c.o.listOffers(ctx, c.env, p)
		}
		if len(p.records) == 0 {
			break
		}
		b := p.records[0]
		p.records = p.records[1:]
		from := rules.Ref{Key: b.Key, Token: b.Current().Token}
		handed, err := c.o.records.ApplyTo(ctx, b, rules.HandOver(from.Token, c.Token, p.wanted))
		if handed.Outcome == rules.Stale {
			continue
		}
		if err != nil {
			break // if it landed, it expires
		}
		pooled := *handed.Record.Entry(from.Token)
		handle, seen, isDead, err := c.openPooled(ctx, &pooled)
		if err == nil {
			if err = c.receive(ctx, handed.Record, pooled, seen); err != nil {
				c.discardTaken(from, rules.DiscardPooled(from.Token, c.Token, binding.ReasonUnfit))
				return nil, err
			}
			c.pooled = &pooled
			return handle, nil
		}
		c.o.reportFailure(rules.StepConnect, from.Key, &pooled, err)
		c.discardTaken(from, rules.DiscardUnopened(from.Token, c.Token))
		if !isDead {
			break // the provider's trouble would use up the whole pool
		}
		dead++
	}
	return nil, context.Cause(ctx)
}

// openPooled connects to a sandbox that was handed over, and takes its seal. dead means that the error is this
// sandbox's, and not the provider's.
func (c *creation) openPooled(ctx context.Context, pooled *binding.Entry) (_ *remote.Handle, _ remote.Sighting, dead bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, rules.TermLength)
	defer cancel()
	handle, seen, dead, err := c.o.remote.ConnectPooled(ctx, c.env, pooled)
	if err != nil {
		return nil, seen, dead, err
	}
	// A destroy does not cut this short, since a seal that may have been taken makes the sandbox a stray.
	taking, cancel := c.o.detached(ctx, rules.TermLength)
	defer cancel()
	sealed, err := handle.TakeSeal(taking, pooled.Seal)
	if err == nil && !sealed {
		return nil, seen, true, errUnsealed
	}
	return handle, seen, false, err
}

// receive moves a sandbox that was handed over from the pool's record to the session's. If the pool's record has it no
// longer, the try gives up its claim, so that its callers start another.
func (c *creation) receive(ctx context.Context, pool binding.Binding, pooled binding.Entry, seen remote.Sighting) error {
	b, err := c.claim.Apply(ctx, rules.ReceivePooled(c.claim.Term, pooled))
	if err != nil {
		return err
	}
	c.entry = *b.Entry(c.Token)
	c.progress = rules.Recorded
	if slot := rules.SlotsOf(&pooled)[rules.EnvironmentCap]; slot.Nonce != "" {
		if !c.o.slots.Repoint(ctx, slots.ScopeOf(rules.EnvironmentCap, c.Key, c.env.Name), slot, pool.Key, c.Key) {
			return c.claim.MarkLost()
		}
	}
	finished, err := c.o.records.ApplyTo(ctx, pool, rules.FinishHandOver(pooled.Token, c.Token, seen.Running()))
	if finished.Outcome == rules.Stale {
		return c.claim.MarkLost()
	}
	return err
}

// discardTaken deletes, in the background, a sandbox that the try has won and cannot use. Otherwise it expires.
func (c *creation) discardTaken(from rules.Ref, discard rules.Rule) {
	_ = c.o.tasks.GoWork(func() {
		ctx := c.o.tasks.Context()
		if b, err := c.o.records.Read(ctx, from.Key); err == nil {
			_, _ = c.o.discardPooled(ctx, c.env, b, discard, from.Token)
		}
		c.o.poolUse.tell(c.env.Name)
	})
}
