package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

type outcomeView struct {
	Tenant   string           `json:"tenant"`
	Session  string           `json:"session"`
	ID       string           `json:"id,omitempty"`
	Token    binding.Token    `json:"token,omitempty"`
	Step     lifecycle.Step   `json:"step"`
	Result   lifecycle.Result `json:"result"`
	Attempts int              `json:"attempts,omitempty"`
	Error    string           `json:"error,omitempty"`
}

func (a *app) sweepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sweep",
		Short: "Suspend idle sandboxes, delete expired ones, and finish pending deletes",
		Long: `Suspend idle sandboxes, delete expired ones, and finish pending deletes.

Steps that an application's hooks guard are reported as skipped, and left to that application.
The exit code is 1 if a step failed.`,
		Example: "  sandbind sweep --dry-run\n  sandbind sweep --json",
		Args:    noArgs,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "report what is due, and change nothing")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.sweep(cmd.Context(), *dryRun, *asJSON) }
	return cmd
}

func (a *app) sweep(ctx context.Context, dryRun, asJSON bool) error {
	need := accessManage
	if dryRun {
		need = accessRead
	}
	m, err := a.openManager(ctx, need)
	if err != nil {
		return ignoreNoStore(err)
	}
	const everything = 1 << 30
	report, err := m.Sweep(ctx, &lifecycle.SweepOptions{DryRun: dryRun, Batch: everything})
	t := a.newTable(asJSON, "TENANT", "SESSION", "ID", "STEP", "RESULT", "DETAIL")
	failed := 0
	for _, o := range report.Outcomes {
		view := outcomeView{
			Tenant:   o.Key.Tenant,
			Session:  o.Key.Session,
			ID:       o.ID,
			Token:    o.Token,
			Step:     o.Step,
			Result:   o.Result,
			Attempts: o.Attempts,
			Error:    errorText(o.Err),
		}
		t.row(view, view.Tenant, view.Session, view.ID, view.Step, view.Result, view.Error)
		if o.Result == lifecycle.ResultFailed {
			failed++
		}
	}
	if err == nil && failed > 0 {
		err = fmt.Errorf("%d steps failed, and will be tried again", failed)
	}
	return errors.Join(t.flush(), err)
}
