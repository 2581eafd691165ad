package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
)

const (
	lookupTimeout = 30 * time.Second
	maxLookedUp   = 4096
)

// lookupFunc is [Config.Lookup], made to return once its context ends.
type lookupFunc func(ctx context.Context, name string) (Environment, error)

// registry finds environments by name, and keeps one value for each version of one.
type registry struct {
	fixed  map[string]*environment
	lookup lookupFunc // may be nil

	mu       sync.Mutex
	lookedUp cache.Cache[string, *environment]
}

// newRegistry takes environments that are known to be valid.
func newRegistry(fixed []Environment, lookup lookupFunc) *registry {
	r := &registry{
		fixed:    map[string]*environment{},
		lookup:   lookup,
		lookedUp: cache.Cache[string, *environment]{Limit: maxLookedUp},
	}
	for _, e := range fixed {
		r.fixed[e.Name] = newEnvironment(e)
	}
	return r
}

// get returns the present version of an environment.
func (r *registry) get(ctx context.Context, name string) (*environment, error) {
	if env := r.fixed[name]; env != nil {
		return env, nil
	}
	if name == "" {
		return nil, fmt.Errorf("%w: none was named, and there is no DefaultEnvironment", ErrUnknownEnvironment)
	}
	if r.lookup == nil {
		return nil, fmt.Errorf("%w %q", ErrUnknownEnvironment, name)
	}
	found, err := wait.For(ctx, "Lookup", lookupTimeout, func(ctx context.Context) (Environment, error) {
		return r.lookup(ctx, name)
	})
	if err != nil {
		return nil, fmt.Errorf("looking up environment %q: %w", name, err)
	}
	found.Name = cmp.Or(found.Name, name)
	if found.Name != name {
		return nil, fmt.Errorf("looking up environment %q: got one named %q", name, found.Name)
	}
	return r.remember(found)
}

// remember returns the value for a version of an environment, which is new if the version is.
func (r *registry) remember(found Environment) (*environment, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if env, ok := r.lookedUp.Get(found.Name); ok && env.version == found.Version {
		return env, nil
	}
	if err := found.validate(); err != nil {
		return nil, fmt.Errorf("environment %q: %w", found.Name, err)
	}
	env := newEnvironment(found)
	r.lookedUp.Put(found.Name, env)
	return env, nil
}

// redact makes an error fit for a record or a log, by the last known version of the named environment. It looks
// nothing up.
func (r *registry) redact(name string, err error) string {
	env := r.fixed[name]
	if env == nil {
		r.mu.Lock()
		env, _ = r.lookedUp.Get(name)
		r.mu.Unlock()
	}
	if env == nil {
		return redact.Text(err.Error())
	}
	return env.Redact(err.Error())
}
