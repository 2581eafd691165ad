package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
)

const defaultNamespace = "sandbind-cli"

// access is what a command needs of the store and the providers.
type access int

const (
	reading  access = iota // creates nothing, and needs no credentials
	tending                // needs the store to exist
	creating               // makes the store if need be
)

// errNoStore means that the default store has never been used, which is as good as empty.
var errNoStore = errors.New("there is no store yet")

func home() (string, error) {
	if dir := os.Getenv("SANDBIND_HOME"); dir != "" {
		return expandHome(dir), nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "sandbind"), nil
	}
	dir, err := os.UserHomeDir()
	dir = filepath.Join(dir, ".local", "state")
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		dir, err = os.UserConfigDir()
	}
	if err != nil {
		return "", fmt.Errorf("%w: set SANDBIND_HOME", err)
	}
	return filepath.Join(dir, "sandbind"), nil
}

// expandHome does for a leading ~ what a shell does not in quotes, in --flag=~/x or in a variable.
func expandHome(path string) string {
	if userHome, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return userHome + path[1:]
	}
	return path
}

// storeLocation returns where the store is, and whether the user named it.
func (a *app) storeLocation() (location string, named bool, err error) {
	if location = cmp.Or(a.storeFlag, os.Getenv("SANDBIND_STORE")); location != "" {
		return expandHome(location), true, nil
	}
	if location, err = secret(a.config.StoreEnv); cmp.Or(location, a.config.Store) != "" || err != nil {
		return cmp.Or(expandHome(location), a.config.Store), true, err
	}
	dir, err := home()
	return filepath.Join(dir, "sandbind.db"), false, err
}

func (a *app) openStore(ctx context.Context, need access) (storeurl.Store, error) {
	location, named, err := a.storeLocation()
	if err != nil {
		return nil, err
	}
	store, err := a.openStoreAt(ctx, location, need)
	if !named && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w at %s", errNoStore, location)
	}
	return store, err
}

func (a *app) openStoreAt(ctx context.Context, location string, need access) (storeurl.Store, error) {
	store, closeStore, err := storeurl.Open(ctx, location, need != creating)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, closeStore)
	return store, nil
}

func (a *app) openManager(ctx context.Context, need access) (*lifecycle.Manager, error) {
	store, err := a.openStore(ctx, need)
	if err != nil {
		return nil, err
	}
	return a.manage(ctx, store, need)
}

// manage returns a manager in the store's own namespace. It has the zero policy, and on an application's store
// no hooks, so it leaves alone whatever that has stamped on its sandboxes.
func (a *app) manage(ctx context.Context, store binding.Store, need access) (*lifecycle.Manager, error) {
	deployment, err := settings.ReadDeployment(ctx, store)
	if err != nil {
		return nil, err
	}
	if deployment.Namespace == "" && need != creating {
		return nil, fmt.Errorf("%w: no manager has used this one", errNoStore)
	}
	namespace := cmp.Or(a.namespaceFlag, deployment.Namespace, defaultNamespace)
	cfg := lifecycle.Config{
		Namespace: namespace,
		Lookup: func(ctx context.Context, name string) (lifecycle.Environment, error) {
			env, err := a.environment(ctx, name, need)
			env.PartialSpec = !a.knowsNetwork(name, namespace == defaultNamespace)
			return env, err
		},
		DefaultEnvironment: a.defaultEnvironment(),
		MaxLeaseAge:        365 * 24 * time.Hour, // --timeout is the limit here
		Logger:             slog.New(slog.DiscardHandler),
		OnEvent:            a.tellOfClosedNetwork,
	}
	if a.config.Backups != nil && cfg.Namespace == defaultNamespace && need != reading {
		backups, err := a.backups()
		if err != nil {
			return nil, err
		}
		backups.Attach(&cfg)
	}
	m, err := lifecycle.New(settings.AsTool(ctx), store, cfg)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() error { return m.Close(context.Background()) })
	if deployment.Namespace == "" { // it has just made the store its own
		_, err = settings.SetIfAbsent(ctx, store, settings.CreationName, settings.NothingNeeded)
	}
	return m, err
}

// unlessNoStore drops the error for a store that was never used, for commands that then have nothing to do.
func unlessNoStore(err error) error {
	if errors.Is(err, errNoStore) {
		return nil
	}
	return err
}
