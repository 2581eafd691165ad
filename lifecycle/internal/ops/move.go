package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

var errSourceGone = fmt.Errorf("%w: the source of the move was destroyed or restored", rules.ErrChanged)

// Move gives a session a new sandbox in an environment, or in the same one if the name is empty. With a
// transfer the files go along and the old sandbox is deleted. Without one it is retained.
func (o *Ops) Move(ctx context.Context, key binding.Key, environment string, transfer Transfer) error {
	tidied, err := o.records.Apply(ctx, key, rules.OnlyTidy)
	if err != nil {
		return err
	}
	_, current, err := rules.Admit(&tidied.Record, rules.Request{ExistingOnly: true}, o.records.Now())
	if current == nil {
		return cmp.Or(err, rules.ErrChanged)
	}
	source := rules.Ref{Key: key, Token: current.Token}
	c, err := o.configure(ctx, key, cmp.Or(environment, current.Environment), Moved)
	if err != nil {
		return err
	}

	begun, err := o.records.ApplyTo(ctx, tidied.Record, rules.BeginMove(c.claim.Term, rules.Move{
		Source: source.Token, Entry: c.entry, Policy: c.env.Policy, DrainTimeout: o.cfg.DrainTimeout,
	}))
	if begun.Outcome == rules.Stale || begun.Outcome == rules.Refused {
		return cmp.Or(err, rules.ErrChanged)
	}
	if err != nil {
		return cmp.Or(c.abandon(ctx, err), rules.ErrChanged)
	}

	var moved *binding.Binding
	err = c.underClaim(ctx, begun.Record, func(claimed context.Context) error {
		if err := o.drainSource(claimed, source); err != nil {
			return err
		}
		handle, stop, err := c.build(ctx, claimed)
		if err != nil {
			return err
		}
		defer stop()
		if transfer != nil {
			if err := o.copyFrom(claimed, source, handle.Sandbox, transfer); err != nil {
				return err
			}
		}
		b, err := c.claim.Apply(claimed, rules.FinishMove(c.claim.Term, c.prepared, transfer != nil))
		if err == nil {
			moved = &b
		}
		return err
	})
	if moved == nil {
		return cmp.Or(err, rules.ErrChanged)
	}

	switch e := moved.Entry(source.Token); {
	case e == nil:
	case e.State == binding.Deleting:
		o.deleteSoon(ctx, key, *e)
	default:
		o.report(eventRetained, key, e)
	}
	return nil
}

func (o *Ops) readSource(ctx context.Context, source rules.Ref) (binding.Binding, *binding.Entry, error) {
	b, err := o.records.Read(ctx, source.Key)
	if e := rules.MoveSource(&b); e != nil && e.Token == source.Token {
		return b, e, nil
	}
	return b, nil, cmp.Or(err, errSourceGone)
}

// drainSource returns once nobody can write to the source any more.
func (o *Ops) drainSource(ctx context.Context, source rules.Ref) error {
	_, e, err := o.readSource(ctx, source)
	if err != nil {
		return err
	}
	if e, err = o.awaitDrain(ctx, source.Key, *e); e == nil {
		return cmp.Or(err, errSourceGone)
	}
	now := o.records.Now()
	return wait.Sleep(ctx, rules.WritesEndBy(e, now).Sub(now))
}

func (o *Ops) copyFrom(ctx context.Context, source rules.Ref, to providers.Sandbox, transfer Transfer) error {
	b, e, err := o.readSource(ctx, source)
	if err != nil {
		return err
	}
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return err
	}
	from, err := o.connect(ctx, env, b, *e)
	if from.state == confirmedLost {
		return from.lost.err()
	}
	if from.state != connected {
		return cmp.Or(err, errSourceGone)
	}
	defer from.handle.KeepAwake(ctx)()
	return transfer(ctx, from.handle.Sandbox, to)
}
