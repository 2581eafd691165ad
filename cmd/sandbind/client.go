package main

import (
	"context"
	"os"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
)

// openClient completes cfg from the flags and the config file. It returns nil if the store is an application's, or if
// there is nowhere to keep checkpoints.
func (a *app) openClient(ctx context.Context, store binding.Store, cfg sandbind.Config) (*sandbind.Client, error) {
	deployment, err := settings.ReadDeployment(ctx, store)
	if err != nil || deployment.Namespace != defaultNamespace {
		return nil, err
	}
	if folder := a.backupsBesideStore(); a.config.Backups == nil && folder != "" {
		a.config.Backups = &backupsConfig{Dir: folder, isImplied: true}
	}
	if a.config.Backups == nil {
		return nil, nil
	}
	cfg.Backups, err = a.backups()
	if err != nil {
		return nil, err
	}
	cfg.Backups.Keep = a.config.Backups.Keep // No application needs more.
	env, err := a.environment(ctx, a.defaultEnvironment(), accessCreate)
	if err != nil {
		return nil, err
	}

	cfg.Store = store
	cfg.Provider = env.Provider
	cfg.KeepOutdated = true // The flags differ from one command to the next.
	cfg.Extend = func(cfg *lifecycle.Config) {
		logger := cfg.Logger
		*cfg = a.plainManagerConfig(defaultNamespace, accessCreate)
		cfg.Logger = logger
	}
	client, err := sandbind.Open(settings.AsTool(ctx), cfg)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		return client.Close(ctx)
	})
	return client, nil
}

// backupsBesideStore returns where checkpoints go if the config file does not say, or "" if the store is no file.
func (a *app) backupsBesideStore() string {
	location, _, err := a.storeLocation()
	if err != nil || !storeurl.IsPath(location) {
		return ""
	}
	return location + ".backups"
}

// findImpliedBackups has every command use the checkpoints that 'sandbind mcp' has begun to keep.
func (a *app) findImpliedBackups() {
	folder := a.backupsBesideStore()
	if _, err := os.Stat(folder); err == nil && a.config.Backups == nil {
		a.config.Backups = &backupsConfig{Dir: folder, isImplied: true}
	}
}
