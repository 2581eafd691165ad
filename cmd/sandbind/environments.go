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

var providerKinds = []string{"local", "docker", "e2b", "daytona"}

func (a *app) providerKind() string { return cmp.Or(a.providerFlag, os.Getenv("SANDBIND_PROVIDER")) }

func (a *app) defaultEnvironment() string {
	return cmp.Or(a.environmentFlag, a.providerFlag, a.config.DefaultEnvironment, a.providerKind())
}

// namedEnvironments returns the one that the flags name, or else all that are configured.
func (a *app) namedEnvironments() []string {
	if a.environmentFlag+a.providerFlag == "" && len(a.config.Environments) > 0 {
		return slices.Sorted(maps.Keys(a.config.Environments))
	}
	if name := a.defaultEnvironment(); name != "" {
		return []string{name}
	}
	return nil
}

var errNoEnvironment = usageError("name a provider with --provider or SANDBIND_PROVIDER (%s), or an environment of the config file with --environment",
	strings.Join(providerKinds, ", "))

// requireEnvironment checks, before a store is made, that there is somewhere to make a sandbox.
func (a *app) requireEnvironment(ctx context.Context) error {
	if a.defaultEnvironment() == "" {
		return errNoEnvironment
	}
	_, err := a.environment(ctx, a.defaultEnvironment(), creating)
	return err
}

// settingsOf finds an environment in the config file, in the flags, or by being named for its kind of provider.
func (a *app) settingsOf(name string) (environmentConfig, error) {
	env, configured := a.config.Environments[name]
	switch chosen := name == a.defaultEnvironment(); {
	case configured:
	case chosen && a.providerKind() != "":
		env.Provider = a.providerKind()
	case slices.Contains(providerKinds, name):
		env.Provider = name
	default:
		return env, fmt.Errorf("%w: describe it in the config file", lifecycle.ErrUnknownEnvironment)
	}
	if name != cmp.Or(a.templateFor, a.defaultEnvironment()) {
		return env, nil
	}
	if a.templateFlag != "" {
		env.Template = &a.templateFlag
	}
	if a.networkAccessFlag.specified() {
		env.NetworkAccess = a.networkAccessFlag
	}
	return env, nil
}

func (a *app) environment(ctx context.Context, name string, need access) (lifecycle.Environment, error) {
	settings, err := a.settingsOf(name)
	if err != nil {
		return lifecycle.Environment{}, err
	}
	env := lifecycle.Environment{
		Provider:   offline{},
		Generation: settings.Generation,
		Spec:       providers.Spec{Template: *cmp.Or(settings.Template, new("")), Network: settings.NetworkAccess.network()},
	}
	if settings.PublicPorts {
		env.Spec.Options = e2b.Options{PublicPorts: true}
	}
	if settings.Provider == "docker" {
		env.Spec.Options = settings.dockerOptions()
	}
	if need == reading {
		return env, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	env.Provider = a.providers[name]
	if env.Provider == nil {
		env.Provider, err = a.newProvider(ctx, settings)
		if err != nil {
			return lifecycle.Environment{}, err
		}
		a.providers[name] = env.Provider
	}
	return env, nil
}

// knowsNetwork reports whether the flags or the config file say what network an environment's sandboxes should
// have. On an application's store only a setting that names one does, since the application may want it open.
func (a *app) knowsNetwork(name string, ownStore bool) bool {
	settings, _ := a.settingsOf(name)
	_, configured := a.config.Environments[name]
	return settings.NetworkAccess.specified() || configured && ownStore
}

// offline stands in for the provider in commands that only read the store, and so never call it.
type offline struct{ providers.Provider }

func (a *app) newProvider(ctx context.Context, e environmentConfig) (providers.Provider, error) {
	key, err := secret(e.KeyEnv)
	if err != nil {
		return nil, err
	}
	switch e.Provider {
	case "local":
		return a.newLocal(ctx, e.Dir)
	case "docker":
		return docker.New(docker.Config{Host: e.Host, SharedNetwork: e.SharedNetwork})
	case "e2b":
		return e2b.New(e2b.Config{
			APIKey: key, APIURL: e.APIURL, Domain: e.Domain, SandboxURL: e.SandboxURL, GatewayURL: e.GatewayURL, TeamID: e.TeamID,
			Logger: slog.New(slog.DiscardHandler), // stderr is the command's, and doctor tells of public ports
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
	if errors.Is(err, local.ErrNoConfinement) {
		cfg.Unconfined = unconfinedAllowed()
		if !cfg.Unconfined {
			return nil, fmt.Errorf("%w; or set SANDBIND_UNCONFINED=1 to run commands with all your own rights", err)
		}
		return local.New(ctx, cfg)
	}
	return p, err
}

func unconfinedAllowed() bool { return os.Getenv("SANDBIND_UNCONFINED") == "1" }
