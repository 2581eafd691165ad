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
)

type checkView struct {
	Check  string `json:"check"`
	Status string `json:"status"` // ok, warning or problem
	Detail string `json:"detail"`
}

// stuckDelete is past the hour for which an interrupted creation is looked for.
const stuckDelete = 2 * time.Hour

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Check the store, the credentials, confinement, ports, pools, the sweep and pending deletes",
		Long:    "Check the store, the credentials, confinement, ports, pools, the sweep and pending deletes. A problem makes the exit code 1; a warning does not.",
		Example: "  sandbind doctor --config sandbind.toml",
		Args:    noArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		checks, newest := a.examineStore(cmd.Context())
		for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(a.namedEnvironments(), maps.Keys(newest))))) {
			check := a.examineEnvironment(cmd.Context(), name)
			checks = append(checks, check)
			if check.Status == "ok" {
				checks = slices.Concat(checks, a.examinePorts(cmd.Context(), name, newest[name]), a.examineDocker(cmd.Context(), name))
			}
		}
		t := a.newTable(*asJSON, "CHECK", "STATUS", "DETAIL")
		var failure error
		for _, c := range checks {
			t.row(c, c.Check, c.Status, c.Detail)
			if c.Status == "problem" {
				failure = &exitError{code: exitFailure}
			}
		}
		return cmp.Or(t.flush(), failure)
	}
	return cmd
}

// examineStore also returns the environments that the records name, with the newest sandboxes of each.
func (a *app) examineStore(ctx context.Context) (checks []checkView, newest map[string][]binding.Entry) {
	store, err := a.openStore(ctx, reading)
	if errors.Is(err, errNoStore) {
		return []checkView{{"store", "warning", err.Error()}}, nil
	}
	var health storeHealth
	var deployment settings.Deployment
	if err == nil {
		health, err = checkStore(ctx, store)
	}
	if err == nil {
		deployment, err = settings.ReadDeployment(ctx, store)
	}
	var pooled []poolView
	if err == nil {
		pooled, err = viewPools(ctx, store, "")
	}
	if err != nil {
		return []checkView{{"store", "problem", err.Error()}}, nil
	}
	location, _, _ := a.storeLocation()
	checks = append(checks, checkView{"store", "ok", fmt.Sprintf("%s, namespace %q: %d sessions, %d sandboxes",
		storeurl.Redacted(location), deployment.Namespace, health.sessions, health.Sandboxes)})
	for _, problem := range health.Problems {
		checks = append(checks, checkView{"store", "problem", problem})
	}
	for _, warning := range health.Warnings {
		checks = append(checks, checkView{"store", "warning", warning})
	}
	for _, pool := range pooled {
		checks = append(checks, pool.check())
	}
	checks = append(checks, health.sweep.checks()...)
	deletes := checkView{"pending deletes", "ok", "none"}
	if e := health.oldestDelete; e != nil {
		deletes.Status = map[bool]string{false: "warning", true: "problem"}[time.Since(e.ChangedAt) > stuckDelete]
		deletes.Detail = strings.TrimSpace(fmt.Sprintf("the oldest, %s, was asked for %s, and has failed %d times. %s",
			cmp.Or(e.ID, string(e.Token)), relative(e.ChangedAt), e.Attempts, e.LastError))
	}
	return append(checks, deletes), health.newest
}

func (a *app) examineEnvironment(ctx context.Context, name string) checkView {
	check := "environment " + name
	described, err := a.settingsOf(name)
	if err != nil {
		return checkView{check, "problem", err.Error()}
	}
	if described.Provider == "local" { // opening it would make its folder
		program, err := confine.Find(ctx)
		switch {
		case err == nil:
			return checkView{check, "ok", "local, with commands confined by " + program}
		case unconfinedAllowed():
			return checkView{check, "warning", "commands run unconfined: " + err.Error()}
		}
		return checkView{check, "problem", "commands cannot be confined: " + err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	env, err := a.environment(ctx, name, tending)
	if err != nil {
		return checkView{check, "problem", err.Error()}
	}
	identity, err := env.Provider.Identity(ctx)
	if err == nil { // an identity may have needed no credentials
		for _, err = range env.Provider.List(ctx, nil) {
			break
		}
	}
	if err != nil {
		return checkView{check, "problem", err.Error()}
	}
	return checkView{check, "ok", identity.Kind + " account " + identity.Account}
}
