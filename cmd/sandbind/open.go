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
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
)

// defaultNamespace is that of a store which this program made, and which no application uses.
const defaultNamespace = "sandbind-cli"

// access is what a command needs of the store and the providers.
type access int

const (
	accessRead   access = iota // the store must exist, and no provider is called
	accessManage               // the store must exist, and providers may be called
	accessCreate               // the store is made if need be, and providers may be called
)

// errNoStore means that the default store has never been used, which most commands treat as empty.
var errNoStore = errors.New("there is no store yet")

// ignoreNoStore returns err, or nil if it is errNoStore.
func ignoreNoStore(err error) error {
	if errors.Is(err, errNoStore) {
		return nil
	}
	return err
}

// storeLocation returns where the store is, and whether the user named it.
func (a *app) storeLocation() (location string, named bool, _ error) {
	if location := cmp.Or(a.storeFlag, os.Getenv("SANDBIND_STORE")); location != "" {
		return expandHome(location), true, nil
	}
	if a.config.StoreEnv != "" {
		location, err := secret(a.config.StoreEnv)
		return expandHome(location), true, err
	}
	if a.config.Store != "" {
		return a.config.Store, true, nil
	}
	dir, err := home()
	return filepath.Join(dir, "sandbind.db"), false, err
}

// hasStore is true for any server's.
func (a *app) hasStore() bool {
	location, _, _ := a.storeLocation() // Opening it reports an error.
	_, err := os.Stat(location)
	return err == nil || !storeurl.IsPath(location)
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
	if err != nil {
		return nil, err
	}
	return store, a.learnEnvironments(ctx, store)
}

func (a *app) openStoreAt(ctx context.Context, location string, need access) (storeurl.Store, error) {
	mustExist := need != accessCreate
	store, closeStore, err := storeurl.Open(ctx, location, mustExist)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, closeStore)
	return store, nil
}

func (a *app) openManager(ctx context.Context, need access) (*lifecycle.Manager, error) {
	_, m, err := a.openStoreAndManager(ctx, need)
	return m, err
}

func (a *app) openStoreAndManager(ctx context.Context, need access) (storeurl.Store, *lifecycle.Manager, error) {
	store, err := a.openStore(ctx, need)
	if err != nil {
		return nil, nil, err
	}
	m, err := a.newManager(ctx, store, need)
	return store, m, err
}

// newManager returns a manager in the store's own namespace. It has the zero policy, so each sandbox keeps the policy
// on its record. On an application's store it has no hooks, so steps that need one are left for the application.
func (a *app) newManager(ctx context.Context, store binding.Store, need access) (*lifecycle.Manager, error) {
	deployment, err := settings.ReadDeployment(ctx, store)
	if err != nil {
		return nil, err
	}
	isNewStore := deployment.Namespace == ""
	if isNewStore && need != accessCreate {
		return nil, fmt.Errorf("%w: no manager has used this one", errNoStore)
	}
	cfg, err := a.managerConfig(cmp.Or(a.namespaceFlag, deployment.Namespace, defaultNamespace), need)
	if err != nil {
		return nil, err
	}
	m, err := lifecycle.New(settings.AsTool(ctx), store, cfg)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() error { return m.Close(context.Background()) })
	if isNewStore { // no application prepares its sandboxes
		_, err = settings.SetIfAbsent(ctx, store, settings.CreationName, settings.NothingNeeded)
	}
	return m, err
}

// plainManagerConfig is managerConfig without backups.
func (a *app) plainManagerConfig(namespace string, need access) lifecycle.Config {
	return lifecycle.Config{
		Namespace: namespace,
		Lookup: func(ctx context.Context, name string) (lifecycle.Environment, error) {
			env, err := a.environment(ctx, name, need)
			env.PartialSpec = !a.knowsNetwork(name, namespace == defaultNamespace)
			return env, err
		},
		DefaultEnvironment: a.defaultEnvironment(),
		MaxLeaseAge:        365 * 24 * time.Hour, // --timeout is the limit here
		Logger:             slog.New(slog.DiscardHandler),
		OnEvent:            a.warnOfClosedNetwork,
	}
}

func (a *app) managerConfig(namespace string, need access) (lifecycle.Config, error) {
	cfg := a.plainManagerConfig(namespace, need)
	a.findImpliedBackups()
	if a.config.Backups == nil || namespace != defaultNamespace || need == accessRead {
		return cfg, nil
	}
	backups, err := a.backups()
	if err != nil {
		return cfg, err
	}
	// A session that only 'sandbind exec' has used may have no backup, and a loss has never stopped that.
	backups.ReplaceUnsaved = a.config.Backups.isImplied
	backups.Attach(&cfg)
	return cfg, nil
}
