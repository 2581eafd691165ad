package pool

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// maxDeadPooled is how many dead pooled sandboxes one creation passes over, since each costs a round trip.
const maxDeadPooled = 5

// Offers is what a pool has for one session's creation. It is not safe for concurrent use.
type Offers struct {
	pools  *Pools
	env    *envs.Env
	wanted rules.WantedPool
	// records had a sandbox on offer when they were read. listed means that no other had.
	records []binding.Binding
	listed  bool
	// reconfigured means that the session has a spec of its own, and so can use no pooled sandbox.
	reconfigured bool
}

// FindOffers looks for a sandbox with the given spec. It reads one of the pool's records, which is enough while the
// pool is full, and otherwise all.
func (p *Pools) FindOffers(ctx context.Context, settings Settings, spec providers.Spec) (*Offers, error) {
	wanted, err := settings.Wanted(ctx)
	if err != nil {
		return nil, err
	}
	o := &Offers{pools: p, env: settings.Env, wanted: wanted}
	if !reflect.DeepEqual(envs.CloneSpec(spec), o.env.Spec) {
		o.reconfigured = true
		return o, nil
	}
	// A record that cannot be read counts as no offer, since the session can do without.
	b, _ := p.records.Read(ctx, keyOf(o.env.Name, rand.IntN(settings.Size)))
	if o.hasOffer(&b) {
		o.records = []binding.Binding{b}
	} else {
		o.list(ctx)
	}
	return o, nil
}

// Any reports whether there is an offer to try.
func (o *Offers) Any() bool { return len(o.records) > 0 }

func (o *Offers) hasOffer(b *binding.Binding) bool {
	return o.wanted.Offered(b, o.pools.records.Now()) != nil
}

func (o *Offers) list(ctx context.Context) {
	o.listed = true
	for b := range o.pools.records.List(ctx, Query(o.env.Name)) {
		if o.hasOffer(&b) {
			o.records = append(o.records, b)
		}
	}
	shuffle(o.records)
}

// next returns a record that had an offer, and reports false if none is left.
func (o *Offers) next(ctx context.Context) (binding.Binding, bool) {
	if !o.Any() && !o.listed {
		o.list(ctx)
	}
	if !o.Any() {
		return binding.Binding{}, false
	}
	b := o.records[0]
	o.records = o.records[1:]
	return b, true
}

// Taker is a session's creation that is on record, and has no sandbox yet.
type Taker struct {
	Claim *records.Claim
	// Received is called once the session's record has the sandbox, with its entry there. Take may still fail
	// afterwards, and the sandbox is then the session's to delete.
	Received func(binding.Entry)
}

// Taken is a pooled sandbox that now belongs to a session.
type Taken struct {
	Handle *remote.Handle
	// Pooled is the entry that the pool had for it.
	Pooled binding.Entry
}

// Take goes through the offers until one is won and alive. It returns nil and no error if there is none. Nothing
// that it has won is ever offered again.
func (o *Offers) Take(ctx context.Context, taker Taker) (*Taken, error) {
	for dead := 0; dead < maxDeadPooled; {
		b, ok := o.next(ctx)
		if !ok {
			break
		}
		from := rules.Ref{Key: b.Key, Token: b.Current().Token}
		handed, err := o.pools.records.ApplyTo(ctx, b, rules.HandOver(from.Token, taker.Claim.Token, o.wanted))
		if handed.Outcome == rules.Stale {
			continue
		}
		if err != nil {
			break // If the write landed, the sandbox expires.
		}

		pooled := *handed.Record.Entry(from.Token)
		conn, err := o.open(ctx, &pooled)
		if err != nil {
			o.pools.cfg.Host.ReportUnreachable(from.Key, &pooled, err)
			o.discardSoon(from, rules.DiscardSealed(from.Token, taker.Claim.Token))
			if !conn.Dead {
				break // The provider is at fault, and going on would use up the whole pool.
			}
			dead++
			continue
		}
		if err := o.receive(ctx, taker, handed.Record, pooled, conn.WasRunning); err != nil {
			o.discardSoon(from, rules.DiscardPooled(from.Token, taker.Claim.Token, binding.ReasonUnfit))
			return nil, err
		}
		return &Taken{Handle: conn.Handle, Pooled: pooled}, nil
	}
	return nil, context.Cause(ctx)
}

var errUnsealed = errors.New("the pooled sandbox has no seal, so some session has had it")

// open connects to a sandbox that was handed over, and takes its seal.
func (o *Offers) open(ctx context.Context, pooled *binding.Entry) (remote.PooledConnection, error) {
	ctx, cancel := context.WithTimeout(ctx, rules.TermLength)
	defer cancel()
	conn, err := o.pools.cfg.Remote.ConnectPooled(ctx, o.env, pooled)
	if err != nil {
		return conn, err
	}
	// A destroy does not cut this short, since a seal that may have been taken makes the sandbox a stray.
	detached, stop := o.pools.cfg.Tasks.Detach(ctx, rules.TermLength)
	defer stop()
	sealed, err := conn.Handle.TakeSeal(detached, pooled.Pool.Seal)
	if err == nil && !sealed {
		conn.Dead = true
		return conn, errUnsealed
	}
	return conn, err
}

// receive moves a sandbox that was handed over from the pool's record to the session's. If the pool's record no
// longer has it, the taker's claim is marked lost, so that its callers start another creation.
func (o *Offers) receive(
	ctx context.Context,
	taker Taker,
	poolRecord binding.Binding,
	pooled binding.Entry,
	wasRunning bool,
) error {
	claim := taker.Claim
	session, err := claim.Apply(ctx, rules.ReceivePooled(claim.Term, pooled))
	if err != nil {
		return err
	}
	taker.Received(*session.Entry(claim.Token))

	if slot := pooled.Slots.Environment; rules.IsSlot(slot) {
		transferred := o.pools.cfg.Caps.Transfer(ctx, o.env.Name, slot, poolRecord.Key, session.Key)
		if !transferred {
			return claim.MarkLost()
		}
	}
	finish := rules.FinishHandOver(pooled.Token, claim.Token, wasRunning)
	finished, err := o.pools.records.ApplyTo(ctx, poolRecord, finish)
	if finished.Outcome == rules.Stale {
		return claim.MarkLost()
	}
	return err
}

// discardSoon deletes, in the background, a sandbox that was won and cannot be used. If that fails, it expires.
func (o *Offers) discardSoon(from rules.Ref, mark rules.Rule) {
	p := o.pools
	_ = p.cfg.Tasks.GoWork(func() {
		ctx := p.cfg.Tasks.Context()
		if b, err := p.records.Read(ctx, from.Key); err == nil {
			_, _ = p.discard(ctx, o.env, b, from.Token, mark)
		}
		p.noteUse(o.env.Name)
	})
}

// CountHit counts a session that got its sandbox from the pool.
func (o *Offers) CountHit() { o.pools.count(o.env.Name, pools.Counts{Hits: 1}) }

// CountMiss counts a session that did not.
func (o *Offers) CountMiss() {
	counts := pools.Counts{Misses: 1}
	if o.reconfigured {
		counts.Reconfigured = 1
	}
	o.pools.count(o.env.Name, counts)
}
