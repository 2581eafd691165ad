// Package hostfs has file operations for folders whose contents untrusted code controls.
package hostfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
)

// ErrNotRegular means that a path names a directory, a pipe or a device where a file is needed.
var ErrNotRegular = errors.New("not a regular file")

// OpenRegular opens a file for reading, without blocking on a pipe that stands in its place.
func OpenRegular(root *os.Root, name string) (*os.File, error) {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = f.Close()
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrNotRegular}
	}
	return f, nil
}

// ReadDir describes the entries of a directory, in no order, without following links.
func ReadDir(root *os.Root, name string) ([]fs.FileInfo, error) {
	dir, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdir(-1)
}

// WriteAtomic has write fill a temporary file, syncs it, and only then gives it its name.
// It makes missing parents.
func WriteAtomic(root *os.Root, name string, mode fs.FileMode, write func(io.Writer) error) error {
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		return &fs.PathError{Op: "write", Path: name, Err: ErrNotRegular}
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(name), TemporaryName())
	f, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = write(f)
	if err == nil {
		err = errors.Join(f.Chmod(mode.Perm()), f.Sync())
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = root.Rename(temp, name)
	}
	if err != nil {
		_ = root.Remove(temp)
		return err
	}
	// Not every system can sync a directory.
	if dir, err := root.OpenFile(filepath.Dir(name), os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

// TemporaryName returns a new name that satisfies [IsTemporary].
func TemporaryName() string { return ".sandbind-" + random.Hex(8) }

var temporaryPattern = regexp.MustCompile(`^\.sandbind-[0-9a-f]{16}$`)

// IsTemporary reports whether a file's own name is one that an interrupted write or transfer leaves behind.
func IsTemporary(base string) bool {
	return strings.HasPrefix(base, ".sandbind-") && temporaryPattern.MatchString(base)
}

// IsAbandoned reports whether an entry is temporary, and has not been written to for so long.
func IsAbandoned(entry fs.DirEntry, age time.Duration) bool {
	if !IsTemporary(entry.Name()) {
		return false
	}
	info, err := entry.Info()
	return err == nil && time.Since(info.ModTime()) > age
}

// From returns the write function for [WriteAtomic] that copies r.
func From(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}

// RemoveAll removes a tree, even one with directories that were made read-only.
func RemoveAll(root *os.Root, name string) error {
	if root.RemoveAll(name) == nil {
		return nil
	}
	makeWritable(root, name)
	return root.RemoveAll(name)
}

func makeWritable(root *os.Root, name string) {
	if info, err := root.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	_ = root.Chmod(name, 0o700)
	entries, _ := ReadDir(root, name)
	for _, entry := range entries {
		if entry.IsDir() {
			makeWritable(root, filepath.Join(name, entry.Name()))
		}
	}
}

// maxLinks is as many as Linux follows in one path.
const maxLinks = 40

// Resolve follows the links in a clean absolute path as a command would, for which root is mounted at mountedAt.
// The last element is left alone unless followLast is set. The result may lie outside root: it is os.Root that
// confines a call.
func Resolve(root *os.Root, mountedAt, abs string, followLast bool) (string, error) {
	done := "/"
	todo := strings.Split(abs, "/")
	for links := 0; len(todo) > 0; {
		next := path.Join(done, todo[0])
		todo = todo[1:]
		var target string
		rel, inside := providerkit.Below(mountedAt, next)
		isLast := len(todo) == 0
		if inside && (followLast || !isLast) {
			target, _ = root.Readlink(rel) // an error means that it is not a link
		}
		if target == "" {
			done = next
			continue
		}
		links++
		if links > maxLinks {
			return abs, &fs.PathError{Op: "open", Path: abs, Err: syscall.ELOOP}
		}
		if path.IsAbs(target) {
			done = "/"
		}
		todo = append(strings.Split(target, "/"), todo...)
	}
	return done, nil
}
