//go:build linux

package copies

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

// scan returns the stamp of all but the folders in a copy, by path. It removes what no path in a message could name.
func scan(top string) map[string]string {
	removeUnlessFolder(top)
	stamps := map[string]string{}
	_ = filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case len(stamps) > 2*wire.MaxInputEntries:
			return fs.SkipAll
		case !utf8.ValidString(entry.Name()):
			removeAll(file)
		case entry.IsDir():
			unlock(file, entry)
		default:
			stamps[file[len(top)+1:]], _ = stampOf(file) // One that has gone has none.
		}
		return nil //nolint:nilerr // What cannot be read counts as missing.
	})
	return stamps
}

// unlock lets the guest into a folder again.
func unlock(folder string, entry fs.DirEntry) {
	if info, err := entry.Info(); err == nil && info.Mode().Perm()&0o700 != 0o700 {
		_ = os.Chmod(folder, 0o755) // Otherwise the next step says what is wrong.
	}
}

// stampOf returns a text that changes whenever a file does.
func stampOf(file string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(file, &stat); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x.%x.%x.%x", stat.Ino, stat.Mode, stat.Size, stat.Ctim.Nano()), nil
}

// seal makes a file read-only, and returns its stamp.
func seal(file string, isProgram bool) (string, error) {
	mode := fs.FileMode(0o444)
	if isProgram {
		mode = 0o555
	}
	if err := os.Chmod(file, mode); err != nil {
		return "", err
	}
	return stampOf(file)
}

// writeAt has no os.File, which costs several more system calls for each of many small files.
func writeAt(file string, data []byte, offset int64) error {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_CLOEXEC | unix.O_NOFOLLOW
	fd, err := unix.Open(file, flags, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(path.Dir(file), 0o755); err != nil {
			return err
		}
		fd, err = unix.Open(file, flags, 0o600)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd) // A local disk has reported any failure by then.
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, offset)
		if err != nil {
			return err
		}
		data = data[n:]
		offset += int64(n)
	}
	return nil
}

// removeFile also removes the folders that it leaves empty. It does nothing if the way there has become a link.
func removeFile(top, file string) {
	for folder := path.Dir(file); folder != "."; folder = path.Dir(folder) {
		if info, err := os.Lstat(path.Join(top, folder)); err != nil || !info.IsDir() {
			return
		}
	}
	_ = unix.Unlink(path.Join(top, file)) // It may be missing.
	for folder := path.Dir(file); folder != "."; folder = path.Dir(folder) {
		if unix.Rmdir(path.Join(top, folder)) != nil {
			return
		}
	}
}

func removeUnlessFolder(name string) {
	if info, err := os.Lstat(name); err == nil && !info.IsDir() {
		_ = os.Remove(name) // Otherwise the next step says what is wrong.
	}
}

// removeAll does its best, read-only folders included.
func removeAll(name string) {
	if os.RemoveAll(name) == nil {
		return
	}
	_ = filepath.WalkDir(name, func(file string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			unlock(file, entry)
		}
		return nil
	})
	_ = os.RemoveAll(name)
}
