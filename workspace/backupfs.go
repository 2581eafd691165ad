package workspace

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// FS returns a checkpoint's files, which it reads from the storage for as long as ctx lasts. It needs no sandbox.
// It is safe for concurrent use, and is an [fs.ReadLinkFS] whose files are [io.Seeker]s, so net/http can serve it.
// Links are followed only within the tree. A name need not be UTF-8.
//
// The files are a stranger's: serve them as downloads, or from another origin than the application's.
func (b Backups) FS(ctx context.Context, key binding.Key, checkpoint string) (fsys fs.FS, err error) {
	err = b.inSession(ctx, "open", key, func(s *session, o Options) error {
		v, err := s.loadNamed(ctx, checkpoint, o.Limits)
		if err == nil {
			fsys = &backupFS{ctx, v}
		}
		return err
	})
	return fsys, err
}

type backupFS struct {
	ctx   context.Context
	saved saved
}

// maxLinks is as many as Linux follows in one path.
const maxLinks = 40

func (f *backupFS) resolve(op, name string, followLast bool) (item, error) {
	fail := func(err error) (item, error) { return item{}, &fs.PathError{Op: op, Path: name, Err: err} }
	if !fs.ValidPath(strings.ToValidUTF8(name, "?")) {
		return fail(fs.ErrInvalid)
	}
	top := item{name: ".", mode: fs.ModeDir | 0o755, modTime: f.saved.SavedAt}
	at := &top
	todo := strings.Split(name, "/")
	for links := 0; len(todo) > 0; {
		next := path.Join(at.name, todo[0])
		found := &top
		todo = todo[1:]
		if next != "." {
			found = f.saved.items.find(next)
		}
		switch {
		case found == nil || !at.mode.IsDir():
			return fail(fs.ErrNotExist)
		case !found.isLink() || len(todo) == 0 && !followLast:
			at = found
		case path.IsAbs(found.target):
			return fail(fs.ErrNotExist)
		case links == maxLinks:
			return fail(syscall.ELOOP)
		default:
			links = links + 1
			todo = append(strings.Split(found.target, "/"), todo...)
		}
	}
	return *at, nil
}

func (f *backupFS) Open(name string) (fs.File, error) {
	it, err := f.resolve("open", name, true)
	if err != nil {
		return nil, err
	}
	file := &backupFile{fsys: f, info: itemInfo{it, path.Base(name)}}
	if it.mode.IsDir() {
		file.unlisted = f.saved.items.inside(it.name)
	}
	return file, nil
}

func (f *backupFS) Lstat(name string) (fs.FileInfo, error) {
	it, err := f.resolve("lstat", name, false)
	if err != nil {
		return nil, err
	}
	return itemInfo{it, path.Base(name)}, nil
}

func (f *backupFS) ReadLink(name string) (string, error) {
	it, err := f.resolve("readlink", name, false)
	if err != nil || !it.isLink() {
		return "", cmp.Or[error](err, &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid})
	}
	return it.target, nil
}

type itemInfo struct {
	item
	base string
}

func (i itemInfo) Name() string       { return i.base }
func (i itemInfo) Size() int64        { return i.size }
func (i itemInfo) Mode() fs.FileMode  { return i.mode }
func (i itemInfo) ModTime() time.Time { return i.modTime }
func (i itemInfo) IsDir() bool        { return i.mode.IsDir() }
func (itemInfo) Sys() any             { return nil }

// backupFile is an open file or folder.
type backupFile struct {
	fsys     *backupFS
	info     itemInfo
	offset   int64
	content  io.ReadCloser // from offset on, once it is read
	unlisted tree
}

func (f *backupFile) failed(op string, err error) error {
	return &fs.PathError{Op: op, Path: f.info.name, Err: err}
}

func (f *backupFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *backupFile) Read(p []byte) (int, error) {
	if f.info.IsDir() {
		return 0, f.failed("read", errors.New("it is a folder"))
	}
	if f.content == nil {
		f.content = f.fsys.saved.openAt(f.fsys.ctx, f.info.item, f.offset)
	}
	n, err := f.content.Read(p)
	f.offset += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = f.failed("read", f.fsys.saved.describe(err))
	}
	return n, err
}

func (f *backupFile) Seek(offset int64, whence int) (int64, error) {
	from, known := map[int]int64{io.SeekStart: 0, io.SeekCurrent: f.offset, io.SeekEnd: f.info.size}[whence]
	offset += from
	if !known || offset < 0 {
		return 0, f.failed("seek", fs.ErrInvalid)
	}
	if offset == f.offset {
		return offset, nil
	}
	f.offset = offset
	return offset, f.Close()
}

func (f *backupFile) Close() error {
	content := f.content
	f.content = nil
	if content == nil {
		return nil
	}
	return content.Close()
}

func (f *backupFile) ReadDir(n int) (entries []fs.DirEntry, _ error) {
	if !f.info.IsDir() {
		return nil, f.failed("readdir", errors.New("it is not a folder"))
	}
	for len(f.unlisted) > 0 && (n <= 0 || len(entries) < n) {
		it := f.unlisted[0]
		entries = append(entries, fs.FileInfoToDirEntry(itemInfo{it, path.Base(it.name)}))
		f.unlisted = f.unlisted[1+len(f.unlisted.inside(it.name)):]
	}
	if n > 0 && len(entries) == 0 {
		return nil, io.EOF
	}
	return entries, nil
}
