package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// accountChecks finds out whether an environment's provider can see the sandboxes that are on record for it.
func (a *app) accountChecks(ctx context.Context, environment string, newest []binding.Entry) []checkView {
	newest = slices.DeleteFunc(slices.Clone(newest), func(e binding.Entry) bool { return e.ID == "" })
	if len(newest) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	name := "account of " + environment
	env, err := a.environment(ctx, environment, accessManage)
	if err != nil {
		return []checkView{problemCheck(name, err.Error())}
	}
	identity, err := env.Provider.Identity(ctx)
	if err != nil {
		return []checkView{problemCheck(name, err.Error())}
	}
	for _, e := range newest {
		if e.Provider.Kind == identity.Kind && e.Provider.Account == identity.Account {
			continue
		}
		// Another name for the same account, as after a key's rotation, still sees the sandbox.
		_, err := env.Provider.Inspect(ctx, e.ID)
		if errors.Is(err, providers.ErrNotFound) || errors.Is(err, providers.ErrInvalid) {
			return []checkView{problemCheck(name, fmt.Sprintf(
				"%s was made by the %s account %s, and this is the %s account %s: "+
					"use the application's credentials, engine or folder",
				e.ID, e.Provider.Kind, e.Provider.Account, identity.Kind, identity.Account))}
		}
	}
	return []checkView{okCheck(name, "it is the one that made the newest sandboxes")}
}

// riskChecks warns of sandboxes that can reach the host's networks, and of those that nothing backs up.
func (a *app) riskChecks(ctx context.Context, store binding.Store) ([]checkView, error) {
	m, err := a.newManager(ctx, store, accessRead)
	if err != nil {
		return nil, ignoreNoStore(err)
	}
	var total, open int
	for status, err := range m.List(ctx, binding.Query{}) {
		if err != nil && !isUnreadable(err) {
			return nil, err
		}
		if current, ok := status.Current(); ok {
			total++
			if reachesHost(current) {
				open++
			}
		}
	}
	var checks []checkView
	if open > 0 {
		checks = append(checks, warningCheck("network", fmt.Sprintf("%d of %d sandboxes %s", open, total, openRisk)))
	}
	isBackedUp, err := a.hasBackups(ctx, store)
	if err == nil && !isBackedUp {
		checks = append(checks, warningCheck("backups", "there are none, so a sandbox that is lost or expires takes "+
			"its files with it: use sandbind.Open or attach workspace.Backups, "+
			"or for the CLI see 'sandbind help config'"))
	}
	return checks, err
}

const openRisk = "may have an open network, and so reach your private networks and your cloud's metadata"

func isSelfHosted(kind string) bool { return kind != "e2b" && kind != "daytona" }

func reachesHost(s lifecycle.SandboxStatus) bool { return s.MayHaveOpenNetwork && isSelfHosted(s.Kind) }

// hasBackups reports whether the store's application, or this program on its own store, saves sandboxes.
func (a *app) hasBackups(ctx context.Context, store binding.Store) (bool, error) {
	deployment, err := settings.ReadDeployment(ctx, store)
	if err != nil {
		return false, err
	}
	if deployment.Namespace == defaultNamespace {
		return a.config.Backups != nil, nil
	}
	discardHook, err := store.Setting(ctx, settings.DiscardHookName) // Backups have one.
	return discardHook != "", err
}

// networkChecks warns if an environment's new sandboxes would be open.
func (a *app) networkChecks(environment string) []checkView {
	cfg, _ := a.environmentConfig(environment) // An error has been reported.
	if cfg.NetworkAccess.network().Open && isSelfHosted(cfg.Provider) {
		return []checkView{warningCheck("network of "+environment, "new sandboxes "+openRisk)}
	}
	return nil
}
