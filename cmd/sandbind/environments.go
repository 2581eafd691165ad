package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/local"
)

var providerKinds = []string{"local", "e2b", "daytona"}

func (a *app) providerKind() string { return cmp.Or(a.providerFlag, os.Getenv("SANDBIND_PROVIDER")) }

func (a *app) defaultEnvironment() string { return cmp.Or(a.environmentFlag, a.providerKind()) }

// requireEnvironment checks, before a store is made, that there is somewhere to make a sandbox.
func (a *app) requireEnvironment(ctx context.Context) error {
	if a.defaultEnvironment() == "" {
		return usageError("name a provider with --provider or SANDBIND_PROVIDER: %s", strings.Join(providerKinds, ", "))
	}
	_, err := a.environment(ctx, a.defaultEnvironment(), creating)
	return err
}

// environment finds the environment of the flags, or one that is named for its kind of provider.
func (a *app) environment(ctx context.Context, name string, need access) (lifecycle.Environment, error) {
	kind := name
	if name == a.defaultEnvironment() && a.providerKind() != "" {
		kind = a.providerKind()
	} else if !slices.Contains(providerKinds, name) {
		return lifecycle.Environment{}, lifecycle.ErrUnknownEnvironment
	}
	if need == reading {
		return lifecycle.Environment{Provider: offline{}}, nil
	}
	provider, err := a.newProvider(ctx, kind)
	return lifecycle.Environment{Provider: provider, Spec: providers.Spec{Template: a.templateFlag}}, err
}

func (a *app) newProvider(ctx context.Context, kind string) (providers.Provider, error) {
	switch kind {
	case "local":
		return a.newLocal(ctx)
	case "e2b":
		return e2b.New(e2b.Config{})
	case "daytona":
		return daytona.New(daytona.Config{})
	}
	return nil, usageError("unknown provider %q: choose from %s", kind, strings.Join(providerKinds, ", "))
}

func (a *app) newLocal(ctx context.Context) (providers.Provider, error) {
	dir, err := home()
	if err != nil {
		return nil, err
	}
	cfg := local.Config{Dir: filepath.Join(dir, "sandboxes"), Hide: []string{dir}}
	if location, _, err := a.storeLocation(); err == nil && storeurl.IsPath(location) {
		if abs, err := filepath.Abs(location); err == nil {
			cfg.Hide = append(cfg.Hide, filepath.Dir(abs))
		}
	}
	p, err := local.New(ctx, cfg)
	if errors.Is(err, local.ErrNoConfinement) {
		if cfg.Unconfined = os.Getenv("SANDBIND_UNCONFINED") == "1"; !cfg.Unconfined {
			return nil, fmt.Errorf("%w; or set SANDBIND_UNCONFINED=1 to run commands with all your own rights", err)
		}
		return local.New(ctx, cfg)
	}
	return p, err
}

// offline stands in for the provider in commands that only read the store, and so never call it.
type offline struct{ providers.Provider }
