package workspace

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// hostFS is a folder on this machine. Unlike os.DirFS it takes names that are not UTF-8, and it is only
// given names that it has listed.
type hostFS string

func (dir hostFS) path(name string) string                { return filepath.Join(string(dir), name) }
func (dir hostFS) Open(name string) (fs.File, error)      { return os.Open(dir.path(name)) }
func (dir hostFS) ReadLink(name string) (string, error)   { return os.Readlink(dir.path(name)) }
func (dir hostFS) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(dir.path(name)) }

type fsSource struct{ fsys fs.FS }

func (s fsSource) survey(ctx context.Context, p *plan) (*plan, error) {
	err := fs.WalkDir(s.fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err := errors.Join(err, ctx.Err()); err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		it := describe(name, info)
		if it.isLink() {
			it.target, err = fs.ReadLink(s.fsys, name)
			if err != nil {
				return err
			}
		} else if it.mode.Perm() == 0 { // a file system with no modes
			it.mode |= map[bool]fs.FileMode{false: 0o644, true: 0o755}[info.IsDir()]
		}
		if err = p.add(it); err == nil && entry.IsDir() && !p.enters(it) {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, p.finish()
}

func (s fsSource) checksums(ctx context.Context, files tree) (map[string]checksum, error) {
	return sumEach(ctx, files, func(name string) (io.ReadCloser, error) { return s.fsys.Open(name) })
}

func (s fsSource) read(_ context.Context, items tree, visit visitor) (_ []Omission, err error) {
	for _, it := range items {
		content := io.NopCloser(nil)
		if it.hasContent() {
			if content, err = s.fsys.Open(it.name); err != nil {
				return nil, err
			}
		}
		if err := errors.Join(visit(it, content), content.Close()); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
