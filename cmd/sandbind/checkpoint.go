package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/internal/hostfs"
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
	view := checkpointView{b.ID, b.Label, b.SavedAt, string(b.Token), b.Incremental, b.Retained, b.Discarded, b.OmittedCount, nil}
	for _, omission := range b.Omitted() {
		view.Omitted = append(view.Omitted, omissionView{omission.Path, string(omission.Reason)})
	}
	return view
}

func (a *app) checkpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Save, list, compare, export and prune a session's checkpoints",
		Long: `Checkpoints are kept where the config file's [backups] says: see 'sandbind help config'.
A CHECKPOINT is named by its label or its ID.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.checkpointSaveCommand(), a.checkpointListCommand(), a.checkpointDiffCommand(), a.checkpointExportCommand(), a.checkpointPruneCommand())
	return cmd
}

// withBackups returns a command's RunE.
func (a *app) withBackups(run func(ctx context.Context, backups workspace.Backups, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		backups, err := a.backups()
		if err != nil {
			return err
		}
		return run(cmd.Context(), backups, args)
	}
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
		if cmd.Flags().Changed("label") && !backups.Incremental {
			return usageError("--label needs incremental = true in the config file's [backups]")
		}
		lease, err := a.acquire(ctx, *key, creation{never: true})
		if errors.Is(err, lifecycle.ErrLost) {
			return fmt.Errorf("%w: its next use replaces it", err)
		}
		if err != nil {
			return err
		}
		defer lease.Release()
		var saved workspace.Backup
		if cmd.Flags().Changed("label") {
			saved, err = backups.Checkpoint(ctx, lease, *label)
		} else {
			saved, err = backups.Save(ctx, lease)
		}
		if err != nil {
			return err
		}
		a.warnOfOmissions(saved.Omitted(), len(saved.Omitted()))
		if files, err := backups.FS(ctx, *key, saved.ID); err == nil {
			if top, err := fs.ReadDir(files, "."); err == nil && len(top) == 0 {
				fmt.Fprintln(a.stderr, "sandbind: the checkpoint is empty; if the workspace is not, check root, include and exclude in the config file")
			}
		}
		return a.report(*asJSON, viewCheckpoint(saved), "%s", saved.ID)
	})
	return cmd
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
		if err == nil && len(list) == 0 {
			fmt.Fprintf(a.stderr, "sandbind: %s has none of this session's\n", printable(a.config.Backups.Dir))
		}
		if err != nil {
			return err
		}
		t := a.newTable(*asJSON, "ID", "LABEL", "SAVED", "NOTE")
		for i, b := range list {
			var note string
			switch {
			case b.Discarded:
				note = "discarded by a destroy"
			case b.Label != "" && slices.ContainsFunc(list[:i], func(newer workspace.Backup) bool {
				return newer.Label == b.Label
			}):
				note = "a newer one has its label"
			case b.OmittedCount > 0:
				note = fmt.Sprintf("%d left out, or not whole", b.OmittedCount)
			case b.Retained:
				note = "of a sandbox that was set aside"
			case !b.Incremental:
				note = "a full backup"
			}
			t.row(viewCheckpoint(b), b.ID, b.Label, relative(b.SavedAt), note)
		}
		return t.flush()
	})
	return cmd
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
		t := a.newTable(*asJSON)
		for _, change := range changes {
			t.row(map[string]any{"path": change.Path, "kind": change.Kind, "folder": change.Mode.IsDir()}, change.Kind, change.Path)
		}
		return cmp.Or(err, t.flush())
	})
	return cmd
}

func (a *app) checkpointExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export --tenant T --session S CHECKPOINT FILE",
		Short:   "Write a checkpoint as a .tar.gz, with the tree under files/",
		Long:    "Write a checkpoint as a .tar.gz, with the tree under files/. A FILE of - is stdout. It needs no sandbox.",
		Example: "  sandbind checkpoint export --tenant acme --session chat-42 msg-1 work.tar.gz",
		Args:    cobra.ExactArgs(2),
	}
	key := keyFlags(cmd)
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, args []string) error {
		found, err := backups.Find(ctx, *key, args[0])
		if err != nil {
			return err
		}
		a.warnOfOmissions(found.Omitted(), len(found.Omitted()))
		export := func(w io.Writer) error { return backups.Export(ctx, *key, found.ID, w) }
		if args[1] == "-" && isTerminal(a.stdout) {
			return usageError("an archive is not for a terminal: redirect stdout")
		} else if args[1] == "-" {
			return export(a.stdout)
		}
		file := expandHome(args[1])
		if _, err := os.Lstat(file); err == nil {
			return fmt.Errorf("%s exists already", file)
		}
		root, err := os.OpenRoot(filepath.Dir(file))
		if err != nil {
			return err
		}
		defer root.Close()
		return hostfs.WriteAtomic(root, filepath.Base(file), 0o600, export)
	})
	return cmd
}

func (a *app) checkpointPruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune [--tenant T]",
		Short: "Delete the checkpoints that are past the config file's limits, and free their space",
		Long: `Delete the checkpoints that are past the config file's keep, keep_labelled and max_age_days, those of expired
sessions too. Their space is freed by another prune, two hours or more later.`,
		Example: "  sandbind checkpoint prune --tenant acme",
		Args:    noArgs,
	}
	tenant := cmd.Flags().String("tenant", "", "prune only this tenant's, and print its bytes")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, _ []string) error {
		if cmd.Flags().Changed("tenant") && *tenant == "" {
			return usageError("--tenant is empty")
		}
		m, err := a.openManager(ctx, reading)
		if err != nil {
			return err
		}
		var pruned workspace.Pruned
		if *tenant == "" {
			pruned, err = backups.PruneAll(ctx, m)
		} else {
			pruned, err = backups.Prune(ctx, m, *tenant)
		}
		view := map[string]any{"backups": pruned.Backups, "packs": pruned.Packs}
		text := fmt.Sprintf("Deleted %d backups and %d packs.", pruned.Backups, pruned.Packs)
		if *tenant != "" && err == nil {
			view["bytes_left"], err = backups.StoredBytes(ctx, *tenant)
			text += fmt.Sprintf(" The tenant has %d bytes left.", view["bytes_left"])
		}
		return cmp.Or(err, a.report(*asJSON, view, "%s", text))
	})
	return cmd
}
