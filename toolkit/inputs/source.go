package inputs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
)

// file is one of a source's.
type file struct {
	path string
	info fs.FileInfo
}

// open refuses what has taken the place of a file on disk since it was listed, since that may be a link.
func (f file) open(fsys fs.FS) (fs.File, error) {
	content, err := fsys.Open(f.path)
	if isOnDisk := os.SameFile(f.info, f.info); err != nil || !isOnDisk {
		return content, err
	}
	if opened, err := content.Stat(); err != nil || !os.SameFile(f.info, opened) {
		_ = content.Close()
		return nil, cmp.Or(err, fmt.Errorf("%q was replaced while the input was being read", f.path))
	}
	return content, nil
}

// maxSkipped is how many of an input's skipped files are named.
const maxSkipped = 10

// list reads no file, so it refuses a tree that is too large quickly.
func (u *update) list(ctx context.Context) (files []file, _ error) {
	var entries int
	var size int64
	err := fs.WalkDir(u.FS, ".", func(name string, entry fs.DirEntry, err error) error {
		entries++
		switch err := cmp.Or(err, ctx.Err()); {
		case name == "." && u.Version == "" && errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case name == ".":
			return nil
		case entries > wire.MaxInputEntries+1:
			return fmt.Errorf("%w of %d files and folders", ErrLimit, wire.MaxInputEntries)
		case !fs.ValidPath(name) || len(name) > maxPath || len(entry.Name()) > 255:
			return u.skip(name, entry, "its name is too long, or is not UTF-8")
		case entry.IsDir():
			return nil
		case !entry.Type().IsRegular(): // A link could lead to another tenant's files.
			return u.skip(name, entry, "it is a link or a special file")
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		size += info.Size()
		if size > maxBytes {
			return errTooLarge
		}
		files = append(files, file{path: name, info: info})
		return nil
	})
	return files, err
}

var errTooLarge = fmt.Errorf("%w of 1 GiB", ErrLimit)

func (u *update) skip(name string, entry fs.DirEntry, why string) error {
	if len(u.skipped) < maxSkipped {
		u.skipped = append(u.skipped, fmt.Errorf("%.200q in the input %s is left out: %s", name, u.Name, why))
	}
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// reader is one pass over a source's files.
type reader struct {
	fsys   fs.FS
	buffer []byte
	// total is how much it has read. A source may hold more than it lists.
	total int64
}

func newReader(fsys fs.FS) *reader { return &reader{fsys: fsys, buffer: make([]byte, 64<<10)} }

// copy writes a file to w, and returns its digest.
func (r *reader) copy(ctx context.Context, w io.Writer, f file) (string, error) {
	content, err := f.open(r.fsys)
	if err != nil {
		return "", err
	}
	defer content.Close()
	hash := sha256.New()
	limited := io.LimitReader(providerkit.Reader(ctx, content), maxBytes-r.total+1)
	n, err := io.CopyBuffer(io.MultiWriter(hash, w), limited, r.buffer)
	r.total += n
	if r.total > maxBytes {
		return "", errTooLarge
	}
	digest := fmt.Sprintf("%.12x", hash.Sum(nil))
	if f.info.Mode()&0o100 != 0 {
		digest = wire.Executable + digest
	}
	return digest, err
}
