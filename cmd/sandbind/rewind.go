package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

// managerToCreate returns a manager for a command that always makes a sandbox, unless the application would object.
func (a *app) managerToCreate(ctx context.Context, unprepared bool) (*lifecycle.Manager, error) {
	store, err := a.openStore(ctx, tending)
	if err != nil {
		return nil, err
	}
	if objection, err := a.objectionToCreating(ctx, store); err != nil {
		return nil, err
	} else if objection != "" && !unprepared {
		return nil, &exitError{exitNoConsent, fmt.Errorf("this needs a new sandbox, and %s. Let the application do it, or pass --create-unprepared", objection)}
	}
	return a.manage(ctx, store, creating)
}

func (a *app) rewindCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rewind --tenant T --session S (CHECKPOINT | --undo)",
		Short: "Give a session a new sandbox with exactly a checkpoint's files",
		Long: `Give a session a new sandbox with exactly a checkpoint's files, after waiting up to 30 seconds for work in flight.
The old sandbox is kept, so --undo brings it back. No checkpoint is deleted.`,
		Example: "  sandbind rewind --tenant acme --session chat-42 before-upgrade\n  sandbind rewind --tenant acme --session chat-42 --undo",
		Args:    cobra.MaximumNArgs(1),
	}
	key := keyFlags(cmd)
	unprepared := unpreparedFlag(cmd, new(bool))
	undo := cmd.Flags().Bool("undo", false, "go back to the sandbox from before the last rewind")
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, args []string) error {
		if *undo == (len(args) == 1) {
			return usageError("name a checkpoint, or pass --undo")
		}
		m, err := a.managerToCreate(ctx, *unprepared || *undo)
		if err != nil {
			return err
		}
		if *undo {
			return backups.UndoRewind(ctx, m, *key)
		}
		found, err := backups.Find(ctx, *key, args[0])
		if err != nil {
			return err
		}
		a.warnOfOmissions(found.Omitted(), len(found.Omitted()))
		err = backups.Rewind(ctx, m, *key, found.ID, nil)
		if errors.Is(err, lifecycle.ErrUnknownEnvironment) && a.defaultEnvironment() == "" {
			return errNoEnvironment
		}
		return err
	})
	return cmd
}

func (a *app) forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "fork --tenant T --session S CHECKPOINT --to SESSION",
		Short:   "Start a new session from a checkpoint",
		Long:    "Start a new session from a checkpoint. It gets a sandbox with those files when it is first used, in any environment.",
		Example: "  sandbind fork --tenant acme --session chat-42 msg-1 --to chat-43",
		Args:    cobra.ExactArgs(1),
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	var to binding.Key
	cmd.Flags().StringVar(&to.Session, "to", "", "the new session (required)")
	cmd.Flags().StringVar(&to.Tenant, "to-tenant", "", "its tenant, if that is another")
	_ = cmd.MarkFlagRequired("to")
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, args []string) error {
		to.Tenant = cmp.Or(to.Tenant, key.Tenant)
		if to.Validate() != nil {
			return usageError("--to: %w", to.Validate())
		}
		m, err := a.openManager(ctx, reading)
		if err != nil {
			return err
		}
		first, err := backups.Fork(ctx, m, *key, args[0], to)
		if err != nil {
			return err
		}
		a.warnOfOmissions(first.Omitted(), len(first.Omitted()))
		return a.report(*asJSON, viewCheckpoint(first), "%s", first.ID)
	})
	return cmd
}

func (a *app) moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move --tenant T --session S --to ENVIRONMENT",
		Short: "Move a session's files to a new sandbox, and delete the old one",
		Long: `Move a session's files to a new sandbox, and delete the old one once the copy has been checked. Naming its own
environment moves it to the present template. Processes, and what is outside the workspace, do not move.`,
		Example: "  sandbind move --tenant acme --session chat-42 --to docker",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	unprepared := unpreparedFlag(cmd, new(bool))
	to := cmd.Flags().String("to", "", "the environment, or a provider's name (required)")
	leaveOut := cmd.Flags().Bool("leave-out", false, "go ahead without the files that cannot be copied whole, which are then lost")
	_ = cmd.MarkFlagRequired("to")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *to == "" {
			return usageError("--to is empty")
		}
		a.templateFor = *to
		m, err := a.managerToCreate(cmd.Context(), *unprepared)
		if err != nil {
			return err
		}
		err = m.Move(cmd.Context(), *key, *to, workspace.TransferWith(workspace.Options{LeaveOut: func(omitted []workspace.Omission) error {
			a.warnOfOmissions(omitted, len(omitted))
			if !*leaveOut {
				return errors.New("nothing was moved: mend those files, or pass --leave-out to lose them")
			}
			return nil
		}}))
		if errors.Is(err, workspace.ErrIncomplete) {
			return &exitError{exitNoConsent, err}
		}
		return err
	}
	return cmd
}
