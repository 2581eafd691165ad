package ops

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// poolStep is one step on one of a pool's records.
type poolStep struct {
	o      *Ops
	env    *envs.Env
	wanted rules.WantedPool
	index  int
}

// take reads the record again, and meets its need if it still has that one. The result is Waiting if a cap is full.
func (s poolStep) take(ctx context.Context, need rules.PoolNeed) (Result, error) {
	b, err := s.o.records.Read(ctx, poolKey(s.env.Name, s.index))
	switch {
	case err != nil:
		return Failed, err
	case s.wanted.Need(&b, s.index, s.o.records.Now()) != need:
		return overtaken, nil
	case need == rules.PoolNeedsFilling:
		return s.fill(ctx, b)
	}
	e := *b.Current()
	ctx, err = s.o.awaitPace(ctx, &e)
	if err != nil {
		return Failed, err
	}
	if need == rules.PoolNeedsRenewing {
		if dead, err := s.renew(ctx, b, e); !dead {
			return Done, err // after a failure it is tried again, until it expires
		}
	}
	return s.o.discardPooled(ctx, s.env, b, rules.DiscardPooled(e.Token, "", binding.ReasonUnfit), e.Token)
}

// awaitPace waits until an entry's account has room for background work, and returns the context for its calls.
func (o *Ops) awaitPace(ctx context.Context, e *binding.Entry) (context.Context, error) {
	background := o.remote.Background(e)
	for pause := background.Reserve(); pause > 0; pause = background.Reserve() {
		if err := wait.Sleep(ctx, pause); err != nil {
			return ctx, err
		}
	}
	return background.Mark(ctx), nil
}

func (s poolStep) fill(ctx context.Context, b binding.Binding) (_ Result, err error) {
	o, c := s.o, s.o.newCreation(b.Key, Created)
	c.env, c.spec, c.room = s.env, s.env.Spec, admission{o: o, key: b.Key, env: s.env}
	c.entry, err = o.remote.NewEntry(ctx, s.env, c.Token)
	if err == nil {
		ctx, err = o.awaitPace(ctx, &c.entry)
	}
	if err == nil {
		err = o.records.CheckNotRetired(ctx, s.env.Name)
	}
	if err == nil {
		err = c.findRoomToCreate(ctx)
	}
	if err == nil {
		c.describe()
		c.entry.Seal = random.Hex(16)
		err = s.create(ctx, c, b)
	}
	switch {
	case err != nil && c.room.full, c.displaced:
		return Waiting, err
	case err != nil:
		return Failed, err
	case c.progress == rules.NotSent:
		return overtaken, nil
	}
	return Done, nil
}

func (s poolStep) create(ctx context.Context, c *creation, b binding.Binding) error {
	begun, err := s.o.records.ApplyTo(ctx, b, rules.BeginPooled(c.claim.Term, c.entry, s.wanted, s.index))
	if begun.Outcome == rules.Stale || begun.Outcome == rules.Refused {
		return err
	}
	if err != nil {
		return c.abandon(ctx, err)
	}
	return c.underClaim(ctx, begun.Record, func(claimed context.Context) error {
		// The keeper's end does not cancel the create, whose sandbox would then have to be looked for.
		creating, cancel := s.o.detached(ctx, s.o.cfg.OperationTimeout)
		defer cancel()
		handle, err := c.createAndConnect(creating, claimed)
		if err != nil {
			return err
		}
		stop := handle.KeepAwake(claimed)
		defer stop()
		if err := c.setUp(claimed, handle.Sandbox, s.o.cfg.Hooks.Warm); err != nil {
			return err
		}
		if err := handle.WriteSeal(claimed, c.entry.Seal); err != nil {
			return err
		}
		if boot := handle.Boot(); boot.System != "" {
			if _, err := c.claim.Apply(claimed, rules.NoteBoot(c.Token, boot)); err != nil {
				return err
			}
		}
		s.o.holds.KeepHandle(c.Ref, handle)
		_, err = c.claim.Apply(claimed, rules.FinishPooled(c.claim.Term, s.wanted, handle.KeptAliveAt(s.o.records.Now())))
		return err
	})
}

// renew restarts the provider's timer on a pooled sandbox, and never wakes one that it knows to be stopped.
func (s poolStep) renew(ctx context.Context, b binding.Binding, e binding.Entry) (dead bool, _ error) {
	reserved, err := s.o.records.ApplyTo(ctx, b, rules.ReserveRenewal(e.Token, s.wanted, s.index))
	if reserved.Outcome != rules.Done {
		return false, err
	}
	ref := rules.Ref{Key: b.Key, Token: e.Token}
	began := s.o.records.Now()
	if handle := s.o.holds.Handle(ref); handle.Matches(&e) && handle.Env == s.env {
		err = handle.KeepAlive(ctx)
		dead = errors.Is(err, providers.ErrNotRunning) || errors.Is(err, providers.ErrNotFound)
	} else {
		dead, err = s.connectIfRunning(ctx, ref, reserved.Record)
	}
	if err == nil && !dead {
		_, err = s.o.records.Apply(ctx, b.Key, rules.RenewPooled(e.Token, s.wanted, began))
	} else if err != nil && !remote.Throttled(err) && ctx.Err() == nil {
		s.o.reportFailure(rules.StepConnect, b.Key, &e, err)
	}
	return dead, err
}

// connectIfRunning marks its connect as a wake, which keeps takers off until it has landed.
func (s poolStep) connectIfRunning(ctx context.Context, ref rules.Ref, b binding.Binding) (dead bool, _ error) {
	e := *b.Entry(ref.Token)
	seen, err := s.o.remote.Look(ctx, s.env, &e)
	if err != nil || !seen.Running() {
		return err == nil, err
	}
	conn, err := s.o.connectExamined(ctx, s.env, b, e, seen)
	if conn.state == connected {
		s.o.holds.KeepHandle(ref, conn.handle)
	}
	return conn.state == confirmedLost, err
}

// discardPooled applies a rule that marks a pool's sandbox as Deleting, and deletes it.
func (o *Ops) discardPooled(ctx context.Context, env *envs.Env, b binding.Binding, rule rules.Rule, token binding.Token) (Result, error) {
	marked, err := o.records.ApplyTo(ctx, b, rule)
	switch {
	case err != nil:
		return Failed, err
	case marked.Outcome != rules.Done:
		return overtaken, nil
	}
	return o.deleteSandbox(ctx, env, b.Key, *marked.Record.Entry(token))
}

// displacePooled has a pool give way under its environment's cap, which the given records fill. It reports whether
// there may be room now.
func (o *Ops) displacePooled(ctx context.Context, env *envs.Env, filledBy []binding.Key, tries int) (again bool, _ error) {
	keys := slices.DeleteFunc(slices.Clone(filledBy), func(key binding.Key) bool { return !isPool(key) })
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	const mostFailedDeletes = 3
	failed := 0
	for _, key := range keys {
		tidied, err := o.records.Apply(ctx, key, rules.OnlyTidy)
		if _, unreadable := binding.Unreadable(err); unreadable {
			continue
		} else if err != nil {
			return false, err
		}
		e, soon := rules.Displaceable(&tidied.Record, o.records.Now())
		again = again || soon && e == nil
		if e == nil {
			continue
		}
		switch result, _ := o.discardPooled(ctx, env, tidied.Record, rules.DiscardPooled(e.Token, "", binding.ReasonDisplaced), e.Token); result {
		case Done:
			return true, nil
		case overtaken:
			again = true
		default: // the failure is on record for the sweep
			failed++
			if failed == mostFailedDeletes {
				return false, ctx.Err()
			}
		}
	}
	if !again {
		return false, nil
	}
	return true, wait.Sleep(ctx, wait.BackOff(2*time.Millisecond, time.Second, tries))
}
