package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace"
)

var errArchiveToTerminal = usageError("an archive is not for a terminal: redirect stdout")

func (a *app) cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp --tenant T [flags] (SESSION:PATH LOCAL | LOCAL SESSION:PATH)",
		Short: "Copy files between a session's sandbox and this machine",
		Long: `Copy a file or a folder between a session's sandbox and this machine. Only what differs is sent.

If the destination is an existing folder, the source goes inside it; end the source in /. to copy a folder's
contents instead. A destination of - writes a tar archive to stdout. Remote paths stay within the workspace.
Start a local path with ./ if it has a colon. With --session, write the remote side as :PATH.`,
		Example: `  sandbind cp --provider local --tenant acme data.csv chat-42:
  sandbind cp --tenant acme --include '*.png' chat-42:charts/. ./charts`,
		Args: cobra.ExactArgs(2),
	}
	var key binding.Key
	var opts workspace.Options
	flags := cmd.Flags()
	flags.StringVar(&key.Tenant, "tenant", "", "the session's tenant (required)")
	flags.StringVar(&key.Session, "session", "", "the session, if its name has a colon or starts like a path")
	flags.StringArrayVar(&opts.Include, "include", nil, "copy only what matches this pattern; may be repeated")
	flags.StringArrayVar(&opts.Exclude, "exclude", nil, "leave out what matches this pattern; may be repeated")
	flags.Int64Var(&opts.Limits.Bytes, "max-bytes", 0, "the most bytes to copy (default 16 GiB)")
	flags.IntVar(&opts.Limits.Entries, "max-entries", 0, "the most files, folders and links to copy (default 500000)")
	creation := creationFlags(cmd)
	_ = cmd.MarkFlagRequired("tenant")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		from := parsePlace(args[0])
		to := parsePlace(args[1])
		if from.remote == to.remote {
			return usageError("exactly one side must be SESSION:PATH")
		}
		named := cmp.Or(from.session, to.session)
		key.Session = cmp.Or(key.Session, named)
		if named != "" && named != key.Session {
			return usageError("--session and SESSION:PATH name different sessions")
		}
		if err := key.Validate(); err != nil {
			return usageError("%w", err)
		}
		opts.Progress = a.noteTransfer
		defer a.progress("copying")()
		var result workspace.Result
		var err error
		if from.remote {
			result, err = a.copyOut(cmd.Context(), key, from.path, expandHome(to.path), &opts)
		} else {
			result, err = a.copyIn(cmd.Context(), key, expandHome(from.path), to.path, &opts, *creation)
		}
		for _, name := range result.Skipped {
			a.warnf(
				"skipped %s: not a file, a folder or a link within the tree, or the provider's own",
				printable(name),
			)
		}
		return err
	}
	return cmd
}

// place is one side of a copy.
type place struct {
	remote        bool
	session, path string
}

func parsePlace(arg string) place {
	session, rest, remote := strings.Cut(arg, ":")
	if !remote || filepath.IsAbs(arg) || strings.HasPrefix(arg, ".") {
		return place{path: arg}
	}
	return place{remote: true, session: session, path: cmp.Or(rest, ".")}
}

// nameInFolder returns the name that a source takes in a destination that is a folder, or "" if its contents are meant.
func nameInFolder(source string) string {
	base := path.Base(filepath.ToSlash(source))
	if base == "." || base == ".." || base == "/" {
		return ""
	}
	return base
}

func (a *app) copyIn(
	ctx context.Context, key binding.Key, from, to string, opts *workspace.Options, c creation,
) (workspace.Result, error) {
	source, err := os.Stat(from)
	if err != nil {
		return workspace.Result{}, err
	}
	if a.defaultEnvironment() == "" && !c.unprepared {
		c.never = true // there is nowhere to make a sandbox, but the session may have one
	}
	lease, err := a.acquire(ctx, key, c)
	if err != nil {
		return workspace.Result{}, err
	}
	defer lease.Release()
	destination, err := lease.Stat(ctx, to)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return workspace.Result{}, err
	}
	isFileToNewFolder := !source.IsDir() && strings.HasSuffix(to, "/")
	if destination.Mode.IsDir() || isFileToNewFolder {
		to = path.Join(to, nameInFolder(from))
	}
	return workspace.Push(ctx, lease, from, to, opts)
}

func (a *app) copyOut(
	ctx context.Context, key binding.Key, from, to string, opts *workspace.Options,
) (workspace.Result, error) {
	if to == "-" && isTerminal(a.stdout) {
		return workspace.Result{}, errArchiveToTerminal
	}
	lease, err := a.acquire(ctx, key, existingOnly)
	if err != nil {
		return workspace.Result{}, err
	}
	defer lease.Release()
	if to == "-" {
		return workspace.PullArchive(ctx, lease, from, a.stdout, opts)
	}
	source, err := lease.Stat(ctx, from)
	if err != nil {
		return workspace.Result{}, err
	}
	isFileToNewFolder := !source.Mode.IsDir() && strings.HasSuffix(filepath.ToSlash(to), "/")
	if isLocalFolder(to) || isFileToNewFolder {
		to = filepath.Join(to, nameInFolder(from))
	}
	return workspace.Pull(ctx, lease, from, to, opts)
}

func isLocalFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}
