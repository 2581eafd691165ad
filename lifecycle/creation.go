package lifecycle

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/caps"
	"github.com/sandbind/sandbind/lifecycle/internal/pool"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// creation is one try at making a sandbox: for a session that has none, for a move, or for a pool. It is planned,
// put on record with a claim, built under that claim, and then finished or abandoned.
type creation struct {
	m *Manager
	rules.Ref
	claim    *records.Claim
	origin   Origin
	replaces binding.Token
	// predecessor is the sandbox that this one follows, if any.
	predecessor *binding.Predecessor
	// failedSetups, if set, is told of a hook that fails.
	failedSetups *failedSetups

	// Planning sets these.
	env       *environment
	spec      providers.Spec
	entry     binding.Entry
	admission caps.Admission
	// offers is set if the creation counts as a hit or a miss of its environment's pool.
	offers *pool.Offers

	progress rules.Progress
	prepared rules.Prepared
	// tenantClosed means that it failed because its tenant is closed.
	tenantClosed bool
	// displaced means that it was for a pool, and that something else took it away.
	displaced bool
}

func (m *Manager) newCreation(key binding.Key, origin Origin) *creation {
	ref := rules.Ref{Key: key, Token: binding.NewToken()}
	return &creation{
		m:        m,
		Ref:      ref,
		claim:    m.records.NewClaim(ref),
		origin:   origin,
		prepared: rules.Prepared{Hooks: m.has},
	}
}

// wasTurnedAway reports whether the creation's error is an answer from a cap or a closed tenant, and no failure.
func (c *creation) wasTurnedAway() bool { return c.tenantClosed || c.admission.Full() }

// notAdmitted returns the result of a creation that failed. For a closed tenant, no room is worth waiting for.
func (c *creation) notAdmitted() holdResult {
	if c.tenantClosed {
		return holdResult{}
	}
	return notAdmitted(&c.admission)
}

// underClaim runs the rest of a creation that is on b, and abandons it if that fails. Its error is as
// [creation.abandon] gives it. work's context ends if the claim is lost.
func (c *creation) underClaim(ctx context.Context, b binding.Binding, work func(claimed context.Context) error) error {
	c.entry = *b.Entry(c.Token)
	claimed, cancel := c.m.withOperationTimeout(ctx)
	defer cancel()
	claimed, stop := c.claim.Keep(claimed, b, rules.RenewEvery)
	err := c.admit(claimed, b)
	if err == nil {
		err = work(claimed)
	}
	err = wait.WithCause(claimed, err)
	stop()

	switch {
	case err != nil:
		return c.abandon(ctx, err)
	case rules.IsPool(c.Key):
		c.m.report(EventPooled, c.Key, &c.entry)
	case c.origin == Replaced:
		c.m.report(EventReplaced, c.Key, &c.entry)
	default:
		c.m.report(EventCreated, c.Key, &c.entry)
	}
	return nil
}

// admit checks that a creation which is on b may go ahead, and takes its slots.
func (c *creation) admit(claimed context.Context, b binding.Binding) error {
	if err := claimed.Err(); err != nil {
		return err
	}
	// The token is on record before these settings are read, and a retirement or a purge writes its setting before it
	// lists the records. So one always sees the other.
	if err := c.m.records.CheckNotRetired(claimed, c.env.Name); err != nil {
		return err
	}
	if err := c.m.records.CheckNotClosed(claimed, c.Key.Tenant); err != nil {
		c.tenantClosed = errors.Is(err, ErrTenantClosed)
		return err
	}
	return c.takeSlots(claimed, b)
}

func (c *creation) takeSlots(claimed context.Context, b binding.Binding) error {
	taken, err := c.admission.Take(claimed, b, c.Token)
	if taken.Outcome == rules.Stale {
		return c.claim.MarkLost()
	}
	return err
}

// build goes from a token on record to a sandbox that is set up, which it keeps running until stop is called.
// fill may be nil.
func (c *creation) build(ctx, claimed context.Context, fill setupStep) (_ *remote.Handle, stop func(), _ error) {
	handle, isWarm, err := c.takeOrCreate(ctx, claimed)
	if err != nil {
		return nil, nil, err
	}
	c.prepared.System = handle.Boot().System

	var steps []setupStep
	if !isWarm {
		steps = append(steps, c.m.warmStep())
	}
	hooks := c.m.cfg.Hooks
	steps = append(steps, c.m.hookStep("Prepare", hooks.Prepare), fill, c.m.hookStep("AfterFill", hooks.AfterFill))

	stop = handle.KeepRunning(claimed)
	if err := c.setUp(claimed, handle.Sandbox, steps...); err != nil {
		stop()
		if c.failedSetups != nil && !c.claim.Gone() {
			c.failedSetups.add(c.Key, err, c.m.records.Now())
		}
		return nil, nil, err
	}
	c.m.failedSetups.clear(c.Key)
	c.m.failedPrewarms.clear(c.Key)
	return handle, stop, nil
}

// takeOrCreate takes a sandbox from the environment's pool if it can, and otherwise creates one.
func (c *creation) takeOrCreate(ctx, claimed context.Context) (_ *remote.Handle, isWarm bool, _ error) {
	taken, err := c.takePooled(claimed)
	if err != nil {
		return nil, false, err
	}
	if taken != nil {
		return taken.Handle, !taken.Handle.Boot().IsReset(&taken.Pooled), nil
	}
	handle, err := c.createAndConnect(ctx, claimed)
	return handle, false, err
}

func (c *creation) createAndConnect(ctx, claimed context.Context) (*remote.Handle, error) {
	// Losing the claim does not cancel the call, since a sandbox whose ID is known is easier to delete.
	id, sent, err := c.m.remote.Create(ctx, c.env.Env, c.spec, c.entry)
	c.entry.ID = id
	if sent {
		c.progress = rules.Sent
	}
	if err != nil {
		return nil, err
	}
	if _, err := c.claim.Apply(ctx, rules.RecordID(c.claim.Term, id)); err != nil {
		return nil, err
	}
	c.progress = rules.Recorded
	return c.m.remote.ConnectNew(claimed, c.env.Env, &c.entry)
}
