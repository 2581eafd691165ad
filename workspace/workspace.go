// Package workspace moves files in and out of a sandbox, and keeps backups and checkpoints of them, from which
// a session is restored, rewound or forked.
//
// It works on any [providers.Sandbox]. On a lifecycle.Lease a transfer is work in flight, so teardown waits
// for it. Trees travel as one tar stream, only what differs is sent, and nothing changes until the whole
// transfer has arrived. The sandbox needs /bin/sh and GNU tar, findutils and coreutils, or to be the fake provider's.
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

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

var (
	// ErrLimit means that a transfer is over one of its [Limits].
	ErrLimit = errors.New("over a limit")
	// ErrOutside means that a path, once its links are followed, is not under [Options.Root].
	ErrOutside = errors.New("outside the root")
	// ErrDamaged means that what arrived is cut short, altered, or not what was asked for.
	ErrDamaged = packs.ErrDamaged
)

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
			return pushTree(ctx, s, hostFS(real), remote, o)
		}
		if !info.Mode().IsRegular() {
			return Result{}, fmt.Errorf("%q is neither a file nor a folder", local)
		}
		if strings.HasSuffix(remote, "/") {
			remote += filepath.Base(local)
		}
		p, err := planOfFile(describe(path.Base(remote), info), o.Limits)
		o.Mirror = false
		if err != nil {
			return Result{}, err
		}
		return synchronise(ctx, p, renamed{fsSource{hostFS(filepath.Dir(real))}, filepath.Base(real)}, inSandbox(s, o, path.Dir(remote)), o)
	})
}

// PushFS copies all of fsys into the folder remote. Use [fs.Sub] for a part of it.
func PushFS(ctx context.Context, s providers.Sandbox, fsys fs.FS, remote string, opts *Options) (Result, error) {
	return perform("push", opts, func(o Options) (Result, error) { return pushTree(ctx, s, fsys, remote, o) })
}

func pushTree(ctx context.Context, s providers.Sandbox, fsys fs.FS, remote string, o Options) (Result, error) {
	src := fsSource{fsys}
	p, err := src.survey(ctx, newPlan(o))
	if err != nil {
		return Result{}, err
	}
	return synchronise(ctx, p, src, inSandbox(s, o, remote), o)
}

// Pull copies a remote file to the path local, or a remote folder's contents into the folder local.
// A file keeps its name if local ends in a slash. If remote does not exist, the error is [fs.ErrNotExist].
func Pull(ctx context.Context, s providers.Sandbox, remote, local string, opts *Options) (Result, error) {
	return perform("pull", opts, func(o Options) (Result, error) {
		name := filepath.Base(local)
		dir := filepath.Dir(local)
		if strings.HasSuffix(filepath.ToSlash(local), "/") {
			name = path.Base(remote)
			dir = local
		}
		p, src, err := surveyPath(ctx, inSandbox(s, o, remote), name, o)
		if err != nil {
			return Result{}, err
		}
		if _, single := src.(renamed); single {
			local = dir
			o.Mirror = false
		}
		dst, err := openFolder(local)
		if err != nil {
			return Result{}, err
		}
		defer dst.root.Close()
		return synchronise(ctx, p, src, dst, o)
	})
}

// surveyPath plans the taking of a folder, or of a file, which gets the given name if that is not empty.
func surveyPath(ctx context.Context, src sandboxFolder, name string, o Options) (*plan, source, error) {
	p := newPlan(o)
	file, err := src.survey(ctx, p)
	if file == nil {
		return p, src, err
	}
	origin := file.name
	file.name = cmp.Or(name, origin)
	p, err = planOfFile(*file, o.Limits)
	return p, renamed{src, origin}, err
}

// PullArchive writes a remote file, or a remote folder's contents, to w as a tar archive. After an error,
// what was written must be thrown away.
func PullArchive(ctx context.Context, s providers.Sandbox, remote string, w io.Writer, opts *Options) (Result, error) {
	return perform("pull", opts, func(o Options) (Result, error) {
		p, src, err := surveyPath(ctx, inSandbox(s, o, remote), "", o)
		if err != nil {
			return Result{}, err
		}
		return synchronise(ctx, p, src, archive{w}, o)
	})
}
