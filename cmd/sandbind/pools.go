package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle"
)

// poolView is a warm pool as --json prints it. Fields may be added, and none changed.
type poolView struct {
	Environment  string    `json:"environment"`
	Size         int       `json:"size"`
	Ready        int       `json:"ready"`
	Warming      int       `json:"warming"`
	Hits         int       `json:"hits"`
	Misses       int       `json:"misses"`
	Reconfigured int       `json:"reconfigured"`
	KeptAt       time.Time `json:"kept_at,omitzero"`
	LastError    string    `json:"last_error,omitempty"`
}

// trouble says what is wrong with the pool, if anything is.
func (v poolView) trouble() string {
	switch {
	case v.KeptAt.IsZero():
		return "nothing keeps it: does a process with this pool call Run?"
	case time.Since(v.KeptAt) > 3*pools.NoteEvery:
		return "it was last kept " + relative(v.KeptAt)
	case v.LastError != "":
		return "it cannot be filled: " + v.LastError
	case v.Reconfigured > 0 && v.Hits == 0:
		return "no session has used it, since the Configure hook changes the spec"
	}
	return ""
}

func (v poolView) check() checkView {
	name := "pool of " + v.Environment
	detail := fmt.Sprintf("%d of %d ready, %d hits, %d misses", v.Ready, v.Size, v.Hits, v.Misses)
	if trouble := v.trouble(); trouble != "" {
		return warningCheck(name, detail+"; "+trouble)
	}
	return okCheck(name, detail)
}

// viewPools returns the store's pools, or only that of the environment if one is named.
func viewPools(ctx context.Context, store binding.Store, environment string) ([]poolView, error) {
	all, err := pools.Survey(ctx, store, time.Now())
	if err != nil {
		return nil, err
	}
	var views []poolView
	for _, status := range all {
		if environment == "" || status.Environment == environment {
			views = append(views, poolView{
				Environment:  status.Environment,
				Size:         status.Size,
				Ready:        status.Ready,
				Warming:      status.Warming,
				Hits:         status.Hits,
				Misses:       status.Misses,
				Reconfigured: status.Reconfigured,
				KeptAt:       status.KeptAt,
				LastError:    status.LastError,
			})
		}
	}
	return views, nil
}

func (a *app) printPools(views []poolView, asJSON bool) error {
	t := a.newTable(asJSON, "POOL", "READY", "WARMING", "HITS", "MISSES", "TROUBLE")
	for _, v := range views {
		t.row(v, v.Environment, fmt.Sprintf("%d of %d", v.Ready, v.Size), v.Warming, v.Hits, v.Misses, v.trouble())
	}
	return t.flush()
}

func (a *app) lsPools(ctx context.Context, asJSON bool) error {
	store, err := a.openStore(ctx, accessRead)
	if errors.Is(err, errNoStore) {
		return a.printPools(nil, asJSON)
	}
	if err != nil {
		return err
	}
	views, err := viewPools(ctx, store, a.environmentFlag)
	if err != nil {
		return err
	}
	return a.printPools(views, asJSON)
}

// listWithPools yields a tenant's sessions, or all, and then the records of the pools, whose sandboxes count
// against caps too.
func listWithPools(
	ctx context.Context, m *lifecycle.Manager, tenant string, views []poolView,
) iter.Seq2[lifecycle.Status, error] {
	return func(yield func(lifecycle.Status, error) bool) {
		for status, err := range m.List(ctx, binding.Query{Tenant: tenant}) {
			if !yield(status, err) {
				return
			}
		}
		for _, v := range views {
			for status, err := range m.List(ctx, binding.Query{Tenant: binding.PoolPrefix + v.Environment}) {
				if isUnreadable(err) {
					continue // it has been yielded with the sessions
				}
				if !yield(status, err) {
					return
				}
			}
		}
	}
}

func (a *app) forgetPoolsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget-pools",
		Short: "Remove the records of warm pools, and leave their sandboxes",
		Long: `Remove the records of warm pools, as when their provider's account is gone. No sandbox is deleted:
'sandbind reconcile' lists them. A store that was restored does not need this.`,
		Example: "  sandbind store forget-pools --yes",
		Args:    noArgs,
	}
	confirm := a.yesFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		store, err := a.openStore(ctx, accessRead)
		if err != nil {
			return err
		}
		records, err := poolRecords(ctx, store)
		if err != nil {
			return err
		}
		if len(records) > 0 {
			const question = "Forget %d records of pools, and leave their sandboxes at the provider?"
			if err := confirm(fmt.Sprintf(question, len(records))); err != nil {
				return err
			}
		}
		for _, record := range records {
			if err := store.Delete(ctx, record.Key, record.Revision); err != nil {
				return err
			}
		}
		fmt.Fprintf(a.stdout, "Forgot %d records.\n", len(records))
		return nil
	}
	return cmd
}

// poolRecords returns the records of warm pools that can be read.
func poolRecords(ctx context.Context, store binding.Store) ([]binding.Binding, error) {
	var records []binding.Binding
	for b, err := range store.List(ctx, binding.Query{}) {
		switch {
		case isUnreadable(err):
			continue
		case err != nil:
			return nil, err
		case isPoolRecord(b.Key):
			records = append(records, b)
		}
	}
	return records, nil
}
