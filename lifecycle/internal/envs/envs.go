// Package envs describes one version of an environment as providers see it: where its sandboxes are made, what
// they are made from, and which of its values are secret.
package envs

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/providers"
)

// ErrUnknown means that there is no environment by a name.
var ErrUnknown = errors.New("unknown environment")

// minSecretLength is longer than for a key, since many variables hold words such as "true".
const minSecretLength = 8

// Env is one version of an environment. Handles are tied to the pointer, so none outlives a change of
// version or of provider. Its fields do not change once it is in use.
type Env struct {
	Name       string
	Provider   providers.Provider
	Spec       providers.Spec
	Generation int
	// PartialSpec means that Spec may lack settings that the application's has.
	PartialSpec bool

	networkDigest string
	optionsDigest string
	identity      atomic.Pointer[providers.Identity]
}

// New returns an Env with its own copy of spec.
func New(name string, provider providers.Provider, spec providers.Spec) *Env {
	return &Env{
		Name:          name,
		Provider:      provider,
		Spec:          CloneSpec(spec),
		networkDigest: digestNetwork(spec.Network),
		optionsDigest: digestOptions(spec.Options),
	}
}

// CloneSpec returns a copy whose maps are never nil.
func CloneSpec(spec providers.Spec) providers.Spec {
	spec.Env = cloneMap(spec.Env)
	spec.Labels = cloneMap(spec.Labels)
	spec.Annotations = cloneMap(spec.Annotations)
	spec.Network.Allow = slices.Clone(spec.Network.Allow)
	return spec
}

func cloneMap(m map[string]string) map[string]string {
	clone := make(map[string]string, len(m))
	maps.Copy(clone, m)
	return clone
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

// Redact makes text fit for a record or a log, without the values of the environment's variables.
func (env *Env) Redact(text string) string {
	var secrets []string
	for _, value := range env.Spec.Env {
		if len(value) >= minSecretLength {
			secrets = append(secrets, value)
		}
	}
	return redact.Text(text, secrets...)
}
