package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/providers"
)

// confirmAfter is the pause between the two reads that confirm a sandbox gone.
const confirmAfter = 2 * time.Second

// notFound is the state of a sandbox that its own account cannot see.
const notFound providers.State = "not found"

// Observation is what a provider said of a sandbox, on the account that made it.
type Observation struct {
	state providers.State
	// Detail is set if the sandbox is missing, and is fit for a record.
	Detail string
	// Halt is as the provider gave it.
	Halt *providers.Halt
}

// Missing reports whether the sandbox, or its container, was not there.
func (o Observation) Missing() bool { return o.state == notFound || o.state == providers.Lost }

// NeedsWake reports whether connecting would start the sandbox.
func (o Observation) NeedsWake() bool { return !o.Running() && !o.Broken() }

// Broken reports whether the provider says that the sandbox cannot be used.
func (o Observation) Broken() bool { return o.state == providers.Broken }

// Running reports whether the sandbox was running, and not broken.
func (o Observation) Running() bool { return o.state == providers.Running }

// Observe reads a sandbox, and reads it again if it is missing, so that Missing means lost. Providers answer
// "not found" for other accounts' sandboxes, and sometimes for their own faults, so one answer proves nothing.
func (c *Client) Observe(ctx context.Context, env *envs.Env, e *binding.Entry) (Observation, error) {
	seen, err := c.ObserveOnce(ctx, env, e)
	if err != nil || !seen.Missing() {
		return seen, err
	}
	return c.observeAgain(ctx, env, e)
}

func (c *Client) observeAgain(ctx context.Context, env *envs.Env, e *binding.Entry) (Observation, error) {
	if err := wait.Sleep(ctx, confirmAfter); err != nil {
		return Observation{}, err
	}
	return c.ObserveOnce(ctx, env, e)
}

// ObserveOnce reads a sandbox once, and checks the answer against its entry and the account against its maker.
func (c *Client) ObserveOnce(ctx context.Context, env *envs.Env, e *binding.Entry) (Observation, error) {
	identity, same, err := c.sameAccount(ctx, env, e)
	if err != nil {
		return Observation{}, err
	}
	info, err := c.inspect(ctx, env, e.ID)
	switch {
	case errors.Is(err, providers.ErrNotFound) && same:
		return Observation{state: notFound, Detail: string(notFound)}, nil
	case errors.Is(err, providers.ErrNotFound):
		return Observation{}, accountChanged(e, identity)
	case err != nil:
		return Observation{}, err
	}
	if err := verify(info, e); err != nil {
		return Observation{}, err
	}
	if !same {
		if err := c.acceptRotatedKey(ctx, e, identity); err != nil {
			return Observation{}, err
		}
	}

	seen := Observation{state: info.State, Halt: info.Halt}
	if seen.Missing() {
		seen.Detail = string(info.State)
		if info.Detail != "" {
			seen.Detail = env.Redact(seen.Detail + ": " + info.Detail)
		}
	}
	return seen, nil
}

// acceptRotatedKey is for new credentials that see a sandbox which the old ones made. It records that they are for
// one account, unless the sandbox has no labels: an ID alone could be anybody's on another account.
func (c *Client) acceptRotatedKey(ctx context.Context, e *binding.Entry, identity providers.Identity) error {
	if len(e.Labels) == 0 {
		return accountChanged(e, identity)
	}
	return c.accounts.UniteAccounts(ctx, e.Provider.Kind, e.Provider.Account, identity.Account)
}

func accountOf(e *binding.Entry) providers.Identity {
	return providers.Identity{Kind: e.Provider.Kind, Account: e.Provider.Account}
}

// OwnAccount reports whether the environment has the very account that made the entry.
func (c *Client) OwnAccount(ctx context.Context, env *envs.Env, e *binding.Entry) (bool, error) {
	identity, err := c.Identity(ctx, env)
	return identity == accountOf(e), err
}

// sameAccount returns the environment's identity, and reports whether that is known to be the account that made
// the entry. Another kind of provider is an error.
func (c *Client) sameAccount(ctx context.Context, env *envs.Env, e *binding.Entry) (providers.Identity, bool, error) {
	identity, err := c.Identity(ctx, env)
	switch {
	case err != nil:
		return identity, false, err
	case identity.Kind != e.Provider.Kind:
		return identity, false, accountChanged(e, identity)
	case identity.Account == e.Provider.Account:
		return identity, true, nil
	}
	same, err := c.accounts.SameAccount(ctx, identity.Kind, e.Provider.Account, identity.Account)
	return identity, same, err
}

func accountChanged(e *binding.Entry, now providers.Identity) error {
	return fmt.Errorf("%w: the sandbox was made by %s account %q, and environment %q now has %s account %q",
		ErrAccountChanged, e.Provider.Kind, e.Provider.Account, e.Environment, now.Kind, now.Account)
}
