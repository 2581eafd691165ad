//go:build linux

// Package disk reads and writes files that the sandbox's code may have replaced with anything.
package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"syscall"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/untrusted"
)

// The errors of [Open] and [Read], besides the system's.
var (
	ErrNotRegular = errors.New("it is a folder or a special file")
	ErrTooLarge   = errors.New("it is too large")
)

const readFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

// Open opens a regular file. It never waits for a pipe.
func Open(name string) (*os.File, fs.FileInfo, error) {
	return regular(os.OpenFile(name, readFlags, 0))
}

// OpenIn is [Open] in a folder that is open already. Where the path to that crosses FUSE, it is many times quicker.
func OpenIn(folder *os.Root, name string) (*os.File, fs.FileInfo, error) {
	return regular(folder.OpenFile(name, readFlags, 0))
}

func regular(file *os.File, err error) (*os.File, fs.FileInfo, error) {
	if errors.Is(err, syscall.ENXIO) {
		err = ErrNotRegular // a socket
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, nil, ErrNotRegular
	}
	return file, info, nil
}

// Read returns a regular file of up to limit bytes.
func Read(name string, limit int64) ([]byte, error) {
	file, info, err := Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info.Size() > limit {
		return nil, ErrTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, ErrTooLarge
	}
	return data, err
}

// ReadJSON decodes a file of up to limit bytes.
func ReadJSON(name string, limit int64, target any) error {
	const maxValues = 200_000
	data, err := Read(name, limit)
	if err != nil {
		return err
	}
	return untrusted.Unmarshal(data, target, maxValues)
}

// Names returns up to limit of a folder's entries, in no order. It has none if it cannot be read.
func Names(folder string, limit int) []string {
	dir, err := os.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(limit)
	return names
}

// Create makes a file that must not exist, and its missing parents.
func Create(name string) (*os.File, error) {
	const flags = os.O_RDWR | os.O_CREATE | os.O_EXCL
	file, err := os.OpenFile(name, flags, 0o600)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := os.MkdirAll(path.Dir(name), 0o777); err != nil {
		return nil, err
	}
	return os.OpenFile(name, flags, 0o600)
}

// Replace gives a file its new content at one stroke, and makes missing parents.
func Replace(name string, data []byte, mode fs.FileMode) error {
	temporary := path.Join(path.Dir(name), ".sandbind-"+RandomName())
	file, err := Create(temporary)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Chmod(mode), file.Close())
	if err == nil {
		err = os.Rename(temporary, name)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return err
}

// Keep stores a value for the next guest, and reports whether it could. On a full disk it removes the older value,
// which would pass for the current one.
func Keep(name string, value any) bool {
	if Replace(name, wire.Encode(value), 0o600) == nil {
		return true
	}
	_ = os.Remove(name)
	return false
}

// Travelling returns a path in the workspace's folder for what travels with its backups.
func Travelling(workspace, name string) string { return path.Join(workspace, ".sandbind", name) }

// WriteTravelling stores a file there, where git ignores it.
func WriteTravelling(workspace, name string, data []byte) error {
	ignore := Travelling(workspace, ".gitignore")
	if _, err := os.Lstat(ignore); err != nil {
		if err := Replace(ignore, []byte("*\n"), 0o644); err != nil {
			return err
		}
	}
	return Replace(Travelling(workspace, name), data, 0o644)
}

// IsFull reports whether an error is that of a full disk.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// RandomName returns 16 hex digits.
func RandomName() string { return fmt.Sprintf("%016x", rand.Uint64()) }

// Digest tells values apart. Nothing relies on its being hard to forge.
func Digest(value any) uint64 {
	hash := fnv.New64a()
	_ = json.NewEncoder(hash).Encode(value) // The callers' values are text and numbers.
	return hash.Sum64()
}
