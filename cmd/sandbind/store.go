package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/storecopy"
)

func (a *app) storeCommand() *cobra.Command {
	cmd := group("store", "Copy, export, import, back up and check a store")
	cmd.AddCommand(a.storeCopyCommand(), a.storeExportCommand(), a.storeImportCommand(), a.storeBackupCommand(), a.storeCheckCommand(), a.forgetPoolsCommand())
	return cmd
}

// group returns a command that only holds others, and refuses a name that is not among them.
func group(name, short string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}

// transferFlags adds the flags of copy and import, and returns their options and a printer for the report.
func (a *app) transferFlags(cmd *cobra.Command) (*storecopy.Options, func(storecopy.Report, error) error) {
	opts := &storecopy.Options{}
	asJSON := jsonFlag(cmd)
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
		dst, err := a.openStoreAt(cmd.Context(), expandHome(args[len(args)-1]), creating)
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
			name := expandHome(args[0])
			if _, err := os.Lstat(name); err == nil {
				return fmt.Errorf("%s exists already", name)
			}
			dir, err := os.OpenRoot(filepath.Dir(name))
			if err != nil {
				return err
			}
			defer dir.Close()
			return hostfs.WriteAtomic(dir, filepath.Base(name), 0o600, export)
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
		file, err := a.rereadable(expandHome(append(args, "-")[0]))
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
			return sqlite.Backup(cmd.Context(), expandHome(args[0]))
		},
	}
}
