// Package envs finds environments by name, and keeps one [Env] for each version of one.
package envs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// ErrUnknown is lifecycle.ErrUnknownEnvironment.
var ErrUnknown = errors.New("unknown environment")

const (
	lookupTimeout = 30 * time.Second
	maxLookedUp   = 4096
	// shortestSecret is longer than for a key, since many variables hold words such as "true".
	shortestSecret = 8
)

// Env is one version of an environment. Handles are tied to the pointer, so none outlives a change of
// version or of provider.
type Env struct {
	Config
	network  string
	options  string
	identity atomic.Pointer[providers.Identity]
}

func newEnv(c Config) *Env {
	c.Spec = CloneSpec(c.Spec)
	return &Env{Config: c, network: networkDigest(c.Spec.Network), options: optionsDigest(c.Spec.Options)}
}

// Identity returns the provider's identity. It calls ask until that has once succeeded.
func (env *Env) Identity(ask func() (providers.Identity, error)) (providers.Identity, error) {
	if identity, known := env.KnownIdentity(); known {
		return identity, nil
	}
	identity, err := ask()
	if err != nil {
		return identity, err
	}
	if identity.Kind == "" || identity.Account == "" {
		return identity, errors.New("the provider's Identity lacks a kind or an account")
	}
	env.identity.Store(&identity)
	return identity, nil
}

// KnownIdentity returns the provider's identity, if [Env.Identity] has found it.
func (env *Env) KnownIdentity() (_ providers.Identity, known bool) {
	if identity := env.identity.Load(); identity != nil {
		return *identity, true
	}
	return providers.Identity{}, false
}

// Outdated reports whether a sandbox was made under earlier settings. Between generations, those alone decide.
func (env *Env) Outdated(e *binding.Entry) bool {
	if e.Generation != env.Generation {
		return e.Generation < env.Generation
	}
	// Earlier releases recorded no digests, and a manager without the settings, such as the CLI, cannot judge.
	judgesNetwork := e.Network != "" && env.network != defaultNetwork
	judgesOptions := e.Options != "" && (env.options != defaultOptions || !env.PartialSpec)
	return e.Template != env.Spec.Template ||
		judgesNetwork && e.Network != env.network ||
		judgesOptions && e.Options != env.options
}

// The digests of the networks that have no rules. They are part of the stored format.
const (
	defaultNetwork = "default"
	openNetwork    = "open"
)

// MustClose reports whether a sandbox may have an open network that the environment does not ask for.
func (env *Env) MustClose(e *binding.Entry) bool {
	return !env.PartialSpec && env.network != openNetwork && (e.Network == openNetwork || e.Network == "")
}

// ClosedDigest is what a record says of a sandbox's network once that has been closed.
func (env *Env) ClosedDigest() string {
	if len(env.Spec.Network.Allow) > 0 {
		return defaultNetwork
	}
	return env.network
}

// NetworkDigest stands for the environment's network rules on a record.
func (env *Env) NetworkDigest() string { return env.network }

func networkDigest(n providers.Network) string {
	switch {
	case n.Open:
		return openNetwork
	case !n.Block && len(n.Allow) == 0:
		return defaultNetwork
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%t %q", n.Block, slices.Compact(slices.Sorted(slices.Values(n.Allow)))))
	return hex.EncodeToString(sum[:8])
}

// WantedPool returns the environment's pool on an account. Its digest is short, so that it is of little use for
// guessing a variable's value.
func (env *Env) WantedPool(account providers.Identity, warms bool) rules.WantedPool {
	spec := env.Spec
	spec.Options, spec.IdleTimeout = nil, cmp.Or(spec.IdleTimeout, env.Policy.IdleTimeout())
	options, _ := json.Marshal(env.Spec.Options) // what JSON cannot hold is left to the Version
	sum := sha256.Sum256(fmt.Appendf(options, "%#v %#v %q %d %d %t", spec, account, env.Version, env.Generation, env.MaxRunning, warms))
	return rules.WantedPool{Pool: env.Pool, Digest: hex.EncodeToString(sum[:4]), Generation: env.Generation}
}

// Redact makes text fit for a record or a log, without the values of the environment's variables.
func (env *Env) Redact(text string) string {
	var secrets []string
	for _, value := range env.Spec.Env {
		if len(value) >= shortestSecret {
			secrets = append(secrets, value)
		}
	}
	return redact.Text(text, secrets...)
}

// Lookup is the host's lookup. It returns once its context ends.
type Lookup func(ctx context.Context, name string) (Config, error)

// Registry has a manager's environments.
type Registry struct {
	fixed  map[string]*Env
	lookup Lookup

	mu       sync.Mutex
	lookedUp cache.Cache[string, *Env]
}

// New returns a registry of valid fixed environments. lookup, if not nil, finds the others.
func New(fixed []Config, lookup Lookup) *Registry {
	r := &Registry{fixed: map[string]*Env{}, lookup: lookup, lookedUp: cache.Cache[string, *Env]{Limit: maxLookedUp}}
	for _, c := range fixed {
		r.fixed[c.Name] = newEnv(c)
	}
	return r
}

// Get returns the present version of an environment.
func (r *Registry) Get(ctx context.Context, name string) (*Env, error) {
	if env := r.fixed[name]; env != nil {
		return env, nil
	}
	if name == "" {
		return nil, fmt.Errorf("%w: none was named, and there is no DefaultEnvironment", ErrUnknown)
	}
	if r.lookup == nil {
		return nil, fmt.Errorf("%w %q", ErrUnknown, name)
	}
	found, err := wait.For(ctx, "Lookup", lookupTimeout, func(ctx context.Context) (Config, error) {
		return r.lookup(ctx, name)
	})
	found.Name = cmp.Or(found.Name, name)
	if err == nil && found.Name != name {
		err = fmt.Errorf("got one named %q", found.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("looking up environment %q: %w", name, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if env, ok := r.lookedUp.Get(name); ok && env.Version == found.Version {
		return env, nil
	}
	if err := found.Validate(); err != nil {
		return nil, fmt.Errorf("environment %q: %w", name, err)
	}
	env := newEnv(found)
	r.lookedUp.Put(name, env)
	return env, nil
}

// Redact is [Env.Redact] for an error, by the last known version of the named environment. It looks nothing up.
func (r *Registry) Redact(name string, err error) string {
	env := r.fixed[name]
	if env == nil {
		r.mu.Lock()
		env, _ = r.lookedUp.Get(name)
		r.mu.Unlock()
	}
	return cmp.Or(env, &Env{}).Redact(err.Error())
}
