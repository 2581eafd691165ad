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
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/random"
)

// hostSeparators are characters that are ordinary in a sandbox's names, and not in this system's.
var hostSeparators = map[string]string{"windows": `\:`}[runtime.GOOS]

// abandonedAfter is the age at which what a killed transfer left behind is removed. tree.sh has the same.
const abandonedAfter = 24 * time.Hour

// folder is a destination on this machine. All that is written is reached through os.Root.
type folder struct{ root *os.Root }

func openFolder(dir string) (folder, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return folder{}, err
	}
	root, err := os.OpenRoot(dir)
	return folder{root}, err
}

func (folder) fit(p *plan) { archive{}.fit(p) }

func checkHostName(name string) error {
	if strings.ContainsAny(name, hostSeparators) || !filepath.IsLocal(name) {
		return fmt.Errorf("%q cannot be a name on this system", name)
	}
	return nil
}

func (f folder) inventory(ctx context.Context, limits Limits) (*plan, error) {
	return fsSource{hostFS(f.root.Name())}.survey(ctx, newInventory(limits))
}

func (f folder) existing(_ context.Context, items tree) (found tree, err error) {
	for _, it := range items {
		if err := checkHostName(it.name); err != nil {
			return nil, err
		}
		if !found.hasFolder(path.Dir(it.name)) {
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
		found = append(found, there)
	}
	return found, nil
}

func (f folder) checksums(ctx context.Context, files tree) (map[string]checksum, error) {
	return sumEach(ctx, files, func(name string) (io.ReadCloser, error) { return f.root.Open(name) })
}

// write fills a hidden folder, and then renames into place whatever is new or changed.
func (f folder) write(_ context.Context, d difference, feed func(visitor) error) error {
	entries, _ := fs.ReadDir(f.root.FS(), ".") // tidying is no reason to fail
	for _, entry := range entries {
		if hostfs.IsAbandoned(entry, abandonedAfter) {
			_ = hostfs.RemoveAll(f.root, entry.Name())
		}
	}
	stage := &staging{top: f.root, name: ".sandbind-" + random.Hex(8), buf: make([]byte, bufferSize)}
	if err := f.root.Mkdir(stage.name, 0o700); err != nil {
		return err
	}
	defer stage.remove()
	if err := feed(stage.store); err != nil {
		return err
	}
	stage.leave()
	folders := slices.Concat(stage.stored, d.held)
	folders.sort()
	for _, it := range folders {
		if there := d.existing.find(it.name); there != nil && there.mode.IsDir() && there.mode&0o700 != 0o700 {
			if err := f.root.Chmod(it.name, there.mode.Perm()|0o700); err != nil {
				return err
			}
		}
	}
	for _, name := range d.removals {
		if err := hostfs.RemoveAll(f.root, name); err != nil {
			return err
		}
	}
	for _, it := range stage.stored {
		// What is inside a new folder goes with it.
		if d.existing.hasFolder(path.Dir(it.name)) && !d.existing.hasFolder(it.name) {
			if err := f.root.Rename(path.Join(stage.name, it.name), it.name); err != nil {
				return err
			}
		}
	}
	for _, it := range slices.Backward(folders) {
		if !it.mode.IsDir() {
			continue
		}
		if d.exact || !d.existing.hasFolder(it.name) {
			_ = f.root.Chtimes(it.name, it.modTime, it.modTime) // another user's folder keeps its own
		}
		if err := f.root.Chmod(it.name, it.mode.Perm()); err != nil {
			return err
		}
	}
	return nil
}

type staging struct {
	top    *os.Root
	name   string
	stored tree
	buf    []byte
	// The folder last written to stays open, which saves walking to it for each file.
	dir     *os.Root
	dirName string
}

func (s *staging) store(it item, content io.Reader) (err error) {
	if err := checkHostName(it.name); err != nil {
		return err
	}
	if parent := path.Dir(it.name); s.dir == nil || parent != s.dirName {
		s.leave()
		s.dir, err = s.top.OpenRoot(path.Join(s.name, parent))
		if err != nil {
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
	if it.sparse {
		err = errors.Join(file.Truncate(it.size), eachExtent(it, content, s.buf[:32<<10], func(offset int64, data []byte) error {
			_, err := file.WriteAt(data, offset)
			return err
		}))
	} else {
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, s.buf)
	}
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
