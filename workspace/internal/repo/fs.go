package repo

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// maxLinks is as many symbolic links as Linux follows in one path.
const maxLinks = 40

// FS returns a backup's files, which it reads from the storage for as long as ctx lasts.
func (r Repository) FS(ctx context.Context, key binding.Key, idOrLabel string) (fs.FS, error) {
	loaded, err := r.loadNamed(ctx, "open", key, idOrLabel)
	if err != nil {
		return nil, err
	}
	return &backupFS{ctx: ctx, backup: loaded}, nil
}

// Files is FS for the session's current backup, without the state folder.
func (r Repository) Files(ctx context.Context, m *lifecycle.Manager, key binding.Key) (fs.FS, error) {
	files := &backupFS{ctx: ctx}
	err := r.inSession(ctx, "open", key, func(s *session, c tree.Copier) error {
		status, err := statusIfOpen(ctx, m, key)
		if err != nil {
			return err
		}
		files.backup.plan = c.NewPlan()
		_, err = s.useLatest(ctx, s.currentToken(status), c.Limits, func(loaded loadedBackup) error {
			files.backup = loaded
			return nil
		})
		return ignore(err, ErrNoBackup)
	})
	if err != nil {
		return nil, err
	}
	state := tree.PathSet{tree.StateFolder: true, graftName: true}
	plan := files.backup.plan
	plan.Items = plan.Items.Filter(func(it tree.Item) bool { return !state.Covers(it.Name) })
	return files, nil
}

// backupFS is an [fs.ReadLinkFS].
type backupFS struct {
	ctx    context.Context
	backup loadedBackup
}

func (f *backupFS) Open(name string) (fs.File, error) {
	it, err := f.resolve(name, true)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	file := &backupFile{fsys: f, info: itemInfo{item: it, base: path.Base(name)}}
	if it.Mode.IsDir() {
		file.unlisted = f.backup.plan.Items.Inside(it.Name)
	}
	return file, nil
}

func (f *backupFS) Lstat(name string) (fs.FileInfo, error) {
	it, err := f.resolve(name, false)
	if err != nil {
		return nil, &fs.PathError{Op: "lstat", Path: name, Err: err}
	}
	return itemInfo{item: it, base: path.Base(name)}, nil
}

func (f *backupFS) ReadLink(name string) (string, error) {
	it, err := f.resolve(name, false)
	if err == nil && !it.IsSymlink() {
		err = fs.ErrInvalid
	}
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: err}
	}
	return it.Target, nil
}

// resolve returns the item at a path, following the links in it that stay within the tree. It follows a link at the
// end of the path only if followLast is set.
func (f *backupFS) resolve(name string, followLast bool) (tree.Item, error) {
	if !fs.ValidPath(strings.ToValidUTF8(name, "?")) { // a name need not be UTF-8
		return tree.Item{}, fs.ErrInvalid
	}
	current := f.lookup(".")
	remaining := strings.Split(name, "/")
	linksFollowed := 0
	for len(remaining) > 0 {
		next := f.lookup(path.Join(current.Name, remaining[0]))
		remaining = remaining[1:]
		follow := followLast || len(remaining) > 0
		switch {
		case next == nil || !current.Mode.IsDir():
			return tree.Item{}, fs.ErrNotExist
		case !next.IsSymlink() || !follow:
			current = next
		case path.IsAbs(next.Target):
			return tree.Item{}, fs.ErrNotExist
		case linksFollowed == maxLinks:
			return tree.Item{}, syscall.ELOOP
		default:
			linksFollowed++
			remaining = append(strings.Split(next.Target, "/"), remaining...)
		}
	}
	return *current, nil
}

// lookup returns the item with a name, or nil. The top of the tree is ".".
func (f *backupFS) lookup(name string) *tree.Item {
	if name == "." {
		return &tree.Item{Name: ".", Mode: fs.ModeDir | 0o755, ModTime: f.backup.SavedAt}
	}
	return f.backup.plan.Items.Find(name)
}

// itemInfo is an [fs.FileInfo].
type itemInfo struct {
	item tree.Item
	base string
}

func (i itemInfo) Name() string       { return i.base }
func (i itemInfo) Size() int64        { return i.item.Size }
func (i itemInfo) Mode() fs.FileMode  { return i.item.Mode }
func (i itemInfo) ModTime() time.Time { return i.item.ModTime }
func (i itemInfo) IsDir() bool        { return i.item.Mode.IsDir() }
func (itemInfo) Sys() any             { return nil }

// backupFile is an open file or folder.
type backupFile struct {
	fsys   *backupFS
	info   itemInfo
	offset int64
	// stream has a file's content from offset on. The first read after an open or a seek sets it.
	stream io.ReadCloser
	// unlisted is what ReadDir has yet to return of a folder, with all that those entries hold.
	unlisted tree.Items
}

func (f *backupFile) pathError(op string, err error) error {
	return &fs.PathError{Op: op, Path: f.info.item.Name, Err: err}
}

func (f *backupFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *backupFile) Read(p []byte) (int, error) {
	if f.info.IsDir() {
		return 0, f.pathError("read", errors.New("it is a folder"))
	}
	if f.stream == nil {
		f.stream = f.fsys.backup.reader.openAt(f.fsys.ctx, f.info.item, f.offset)
	}
	n, err := f.stream.Read(p)
	f.offset += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = f.pathError("read", f.fsys.backup.wrapError(err))
	}
	return n, err
}

func (f *backupFile) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.info.Size()
	default:
		return 0, f.pathError("seek", fs.ErrInvalid)
	}
	if offset < 0 {
		return 0, f.pathError("seek", fs.ErrInvalid)
	}
	if offset == f.offset {
		return offset, nil
	}
	f.offset = offset
	return offset, f.closeStream()
}

func (f *backupFile) Close() error { return f.closeStream() }

func (f *backupFile) closeStream() error {
	if f.stream == nil {
		return nil
	}
	err := f.stream.Close()
	f.stream = nil
	return err
}

func (f *backupFile) ReadDir(n int) ([]fs.DirEntry, error) {
	if !f.info.IsDir() {
		return nil, f.pathError("readdir", errors.New("it is not a folder"))
	}
	var entries []fs.DirEntry
	for len(f.unlisted) > 0 && (n <= 0 || len(entries) < n) {
		it := f.unlisted[0]
		entries = append(entries, fs.FileInfoToDirEntry(itemInfo{item: it, base: path.Base(it.Name)}))
		descendants := len(f.unlisted.Inside(it.Name))
		f.unlisted = f.unlisted[1+descendants:]
	}
	if n > 0 && len(entries) == 0 {
		return nil, io.EOF
	}
	return entries, nil
}
