package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

func (a *app) rewindCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rewind --tenant T --session S (CHECKPOINT | --undo)",
		Short: "Give a session a new sandbox with exactly a checkpoint's files",
		Long: "Give a session a new sandbox with exactly a checkpoint's files, " +
			"after waiting up to 30 seconds for work in flight.\n" +
			"The old sandbox is kept, so --undo brings it back. No checkpoint is deleted.",
		Example: "  sandbind rewind --tenant acme --session chat-42 before-upgrade\n" +
			"  sandbind rewind --tenant acme --session chat-42 --undo",
		Args: cobra.MaximumNArgs(1),
	}
	key := keyFlags(cmd)
	var unprepared bool
	unpreparedFlag(cmd, &unprepared)
	undo := cmd.Flags().Bool("undo", false, "go back to the sandbox from before the last rewind")
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, args []string) error {
		hasCheckpoint := len(args) == 1
		if *undo == hasCheckpoint {
			return usageError("name a checkpoint, or pass --undo")
		}
		m, err := a.openManagerToCreate(ctx, unprepared || *undo)
		if err != nil {
			return err
		}
		if *undo {
			defer a.progress("undoing the rewind")()
			return backups.UndoRewind(ctx, m, *key)
		}
		found, err := backups.Find(ctx, *key, args[0])
		if err != nil {
			return err
		}
		a.warnOfOmissions(found.Omitted())
		stopProgress := a.progress("rewinding")
		err = backups.Rewind(ctx, m, *key, found.ID, nil)
		stopProgress()
		if errors.Is(err, lifecycle.ErrUnknownEnvironment) && a.defaultEnvironment() == "" {
			return errNoEnvironment
		}
		return err
	})
	return cmd
}

func (a *app) forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fork --tenant T --session S CHECKPOINT --to SESSION",
		Short: "Start a new session from a checkpoint",
		Long: "Start a new session from a checkpoint. " +
			"It gets a sandbox with those files when it is first used, in any environment.",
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
		if err := to.Validate(); err != nil {
			return usageError("--to: %w", err)
		}
		m, err := a.openManager(ctx, accessRead)
		if err != nil {
			return err
		}
		stopProgress := a.progress("copying")
		first, err := backups.Fork(ctx, m, *key, args[0], to)
		stopProgress()
		if err != nil {
			return err
		}
		a.warnOfOmissions(first.Omitted())
		return a.report(*asJSON, viewCheckpoint(first), "%s", first.ID)
	})
	return cmd
}
