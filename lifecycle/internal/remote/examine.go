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

// Sighting is what a provider said of a sandbox, on the account that made it.
type Sighting struct {
	state providers.State
	// Detail is set if the sandbox is missing, and is fit for a record.
	Detail string
	// Halt is as the provider told it.
	Halt *providers.Halt
}

// Missing reports whether the sandbox, or its container, was not there.
func (s Sighting) Missing() bool { return s.state == notFound || s.state == providers.Lost }

// NeedsWake reports whether connecting would start the sandbox.
func (s Sighting) NeedsWake() bool {
	return s.state != providers.Running && s.state != providers.Broken
}

// Broken reports whether the provider says that the sandbox cannot be used.
func (s Sighting) Broken() bool { return s.state == providers.Broken }

// Running reports whether the sandbox was running, and not broken.
func (s Sighting) Running() bool { return s.state == providers.Running }

// Examine reads a sandbox under the loss rule, so that Missing means lost. Providers answer "not found" for
// other accounts' sandboxes, and sometimes for their own faults, so one answer proves nothing.
func (c *Client) Examine(ctx context.Context, env *envs.Env, e *binding.Entry) (Sighting, error) {
	seen, err := c.Look(ctx, env, e)
	if err != nil || !seen.Missing() {
		return seen, err
	}
	return c.lookAgain(ctx, env, e)
}

func (c *Client) lookAgain(ctx context.Context, env *envs.Env, e *binding.Entry) (Sighting, error) {
	if err := wait.Sleep(ctx, confirmAfter); err != nil {
		return Sighting{}, err
	}
	return c.Look(ctx, env, e)
}

// Look reads a sandbox once, and checks the answer against its entry and the account against its maker.
func (c *Client) Look(ctx context.Context, env *envs.Env, e *binding.Entry) (Sighting, error) {
	identity, same, err := c.sameAccount(ctx, env, e)
	if err != nil {
		return Sighting{}, err
	}
	info, err := c.inspect(ctx, env, e.ID)
	switch {
	case errors.Is(err, providers.ErrNotFound) && same:
		return Sighting{state: notFound, Detail: string(notFound)}, nil
	case errors.Is(err, providers.ErrNotFound):
		err = accountChanged(e, identity)
	case err == nil:
		err = verify(info, e)
	}
	switch {
	case err != nil || same:
	case len(e.Labels) == 0:
		err = accountChanged(e, identity) // an ID alone could be anybody's on another account
	default:
		// The new credentials see a sandbox that the old ones made, so a key was rotated.
		err = c.accounts.UniteAccounts(ctx, e.Kind, e.Account, identity.Account)
	}
	if err != nil {
		return Sighting{}, err
	}
	seen := Sighting{state: info.State, Halt: info.Halt}
	if seen.Missing() {
		seen.Detail = string(info.State)
		if info.Detail != "" {
			seen.Detail = env.Redact(seen.Detail + ": " + info.Detail)
		}
	}
	return seen, nil
}

// OwnAccount reports whether the environment has the very account that made the entry.
func (c *Client) OwnAccount(ctx context.Context, env *envs.Env, e *binding.Entry) (bool, error) {
	identity, err := c.identity(ctx, env)
	return identity == providers.Identity{Kind: e.Kind, Account: e.Account}, err
}

// sameAccount reports whether the environment is known to be on the account that made the entry.
// Another kind of provider is an error.
func (c *Client) sameAccount(ctx context.Context, env *envs.Env, e *binding.Entry) (_ providers.Identity, same bool, _ error) {
	identity, err := c.identity(ctx, env)
	switch {
	case err != nil:
		return identity, false, err
	case identity.Kind != e.Kind:
		return identity, false, accountChanged(e, identity)
	case identity.Account == e.Account:
		return identity, true, nil
	}
	same, err = c.accounts.SameAccount(ctx, e.Kind, e.Account, identity.Account)
	return identity, same, err
}

func accountChanged(e *binding.Entry, now providers.Identity) error {
	return fmt.Errorf("%w: the sandbox was made by %s account %q, and environment %q now has %s account %q",
		ErrAccountChanged, e.Kind, e.Account, e.Environment, now.Kind, now.Account)
}
