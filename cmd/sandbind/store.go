package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/storecopy"
)

func (a *app) storeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "store", Short: "Copy, export, import, back up and check a store"}
	return group(cmd,
		a.storeCopyCommand(),
		a.storeExportCommand(),
		a.storeImportCommand(),
		a.storeBackupCommand(),
		a.storeCheckCommand(),
		a.forgetPoolsCommand(),
	)
}

// overwriteFlag adds --overwrite, and returns the options that it sets.
func overwriteFlag(cmd *cobra.Command) *storecopy.Options {
	opts := &storecopy.Options{}
	cmd.Flags().BoolVar(&opts.Overwrite, "overwrite", false,
		"replace a destination of the same deployment that differs")
	return opts
}

// reportCopy prints the result of a copy or an import, or returns its error.
func (a *app) reportCopy(asJSON bool, r storecopy.Report, err error) error {
	if errors.Is(err, storecopy.ErrDiverged) {
		return fmt.Errorf("%w; if the source is the newer, use --overwrite", err)
	}
	if err != nil {
		return err
	}
	view := map[string]int{"records": r.Records, "settings": r.Settings}
	return a.report(asJSON, view, "Copied and verified %d records and %d settings.", r.Records, r.Settings)
}

// fileArg returns a command's optional argument, which by default is "-" for stdin or stdout.
func fileArg(args []string) string {
	if len(args) == 0 {
		return "-"
	}
	return expandHome(args[0])
}

func (a *app) storeCopyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "copy [SOURCE] DESTINATION",
		Short:   "Copy the store to another, and verify the copy",
		Long:    "Copy the store to another, and verify the copy. Stop every manager first. It is safe to repeat.",
		Example: `  sandbind store copy app.db "$DATABASE_URL"`,
		Args:    cobra.RangeArgs(1, 2),
	}
	opts := overwriteFlag(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			a.storeFlag = args[0]
		}
		src, err := a.openStore(cmd.Context(), accessRead)
		if err != nil {
			return err
		}
		dst, err := a.openStoreAt(cmd.Context(), expandHome(args[len(args)-1]), accessCreate)
		if err != nil {
			return err
		}
		stopProgress := a.progress("copying")
		report, err := storecopy.Copy(cmd.Context(), dst, src, opts)
		stopProgress()
		return a.reportCopy(*asJSON, report, err)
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
			store, err := a.openStore(cmd.Context(), accessRead)
			if err != nil {
				return err
			}
			export := func(w io.Writer) error {
				_, err := storecopy.Export(cmd.Context(), w, store)
				return err
			}
			if name := fileArg(args); name != "-" {
				return writeNewFile(name, export)
			}
			if isTerminal(a.stdout) {
				return usageError("an export is not for a terminal: name a file, or redirect stdout")
			}
			return export(a.stdout)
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
	opts := overwriteFlag(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := a.openSeekable(fileArg(args))
		if err != nil {
			return err
		}
		if err := storecopy.Verify(file); err != nil { // before a store is made
			return err
		}
		store, err := a.openStore(cmd.Context(), accessCreate)
		if err != nil {
			return err
		}
		stopProgress := a.progress("importing")
		report, err := storecopy.Import(cmd.Context(), store, file, opts)
		stopProgress()
		return a.reportCopy(*asJSON, report, err)
	}
	return cmd
}

// openSeekable opens a file, or copies stdin or a pipe to a temporary one.
func (a *app) openSeekable(name string) (*os.File, error) {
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
			store, err := a.openStore(cmd.Context(), accessRead)
			if err != nil {
				return err
			}
			sqlite, ok := store.(*sqlitestore.Store)
			if !ok || !storeurl.IsPath(args[0]) {
				return usageError(
					"backup is from a SQLite store to a file: use the server's own tools, or 'store export'",
				)
			}
			defer a.progress("copying")()
			return sqlite.Backup(cmd.Context(), expandHome(args[0]))
		},
	}
}
