package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/providers"
)

const (
	// stuckDeleteAfter is longer than the hour for which a sweep looks for an interrupted creation's sandbox.
	stuckDeleteAfter = 2 * time.Hour
	// checkTimeout bounds each check that asks a provider.
	checkTimeout = 30 * time.Second
)

// The statuses of a check.
const (
	statusOK      = "ok"
	statusWarning = "warning"
	statusProblem = "problem"
)

type checkView struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

func okCheck(name, detail string) checkView      { return checkView{name, statusOK, detail} }
func warningCheck(name, detail string) checkView { return checkView{name, statusWarning, detail} }
func problemCheck(name, detail string) checkView { return checkView{name, statusProblem, detail} }

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the store, the providers, the network, backups, pools and the sweep",
		Long: "Check the store, the providers, the network, backups, pools and the sweep. " +
			"A problem makes the exit code 1; a warning does not.",
		Example: "  sandbind doctor --config sandbind.toml",
		Args:    noArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		stopProgress := a.progress("checking")
		checks := a.runChecks(cmd.Context())
		stopProgress()
		t := a.newTable(*asJSON, "CHECK", "STATUS", "DETAIL")
		for _, c := range checks {
			t.row(c, c.Check, c.Status, c.Detail)
		}
		if err := t.flush(); err != nil {
			return err
		}
		if slices.ContainsFunc(checks, func(c checkView) bool { return c.Status == statusProblem }) {
			return &exitError{code: exitFailure}
		}
		return nil
	}
	return cmd
}

// runChecks checks the store, and each environment that is configured or on record.
func (a *app) runChecks(ctx context.Context) []checkView {
	checks, newest, err := a.storeChecks(ctx)
	if errors.Is(err, errNoStore) {
		checks = []checkView{warningCheck("store", err.Error())}
	} else if err != nil {
		checks = []checkView{problemCheck("store", err.Error())}
	}

	names := slices.AppendSeq(a.namedEnvironments(), maps.Keys(newest))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		check := a.environmentCheck(ctx, name)
		checks = append(checks, check)
		if check.Status == statusOK {
			checks = append(checks, a.accountChecks(ctx, name, newest[name])...)
			checks = append(checks, a.networkChecks(name)...)
			checks = append(checks, a.portChecks(ctx, name, newest[name])...)
			checks = append(checks, a.dockerChecks(ctx, name)...)
			checks = append(checks, a.kubernetesChecks(ctx, name)...)
		}
	}
	return checks
}

// storeChecks also returns the environments that the records name, with the newest sandboxes of each.
func (a *app) storeChecks(ctx context.Context) (_ []checkView, newest map[string][]binding.Entry, _ error) {
	store, err := a.openStore(ctx, accessRead)
	if err != nil {
		return nil, nil, err
	}
	health, err := checkStore(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	deployment, err := settings.ReadDeployment(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	warmPools, err := viewPools(ctx, store, "")
	if err != nil {
		return nil, nil, err
	}

	location, _, _ := a.storeLocation() // it has just been opened
	summary := fmt.Sprintf("%s, namespace %q: %d sessions, %d sandboxes",
		storeurl.Redacted(location), deployment.Namespace, health.sessions, health.Sandboxes)
	checks := []checkView{okCheck("store", summary)}
	for _, problem := range health.Problems {
		checks = append(checks, problemCheck("store", problem))
	}
	for _, warning := range health.Warnings {
		checks = append(checks, warningCheck("store", warning))
	}
	for _, pool := range warmPools {
		checks = append(checks, pool.check())
	}
	checks = append(checks, health.sweep.checks()...)
	checks = append(checks, pendingDeletesCheck(health.oldestDelete))
	risks, err := a.riskChecks(ctx, store)
	return append(checks, risks...), health.newest, err
}

func pendingDeletesCheck(oldest *binding.Entry) checkView {
	const name = "pending deletes"
	if oldest == nil {
		return okCheck(name, "none")
	}
	detail := strings.TrimSpace(fmt.Sprintf(
		"the oldest, %s, was asked for %s, and has failed %d times. %s",
		cmp.Or(
			oldest.ID,
			string(oldest.Token),
		),
		relative(oldest.ChangedAt),
		oldest.Retry.Attempts,
		oldest.Retry.LastError,
	))
	if time.Since(oldest.ChangedAt) > stuckDeleteAfter {
		return problemCheck(name, detail)
	}
	return warningCheck(name, detail)
}

func (a *app) environmentCheck(ctx context.Context, environment string) checkView {
	name := "environment " + environment
	cfg, err := a.environmentConfig(environment)
	if err != nil {
		return problemCheck(name, err.Error())
	}
	if cfg.Provider == "local" { // opening it would make its folder
		return confinementCheck(ctx, name)
	}
	identity, err := a.tryCredentials(ctx, environment)
	if err != nil {
		return problemCheck(name, err.Error())
	}
	return okCheck(name, identity.Kind+" account "+identity.Account)
}

func confinementCheck(ctx context.Context, name string) checkView {
	program, err := confine.Find(ctx)
	switch {
	case err == nil:
		return okCheck(name, "local, with commands confined by "+program)
	case unconfinedAllowed():
		return warningCheck(name, "commands run unconfined: "+err.Error())
	default:
		return problemCheck(name, "commands cannot be confined: "+err.Error())
	}
}

// tryCredentials returns the account of an environment's provider, if that accepts its credentials.
func (a *app) tryCredentials(ctx context.Context, environment string) (providers.Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	env, err := a.environment(ctx, environment, accessManage)
	if err != nil {
		return providers.Identity{}, err
	}
	identity, err := env.Provider.Identity(ctx)
	if err != nil {
		return providers.Identity{}, err
	}
	// An identity may need no credentials, but the first item of a listing does.
	for _, err := range env.Provider.List(ctx, nil) {
		return identity, err
	}
	return identity, nil
}
