package tree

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

// abandonedAfter is the age at which a staging folder that a killed transfer left is removed. tree.sh uses the same.
const abandonedAfter = 24 * time.Hour

// newStagingName returns a name for the hidden folder in which a transfer arrives.
func newStagingName() string { return ".sandbind-" + random.Hex(8) }

// hasHostSeparator reports whether a path has characters that are ordinary in a sandbox, and not on this system.
func hasHostSeparator(name string) bool {
	return runtime.GOOS == "windows" && strings.ContainsAny(name, `\:`)
}

func checkHostName(name string) error {
	if hasHostSeparator(name) || !filepath.IsLocal(name) {
		return fmt.Errorf("%q cannot be a name on this system", name)
	}
	return nil
}

// hostFolder is a destination on this machine. All that is written is reached through os.Root.
type hostFolder struct{ root *os.Root }

func openHostFolder(dir string) (hostFolder, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return hostFolder{}, err
	}
	root, err := os.OpenRoot(dir)
	return hostFolder{root}, err
}

func (hostFolder) adapt(p *Plan) { p.adaptForHost() }

func (f hostFolder) inventory(ctx context.Context, limits Limits) (*Plan, error) {
	p := newInventory(limits)
	return p, fsSource{hostFS(f.root.Name())}.scan(ctx, p)
}

func (f hostFolder) existing(_ context.Context, items Items) (Items, error) {
	var found Items
	for _, it := range items {
		if err := checkHostName(it.Name); err != nil {
			return nil, err
		}
		if !found.HasFolder(path.Dir(it.Name)) {
			continue
		}
		info, err := f.root.Lstat(it.Name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		there := itemFromFileInfo(it.Name, info)
		if there.IsSymlink() {
			there.Target, _ = f.root.Readlink(it.Name) // a link that cannot be read counts as different
		}
		found = append(found, there)
	}
	return found, nil
}

func (f hostFolder) Checksums(ctx context.Context, files Items) (map[string]Checksum, error) {
	return checksumEach(ctx, files, func(name string) (io.ReadCloser, error) { return f.root.Open(name) })
}

// write fills a staging folder, and then renames into place whatever is new or changed.
func (f hostFolder) write(_ context.Context, d diff, feed func(Visitor) error) error {
	f.removeAbandoned()
	stage := &hostStage{top: f.root, name: newStagingName(), buf: make([]byte, BufferSize)}
	if err := f.root.Mkdir(stage.name, 0o700); err != nil {
		return err
	}
	defer stage.remove()
	if err := feed(stage.store); err != nil {
		return err
	}
	stage.closeDir()

	folders := slices.Concat(stage.stored, d.readOnlyParents).Filter(func(it Item) bool { return it.Mode.IsDir() })
	folders.Sort()
	if err := f.makeWritable(folders, d); err != nil {
		return err
	}
	for _, name := range d.removals {
		if err := hostfs.RemoveAll(f.root, name); err != nil {
			return err
		}
	}
	if err := stage.moveIntoPlace(d.existing); err != nil {
		return err
	}
	return f.setAttributes(folders, d)
}

// removeAbandoned removes old staging folders, as far as it can.
func (f hostFolder) removeAbandoned() {
	entries, _ := fs.ReadDir(f.root.FS(), ".")
	for _, entry := range entries {
		if hostfs.IsAbandoned(entry, abandonedAfter) {
			_ = hostfs.RemoveAll(f.root, entry.Name())
		}
	}
}

func (f hostFolder) makeWritable(folders Items, d diff) error {
	for _, it := range folders {
		there := d.existing.Find(it.Name)
		if there == nil || !there.Mode.IsDir() || there.ownerHasFullAccess() {
			continue
		}
		if err := f.root.Chmod(it.Name, there.Mode.Perm()|0o700); err != nil {
			return err
		}
	}
	return nil
}

// setAttributes sets the folders' modes and times. Inner ones go first, since a mode may bar the way to them.
func (f hostFolder) setAttributes(folders Items, d diff) error {
	for _, it := range slices.Backward(folders) {
		if d.mirror || !d.existing.HasFolder(it.Name) {
			_ = f.root.Chtimes(it.Name, it.ModTime, it.ModTime) // this fails for another user's folder
		}
		if err := f.root.Chmod(it.Name, it.Mode.Perm()); err != nil {
			return err
		}
	}
	return nil
}
