package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/settings"
)

// useDataFolder takes the store, the ledger and the checkpoints from an application's sandbind.Config.Dir, if one is
// named.
func (a *app) useDataFolder() error {
	dir, err := a.dataFolder()
	if err != nil || dir == "" {
		return err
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

// dataFolder lets a flag that names a store win over the variable, and refuses to choose between two variables.
func (a *app) dataFolder() (string, error) {
	configNamesStore := a.config.Store != "" || a.config.StoreEnv != ""
	if a.dataFlag != "" || a.storeFlag != "" || a.configFlag != "" && configNamesStore {
		return a.dataFlag, nil
	}
	dir := os.Getenv("SANDBIND_DATA")
	if dir != "" && os.Getenv("SANDBIND_STORE") != "" {
		return "", usageError("SANDBIND_DATA and SANDBIND_STORE are both set: unset one, or pass --data or --store")
	}
	return dir, nil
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
	cfg.recordedImage = recorded.Image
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
