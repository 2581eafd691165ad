package main

import (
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

func checkStore(ctx context.Context, store storeurl.Store) (*storeHealth, error) {
	health := &storeHealth{Problems: []string{}, Warnings: []string{}, newest: map[string][]binding.Entry{}}
	if err := health.checkBackend(ctx, store); err != nil {
		return nil, err
	}
	for b, err := range store.List(ctx, binding.Query{}) {
		switch {
		case isUnreadable(err):
			health.addUnreadable(b.Key, err)
		case err != nil:
			return nil, err
		default:
			health.addRecord(b)
		}
	}
	return health, nil
}

// isUnreadable reports whether an error from a listing is about one record, after which the listing goes on.
func isUnreadable(err error) bool {
	_, unreadable := binding.Unreadable(err)
	return unreadable
}

func isPoolRecord(key binding.Key) bool {
	_, isPool := key.Pool()
	return isPool
}

// checkBackend adds what is wrong with a SQLite file as problems, and with a server's settings as warnings.
func (h *storeHealth) checkBackend(ctx context.Context, store storeurl.Store) error {
	findings, err := store.Check(ctx)
	if _, isFile := store.(*sqlitestore.Store); isFile {
		h.Problems = append(h.Problems, findings...)
		return err
	}
	h.Warnings = append(h.Warnings, findings...)
	if err != nil {
		h.Warnings = append(h.Warnings, "some of the server's settings cannot be read: "+err.Error())
	}
	return nil
}

func (h *storeHealth) addUnreadable(key binding.Key, err error) {
	h.Problems = append(h.Problems, err.Error())
	h.Records++
	if !isPoolRecord(key) {
		h.sessions++ // it may have a sandbox
	}
}

func (h *storeHealth) addRecord(b binding.Binding) {
	h.Records++
	h.Sandboxes += len(b.Entries)
	if !isPoolRecord(b.Key) && len(b.Entries) > 0 {
		h.sessions++
	}
	h.sweep.add(b)
	for _, e := range b.Entries {
		sample := append(h.newest[e.Environment], e)
		slices.SortFunc(sample, func(x, y binding.Entry) int { return y.CreatedAt.Compare(x.CreatedAt) })
		h.newest[e.Environment] = sample[:min(len(sample), portSample)]

		isOldest := h.oldestDelete == nil || e.ChangedAt.Before(h.oldestDelete.ChangedAt)
		if e.State == binding.Deleting && isOldest {
			h.oldestDelete = &e
		}
	}
}

func (a *app) storeCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate every record, and the file or the server's settings",
		Long: "Validate every record, and the file or the server's settings. " +
			"A problem makes the exit code 1; a warning does not.",
		Example: "  sandbind store check --store app.db",
		Args:    noArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := a.openStore(cmd.Context(), accessRead)
		if err != nil {
			return err
		}
		health, err := checkStore(cmd.Context(), store)
		if err != nil {
			return err
		}
		if err := a.printStoreHealth(health, *asJSON); err != nil {
			return err
		}
		if len(health.Problems) > 0 {
			return &exitError{code: exitFailure}
		}
		return nil
	}
	return cmd
}

func (a *app) printStoreHealth(h *storeHealth, asJSON bool) error {
	if !asJSON {
		for _, problem := range h.Problems {
			fmt.Fprintf(a.stdout, "problem: %s\n", printable(problem))
		}
		for _, warning := range h.Warnings {
			fmt.Fprintf(a.stdout, "warning: %s\n", printable(warning))
		}
	}
	return a.report(asJSON, h, "%d records, %d sandboxes, %d problems.", h.Records, h.Sandboxes, len(h.Problems))
}
