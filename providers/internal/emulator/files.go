package emulator

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbind/sandbind/internal/hostfs"
)

// Abs makes a path absolute, as a command in the home directory would see it.
func (m *Machine) Abs(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(m.Home, name)
}

// Real resolves a path's links as a command would. The last element is left alone unless follow is set.
func (m *Machine) Real(name string, follow bool) string {
	real, _ := hostfs.Resolve(m.root, "/", m.Abs(name), follow) // a loop fails where it is used
	return real
}

func (m *Machine) rel(name string, follow bool) string { return "." + m.Real(name, follow) }

// changeable is rel for a path that may be written: one strictly inside a folder that commands can write to.
func (m *Machine) changeable(name string, follow bool) (string, error) {
	real := m.Real(name, follow)
	inside := slices.ContainsFunc(m.writable(), func(dir string) bool { return strings.HasPrefix(real, dir+"/") })
	if !inside || (m.unprivileged && m.inReadOnlyFolder(real)) {
		return "", &fs.PathError{Op: "write", Path: real, Err: syscall.EACCES}
	}
	return "." + real, nil
}

// inReadOnlyFolder is checked here, since the emulator may run as root.
func (m *Machine) inReadOnlyFolder(real string) bool {
	for name := real; name != "/"; name = path.Dir(name) {
		if info, err := m.root.Lstat("." + name); err == nil {
			return name != real && info.Mode()&0o200 == 0
		}
	}
	return false
}

// Stat describes a path, or with follow what it leads to.
func (m *Machine) Stat(name string, follow bool) (fs.FileInfo, error) {
	real, err := hostfs.Resolve(m.root, "/", m.Abs(name), follow)
	if err != nil {
		return nil, err
	}
	return m.root.Lstat("." + real)
}

// Open opens a regular file.
func (m *Machine) Open(name string) (*os.File, error) {
	return hostfs.OpenRegular(m.root, m.rel(name, true))
}

// OpenPipe opens a named pipe for writing, without waiting for a reader.
func (m *Machine) OpenPipe(name string) (*os.File, error) {
	return m.root.OpenFile(m.rel(name, true), os.O_RDWR|syscall.O_NONBLOCK, 0)
}

// Names lists a directory, sorted.
func (m *Machine) Names(name string) ([]string, error) {
	infos, err := hostfs.ReadDir(m.root, m.rel(name, true))
	var names []string
	for _, info := range infos {
		names = append(names, info.Name())
	}
	slices.Sort(names)
	return names, err
}

// MkdirAll makes a directory and its parents.
func (m *Machine) MkdirAll(name string, mode fs.FileMode) error {
	if info, err := m.Stat(name, true); err == nil && info.IsDir() {
		return nil
	}
	// The folder may be made if a file in it may be written.
	rel, err := m.changeable(m.Real(name, true)+"/x", false)
	if err == nil {
		err = m.root.MkdirAll(path.Dir(rel), mode.Perm())
	}
	if errors.Is(err, fs.ErrExist) {
		return syscall.ENOTDIR
	}
	return err
}

// Save writes a file in place, as both daemons do, and makes its parents.
func (m *Machine) Save(name string, content io.Reader) (int64, error) {
	if info, err := m.Stat(name, true); err == nil && info.IsDir() {
		return 0, syscall.EISDIR
	}
	rel, err := m.changeable(name, true)
	if err == nil {
		err = m.MkdirAll(path.Dir(rel[1:]), 0o755)
	}
	if err != nil {
		return 0, err
	}
	f, err := m.root.OpenFile(rel, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return 0, err
	}
	n, err := io.Copy(f, content)
	return n, errors.Join(err, f.Close())
}

// Chmod sets permission bits.
func (m *Machine) Chmod(name string, mode fs.FileMode) error {
	rel, err := m.changeable(name, true)
	if err != nil {
		return err
	}
	return m.root.Chmod(rel, mode.Perm())
}

// Rename makes the destination's parents, and replaces a file but no directory.
func (m *Machine) Rename(from, to string) error {
	source, err := m.changeable(from, false)
	if err != nil {
		return err
	}
	destination, err := m.changeable(to, false)
	if err == nil {
		err = m.MkdirAll(path.Dir(destination[1:]), 0o755)
	}
	if err != nil {
		return err
	}
	return m.root.Rename(source, destination)
}

// RemoveAll removes a tree, which may be the home directory itself.
func (m *Machine) RemoveAll(name string) error {
	if m.Abs(name) == m.Home {
		return hostfs.RemoveAll(m.root, "."+m.Home)
	}
	rel, err := m.changeable(name, false)
	if err != nil {
		return err
	}
	return hostfs.RemoveAll(m.root, rel)
}

// Errno returns the system's own words for a failure, without the emulator's paths.
func Errno(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}
