package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// creation is one try at making a sandbox, for a session that has none or for a move.
type creation struct {
	m      *Manager
	env    *environment
	claim  *claim
	spec   providers.Spec
	entry  binding.Entry
	origin Origin
	// dispatched means that the provider may have made a sandbox.
	dispatched bool
	// idRecorded means that whoever takes the entry off the record has confirmed that sandbox gone.
	idRecorded bool
}

func (m *Manager) create(ctx context.Context, req request, b binding.Binding) (arrival, error) {
	if b.Discard != nil && m.cfg.Hooks.Discard != nil {
		return arrival{}, cmp.Or(m.discard(ctx, b), errAgain)
	}
	name, reason, origin := m.cfg.DefaultEnvironment, binding.ReasonRequested, Created
	if unreplaced(&b) {
		reason, origin = binding.ReasonReplacement, Replaced
		if lost := b.Entry(b.LastLoss.Token); lost != nil && lost.State == binding.Retained {
			if name = lost.Environment; lost.GuardReplace && m.cfg.Hooks.BeforeReplace == nil {
				return arrival{}, fmt.Errorf("%w, and its replacement is %w", ErrLost, ErrGuarded)
			}
		}
	}
	c, err := m.newCreation(ctx, b.Key, cmp.Or(req.environment, name), origin)
	if err != nil {
		return arrival{}, err
	}
	return c.run(ctx, b, plan{
		begin: func(b *binding.Binding, now time.Time) error {
			e, err := admit(b, req, now)
			if err != nil {
				return err
			}
			if e != nil || unreplaced(b) != (origin == Replaced) || b.Discard != nil && m.cfg.Hooks.Discard != nil {
				return errAgain
			}
			return c.record(b, purposeCreate, reason, now)
		},
		hold: true,
	})
}

func (m *Manager) newCreation(ctx context.Context, key binding.Key, environment string, origin Origin) (*creation, error) {
	env, err := m.environment(ctx, environment)
	if err != nil {
		return nil, err
	}
	c := &creation{m: m, env: env, origin: origin, claim: m.newClaim(sandboxRef{key, binding.NewToken()})}
	configuration := &Configuration{Key: key, Environment: env.Name, Spec: cloneSpec(env.Spec)}
	if c.entry, err = env.newEntry(ctx, c.claim.ref.token); err == nil && m.cfg.Hooks.Configure != nil {
		err = m.callHook(ctx, "Configure", func(ctx context.Context) error {
			if err := m.cfg.Hooks.Configure(ctx, configuration); err != nil {
				return err
			}
			return checkSpec(configuration.Spec)
		})
	}
	if err != nil {
		m.emitFailure(StepCreate, key, &c.entry, err)
		return nil, err
	}
	c.spec = configuration.Spec
	c.spec.IdleTimeout = cmp.Or(c.spec.IdleTimeout, env.Policy.idleTimeout())
	c.entry.IdleTimeout = c.spec.IdleTimeout
	c.entry.Labels = m.mark(&c.spec, key, &c.entry)
	return c, nil
}

// plan holds what differs between a plain creation and a move.
type plan struct {
	// begin is the first write, which calls creation.record.
	begin change
	// before and fill, if set, run before the sandbox is made, and after it is prepared.
	before func(ctx context.Context) error
	fill   func(ctx context.Context, sandbox providers.Sandbox) error
	// finish, if set, adds to the write that makes the sandbox ready.
	finish func(b *binding.Binding, now time.Time)
	// hold says whether that write also takes a hold, for the callers who are waiting.
	hold bool
}

// record puts the token and the claim on the record.
func (c *creation) record(b *binding.Binding, purpose string, reason binding.Reason, now time.Time) error {
	if err := checkRoom(b, now); err != nil {
		return err
	}
	e := c.entry
	e.CreatedAt = now
	enter(&e, binding.Creating, reason, now)
	b.Entries = append(b.Entries, e)
	c.claim.take(b, purpose, now)
	return nil
}

func (c *creation) run(ctx context.Context, b binding.Binding, p plan) (arrival, error) {
	var attempted bool
	b, err := c.m.updateFrom(ctx, b, func(b *binding.Binding, now time.Time) error {
		if b.Entry(c.entry.Token) != nil {
			return errUnchanged
		}
		err := p.begin(b, now)
		attempted = attempted || err == nil
		return err
	})
	if err != nil && !attempted {
		return arrival{}, err
	}
	var got arrival
	if err == nil {
		claimed, stop := c.claim.keep(ctx)
		got, err = c.build(ctx, claimed, b, p)
		err = withCause(claimed, err)
		stop()
	}
	if err != nil {
		return arrival{}, c.abandon(ctx, err)
	}
	kind := EventCreated
	if c.origin == Replaced {
		kind = EventReplaced
	}
	c.m.emit(kind, b.Key, &c.entry)
	return got, nil
}

// build goes from a token on record to a ready sandbox. claimed ends if the claim is lost.
func (c *creation) build(ctx, claimed context.Context, b binding.Binding, p plan) (arrival, error) {
	if !c.claim.on(&b) {
		return arrival{}, errClaimLost
	}
	c.entry = *b.Entry(c.entry.Token)
	// The token is on record before the mark is read, and a retirement writes the mark before it
	// lists, so one always sees the other.
	if err := c.m.checkNotRetired(claimed, c.env.Name); err != nil {
		return arrival{}, err
	}
	if p.before != nil {
		if err := p.before(claimed); err != nil {
			return arrival{}, err
		}
	}
	if err := c.make(ctx); err != nil {
		return arrival{}, err
	}
	info, err := c.env.Provider.Inspect(claimed, c.entry.ID)
	if err == nil {
		err = verify(info, &c.entry)
	}
	if err != nil {
		return arrival{}, err
	}
	opened, err := openHandle(claimed, c.env, &c.entry)
	if err != nil {
		return arrival{}, err
	}
	defer keepAwake(claimed, opened)()
	if err := c.prepare(claimed, opened.sandbox); err != nil {
		return arrival{}, err
	}
	if p.fill != nil {
		if err := p.fill(claimed, opened.sandbox); err != nil {
			return arrival{}, err
		}
	}
	return c.makeReady(claimed, opened, p)
}

// make calls the provider and records the ID. Losing the claim does not cancel the call, since a
// sandbox whose ID is known is the easier to delete.
func (c *creation) make(ctx context.Context) error {
	ctx, cancel := c.m.bounded(ctx)
	defer cancel()
	info, err := c.env.Provider.Create(ctx, c.spec)
	if c.dispatched = !providers.NoEffect(err); err != nil {
		return err
	}
	made := c.entry
	made.ID = info.ID
	if err := verify(info, &made); err != nil {
		return err
	}
	c.entry = made
	_, err = c.m.update(ctx, c.claim.ref.key, func(b *binding.Binding, _ time.Time) error {
		e := c.own(b)
		if e == nil {
			return errClaimLost
		}
		e.ID = made.ID
		return nil
	})
	c.idRecorded = err == nil
	return err
}

// own returns the try's entry, if the try may still go on.
func (c *creation) own(b *binding.Binding) *binding.Entry {
	if e := b.Entry(c.entry.Token); e != nil && e.State == binding.Creating && c.claim.on(b) {
		return e
	}
	return nil
}

func (c *creation) prepare(ctx context.Context, sandbox providers.Sandbox) error {
	hook := c.m.cfg.Hooks.Prepare
	if hook == nil {
		return nil
	}
	p := &Preparation{Key: c.claim.ref.key, Token: c.entry.Token, Environment: c.env.Name, Origin: c.origin, Sandbox: sandbox}
	if err := c.m.callHook(ctx, "Prepare", func(ctx context.Context) error { return hook(ctx, p) }); err != nil {
		return err
	}
	c.entry.RestoredAt = p.RestoredAt
	return nil
}

func (c *creation) makeReady(ctx context.Context, opened *handle, p plan) (arrival, error) {
	var h *hold
	ready := func(b *binding.Binding, now time.Time) error {
		e := c.own(b)
		if e == nil {
			if e = b.Entry(c.entry.Token); e != nil && e.State != binding.Creating && e.State != binding.Deleting {
				return errUnchanged
			}
			return errClaimLost
		}
		enter(e, binding.Ready, e.Reason, now)
		e.UsedAt, e.RestoredAt, e.Unsaved = now, c.entry.RestoredAt, true
		stampGuards(e, &c.m.cfg.Hooks)
		c.claim.drop(b)
		if unreplaced(b) {
			b.LastLoss.ReplacedBy = e.Token
		}
		if p.finish != nil {
			p.finish(b, now)
		}
		if h == nil {
			return nil
		}
		e.PerTurn = c.env.Policy.PerTurn
		return h.put(b, e, now)
	}
	b, err := c.m.read(ctx, c.claim.ref.key)
	if err != nil {
		return arrival{}, err
	}
	if !p.hold {
		b, err = c.m.updateFrom(ctx, b, ready)
		return arrival{record: b}, err
	}
	h = c.m.pin(c.claim.ref)
	defer h.unpin()
	if b, err = h.write(ctx, b, ready); err != nil {
		return arrival{}, err
	}
	h.attach(opened)
	return arrival{record: b, handle: opened, origin: c.origin}, nil
}

// abandon puts a failed try on record as such, deletes what it made, and returns the error for its callers.
func (c *creation) abandon(ctx context.Context, cause error) error {
	ref := c.claim.ref
	var overriddenBy binding.Reason
	recording, cancel := afterwards(ctx)
	defer cancel()
	b, err := c.m.update(recording, ref.key, func(b *binding.Binding, now time.Time) error {
		c.claim.drop(b)
		e := b.Entry(ref.token)
		if e != nil && e.State == binding.Deleting {
			overriddenBy = e.Reason
		}
		switch {
		case !c.dispatched && e != nil:
			removeEntry(b, ref.token)
			return nil
		case e == nil && c.idRecorded && now.Add(maxSkew).Before(c.claim.expiresAt):
			// The claim cannot have lapsed, so only a destroy can have got here first.
			overriddenBy = binding.ReasonDestroyed
			return errUnchanged
		case e == nil && c.dispatched && !c.idRecorded:
			// This manager was away for so long that the try was given up on, yet it made a sandbox.
			b.Entries = append(b.Entries, c.entry)
			e = b.Entry(ref.token)
		case e == nil || e.State != binding.Creating && e.State != binding.Deleting:
			return errUnchanged
		}
		e.ID = cmp.Or(e.ID, c.entry.ID)
		condemn(e, binding.ReasonAbandoned, now, now)
		if e.ID == "" {
			e.SeekUntil = now.Add(seekFor)
		}
		e.RetryAt = time.Time{}
		return nil
	})
	if err != nil {
		c.m.log.Warn("sandbind: a failed creation could not be recorded as such",
			"token", ref.token, "id", c.entry.ID, "error", c.m.describe(c.env.Name, err))
	}
	if err == nil {
		c.m.observe(b) // the source of a move is no longer being drained
	}
	if c.dispatched || !errors.Is(cause, errAgain) {
		c.m.emitFailure(StepCreate, ref.key, &c.entry, cause)
	}
	if e := b.Entry(ref.token); err == nil && e != nil && e.State == binding.Deleting {
		c.m.reapSoon(ctx, ref.key, *e)
	}
	switch {
	case c.m.now().Before(b.EndedUntil):
		return ErrEnded
	case overriddenBy == binding.ReasonDestroyed, overriddenBy == binding.ReasonEnded:
		return ErrDestroying
	}
	return cause
}
