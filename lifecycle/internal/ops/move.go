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
	_, current, err := rules.Admit(&tidied.Record, rules.Request{ExistingOnly: true, Mode: rules.Upkeep}, o.records.Now())
	if current == nil {
		return cmp.Or(err, rules.ErrChanged)
	}
	source := rules.Ref{Key: key, Token: current.Token}
	r := replacement{source: source, environment: cmp.Or(environment, current.Environment), finish: func(claim rules.Term, p rules.Prepared) rules.Rule {
		return rules.FinishMove(claim, p, transfer != nil)
	}}
	r.reason = binding.ReasonRebuilt
	if transfer != nil {
		r.reason = binding.ReasonMoved
		r.fill = func(ctx context.Context, p Preparation) (Restoration, error) {
			return p.Restoration, o.copyFrom(ctx, source, p.Sandbox, transfer)
		}
	}
	_, err = o.replace(ctx, tidied.Record, r)
	return err
}

// Rewind gives a session, which need have none, a new sandbox that fill fills. It stops and retains the old one.
func (o *Ops) Rewind(ctx context.Context, key binding.Key, environment string, fill Step) error {
	tidied, err := o.records.Apply(ctx, key, rules.OnlyTidy)
	if err != nil {
		return err
	}
	b := tidied.Record
	need, current, err := rules.Admit(&b, rules.Request{Mode: rules.Upkeep}, o.records.Now())
	if need == rules.NeedWait {
		return cmp.Or(err, rules.ErrChanged)
	}
	if o.has.MustDiscard(&b) {
		if err := o.discard(ctx, b); err != nil {
			return err
		}
	}
	r := replacement{source: rules.Ref{Key: key}, reason: binding.ReasonRewound, fill: fill, finish: rules.FinishRewind}
	if current != nil {
		r.source.Token = current.Token
		environment = cmp.Or(environment, current.Environment)
	} else if rules.Unreplaced(&b) && b.Entry(b.LastLoss.Token) != nil {
		environment = cmp.Or(environment, b.Entry(b.LastLoss.Token).Environment)
	}
	r.environment = cmp.Or(environment, o.cfg.DefaultEnvironment)
	if b, err = o.replace(ctx, b, r); err != nil {
		return err
	}
	o.settleRetained(ctx, b)
	return nil
}

// settleRetained takes the steps that a record's retained sandboxes are due for, without waiting for a sweep.
func (o *Ops) settleRetained(ctx context.Context, b binding.Binding) {
	for _, e := range b.Entries {
		if step := rules.DueStep(&b, &e, o.records.Now()); e.State == binding.Retained && (step == rules.StepSuspend || step == rules.StepExpire) {
			_, _ = o.takeEntryStep(ctx, b, e, step) // a failure is on record for the sweep
		}
	}
}

// replacement is how a session's sandbox is to be exchanged for a new one.
type replacement struct {
	source      rules.Ref // with no token if the session has no sandbox
	environment string
	reason      binding.Reason
	fill        Step // may be nil
	finish      func(rules.Term, rules.Prepared) rules.Rule
}

// replace drains the source, builds its successor, and returns the record in which that became current.
func (o *Ops) replace(ctx context.Context, b binding.Binding, r replacement) (binding.Binding, error) {
	source := cmp.Or(b.Entry(r.source.Token), &binding.Entry{})
	inherited := rules.SlotsOf(source)[rules.TenantCap]
	if !inherited.Confirmed() {
		inherited = rules.Slot{}
	}
	c, err := o.configure(ctx, b.Key, r.environment, Moved, inherited)
	if err != nil {
		return b, err
	}
	if source.Environment == c.env.Name && source.Generation > c.env.Generation {
		return b, fmt.Errorf("%w: %d, and not %d", rules.ErrNewerSandbox, source.Generation, c.env.Generation)
	}
	begun, err := o.records.ApplyTo(ctx, b, rules.BeginMove(c.claim.Term, rules.Move{
		Source: r.source.Token, Entry: c.entry, Policy: c.env.Policy, Hooks: o.has, DrainTimeout: o.cfg.DrainTimeout,
	}))
	if begun.Outcome == rules.Stale || begun.Outcome == rules.Refused {
		return b, cmp.Or(err, rules.ErrChanged)
	}
	if err != nil {
		return b, cmp.Or(c.abandon(ctx, err), rules.ErrChanged)
	}

	if r.source.Token != "" {
		c.predecessor = &binding.Predecessor{Token: r.source.Token, Reason: r.reason, At: o.records.Now()}
	}
	finished := false
	err = c.underClaim(ctx, begun.Record, func(claimed context.Context) error {
		if err := o.drainSource(claimed, r.source); err != nil {
			return err
		}
		_, stop, err := c.build(ctx, claimed, r.fill)
		if err != nil {
			return err
		}
		defer stop()
		b, err = c.claim.Apply(claimed, r.finish(c.claim.Term, c.prepared))
		finished = err == nil
		return err
	})
	if !finished {
		return b, cmp.Or(err, rules.ErrChanged)
	}

	switch e := b.Entry(r.source.Token); {
	case e == nil:
	case e.State == binding.Deleting:
		o.deleteSoon(ctx, b.Key, *e)
	default:
		o.report(eventRetained, b.Key, e)
	}
	return b, nil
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
	if source.Token == "" {
		return nil
	}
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
