package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

type checkpointView struct {
	ID           string         `json:"id"`
	Label        string         `json:"label,omitempty"`
	SavedAt      time.Time      `json:"saved_at"`
	Token        string         `json:"token"`
	Incremental  bool           `json:"incremental"`
	Retained     bool           `json:"retained"`
	Discarded    bool           `json:"discarded"`
	OmittedCount int            `json:"omitted_count"`
	Omitted      []omissionView `json:"omitted,omitempty"`
}

type omissionView struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

func viewCheckpoint(b workspace.Backup) checkpointView {
	view := checkpointView{
		ID:           b.ID,
		Label:        b.Label,
		SavedAt:      b.SavedAt,
		Token:        string(b.Token),
		Incremental:  b.Incremental,
		Retained:     b.Retained,
		Discarded:    b.Discarded,
		OmittedCount: b.OmittedCount,
	}
	for _, omission := range b.Omitted() {
		view.Omitted = append(view.Omitted, omissionView{Path: omission.Path, Reason: string(omission.Reason)})
	}
	return view
}

func (a *app) checkpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Save, list, compare, export and prune a session's checkpoints",
		Long: `Checkpoints are kept where the config file's [backups] says: see 'sandbind help config'.
A CHECKPOINT is named by its label or its ID.`,
	}
	return group(cmd,
		a.checkpointSaveCommand(),
		a.checkpointListCommand(),
		a.checkpointDiffCommand(),
		a.checkpointExportCommand(),
		a.checkpointPruneCommand(),
	)
}

func (a *app) checkpointSaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "save --tenant T --session S [--label L]",
		Short:   "Save a session's files now, and print the checkpoint's ID",
		Example: "  sandbind checkpoint save --tenant acme --session chat-42 --label before-upgrade",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	label := cmd.Flags().String("label", "", "a name of your own for it")
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, _ []string) error {
		hasLabel := cmd.Flags().Changed("label")
		if hasLabel && !backups.Incremental {
			return usageError("--label needs incremental = true in the config file's [backups]")
		}
		lease, err := a.acquire(ctx, *key, existingOnly)
		if errors.Is(err, lifecycle.ErrLost) {
			return fmt.Errorf("%w: its next use replaces it", err)
		}
		if err != nil {
			return err
		}
		defer lease.Release()
		var saved workspace.Backup
		stopProgress := a.progress("saving")
		if hasLabel {
			saved, err = backups.Checkpoint(ctx, lease, *label)
		} else {
			saved, err = backups.Save(ctx, lease)
		}
		stopProgress()
		if err != nil {
			return err
		}
		a.warnOfOmissions(saved.Omitted())
		if isEmptyBackup(ctx, backups, *key, saved.ID) {
			a.warnf(
				"the checkpoint is empty; if the workspace is not, check root, include and exclude in the config file",
			)
		}
		return a.report(*asJSON, viewCheckpoint(saved), "%s", saved.ID)
	})
	return cmd
}

// isEmptyBackup reports whether a backup can be read, and has nothing in it.
func isEmptyBackup(ctx context.Context, backups workspace.Backups, key binding.Key, id string) bool {
	files, err := backups.FS(ctx, key, id)
	if err != nil {
		return false
	}
	top, err := fs.ReadDir(files, ".")
	return err == nil && len(top) == 0
}

func (a *app) checkpointListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls --tenant T --session S",
		Short:   "List a session's checkpoints and full backups, newest first",
		Example: "  sandbind checkpoint ls --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, _ []string) error {
		list, err := backups.List(ctx, *key)
		if err != nil {
			return err
		}
		if len(list) == 0 {
			a.warnf("%s has none of this session's", printable(a.config.Backups.Dir))
		}
		t := a.newTable(*asJSON, "ID", "LABEL", "SAVED", "NOTE")
		for i, b := range list {
			t.row(viewCheckpoint(b), b.ID, b.Label, relative(b.SavedAt), backupNote(b, list[:i]))
		}
		return t.flush()
	})
	return cmd
}

// backupNote says what is unusual about a backup, if anything is.
func backupNote(b workspace.Backup, newer []workspace.Backup) string {
	hasSameLabel := func(other workspace.Backup) bool { return other.Label == b.Label }
	switch {
	case b.Discarded:
		return "discarded by a destroy"
	case b.Label != "" && slices.ContainsFunc(newer, hasSameLabel):
		return "a newer one has its label"
	case b.OmittedCount > 0:
		return fmt.Sprintf("%d left out, or not whole", b.OmittedCount)
	case b.Retained:
		return "of a sandbox that was set aside"
	case !b.Incremental:
		return "a full backup"
	default:
		return ""
	}
}

func (a *app) checkpointDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "diff --tenant T --session S CHECKPOINT CHECKPOINT",
		Short:   "List what changed from one checkpoint to another",
		Example: "  sandbind checkpoint diff --tenant acme --session chat-42 msg-1 msg-2",
		Args:    cobra.ExactArgs(2),
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, args []string) error {
		changes, err := backups.Changes(ctx, *key, args[0], args[1])
		if err != nil {
			return err
		}
		t := a.newTable(*asJSON)
		for _, change := range changes {
			view := map[string]any{"path": change.Path, "kind": change.Kind, "folder": change.Mode.IsDir()}
			t.row(view, change.Kind, change.Path)
		}
		return t.flush()
	})
	return cmd
}

func (a *app) checkpointExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export --tenant T --session S CHECKPOINT FILE",
		Short: "Write a checkpoint as a .tar.gz, with the tree under files/",
		Long: "Write a checkpoint as a .tar.gz, with the tree under files/. " +
			"A FILE of - is stdout. It needs no sandbox.",
		Example: "  sandbind checkpoint export --tenant acme --session chat-42 msg-1 work.tar.gz",
		Args:    cobra.ExactArgs(2),
	}
	key := keyFlags(cmd)
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, args []string) error {
		found, err := backups.Find(ctx, *key, args[0])
		if err != nil {
			return err
		}
		a.warnOfOmissions(found.Omitted())
		export := func(w io.Writer) error {
			defer a.progress("exporting")()
			return backups.Export(ctx, *key, found.ID, w)
		}
		if file := args[1]; file != "-" {
			return writeNewFile(expandHome(file), export)
		}
		if isTerminal(a.stdout) {
			return errArchiveToTerminal
		}
		return export(a.stdout)
	})
	return cmd
}

func (a *app) checkpointPruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune [--tenant T]",
		Short: "Delete the checkpoints that are past the config file's limits, and free their space",
		Long: "Delete the checkpoints that are past the config file's keep, keep_labelled and max_age_days, " +
			"those of expired\nsessions too. Their space is freed by another prune, two hours or more later.",
		Example: "  sandbind checkpoint prune --tenant acme",
		Args:    noArgs,
	}
	tenant := cmd.Flags().String("tenant", "", "prune only this tenant's, and print its bytes")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, _ []string) error {
		if err := rejectEmpty(cmd, "tenant"); err != nil {
			return err
		}
		m, err := a.openManager(ctx, accessRead)
		if err != nil {
			return err
		}
		var pruned workspace.Pruned
		stopProgress := a.progress("pruning")
		if *tenant == "" {
			pruned, err = backups.PruneAll(ctx, m)
		} else {
			pruned, err = backups.Prune(ctx, m, *tenant)
		}
		stopProgress()
		view := map[string]any{"backups": pruned.Backups, "packs": pruned.Packs}
		text := fmt.Sprintf("Deleted %d backups and %d packs.", pruned.Backups, pruned.Packs)
		if *tenant != "" && err == nil {
			view["bytes_left"], err = backups.StoredBytes(ctx, *tenant)
			text += fmt.Sprintf(" The tenant has %d bytes left.", view["bytes_left"])
		}
		// A prune goes on after a session that fails, so the counts are printed in any case.
		printErr := a.report(*asJSON, view, "%s", text)
		return cmp.Or(err, printErr)
	})
	return cmd
}
