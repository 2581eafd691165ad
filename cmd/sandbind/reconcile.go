package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/lifecycle"
)

type findingView struct {
	Kind        lifecycle.FindingKind `json:"kind"`
	Environment string                `json:"environment"`
	ID          string                `json:"id,omitempty"`
	Tenant      string                `json:"tenant,omitempty"`
	Session     string                `json:"session,omitempty"`
	Error       string                `json:"error,omitempty"`
}

func (a *app) reconcileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reconcile [ID...]",
		Short: "Compare the providers' lists with the store",
		Long: `Compare the providers' lists with the store, and report:

  stray        made through this store, and not on record
  foreign      of this namespace, made through another store: a lost one, or another deployment's
  unexplained  of this namespace, with labels that name no session
  missing      on record, and not found by one read
  unchecked    could not be compared

--adopt and --delete act on the stray and foreign ones, or on those of them whose IDs are given.
One that was made for a warm pool names no session. It cannot be adopted, and is deleted only by its ID.
After losing the store, pass --namespace, and a new one is made.`,
		Example: "  sandbind reconcile\n  sandbind reconcile --provider e2b --namespace myapp-prod --adopt",
	}
	confirm := a.yesFlag(cmd)
	asJSON := jsonFlag(cmd)
	adopt := cmd.Flags().Bool("adopt", false, "take them back on record")
	remove := cmd.Flags().Bool("delete", false, "delete them")
	cmd.MarkFlagsMutuallyExclusive("adopt", "delete")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		ctx := cmd.Context()
		need := accessManage
		if a.namespaceFlag != "" {
			need = accessCreate
		}
		m, environments, err := a.openForReconcile(ctx, need)
		if err != nil {
			return err
		}
		unrecorded, err := a.reportFindings(ctx, m, environments, ids, *asJSON)
		if err != nil {
			return err
		}
		reportOnly := !*adopt && !*remove
		if reportOnly || len(unrecorded) == 0 {
			return nil
		}
		verb := "Delete"
		if *adopt {
			verb = "Adopt"
		}
		const question = "%s these %d sandboxes? Be sure that no other deployment uses them."
		if err := confirm(fmt.Sprintf(question, verb, len(unrecorded))); err != nil {
			return err
		}
		errs := make([]error, len(unrecorded))
		for i, f := range unrecorded {
			if *adopt {
				_, errs[i] = m.Adopt(ctx, f.Environment, f.ID)
			} else {
				errs[i] = m.DeleteStray(ctx, f.Environment, f.ID)
			}
		}
		return errors.Join(errs...)
	}
	return cmd
}

// openForReconcile also returns the environments that are named, or else those that the store has sandboxes in.
func (a *app) openForReconcile(ctx context.Context, need access) (*lifecycle.Manager, []string, error) {
	if len(a.namedEnvironments()) == 0 && !a.hasStore() {
		return nil, nil, errNoEnvironment
	}
	store, m, err := a.openStoreAndManager(ctx, need)
	if named := a.namedEnvironments(); err != nil || len(named) > 0 {
		return m, named, err
	}
	onRecord, err := environmentsOnRecord(ctx, store)
	if err == nil && len(onRecord) == 0 {
		err = errNoEnvironment
	}
	return m, slices.Sorted(maps.Keys(onRecord)), err
}

// reportFindings prints the findings, or only those with the given IDs. It returns those that can be adopted or
// deleted.
func (a *app) reportFindings(
	ctx context.Context, m *lifecycle.Manager, environments, ids []string, asJSON bool,
) (unrecorded []findingView, _ error) {
	t := a.newTable(asJSON, "KIND", "ENVIRONMENT", "ID", "TENANT", "SESSION", "DETAIL")
	var errs []error
	seen := map[string]bool{} // two environments may share an account, and so find the same sandbox
	for _, environment := range environments {
		stopProgress := a.progress("listing the sandboxes of " + printable(environment))
		findings, err := m.Reconcile(ctx, environment)
		stopProgress()
		errs = append(errs, err)
		for _, f := range findings {
			isNamed := slices.Contains(ids, f.ID)
			if seen[f.ID] || len(ids) > 0 && !isNamed {
				continue
			}
			view := findingView{
				Kind:        f.Kind,
				Environment: environment,
				ID:          f.ID,
				Tenant:      f.Key.Tenant,
				Session:     f.Key.Session,
				Error:       errorText(f.Err),
			}
			t.row(view, view.Kind, environment, view.ID, view.Tenant, view.Session, view.Error)
			isUnrecorded := f.Kind == lifecycle.FindingStray || f.Kind == lifecycle.FindingForeign
			// A sandbox that was made for a pool names no session, but one may have taken it and have its only files
			// there. So it must be named by its ID.
			if isUnrecorded && (f.Key.Session != "" || isNamed) {
				unrecorded = append(unrecorded, view)
				seen[f.ID] = true
			}
		}
	}
	errs = append(errs, t.flush())
	return unrecorded, errors.Join(errs...)
}
