// Package remote is the only user of a [providers.Provider]. It gives each call a deadline, paces
// background work, labels what it makes, checks each answer against the entry that it is about, and holds
// the rule for believing that a sandbox is gone.
package remote

import (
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

// ErrAccountChanged means that an environment is not known to be on the account that made a sandbox.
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
	return &Client{
		deployment:    deployment,
		accounts:      accounts,
		createTimeout: createTimeout,
		paces:         cache.Cache[providers.Identity, *pace]{Limit: maxAccounts},
	}
}

// Identity returns the environment's account. It asks the provider only until it has had an answer.
func (c *Client) Identity(ctx context.Context, env *envs.Env) (providers.Identity, error) {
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

// NewEntry returns an entry that says where, and from what, the environment's sandboxes are made.
func (c *Client) NewEntry(ctx context.Context, env *envs.Env, token binding.Token) (binding.Entry, error) {
	identity, err := c.Identity(ctx, env)
	return binding.Entry{
		Token:       token,
		Environment: env.Name,
		Provider:    binding.Provider{Kind: identity.Kind, Account: identity.Account},
		Spec:        env.StoredSpec(),
	}, err
}

// Create makes the sandbox for an entry, and returns its ID. After an error, sent is whether one may exist.
func (c *Client) Create(
	ctx context.Context,
	env *envs.Env,
	spec providers.Spec,
	e binding.Entry,
) (id string, sent bool, err error) {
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

// Suspend stops a sandbox that the caller has observed. It reports false, and no error, if the provider cannot.
func (c *Client) Suspend(ctx context.Context, env *envs.Env, e *binding.Entry) (stopped bool, err error) {
	err = send(ctx, c.paceOf(env), suspendTimeout, func(ctx context.Context) error {
		return env.Provider.Suspend(ctx, e.ID)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return false, nil
	}
	return err == nil, err
}

// Delete returns nil once a sandbox is confirmed gone, by the same rule as a loss, and reports whether it was running
// until then. Before it waits for a second read, it asks whether someone else has confirmed that already.
func (c *Client) Delete(
	ctx context.Context,
	env *envs.Env,
	e *binding.Entry,
	confirmedElsewhere func() bool,
) (wasRunning bool, _ error) {
	seen, err := c.ObserveOnce(ctx, env, e)
	if err != nil {
		return false, err
	}
	wasRunning = !seen.NeedsWake()

	const maxDeletes = 2
	missingOnce := seen.state == notFound
	for deletes := 0; ; deletes++ {
		if missingOnce {
			if confirmedElsewhere() {
				return wasRunning, nil
			}
			if again, err := c.observeAgain(ctx, env, e); err != nil || again.state == notFound {
				return wasRunning, err
			}
		}
		if deletes == maxDeletes {
			return wasRunning, errFoundOnlyWhenRead
		}
		err := send(ctx, c.paceOf(env), deleteTimeout, func(ctx context.Context) error {
			return env.Provider.Delete(ctx, e.ID)
		})
		if !errors.Is(err, providers.ErrNotFound) {
			return wasRunning, err
		}
		missingOnce = true
	}
}

var errFoundOnlyWhenRead = fmt.Errorf("%w: it is not found when deleted, yet found when read", providers.ErrUnavailable)
