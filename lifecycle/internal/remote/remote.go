// Package remote is the only user of a [providers.Provider]. It gives each call a deadline, paces
// background work, labels what it makes, checks each answer against the entry that it is about, and holds
// the rule for believing that a sandbox is gone.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// ErrAccountChanged is lifecycle.ErrAccountChanged.
var ErrAccountChanged = errors.New("the provider account has changed")

const (
	readTimeout    = time.Minute
	listTimeout    = 3 * time.Minute // for each sandbox of a listing
	connectTimeout = rules.WakeWindow / 2
	suspendTimeout = 5 * time.Minute
	deleteTimeout  = 3 * time.Minute
)

// Accounts remembers, for every manager, which accounts are known to be one.
type Accounts interface {
	SameAccount(ctx context.Context, kind, a, b string) (bool, error)
	UniteAccounts(ctx context.Context, kind, a, b string) error
}

// Client calls providers for one deployment.
type Client struct {
	deployment    settings.Deployment
	accounts      Accounts
	createTimeout time.Duration

	mu    sync.Mutex
	paces cache.Cache[providers.Identity, *pace]
}

// New returns a client.
func New(deployment settings.Deployment, accounts Accounts, createTimeout time.Duration) *Client {
	return &Client{deployment: deployment, accounts: accounts, createTimeout: createTimeout, paces: cache.Cache[providers.Identity, *pace]{Limit: maxAccounts}}
}

func (c *Client) identity(ctx context.Context, env *envs.Env) (providers.Identity, error) {
	return env.Identity(func() (providers.Identity, error) {
		return call(ctx, c.paceOf(env), readTimeout, env.Provider.Identity)
	})
}

func (c *Client) inspect(ctx context.Context, env *envs.Env, id string) (providers.Info, error) {
	return call(ctx, c.paceOf(env), readTimeout, func(ctx context.Context) (providers.Info, error) {
		return env.Provider.Inspect(ctx, id)
	})
}

func (c *Client) list(ctx context.Context, env *envs.Env, label, value string) iter.Seq2[providers.Info, error] {
	return wait.ForEach(ctx, theProvider, listTimeout, func(ctx context.Context) iter.Seq2[providers.Info, error] {
		return env.Provider.List(ctx, map[string]string{label: value})
	})
}

// WantedPool is [envs.Env.WantedPool] on the environment's account.
func (c *Client) WantedPool(ctx context.Context, env *envs.Env, warms bool) (rules.WantedPool, error) {
	identity, err := c.identity(ctx, env)
	return env.WantedPool(identity, warms), err
}

// NewEntry returns an entry of an environment, with its account and its policy on it.
func (c *Client) NewEntry(ctx context.Context, env *envs.Env, token binding.Token) (binding.Entry, error) {
	identity, err := c.identity(ctx, env)
	e := binding.Entry{
		Token: token, Environment: env.Name, Kind: identity.Kind, Account: identity.Account, Template: env.Spec.Template,
		Generation: env.Generation, Network: env.NetworkDigest(), Options: env.OptionsDigest(),
		IdleTimeout: cmp.Or(env.Spec.IdleTimeout, env.Policy.IdleTimeout()),
	}
	env.Policy.Stamp(&e)
	return e, err
}

// Create makes the sandbox for an entry, and returns its ID. After an error, sent is whether one may exist.
func (c *Client) Create(ctx context.Context, env *envs.Env, spec providers.Spec, e binding.Entry) (id string, sent bool, err error) {
	info, _, err := callOnce(ctx, c.paceOf(env), c.createTimeout, func(ctx context.Context) (providers.Info, error) {
		return env.Provider.Create(ctx, spec)
	})
	if Throttled(err) {
		c.paceOf(env).createRefused(err)
	}
	if err != nil {
		return "", !providers.NoEffect(err), err
	}
	e.ID = info.ID
	if err := verify(info, &e); err != nil {
		return "", true, err
	}
	return info.ID, true, nil
}

// Suspend stops a sandbox that was examined. It reports false, and no error, if the provider cannot suspend.
func (c *Client) Suspend(ctx context.Context, env *envs.Env, e *binding.Entry) (stopped bool, err error) {
	err = send(ctx, c.paceOf(env), suspendTimeout, func(ctx context.Context) error {
		return env.Provider.Suspend(ctx, e.ID)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return false, nil
	}
	return err == nil, err
}

// Delete returns nil once a sandbox is confirmed gone, by the same rule as a loss, and tells whether it was running
// until then. Before it waits for a second read, it asks whether someone else has confirmed that already.
func (c *Client) Delete(ctx context.Context, env *envs.Env, e *binding.Entry, confirmedElsewhere func() bool) (wasRunning bool, _ error) {
	seen, err := c.Look(ctx, env, e)
	if err != nil {
		return false, err
	}
	return !seen.NeedsWake(), c.delete(ctx, env, e, seen, confirmedElsewhere)
}

func (c *Client) delete(ctx context.Context, env *envs.Env, e *binding.Entry, seen Sighting, confirmedElsewhere func() bool) (err error) {
	for deletes := 0; err == nil; deletes++ {
		if seen.state == notFound {
			if confirmedElsewhere() {
				return nil
			}
			if seen, err = c.lookAgain(ctx, env, e); err != nil || seen.state == notFound {
				return err
			}
		}
		if deletes == 2 {
			return fmt.Errorf("%w: it is not found when deleted, yet found when read", providers.ErrUnavailable)
		}
		err = send(ctx, c.paceOf(env), deleteTimeout, func(ctx context.Context) error {
			return env.Provider.Delete(ctx, e.ID)
		})
		if !errors.Is(err, providers.ErrNotFound) {
			return err
		}
		seen = Sighting{state: notFound}
		err = nil
	}
	return err
}
