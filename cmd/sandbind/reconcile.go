package main

import (
	"context"
	"errors"
	"fmt"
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
		need := tending
		if a.namespaceFlag != "" {
			need = creating
		}
		if len(a.namedEnvironments()) == 0 {
			return errNoEnvironment
		}
		m, err := a.openManager(ctx, need)
		if err != nil {
			return err
		}
		unrecorded, err := a.reportFindings(ctx, m, ids, *asJSON)
		if err != nil || len(unrecorded) == 0 || !*adopt && !*remove {
			return err
		}
		verb := map[bool]string{true: "Adopt", false: "Delete"}[*adopt]
		if err := confirm(fmt.Sprintf("%s these %d sandboxes? Be sure that no other deployment uses them.", verb, len(unrecorded))); err != nil {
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

// reportFindings prints them all, and returns those that can be adopted or deleted.
func (a *app) reportFindings(ctx context.Context, m *lifecycle.Manager, ids []string, asJSON bool) (unrecorded []findingView, err error) {
	t := a.newTable(asJSON, "KIND", "ENVIRONMENT", "ID", "TENANT", "SESSION", "DETAIL")
	for _, environment := range a.namedEnvironments() {
		findings, failure := m.Reconcile(ctx, environment)
		err = errors.Join(err, failure)
		for _, f := range findings {
			if len(ids) > 0 && !slices.Contains(ids, f.ID) || slices.ContainsFunc(unrecorded, func(v findingView) bool { return v.ID == f.ID }) {
				continue
			}
			view := findingView{f.Kind, environment, f.ID, f.Key.Tenant, f.Key.Session, errorText(f.Err)}
			t.row(view, view.Kind, environment, view.ID, view.Tenant, view.Session, view.Error)
			// One that was made for a pool may be all that is left of a session that cannot be told.
			if (f.Kind == lifecycle.FindingStray || f.Kind == lifecycle.FindingForeign) && (f.Key.Session != "" || len(ids) > 0) {
				unrecorded = append(unrecorded, view)
			}
		}
	}
	return unrecorded, errors.Join(err, t.flush())
}
