package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/workspace"
)

func (a *app) moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move --tenant T --session S --to ENVIRONMENT",
		Short: "Move a session's files to a new sandbox, and delete the old one",
		Long: "Move a session's files to a new sandbox, and delete the old one once the copy has been checked. " +
			"Naming its own\n" +
			"environment moves it to the present template. Processes, and what is outside the workspace, do not move.",
		Example: "  sandbind move --tenant acme --session chat-42 --to docker",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	var unprepared bool
	unpreparedFlag(cmd, &unprepared)
	to := cmd.Flags().String("to", "", "the environment, or a provider's name (required)")
	leaveOut := cmd.Flags().Bool("leave-out", false,
		"go ahead without the files that cannot be copied whole, which are then lost")
	_ = cmd.MarkFlagRequired("to")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := rejectEmpty(cmd, "to"); err != nil {
			return err
		}
		a.targetEnvironment = *to
		m, err := a.openManagerToCreate(cmd.Context(), unprepared)
		if err != nil {
			return err
		}
		approve := func(omitted []workspace.Omission) error {
			a.warnOfOmissions(omitted)
			if !*leaveOut {
				return errors.New("nothing was moved: mend those files, or pass --leave-out to lose them")
			}
			return nil
		}
		transfer := workspace.TransferWith(workspace.Options{LeaveOut: approve, Progress: a.noteTransfer})
		stopProgress := a.progress("moving")
		err = m.Move(cmd.Context(), *key, *to, transfer)
		stopProgress()
		if errors.Is(err, workspace.ErrIncomplete) {
			return noConsentError("%w", err)
		}
		return err
	}
	return cmd
}
