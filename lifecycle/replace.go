package lifecycle

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

var errSourceGone = fmt.Errorf("%w: the source of the move was destroyed or restored", rules.ErrChanged)

// replacement is how a move, a rebuild or a rewind exchanges a session's sandbox for a new one.
type replacement struct {
	source      rules.Ref // with no token if the session has no sandbox
	environment string
	reason      binding.Reason
	fill        setupStep // may be nil
	finish      func(rules.Term, rules.Prepared) rules.Rule
}

// replace drains the source, builds its successor, and returns the record in which that became current.
func (m *Manager) replace(ctx context.Context, b binding.Binding, r replacement) (binding.Binding, error) {
	c, err := m.planReplacement(ctx, &b, r)
	if err != nil {
		return b, err
	}
	begun, err := m.records.ApplyTo(ctx, b, rules.BeginMove(c.claim.Term, rules.Move{
		Source:        r.source.Token,
		Entry:         c.entry,
		InheritPolicy: !c.env.policy.isSet(),
		Hooks:         m.has,
		DrainTimeout:  m.cfg.DrainTimeout,
	}))
	if begun.Outcome == rules.Stale || begun.Outcome == rules.Refused {
		return b, cmp.Or(err, rules.ErrChanged)
	}
	if err != nil {
		err = c.abandon(ctx, err)
		return b, cmp.Or(err, rules.ErrChanged)
	}
	if r.source.Token != "" {
		c.predecessor = &binding.Predecessor{Token: r.source.Token, Reason: r.reason, At: m.records.Now()}
	}

	finished := false
	err = c.underClaim(ctx, begun.Record, func(claimed context.Context) error {
		if err := m.drainSource(claimed, r.source); err != nil {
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

	switch source := b.Entry(r.source.Token); {
	case source == nil:
	case source.State == binding.Deleting:
		m.tryDelete(ctx, b.Key, *source)
	default:
		m.report(EventRetained, b.Key, source)
	}
	return b, nil
}

// planReplacement plans the new sandbox, which inherits the source's place under its tenant's cap.
func (m *Manager) planReplacement(ctx context.Context, b *binding.Binding, r replacement) (*creation, error) {
	source := cmp.Or(b.Entry(r.source.Token), &binding.Entry{})
	var inherited binding.Slot
	if rules.IsConfirmed(source.Slots.Tenant) {
		inherited = source.Slots.Tenant
	}
	c := m.newCreation(b.Key, Moved)
	if err := c.plan(ctx, r.environment, inherited); err != nil {
		return nil, err
	}
	if source.Environment == c.env.Name && source.Spec.Generation > c.env.Generation {
		return nil, fmt.Errorf("%w: %d, and not %d", ErrNewerSandbox, source.Spec.Generation, c.env.Generation)
	}
	return c, nil
}

// readSource reads the record, and fails unless the sandbox is still the source of an unfinished move.
func (m *Manager) readSource(ctx context.Context, source rules.Ref) (binding.Binding, *binding.Entry, error) {
	b, err := m.records.Read(ctx, source.Key)
	if err != nil {
		return b, nil, err
	}
	e := rules.MoveSource(&b)
	if e == nil || e.Token != source.Token {
		return b, nil, errSourceGone
	}
	return b, e, nil
}

// drainSource returns once nobody can write to the source any more.
func (m *Manager) drainSource(ctx context.Context, source rules.Ref) error {
	if source.Token == "" {
		return nil
	}
	_, e, err := m.readSource(ctx, source)
	if err != nil {
		return err
	}
	drained, err := m.awaitDrain(ctx, source.Key, *e)
	if drained == nil {
		return cmp.Or(err, errSourceGone)
	}
	now := m.records.Now()
	return wait.Sleep(ctx, rules.WritesEndBy(drained, now).Sub(now))
}
