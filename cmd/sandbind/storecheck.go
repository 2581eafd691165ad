package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/sqlitestore"
)

// storeHealth is what 'store check --json' prints.
type storeHealth struct {
	Records   int      `json:"records"`
	Sandboxes int      `json:"sandboxes"`
	Problems  []string `json:"problems"`
	Warnings  []string `json:"warnings"`

	sessions     int // those that have a sandbox
	oldestDelete *binding.Entry
	sweep        sweepHealth
	// newest has, for each environment on record, a sample of the sandboxes made last.
	newest map[string][]binding.Entry
}

func checkStore(ctx context.Context, store storeurl.Store) (storeHealth, error) {
	health := storeHealth{Problems: []string{}, Warnings: []string{}, newest: map[string][]binding.Entry{}}
	findings, err := store.Check(ctx)
	if _, file := store.(*sqlitestore.Store); file {
		health.Problems = append(health.Problems, findings...)
		if err != nil {
			return health, err
		}
	} else if health.Warnings = append(health.Warnings, findings...); err != nil {
		health.Warnings = append(health.Warnings, "some of the server's settings cannot be read: "+err.Error())
	}
	for b, err := range store.List(ctx, binding.Query{}) {
		if _, unreadable := binding.Unreadable(err); unreadable {
			health.Problems = append(health.Problems, err.Error())
		} else if err != nil {
			return health, err
		}
		health.Records++
		if _, pool := b.Key.Pool(); !pool && (len(b.Entries) > 0 || err != nil) {
			health.sessions++
		}
		health.Sandboxes += len(b.Entries)
		if err == nil {
			health.sweep.add(b)
		}
		for _, e := range b.Entries {
			sample := append(health.newest[e.Environment], e)
			slices.SortFunc(sample, func(a, b binding.Entry) int { return b.CreatedAt.Compare(a.CreatedAt) })
			health.newest[e.Environment] = sample[:min(len(sample), portSample)]
			if e.State == binding.Deleting && (health.oldestDelete == nil || e.ChangedAt.Before(health.oldestDelete.ChangedAt)) {
				health.oldestDelete = &e
			}
		}
	}
	return health, nil
}

func (a *app) storeCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Validate every record, and the file or the server's settings",
		Long:    "Validate every record, and the file or the server's settings. A problem makes the exit code 1; a warning does not.",
		Example: "  sandbind store check --store app.db",
		Args:    noArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := a.openStore(cmd.Context(), reading)
		if err != nil {
			return err
		}
		health, err := checkStore(cmd.Context(), store)
		if err != nil {
			return err
		}
		for kind, list := range map[string][]string{"problem": health.Problems, "warning": health.Warnings} {
			for _, text := range list {
				if !*asJSON {
					fmt.Fprintf(a.stdout, "%s: %s\n", kind, printable(text))
				}
			}
		}
		if len(health.Problems) > 0 {
			err = &exitError{code: exitFailure}
		}
		return cmp.Or(a.report(*asJSON, health, "%d records, %d sandboxes, %d problems.", health.Records, health.Sandboxes, len(health.Problems)), err)
	}
	return cmd
}
