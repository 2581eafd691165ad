package workspace

import (
	"context"
	"fmt"
	"io"
	"io/fs"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Result tells what a transfer did.
//
//	Files     int        // regular files that were sent
//	Bytes     int64      // in those files
//	Unchanged int        // regular files that did not need to be sent
//	Skipped   []string   // what is never copied
//	Omitted   []Omission // what Options.LeaveOut agreed to
//	Removed   int        // files, folders and links that Options.Mirror removed
//
// Skipped lists pipes, sockets and devices; on the way out, any link that leads out of the tree; and on the way in,
// what would land on a path that is the provider's own (see [providers.Reserved]).
type Result = tree.Result

// Push copies a local file to the path remote, or a local folder's contents into the folder remote.
// A file keeps its name if remote ends in a slash.
func Push(ctx context.Context, s providers.Sandbox, local, remote string, opts *Options) (Result, error) {
	return withCopier("push", opts, func(c tree.Copier) (Result, error) {
		return c.Push(ctx, local, opts.locate(s, remote))
	})
}

// PushFS copies all of fsys into the folder remote. Use [fs.Sub] for a part of it.
func PushFS(ctx context.Context, s providers.Sandbox, fsys fs.FS, remote string, opts *Options) (Result, error) {
	return withCopier("push", opts, func(c tree.Copier) (Result, error) {
		return c.PushFS(ctx, fsys, opts.locate(s, remote))
	})
}

// Pull copies a remote file to the path local, or a remote folder's contents into the folder local.
// A file keeps its name if local ends in a slash. If remote does not exist, the error is [fs.ErrNotExist].
func Pull(ctx context.Context, s providers.Sandbox, remote, local string, opts *Options) (Result, error) {
	return withCopier("pull", opts, func(c tree.Copier) (Result, error) {
		return c.Pull(ctx, opts.locate(s, remote), local)
	})
}

// PullArchive writes a remote file, or a remote folder's contents, to w as a tar archive. After an error,
// what was written must be thrown away.
func PullArchive(ctx context.Context, s providers.Sandbox, remote string, w io.Writer, opts *Options) (Result, error) {
	return withCopier("pull", opts, func(c tree.Copier) (Result, error) {
		return c.PullArchive(ctx, opts.locate(s, remote), w)
	})
}

// Copy copies the files under one sandbox's root to another's, and then checks every one by its checksum.
// Use it to restore from a retained sandbox, which Manager.Open gives a lease on.
func Copy(ctx context.Context, from, to providers.Sandbox, opts *Options) (Result, error) {
	return withCopier("copy", opts, func(c tree.Copier) (Result, error) {
		return c.Copy(ctx, opts.locate(from, "."), opts.locate(to, "."))
	})
}

// Transfer is [Copy] of everything with [Options.Mirror], in the form that Manager.Move takes. If anything
// cannot be copied whole it fails with [ErrIncomplete], so that the move keeps the old sandbox.
func Transfer(ctx context.Context, from, to providers.Sandbox) error {
	return TransferWith(Options{})(ctx, from, to)
}

// TransferWith is [Transfer] with options, of which Mirror is always set. The move deletes the old sandbox, and
// with it whatever they do not cover and whatever [Options.LeaveOut] agrees to. The workspace's .sandbind folder
// goes along, as it does in a backup.
func TransferWith(opts Options) lifecycle.Transfer {
	return func(ctx context.Context, from, to providers.Sandbox) error {
		_, err := withCopier("copy", &opts, func(c tree.Copier) (Result, error) {
			return Result{}, c.Move(ctx, opts.locate(from, "."), opts.locate(to, "."))
		})
		return err
	}
}

// withCopier checks the options and calls do. It names the operation in any error.
func withCopier(op string, opts *Options, do func(tree.Copier) (Result, error)) (Result, error) {
	c, err := opts.copier().WithDefaults()
	if err != nil {
		return Result{}, fmt.Errorf("workspace: %s: %w", op, err)
	}
	result, err := do(c)
	if err != nil {
		return Result{}, fmt.Errorf("workspace: %s: %w", op, err)
	}
	return result, nil
}
