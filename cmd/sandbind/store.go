package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/storecopy"
)

func (a *app) storeCommand() *cobra.Command {
	cmd := group("store", "Copy, export, import, back up and check a store")
	cmd.AddCommand(a.storeCopyCommand(), a.storeExportCommand(), a.storeImportCommand(), a.storeBackupCommand(), a.storeCheckCommand())
	return cmd
}

// group returns a command that only holds others, and refuses a name that is not among them.
func group(name, short string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}

// transferFlags adds the flags of copy and import, and returns their options and a printer for the report.
func (a *app) transferFlags(cmd *cobra.Command) (*storecopy.Options, func(storecopy.Report, error) error) {
	opts, asJSON := &storecopy.Options{}, jsonFlag(cmd)
	cmd.Flags().BoolVar(&opts.Overwrite, "overwrite", false, "replace a destination of the same deployment that differs")
	return opts, func(r storecopy.Report, err error) error {
		if errors.Is(err, storecopy.ErrDiverged) {
			return fmt.Errorf("%w; if the source is the newer, use --overwrite", err)
		}
		if err != nil {
			return err
		}
		return a.report(*asJSON, map[string]int{"records": r.Records, "settings": r.Settings},
			"Copied and verified %d records and %d settings.", r.Records, r.Settings)
	}
}

func (a *app) storeCopyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "copy [SOURCE] DESTINATION",
		Short:   "Copy the store to another, and verify the copy",
		Long:    "Copy the store to another, and verify the copy. Stop every manager first. It is safe to repeat.",
		Example: `  sandbind store copy app.db "$DATABASE_URL"`,
		Args:    cobra.RangeArgs(1, 2),
	}
	opts, report := a.transferFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			a.storeFlag = args[0]
		}
		src, err := a.openStore(cmd.Context(), reading)
		if err != nil {
			return err
		}
		dst, err := a.openStoreAt(cmd.Context(), args[len(args)-1], creating)
		if err != nil {
			return err
		}
		return report(storecopy.Copy(cmd.Context(), dst, src, opts))
	}
	return cmd
}

func (a *app) storeExportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "export [FILE]",
		Short:   "Write the store as JSON Lines, to a new file or to stdout",
		Example: "  sandbind store export bindings.jsonl",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			store, err := a.openStore(cmd.Context(), reading)
			if err != nil {
				return err
			}
			export := func(w io.Writer) error {
				_, err := storecopy.Export(cmd.Context(), w, store)
				return err
			}
			if len(args) == 0 || args[0] == "-" {
				if isTerminal(a.stdout) {
					return usageError("an export is not for a terminal: name a file, or redirect stdout")
				}
				return export(a.stdout)
			}
			if _, err := os.Lstat(args[0]); err == nil {
				return fmt.Errorf("%s exists already", args[0])
			}
			dir, err := os.OpenRoot(filepath.Dir(args[0]))
			if err != nil {
				return err
			}
			defer dir.Close()
			return hostfs.WriteAtomic(dir, filepath.Base(args[0]), 0o600, export)
		},
	}
}

func (a *app) storeImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "import [FILE]",
		Short:   "Fill the store from an export, in a file or on stdin",
		Example: "  sandbind store import --store redis://localhost bindings.jsonl",
		Args:    cobra.MaximumNArgs(1),
	}
	opts, report := a.transferFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := a.rereadable(append(args, "-")[0])
		if err != nil {
			return err
		}
		if err := storecopy.Verify(file); err != nil { // before a store is made
			return err
		}
		store, err := a.openStore(cmd.Context(), creating)
		if err != nil {
			return err
		}
		return report(storecopy.Import(cmd.Context(), store, file, opts))
	}
	return cmd
}

// rereadable opens a file, or copies stdin or a pipe to a temporary one.
func (a *app) rereadable(name string) (*os.File, error) {
	input := a.stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		a.closers = append(a.closers, file.Close)
		if _, err := file.Seek(0, io.SeekStart); err == nil {
			return file, nil
		}
		input = file
	}
	temp, err := os.CreateTemp("", "sandbind-import-")
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() error { return errors.Join(temp.Close(), os.Remove(temp.Name())) })
	_, err = io.Copy(temp, input)
	return temp, err
}

func (a *app) storeBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "backup FILE",
		Short:   "Copy a SQLite store to a new file, while it is in use",
		Example: "  sandbind store backup --store app.db app-backup.db",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			store, err := a.openStore(cmd.Context(), reading)
			if err != nil {
				return err
			}
			sqlite, ok := store.(*sqlitestore.Store)
			if !ok || !storeurl.IsPath(args[0]) {
				return usageError("backup is from a SQLite store to a file: use the server's own tools, or 'store export'")
			}
			return sqlite.Backup(cmd.Context(), args[0])
		},
	}
}

// storeHealth is what 'store check --json' prints.
type storeHealth struct {
	Records   int      `json:"records"`
	Sandboxes int      `json:"sandboxes"`
	Problems  []string `json:"problems"`
	Warnings  []string `json:"warnings"`

	oldestDelete *binding.Entry
	sweep        sweepHealth
	environments []string
}

func checkStore(ctx context.Context, store storeurl.Store) (storeHealth, error) {
	health := storeHealth{Problems: []string{}, Warnings: []string{}}
	findings, err := store.Check(ctx)
	if _, file := store.(*sqlitestore.Store); file {
		if health.Problems = append(health.Problems, findings...); err != nil {
			return health, err
		}
	} else if health.Warnings = append(health.Warnings, findings...); err != nil {
		health.Warnings = append(health.Warnings, "the server's settings cannot be read: "+err.Error())
	}
	for b, err := range store.List(ctx, binding.Query{}) {
		if _, unreadable := binding.Unreadable(err); unreadable {
			health.Problems = append(health.Problems, err.Error())
		} else if err != nil {
			return health, err
		}
		health.Records++
		health.Sandboxes += len(b.Entries)
		if err == nil {
			health.sweep.add(b)
		}
		for _, e := range b.Entries {
			if !slices.Contains(health.environments, e.Environment) {
				health.environments = append(health.environments, e.Environment)
			}
			if e.State == binding.Deleting && (health.oldestDelete == nil || e.ChangedAt.Before(health.oldestDelete.ChangedAt)) {
				health.oldestDelete = &e
			}
		}
	}
	return health, nil
}

func (a *app) storeCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Validate every record, and the file or the server's settings",
		Long:    "Validate every record, and the file or the server's settings. A problem makes the exit code 1; a warning does not.",
		Example: "  sandbind store check --store app.db",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := a.openStore(cmd.Context(), reading)
		if err != nil {
			return err
		}
		health, err := checkStore(cmd.Context(), store)
		if err != nil {
			return err
		}
		for kind, list := range map[string][]string{"problem": health.Problems, "warning": health.Warnings} {
			for _, text := range list {
				if !*asJSON {
					fmt.Fprintf(a.stdout, "%s: %s\n", kind, printable(text))
				}
			}
		}
		if len(health.Problems) > 0 {
			err = &exitError{code: exitFailure}
		}
		return cmp.Or(a.report(*asJSON, health, "%d records, %d sandboxes, %d problems.", health.Records, health.Sandboxes, len(health.Problems)), err)
	}
	return cmd
}
