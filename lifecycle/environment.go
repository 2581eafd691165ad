package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// environment is one version of an Environment. Handles are tied to the pointer, so none outlives a
// change of version or of provider.
type environment struct {
	Environment
	known atomic.Pointer[providers.Identity]
}

func newEnvironment(env Environment) *environment {
	env.Spec = cloneSpec(env.Spec)
	return &environment{Environment: env}
}

func (m *Manager) environment(ctx context.Context, name string) (*environment, error) {
	if env := m.fixed[name]; env != nil {
		return env, nil
	}
	if name == "" {
		return nil, fmt.Errorf("%w: none was named, and there is no DefaultEnvironment", ErrUnknownEnvironment)
	}
	if m.cfg.Lookup == nil {
		return nil, fmt.Errorf("%w %q", ErrUnknownEnvironment, name)
	}
	found, err := m.lookUp(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("looking up environment %q: %w", name, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if env, ok := m.lookedUp.get(name); ok && env.Version == found.Version {
		return env, nil
	}
	if err := found.validate(); err != nil {
		return nil, fmt.Errorf("environment %q: %w", name, err)
	}
	env := newEnvironment(found)
	m.lookedUp.put(name, env)
	return env, nil
}

func (m *Manager) lookUp(ctx context.Context, name string) (env Environment, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	env, err = m.cfg.Lookup(ctx, name)
	if env.Name = cmp.Or(env.Name, name); err == nil && env.Name != name {
		err = fmt.Errorf("got one named %q", env.Name)
	}
	return env, err
}

// describe returns an error's text without the values of the environment's variables.
func (m *Manager) describe(name string, err error) string {
	env := m.fixed[name]
	if env == nil {
		m.mu.Lock()
		env, _ = m.lookedUp.get(name)
		m.mu.Unlock()
	}
	if env == nil {
		return recordable(err.Error(), nil)
	}
	return recordable(err.Error(), env.Spec.Env)
}

func (env *environment) identity(ctx context.Context) (providers.Identity, error) {
	if known := env.known.Load(); known != nil {
		return *known, nil
	}
	identity, err := env.Provider.Identity(ctx)
	if err != nil {
		return identity, err
	}
	if identity.Kind == "" || identity.Account == "" {
		return identity, errors.New("the provider's Identity lacks a kind or an account")
	}
	env.known.Store(&identity)
	return identity, nil
}

// newEntry returns an entry of this environment, with its policy stamped on it.
func (env *environment) newEntry(ctx context.Context, token binding.Token) (binding.Entry, error) {
	identity, err := env.identity(ctx)
	e := binding.Entry{
		Token: token, Environment: env.Name, Kind: identity.Kind, Account: identity.Account, Template: env.Spec.Template,
		IdleTimeout: cmp.Or(env.Spec.IdleTimeout, env.Policy.idleTimeout()),
	}
	stampPolicy(&e, env.Policy)
	return e, err
}

// The labels and annotations on every sandbox. They are part of the stored format.
const (
	reservedPrefix = "sandbind-"

	labelNamespace = "sandbind-namespace"
	labelStore     = "sandbind-store"
	labelToken     = "sandbind-token"
	labelKey       = "sandbind-key"

	annotationTenant      = "sandbind-tenant"
	annotationSession     = "sandbind-session"
	annotationEnvironment = "sandbind-environment"
)

// mark makes spec describe one try for one session, and returns the labels to expect of it.
func (m *Manager) mark(spec *providers.Spec, key binding.Key, e *binding.Entry) map[string]string {
	labels := map[string]string{
		labelNamespace: m.deployment.Namespace, labelStore: m.deployment.StoreID,
		labelToken: string(e.Token), labelKey: key.Hash(),
	}
	*spec = cloneSpec(*spec)
	spec.Token = string(e.Token)
	maps.Copy(spec.Labels, labels)
	maps.Copy(spec.Annotations, map[string]string{
		annotationTenant: key.Tenant, annotationSession: key.Session, annotationEnvironment: e.Environment,
	})
	return labels
}

// cloneSpec returns a copy whose maps are never nil.
func cloneSpec(spec providers.Spec) providers.Spec {
	for _, field := range []*map[string]string{&spec.Env, &spec.Labels, &spec.Annotations} {
		clone := make(map[string]string, len(*field))
		maps.Copy(clone, *field)
		*field = clone
	}
	spec.Network.Allow = slices.Clone(spec.Network.Allow)
	return spec
}

func checkSpec(spec providers.Spec) error {
	for _, names := range []map[string]string{spec.Labels, spec.Annotations} {
		for name := range names {
			if strings.HasPrefix(name, reservedPrefix) {
				return fmt.Errorf("the label or annotation %q is reserved", name)
			}
		}
	}
	if len(spec.Template) > binding.MaxText {
		return fmt.Errorf("the Template is over %d bytes long", binding.MaxText)
	}
	// Keep-alives go out with the renewals of a hold, which a shorter timer could slip between.
	if spec.IdleTimeout > 0 && spec.IdleTimeout < time.Minute {
		return errors.New("IdleTimeout is under a minute")
	}
	return spec.Validate()
}
