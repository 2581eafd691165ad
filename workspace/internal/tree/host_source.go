package tree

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

// fsSource is a [Source] that reads an fs.FS.
type fsSource struct{ fsys fs.FS }

// scan fills and finishes p.
func (s fsSource) scan(ctx context.Context, p *Plan) error {
	err := fs.WalkDir(s.fsys, ".", func(name string, entry fs.DirEntry, walkErr error) error {
		if err := errors.Join(walkErr, ctx.Err()); err != nil {
			return err
		}
		if name == "." {
			return nil
		}
		it, err := s.item(name, entry)
		if err != nil {
			return err
		}
		if err := p.Add(it); err != nil {
			return err
		}
		if entry.IsDir() && !p.shouldEnter(it) {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.Finish()
}

// item describes an entry. In a file system that has no modes, it gets the usual one.
func (s fsSource) item(name string, entry fs.DirEntry) (Item, error) {
	info, err := entry.Info()
	if err != nil {
		return Item{}, err
	}
	it := itemFromFileInfo(name, info)
	hasNoMode := it.Mode.Perm() == 0
	switch {
	case it.IsSymlink():
		it.Target, err = fs.ReadLink(s.fsys, name)
	case hasNoMode && info.IsDir():
		it.Mode |= 0o755
	case hasNoMode:
		it.Mode |= 0o644
	}
	return it, err
}

func (s fsSource) Checksums(ctx context.Context, files Items) (map[string]Checksum, error) {
	return checksumEach(ctx, files, func(name string) (io.ReadCloser, error) { return s.fsys.Open(name) })
}

func (s fsSource) Read(_ context.Context, items Items, visit Visitor) ([]Omission, error) {
	for _, it := range items {
		if err := s.readOne(it, visit); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (s fsSource) readOne(it Item, visit Visitor) error {
	if !it.HasContent() {
		return visit(it, nil)
	}
	file, err := s.fsys.Open(it.Name)
	if err != nil {
		return err
	}
	err = visit(it, file)
	return errors.Join(err, file.Close())
}
