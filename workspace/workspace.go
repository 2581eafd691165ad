// Package workspace moves files in and out of a sandbox, and brings a lost workspace back from a backup.
//
// It works on any [providers.Sandbox]. On a lifecycle.Lease a transfer is work in flight, so teardown waits
// for it. Trees travel as one tar stream, only what differs is sent, nothing is deleted, and no file gets its
// name until the whole transfer has arrived. The sandbox needs /bin/sh and GNU tar, findutils and coreutils.
//
// Code in the sandbox is not trusted: nothing that comes out can be written outside the destination.
package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbind/sandbind/providers"
)

var (
	// ErrLimit means that a transfer is over one of its [Limits].
	ErrLimit = errors.New("over a limit")
	// ErrOutside means that a path, once its links are followed, is not under [Options.Root].
	ErrOutside = errors.New("outside the root")
	// ErrDamaged means that what arrived is cut short, altered, or not what was asked for.
	ErrDamaged = errors.New("damaged")
)

// Options adjusts a transfer. A nil *Options is the zero value.
type Options struct {
	// Root is the folder in the sandbox that remote paths are relative to, and must stay under.
	// The default is the sandbox's Workdir.
	Root string
	// Include, if not empty, takes only what matches, and Exclude leaves out what matches. A pattern is
	// matched against paths within the tree, and "**" spans folders. One with no slash matches a name at
	// any depth. A folder that matches stands for all that it holds.
	Include, Exclude []string
	Limits           Limits
	// Progress is called as the contents of files are sent, from one goroutine at a time.
	Progress func(Progress)
}

// Limits bound one transfer. They are checked before any content is sent, and again as it arrives.
// A zero field takes its default.
type Limits struct {
	Bytes   int64 // in all files together; 16 GiB by default
	Entries int   // files, folders and links; 500,000 by default
	Depth   int   // elements in a path; 128 by default
}

// Progress tells how far a transfer has come.
type Progress struct {
	Path              string // the file being sent
	Bytes, TotalBytes int64
}

// Result tells what a transfer did.
type Result struct {
	// Files and Bytes count the regular files that were sent, and Unchanged those that did not need to be.
	Files     int
	Bytes     int64
	Unchanged int
	// Skipped lists pipes, sockets and devices, on the way out any link that leads out of the tree, and on the
	// way in what would land on a path that is the provider's own; see [providers.Reserved].
	Skipped []string
}

func (o *Options) complete() (Options, error) {
	c := *cmp.Or(o, &Options{})
	if c.Limits.Bytes < 0 || c.Limits.Entries < 0 || c.Limits.Depth < 0 {
		return c, errors.New("a limit is negative")
	}
	c.Limits = Limits{cmp.Or(c.Limits.Bytes, 16<<30), cmp.Or(c.Limits.Entries, 500_000), cmp.Or(c.Limits.Depth, 128)}
	for _, patterns := range [][]string{c.Include, c.Exclude} {
		for _, pattern := range patterns {
			if pattern == "" || !doublestar.ValidatePattern(pattern) {
				return c, fmt.Errorf("%w: %q", path.ErrBadPattern, pattern)
			}
		}
	}
	return c, nil
}

// perform checks the options, and names the operation in any error.
func perform(op string, opts *Options, do func(Options) (Result, error)) (Result, error) {
	o, err := opts.complete()
	var result Result
	if err == nil {
		result, err = do(o)
	}
	if err != nil {
		return Result{}, fmt.Errorf("workspace: %s: %w", op, err)
	}
	return result, nil
}

// Push copies a local file to the path remote, or a local folder's contents into the folder remote.
// A file keeps its name if remote ends in a slash.
func Push(ctx context.Context, s providers.Sandbox, local, remote string, opts *Options) (Result, error) {
	return perform("push", opts, func(o Options) (Result, error) {
		real, err := filepath.EvalSymlinks(local)
		if err != nil {
			return Result{}, err
		}
		info, err := os.Stat(real)
		if err != nil {
			return Result{}, err
		}
		if info.IsDir() {
			return pushTree(ctx, s, os.DirFS(real), remote, o)
		}
		if !info.Mode().IsRegular() {
			return Result{}, fmt.Errorf("%q is neither a file nor a folder", local)
		}
		if strings.HasSuffix(remote, "/") {
			remote += filepath.Base(local)
		}
		file := describe(path.Base(remote), info)
		file.origin = filepath.Base(real)
		plan := newPlan(Options{Limits: o.Limits})
		if err := plan.add(file); err != nil {
			return Result{}, err
		}
		return synchronise(ctx, plan, fsSource{os.DirFS(filepath.Dir(real))}, newRemote(s, o, path.Dir(remote)), o)
	})
}

// PushFS copies all of fsys into the folder remote. Use [fs.Sub] for a part of it.
func PushFS(ctx context.Context, s providers.Sandbox, fsys fs.FS, remote string, opts *Options) (Result, error) {
	return perform("push", opts, func(o Options) (Result, error) { return pushTree(ctx, s, fsys, remote, o) })
}

func pushTree(ctx context.Context, s providers.Sandbox, fsys fs.FS, remote string, o Options) (Result, error) {
	src := fsSource{fsys}
	plan, err := src.survey(ctx, o)
	if err != nil {
		return Result{}, err
	}
	return synchronise(ctx, plan, src, newRemote(s, o, remote), o)
}

// Pull copies a remote file to the path local, or a remote folder's contents into the folder local.
// A file keeps its name if local ends in a slash. If remote does not exist, the error is [fs.ErrNotExist].
func Pull(ctx context.Context, s providers.Sandbox, remote, local string, opts *Options) (Result, error) {
	return perform("pull", opts, func(o Options) (Result, error) {
		src := newRemote(s, o, remote)
		plan, single, err := src.survey(ctx, o)
		if err != nil {
			return Result{}, err
		}
		if single && strings.HasSuffix(filepath.ToSlash(local), "/") {
			plan.items[0].name = path.Base(remote)
		} else if single {
			local, plan.items[0].name = filepath.Dir(local), filepath.Base(local)
		}
		plan.dropEscapingLinks()
		dst, err := openFolder(local)
		if err != nil {
			return Result{}, err
		}
		defer dst.root.Close()
		return synchronise(ctx, plan, src, dst, o)
	})
}

// PullArchive writes a remote file, or a remote folder's contents, to w as a tar archive. After an error,
// what was written must be thrown away.
func PullArchive(ctx context.Context, s providers.Sandbox, remote string, w io.Writer, opts *Options) (Result, error) {
	return perform("pull", opts, func(o Options) (Result, error) {
		src := newRemote(s, o, remote)
		plan, _, err := src.survey(ctx, o)
		if err != nil {
			return Result{}, err
		}
		plan.dropEscapingLinks()
		return synchronise(ctx, plan, src, archive{w}, o)
	})
}

// Copy copies the files under one sandbox's root to another's, and then checks every one by its checksum.
// Use it to restore from a retained sandbox, which Manager.Open gives a lease on.
func Copy(ctx context.Context, from, to providers.Sandbox, opts *Options) (Result, error) {
	return perform("copy", opts, func(o Options) (Result, error) {
		src, dst := newRemote(from, o, "."), newRemote(to, o, ".")
		plan, _, err := src.survey(ctx, o)
		if err != nil {
			return Result{}, err
		}
		result, err := synchronise(ctx, plan, src, dst, o)
		if err != nil {
			return Result{}, err
		}
		// The source is read afresh, in case something in it was still writing.
		if plan, _, err = src.survey(ctx, o); err != nil {
			return Result{}, err
		}
		plan.skip(dst.reserved(dst.dir))
		differing, _, err := compare(ctx, plan.items, src, dst)
		if err == nil && len(differing) > 0 {
			err = fmt.Errorf("%w: %q differs after the copy", ErrDamaged, differing[len(differing)-1].name)
		}
		return result, err
	})
}

// Transfer is [Copy] of everything, in the form that Manager.Move takes.
func Transfer(ctx context.Context, from, to providers.Sandbox) error {
	_, err := Copy(ctx, from, to, nil)
	return err
}
