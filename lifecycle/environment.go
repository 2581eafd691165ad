package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/providers"
)

// Environment is a place to make sandboxes. A sandbox stays with the environment that made it.
type Environment struct {
	// Name is unique across the deployment, and follows the rules for a part of a [binding.Key],
	// within 128 bytes.
	Name     string
	Provider providers.Provider
	// Spec describes new sandboxes. Label and annotation names that start with "sandbind-" are reserved.
	Spec   providers.Spec
	Policy Policy
	// Version is any text that changes whenever a looked-up environment does, its credentials included.
	Version string
	// Generation is stamped on new sandboxes. Raise it to make the older ones outdated. A manager with a lower one, as
	// in a rolling deploy, takes the newer ones for up to date, and will not move them back.
	Generation int
	// MaxRunning caps the sandboxes that run here at once, as for the provider's own quota.
	// Zero keeps the cap that any manager of the store last had here, if one did. [NoCap] lifts that.
	MaxRunning int
	// PartialSpec is for a tool that does not know the application's Spec. It leaves every existing sandbox's network
	// as it is, and with zero Options takes none for outdated by its options. Without it, one that was made open is
	// closed at its next acquire, unless Spec.Network is Open.
	PartialSpec bool
	// Pool has sandboxes made ahead of need. Give every process that calls [Manager.Run] the same one.
	Pool Pool
}

const (
	maxNameLength = 128
	// reservedPrefix starts the names of the library's own labels and annotations.
	reservedPrefix = "sandbind-"
)

// validate names the field that makes the environment unworkable, if one does.
func (e Environment) validate() error {
	if err := checkEnvironmentName(e.Name); err != nil {
		return fmt.Errorf("Name: %w", err) //nolint:staticcheck // a field's name
	}
	if e.Provider == nil {
		return errors.New("Provider is nil") //nolint:staticcheck // a field's name
	}
	if err := checkSpec(e.Spec); err != nil {
		return fmt.Errorf("Spec: %w", err) //nolint:staticcheck // a field's name
	}
	if e.Generation < 0 {
		return errors.New("Generation is negative")
	}
	return cmp.Or(checkCap(e.MaxRunning), e.Policy.validate(), e.Pool.validate())
}

func checkEnvironmentName(name string) error {
	if len(name) > maxNameLength || binding.ValidateSetting(name, "") != nil {
		return fmt.Errorf("%.128q is not 1 to %d bytes of printable text", name, maxNameLength)
	}
	return nil
}

// checkSpec refuses a spec from the host that a manager cannot work with.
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
	// Keep-alives go out with the renewals of a hold, and a shorter timer could run out between two.
	if spec.IdleTimeout > 0 && spec.IdleTimeout < time.Minute {
		return errors.New("IdleTimeout is under a minute")
	}
	return spec.Validate()
}

// environment is one version of a valid [Environment]. The parts are given only its Env.
type environment struct {
	*envs.Env
	version    string
	policy     Policy
	pool       Pool
	maxRunning int
}

func newEnvironment(e Environment) *environment {
	env := envs.New(e.Name, e.Provider, e.Spec)
	env.Generation = e.Generation
	env.PartialSpec = e.PartialSpec
	return &environment{Env: env, version: e.Version, policy: e.Policy, pool: e.Pool, maxRunning: e.MaxRunning}
}

// idleTimeout returns the provider's own timer for a sandbox with the given spec.
func (env *environment) idleTimeout(spec providers.Spec) time.Duration {
	return cmp.Or(spec.IdleTimeout, env.policy.idleTimeout())
}

// newEntry returns an entry for a sandbox of the environment, with its account and its policy.
func (m *Manager) newEntry(ctx context.Context, env *environment, token binding.Token) (binding.Entry, error) {
	e, err := m.remote.NewEntry(ctx, env.Env, token)
	e.Policy = env.policy.stored()
	e.Power.IdleTimeout = env.idleTimeout(env.Spec)
	return e, err
}
