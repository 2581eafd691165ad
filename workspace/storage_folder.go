package workspace

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

const (
	// abandonedAfter is the age at which what a killed Put left behind is removed.
	abandonedAfter = time.Hour
	// maxPutAttempts bounds how often a Put starts again because a Delete removed its folder.
	maxPutAttempts = 100
)

// Folder returns a [Storage] in a folder on this machine, which is made on first use and kept private.
// A listing removes what a killed Put left behind, once that is an hour old.
func Folder(dir string) Storage { return folderStorage(dir) }

type folderStorage string

func (f folderStorage) openRoot() (*os.Root, error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, err
	}
	return os.OpenRoot(string(f))
}

func (f folderStorage) Put(ctx context.Context, name string, r io.Reader) error {
	root, err := f.openRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	startedReading := false
	write := func(w io.Writer) error {
		startedReading = true
		return hostfs.From(providerkit.Reader(ctx, r))(w)
	}
	for range maxPutAttempts {
		err = hostfs.WriteAtomic(root, filepath.FromSlash(name), 0o600, write)
		// A Delete may remove the folder between its making and its use. MkdirAll says ErrExist if that happens
		// between its finding the name taken and its looking at what has it.
		lostFolder := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist)
		if startedReading || !lostFolder {
			break
		}
	}
	return err
}

func (f folderStorage) Open(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := os.OpenInRoot(string(f), name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f folderStorage) List(_ context.Context, prefix string) ([]string, error) {
	root, err := f.openRoot()
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var names []string
	err = fs.WalkDir(root.FS(), path.Clean(prefix), func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return tree.IgnoreMissing(err)
		}
		if hostfs.IsAbandoned(entry, abandonedAfter) {
			if err := root.Remove(name); err == nil {
				return nil
			}
		}
		if !entry.IsDir() && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

func (f folderStorage) Delete(_ context.Context, name string) error {
	root, err := f.openRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	if err := tree.IgnoreMissing(root.Remove(name)); err != nil {
		return err
	}
	removeEmptyParents(root, name) // an empty folder would still show that its session existed
	return nil
}

func removeEmptyParents(root *os.Root, name string) {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if err := root.Remove(dir); err != nil {
			return
		}
	}
}
