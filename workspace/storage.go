package workspace

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/providerkit"
)

// Storage keeps backups. Names are slash-separated, and otherwise hold only a-z, 0-9, '-' and '.'.
// It is safe for concurrent use, and every call sees the writes that have returned. It will not gain methods.
type Storage interface {
	// Put stores all of r durably, or if r fails, nothing.
	Put(ctx context.Context, name string, r io.Reader) error
	// Open streams what Put stored.
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// List returns the whole names, in any order, that start with a prefix which ends in a slash.
	// Only [Backups.PruneAll] gives the empty prefix, for every name.
	List(ctx context.Context, prefix string) ([]string, error)
	// Delete succeeds if there is no such name.
	Delete(ctx context.Context, name string) error
}

// Folder returns a [Storage] in a folder on this machine, which is made on first use and kept private.
// A listing removes what a killed Put left behind, once that is an hour old.
func Folder(dir string) Storage { return folderStorage(dir) }

type folderStorage string

func (f folderStorage) inRoot(do func(*os.Root) error) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(string(f))
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root)
}

func (f folderStorage) Put(ctx context.Context, name string, r io.Reader) error {
	return f.inRoot(func(root *os.Root) error {
		began := false
		write := func(w io.Writer) error {
			began = true
			return hostfs.From(providerkit.Reader(ctx, r))(w)
		}
		// A Delete may remove the folder between its making and its use.
		for tries := 1; ; tries++ {
			err := hostfs.WriteAtomic(root, filepath.FromSlash(name), 0o600, write)
			if began || !errors.Is(err, fs.ErrNotExist) || tries == 100 {
				return err
			}
		}
	})
}

func (f folderStorage) Open(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := os.OpenInRoot(string(f), name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f folderStorage) List(_ context.Context, prefix string) (names []string, err error) {
	err = f.inRoot(func(root *os.Root) error {
		return fs.WalkDir(root.FS(), path.Clean(prefix), func(name string, entry fs.DirEntry, err error) error {
			if err == nil && hostfs.IsAbandoned(entry, time.Hour) && root.Remove(name) == nil {
				return nil
			}
			if err == nil && !entry.IsDir() && strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
			return ignoreMissing(err)
		})
	})
	return names, err
}

func (f folderStorage) Delete(_ context.Context, name string) error {
	return f.inRoot(func(root *os.Root) error {
		if err := root.Remove(name); ignoreMissing(err) != nil {
			return err
		}
		removeEmptyParents(root, name) // an empty folder would still tell that its session existed
		return nil
	})
}

func removeEmptyParents(root *os.Root, name string) {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if root.Remove(dir) != nil {
			return
		}
	}
}

// Memory returns an empty [Storage] in memory, for tests. It works under testing/synctest.
func Memory() Storage { return &memoryStorage{objects: map[string][]byte{}} }

type memoryStorage struct {
	mu      sync.Mutex
	objects map[string][]byte
}

func (m *memoryStorage) Put(ctx context.Context, name string, r io.Reader) error {
	data, err := io.ReadAll(providerkit.Reader(ctx, r))
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.objects[name] = data
	}
	return err
}

func (m *memoryStorage) Open(_ context.Context, name string) (io.ReadCloser, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data, ok := m.objects[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func (m *memoryStorage) List(_ context.Context, prefix string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.objects)), func(name string) bool {
		return !strings.HasPrefix(name, prefix)
	}), nil
}

func (m *memoryStorage) Delete(_ context.Context, name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, name)
	return nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
