package main

import (
	"context"
	"errors"
	"fmt"
	"time"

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
The exit code is 1 if a step failed. With --watch it reports that, and goes on.`,
		Example: "  sandbind sweep --dry-run\n  sandbind sweep --watch",
		Args:    noArgs,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "report what is due, and change nothing")
	asJSON := jsonFlag(cmd)
	repeat := watchFlags(cmd, 30*time.Second)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		need := accessManage
		if *dryRun {
			need = accessRead
		}
		var m *lifecycle.Manager
		return repeat.run(ctx, a, func() (err error) {
			if m == nil { // With --watch, the store may be made later.
				m, err = a.openManager(ctx, need)
			}
			if err != nil {
				return ignoreNoStore(err)
			}
			return a.sweep(ctx, m, *dryRun, *asJSON, repeat.isOn)
		})
	}
	return cmd
}

// sweep makes one pass. If it is quiet, a pass with nothing to do prints nothing.
func (a *app) sweep(ctx context.Context, m *lifecycle.Manager, dryRun, asJSON, quiet bool) error {
	const everything = 1 << 30
	stopProgress := a.progress("sweeping")
	report, err := m.Sweep(ctx, &lifecycle.SweepOptions{DryRun: dryRun, Batch: everything})
	stopProgress()
	if quiet && len(report.Outcomes) == 0 {
		return err
	}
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
