//go:build linux

// Package files is the file tools. Each returns text for the model, and its errors are sentences for the model.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/textfile"
)

// Workspace is the folder to which paths are relative.
type Workspace string

func refuse(format string, args ...any) error { return textfile.Problem(fmt.Sprintf(format, args...)) }

func (w Workspace) resolve(name string) (string, error) {
	if name == "" || strings.ContainsRune(name, 0) {
		return "", refuse("%.200q cannot be used: it is no path.", name)
	}
	if path.IsAbs(name) {
		return path.Clean(name), nil
	}
	return path.Join(string(w), name), nil
}

// relative returns a path within the workspace, and whether it is there.
func (w Workspace) relative(abs string) (string, bool) {
	return strings.CutPrefix(abs, strings.TrimSuffix(string(w), "/")+"/")
}

// explain puts an error about a file into words.
func explain(name string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil || errors.As(err, new(textfile.Problem)):
		return err
	case errors.Is(err, fs.ErrNotExist):
		return refuse("%.200q does not exist.", name)
	case errors.Is(err, fs.ErrPermission), errno == syscall.EROFS:
		return refuse("%.200q may not be used so: permission denied.", name)
	case errors.Is(err, disk.ErrNotRegular):
		return refuse("%.200q is a folder or a special file.", name)
	case disk.IsFull(err):
		return refuse("The sandbox's disk is full.")
	case errno == syscall.ENOTDIR:
		return refuse("%.200q cannot be used: there is a file where it needs a folder.", name)
	case errno != 0:
		return refuse("%.200q cannot be used: %v.", name, errno)
	}
	return refuse("%.200q cannot be used: %v.", name, err)
}

// answer collects lines, up to a size.
type answer struct {
	lines []string
	room  int
}

// add reports whether the line fitted. After one that has not, none does.
func (a *answer) add(line string) bool {
	a.room -= len(line) + 1
	if a.room < 0 {
		return false
	}
	a.lines = append(a.lines, line)
	return true
}

// note adds a line whatever the room.
func (a *answer) note(format string, args ...any) {
	a.lines = append(a.lines, "["+fmt.Sprintf(format, args...)+"]")
}

func (a *answer) isFull() bool   { return a.room < 0 }
func (a *answer) String() string { return strings.Join(a.lines, "\n") }

func quoteIfOdd(name string) string {
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
