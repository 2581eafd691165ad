package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/settings"
)

// useDataFolder takes the store, the ledger and the checkpoints from an application's sandbind.Config.Dir, if one is
// named. The flag --store wins over the variable.
func (a *app) useDataFolder() error {
	dir := a.dataFlag
	if a.storeFlag == "" {
		dir = cmp.Or(dir, os.Getenv("SANDBIND_DATA"))
	}
	if dir == "" {
		return nil
	}
	dir = expandHome(dir)
	a.isDataFolder = true
	a.storeFlag = filepath.Join(dir, settings.StoreFile)
	if _, err := os.Stat(a.storeFlag); err != nil {
		return usageError("%s is not an application's Dir, since it has no %s", dir, settings.StoreFile)
	}
	backups := filepath.Join(dir, settings.BackupsFolder)
	if _, err := os.Stat(backups); err == nil && a.config.Backups == nil {
		a.config.Backups = &backupsConfig{Dir: backups}
	}
	return nil
}

// learnEnvironments reads what a store tells of its application's environments.
func (a *app) learnEnvironments(ctx context.Context, store storeurl.Store) (err error) {
	a.recorded, err = settings.ReadEnvironments(ctx, store)
	return err
}

// recordedConfig describes an environment as the application has recorded it.
func recordedConfig(recorded settings.Environment) environmentConfig {
	cfg := environmentConfig{Provider: recorded.Provider, Dir: recorded.Dir, isRecorded: true}
	cfg.Namespace = recorded.Namespace
	return cfg
}

// environmentsOnRecord returns the environments that have any sandbox.
func environmentsOnRecord(ctx context.Context, store binding.Store) (map[string]bool, error) {
	names := map[string]bool{}
	for b, err := range store.List(ctx, binding.Query{}) {
		if err != nil && !isUnreadable(err) {
			return nil, err
		}
		for _, e := range b.Entries {
			names[e.Environment] = true
		}
	}
	return names, nil
}
