package local

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

const opRemove = "remove"

// onFile runs do on a path inside the workspace, which no symbolic link can lead it out of. It follows a link at
// the end of the path for every call but RemoveAll.
func (s *sandbox) onFile(ctx context.Context, op, name string, do func(root *os.Root, rel string) error) (err error) {
	defer providerkit.Describe(ctx, &err, "local: "+op, s.id)
	abs, err := providerkit.Resolve(s.workdir, name)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(s.hostDir)
	if err == nil {
		defer root.Close()
	}
	if err := cmp.Or(s.checkRunning(ctx), hostFailure(err)); err != nil {
		return err
	}
	removing := op == opRemove
	abs, err = hostfs.Resolve(root, s.workdir, abs, !removing)
	if err != nil {
		return classify(err)
	}
	rel, inside := providerkit.Below(s.workdir, abs)
	if !inside || (removing && rel == ".") {
		return providerkit.Invalid("%q is outside the workspace", name)
	}
	err = do(root, rel)
	if err == nil {
		return nil
	}
	if stopped := s.checkRunning(context.WithoutCancel(ctx)); stopped != nil {
		return stopped
	}
	return classify(err)
}

// badPathErrnos are the failures that the caller's path is to blame for.
var badPathErrnos = []syscall.Errno{
	syscall.ENOTDIR, syscall.EISDIR, syscall.EEXIST, syscall.ELOOP, syscall.ENAMETOOLONG,
}

// classify gives a failed file operation its kind.
func classify(err error) error {
	failure, ok := errors.AsType[*fs.PathError](err)
	if linkErr, isLinkErr := errors.AsType[*os.LinkError](err); isLinkErr {
		failure = &fs.PathError{Op: linkErr.Op, Path: linkErr.New, Err: linkErr.Err}
		ok = true
	}
	switch {
	case providerkit.FromStream(err):
		return err
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return &providers.Error{Kind: providers.ErrCapacity, Err: errors.New("the disk is full")}
	case !ok:
		return err
	}
	for _, kind := range []error{fs.ErrNotExist, fs.ErrPermission} {
		if errors.Is(err, kind) {
			return providerkit.Refuse(kind, "%q", failure.Path)
		}
	}
	// os.Root has no exported error for a path that escapes, and it alone comes with no errno.
	errno, _ := errors.AsType[syscall.Errno](failure.Err)
	if errno == 0 || slices.Contains(badPathErrnos, errno) {
		return providerkit.Invalid("%q: %w", failure.Path, failure.Err)
	}
	return err
}

func (s *sandbox) Open(ctx context.Context, name string) (file io.ReadCloser, err error) {
	err = s.onFile(ctx, "open", name, func(root *os.Root, rel string) error {
		f, err := hostfs.OpenRegular(root, rel)
		if err == nil {
			file = providerkit.Download(ctx, f)
		}
		return err
	})
	return file, err
}

func (s *sandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	return s.onFile(ctx, "write", name, func(root *os.Root, rel string) error {
		if info, err := root.Lstat(rel); err == nil && !info.Mode().IsRegular() {
			return &fs.PathError{Op: "write", Path: name, Err: hostfs.ErrNotRegular}
		}
		return hostfs.WriteAtomic(root, rel, mode, hostfs.From(providerkit.Input(ctx, r)))
	})
}

func (s *sandbox) Stat(ctx context.Context, name string) (described providers.FileInfo, err error) {
	err = s.onFile(ctx, "stat", name, func(root *os.Root, rel string) error {
		info, err := root.Stat(rel)
		if err == nil {
			described = describe(info)
			described.Name = path.Base(path.Join(s.workdir, name)) // and not that of a link's target
		}
		return err
	})
	return described, err
}

func (s *sandbox) ReadDir(ctx context.Context, name string) (described []providers.FileInfo, err error) {
	err = s.onFile(ctx, "read directory", name, func(root *os.Root, rel string) error {
		infos, err := hostfs.ReadDir(root, rel)
		for _, info := range infos {
			described = append(described, describe(info))
		}
		return err
	})
	providerkit.SortByName(described)
	return described, err
}

func (s *sandbox) MkdirAll(ctx context.Context, name string) error {
	return s.onFile(ctx, "make directory", name, func(root *os.Root, rel string) error {
		return root.MkdirAll(rel, 0o755)
	})
}

func (s *sandbox) RemoveAll(ctx context.Context, name string) error {
	if _, err := providerkit.ResolveRemovable(s.workdir, name); err != nil {
		return err
	}
	return s.onFile(ctx, opRemove, name, hostfs.RemoveAll)
}

func describe(info fs.FileInfo) providers.FileInfo {
	return providers.FileInfo{
		Name:    providerkit.Name(info.Name()),
		Size:    info.Size(),
		Mode:    info.Mode() & (fs.ModeType | fs.ModePerm),
		ModTime: info.ModTime(),
	}
}
