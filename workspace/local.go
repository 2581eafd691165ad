package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/random"
)

// hostSeparators are characters that are ordinary in a sandbox's names, and not in this system's.
var hostSeparators = map[string]string{"windows": `\:`}[runtime.GOOS]

type fsSource struct{ fsys fs.FS }

func (s fsSource) survey(ctx context.Context, o Options) (*plan, error) {
	p := newPlan(o)
	return p, fs.WalkDir(s.fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err := errors.Join(err, ctx.Err()); err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		it := describe(name, info)
		if it.isLink() {
			if it.target, err = fs.ReadLink(s.fsys, name); err != nil {
				return err
			}
		} else if it.mode.Perm() == 0 { // a file system with no modes
			it.mode |= map[bool]fs.FileMode{false: 0o644, true: 0o755}[info.IsDir()]
		}
		if err = p.add(it); err == nil && entry.IsDir() && p.seen[name].excluded {
			return fs.SkipDir
		}
		return err
	})
}

func (s fsSource) checksums(ctx context.Context, names []string) (map[string]checksum, error) {
	sums, buf := map[string]checksum{}, make([]byte, bufferSize)
	for _, name := range names {
		if f, err := s.fsys.Open(name); err == nil {
			if sum, err := sumOf(f, buf); err == nil {
				sums[name] = sum
			}
			_ = f.Close()
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return sums, nil
}

func (s fsSource) read(_ context.Context, items []item, visit visitor) error {
	for _, it := range items {
		content := io.NopCloser(nil)
		if it.mode.IsRegular() {
			var err error
			if content, err = s.fsys.Open(it.origin); err != nil {
				return err
			}
		}
		if err := errors.Join(visit(it, content), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

// folder is a destination on this machine. All of it is reached through os.Root.
type folder struct{ root *os.Root }

func openFolder(dir string) (folder, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return folder{}, err
	}
	root, err := os.OpenRoot(dir)
	return folder{root}, err
}

func (f folder) existing(_ context.Context, items []item) (map[string]item, error) {
	found := map[string]item{".": {mode: fs.ModeDir}}
	for _, it := range items {
		if strings.ContainsAny(it.name, hostSeparators) || !filepath.IsLocal(it.name) {
			return nil, fmt.Errorf("%q cannot be a name on this system", it.name)
		}
		if !found[path.Dir(it.name)].mode.IsDir() {
			continue
		}
		info, err := f.root.Lstat(it.name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		there := describe(it.name, info)
		if there.isLink() {
			there.target, _ = f.root.Readlink(it.name) // unreadable is different
		}
		found[it.name] = there
	}
	return found, nil
}

func (f folder) checksums(ctx context.Context, names []string) (map[string]checksum, error) {
	return fsSource{f.root.FS()}.checksums(ctx, names)
}

// write fills a hidden folder, and then renames into place whatever is new or changed.
func (f folder) write(_ context.Context, existing map[string]item, feed func(visitor) error) error {
	stage := &staging{top: f.root, name: ".sandbind-" + random.Hex(8), buf: make([]byte, bufferSize)}
	if err := f.root.Mkdir(stage.name, 0o700); err != nil {
		return err
	}
	defer stage.remove()
	if err := feed(stage.store); err != nil {
		return err
	}
	stage.leave()
	for _, it := range stage.stored {
		if there := existing[it.name]; there.mode.IsDir() && there.mode&0o700 != 0o700 {
			if err := f.root.Chmod(it.name, there.mode.Perm()|0o700); err != nil {
				return err
			}
		}
		// What is inside a new folder goes with it.
		if existing[path.Dir(it.name)].mode.IsDir() && !existing[it.name].mode.IsDir() {
			if err := f.root.Rename(path.Join(stage.name, it.name), it.name); err != nil {
				return err
			}
		}
	}
	for _, it := range slices.Backward(stage.stored) {
		if it.mode.IsDir() {
			if err := f.root.Chmod(it.name, it.mode.Perm()); err != nil {
				return err
			}
		}
	}
	return nil
}

type staging struct {
	top    *os.Root
	name   string
	stored []item
	buf    []byte
	// The folder last written to stays open, which saves walking to it for each file.
	dir     *os.Root
	dirName string
}

func (s *staging) store(it item, content io.Reader) (err error) {
	if parent := path.Dir(it.name); s.dir == nil || parent != s.dirName {
		s.leave()
		if s.dir, err = s.top.OpenRoot(path.Join(s.name, parent)); err != nil {
			return err
		}
		s.dirName = parent
	}
	s.stored = append(s.stored, it)
	base := path.Base(it.name)
	switch {
	case it.mode.IsDir():
		return s.dir.Mkdir(base, 0o700)
	case it.isLink():
		return s.dir.Symlink(it.target, base)
	}
	file, err := s.dir.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, s.buf)
	return errors.Join(err, file.Chmod(it.mode.Perm()), file.Close(), s.dir.Chtimes(base, it.modTime, it.modTime))
}

func (s *staging) leave() {
	if s.dir != nil {
		_ = s.dir.Close()
		s.dir = nil
	}
}

func (s *staging) remove() {
	s.leave()
	_ = hostfs.RemoveAll(s.top, s.name) // what stays has a temporary name
}
