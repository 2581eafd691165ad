package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/local"
)

var providerKinds = []string{"local", "docker", "kubernetes", "e2b", "daytona"}

func (a *app) providerKind() string { return cmp.Or(a.providerFlag, os.Getenv("SANDBIND_PROVIDER")) }

func (a *app) defaultEnvironment() string {
	var onlyConfigured string
	if len(a.config.Environments) == 1 {
		onlyConfigured = slices.Collect(maps.Keys(a.config.Environments))[0]
	}
	return cmp.Or(
		a.environmentFlag,
		a.providerFlag,
		a.config.DefaultEnvironment,
		a.providerKind(),
		onlyConfigured,
		a.recorded.Default,
	)
}

// namedEnvironments returns the one that the flags name, or else all that are configured, or else the application's.
func (a *app) namedEnvironments() []string {
	namedByFlag := a.environmentFlag != "" || a.providerFlag != ""
	if !namedByFlag && len(a.config.Environments) > 0 {
		return slices.Sorted(maps.Keys(a.config.Environments))
	}
	if !namedByFlag && len(a.recorded.ByName) > 0 {
		return slices.Sorted(maps.Keys(a.recorded.ByName))
	}
	if name := a.defaultEnvironment(); name != "" {
		return []string{name}
	}
	return nil
}

var errNoEnvironment = usageError(
	"name a provider with --provider or SANDBIND_PROVIDER (%s), "+
		"or an environment of the config file with --environment",
	strings.Join(providerKinds, ", "),
)

// environmentConfig finds an environment in the config file, in the store, in the flags, or by being named for its kind
// of provider.
func (a *app) environmentConfig(name string) (environmentConfig, error) {
	cfg, configured := a.config.Environments[name]
	if !configured {
		switch recorded, isRecorded := a.recorded.ByName[name]; {
		case isRecorded:
			cfg = recordedConfig(recorded)
		case name == a.defaultEnvironment() && a.providerKind() != "":
			cfg.Provider = a.providerKind()
		case slices.Contains(providerKinds, name):
			cfg.Provider = name
		default:
			return cfg, fmt.Errorf("%w: describe it in the config file", lifecycle.ErrUnknownEnvironment)
		}
	}
	if name != cmp.Or(a.targetEnvironment, a.defaultEnvironment()) {
		return cfg, nil
	}
	if a.templateFlag != "" {
		cfg.Template = &a.templateFlag
	}
	if a.networkAccessFlag.specified() {
		cfg.NetworkAccess = a.networkAccessFlag
	}
	return cfg, nil
}

func (e environmentConfig) template() string {
	if e.Template == nil {
		return ""
	}
	return *e.Template
}

func (e environmentConfig) spec() providers.Spec {
	spec := providers.Spec{Template: e.template(), Network: e.NetworkAccess.network()}
	switch {
	case e.PublicPorts:
		spec.Options = e2b.Options{PublicPorts: true}
	case e.Provider == "docker":
		spec.Options = e.dockerOptions()
	case e.Provider == "kubernetes":
		spec.Options = e.kubernetesOptions()
	}
	return spec
}

func (a *app) environment(ctx context.Context, name string, need access) (lifecycle.Environment, error) {
	cfg, err := a.environmentConfig(name)
	if err != nil {
		return lifecycle.Environment{}, err
	}
	var provider providers.Provider = offline{}
	if need != accessRead {
		provider, err = a.openProvider(ctx, name, cfg)
		if err != nil {
			return lifecycle.Environment{}, err
		}
	}
	return lifecycle.Environment{Provider: provider, Generation: cfg.Generation, Spec: cfg.spec()}, nil
}

// knowsNetwork reports whether the flags or the config file say what network an environment's sandboxes should
// have. On an application's store only an explicit setting does, since the application may want the network open.
func (a *app) knowsNetwork(name string, isOwnStore bool) bool {
	cfg, _ := a.environmentConfig(name)
	_, configured := a.config.Environments[name]
	return cfg.NetworkAccess.specified() || configured && isOwnStore
}

// offline stands in for the provider in commands that only read the store, and so never call it.
type offline struct{ providers.Provider }

// openProvider returns an environment's provider, which it makes on first use.
func (a *app) openProvider(ctx context.Context, environment string, cfg environmentConfig) (providers.Provider, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if provider := a.providers[environment]; provider != nil {
		return provider, nil
	}
	provider, err := a.newProvider(ctx, cfg)
	if err != nil {
		return nil, err
	}
	a.providers[environment] = provider
	return provider, nil
}

// openedProvider returns nil unless openProvider has made the environment's provider.
func (a *app) openedProvider(environment string) providers.Provider {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.providers[environment]
}

func (a *app) newProvider(ctx context.Context, e environmentConfig) (providers.Provider, error) {
	key, err := secret(e.KeyEnv)
	if err != nil {
		return nil, err
	}
	switch e.Provider {
	case "local":
		if _, err := os.Stat(e.Dir); err != nil && e.isRecorded { // The provider would make it again, empty.
			return nil, fmt.Errorf(
				"the application's sandboxes are not at %s: name their folder in a config file",
				e.Dir,
			)
		}
		return a.newLocal(ctx, e.Dir)
	case "docker":
		return docker.New(docker.Config{Host: e.Host, SharedNetwork: e.SharedNetwork, Image: e.recordedImage})
	case "kubernetes":
		return e.newKubernetes()
	case "e2b":
		return e2b.New(e2b.Config{
			APIKey:     key,
			APIURL:     e.APIURL,
			Domain:     e.Domain,
			SandboxURL: e.SandboxURL,
			GatewayURL: e.GatewayURL,
			TeamID:     e.TeamID,
			Logger:     slog.New(slog.DiscardHandler), // stderr is the command's, and doctor reports public ports
		})
	case "daytona":
		return daytona.New(daytona.Config{APIKey: key, APIURL: e.APIURL, Target: e.Target})
	}
	return nil, usageError("unknown provider %q: choose from %s", e.Provider, strings.Join(providerKinds, ", "))
}

func (a *app) newLocal(ctx context.Context, dir string) (providers.Provider, error) {
	state, err := home()
	if err != nil {
		return nil, err
	}
	cfg := local.Config{Dir: cmp.Or(dir, filepath.Join(state, "sandboxes")), Hide: []string{state}}
	if location, _, err := a.storeLocation(); err == nil && storeurl.IsPath(location) {
		if abs, err := filepath.Abs(location); err == nil {
			cfg.Hide = append(cfg.Hide, filepath.Dir(abs))
		}
	}
	p, err := local.New(ctx, cfg)
	if !errors.Is(err, local.ErrNoConfinement) {
		return p, err
	}
	if !unconfinedAllowed() {
		return nil, fmt.Errorf("%w; or set SANDBIND_UNCONFINED=1 to run commands with all your own rights", err)
	}
	cfg.Unconfined = true
	return local.New(ctx, cfg)
}

func unconfinedAllowed() bool { return os.Getenv("SANDBIND_UNCONFINED") == "1" }
