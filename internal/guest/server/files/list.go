//go:build linux

package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

// generated has the folders that a listing names and does not enter.
var generated = []string{".git", "node_modules", ".venv", "__pycache__", ".cache"}

// maxListed bounds the names that are read of one folder.
const maxListed = 100_000

// List goes level by level, so that a limit cuts what is deepest.
func (w Workspace) List(r wire.List) (string, error) {
	top := path.Clean(r.Path)
	if _, err := w.resolve(top); err != nil {
		return "", err
	}
	listing := answer{room: r.Room}
	folders := []string{top}
	for level := 1; level <= r.Depth; level++ {
		var below []string
		for _, folder := range folders {
			found, err := w.listFolder(folder, &listing)
			if err != nil && level == 1 {
				return "", explain(top, err)
			}
			below = append(below, found...)
		}
		folders = below
	}
	slices.Sort(listing.lines)
	if listing.isFull() {
		listing.note("There is more. List a folder further down.")
	} else if len(listing.lines) == 0 {
		listing.note("The folder is empty.")
	}
	return listing.String(), nil
}

// listFolder returns the folders in it that are worth listing.
func (w Workspace) listFolder(folder string, listing *answer) (folders []string, _ error) {
	if listing.isFull() {
		return nil, nil
	}
	abs, _ := w.resolve(folder) // It is valid, as the top is.
	entries, err := readDir(abs)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || entry.Name() == ".sandbind" {
			continue
		}
		name := path.Join(folder, entry.Name())
		if !listing.add(describe(name, path.Join(abs, entry.Name()), info)) {
			break
		}
		if info.IsDir() && !slices.Contains(generated, entry.Name()) {
			folders = append(folders, name)
		}
	}
	return folders, err
}

func describe(name, abs string, info fs.FileInfo) string {
	if target, err := os.Readlink(abs); err == nil {
		return quoteIfOdd(name) + " -> " + quoteIfOdd(target)
	}
	if info.IsDir() {
		return quoteIfOdd(name + "/")
	}
	return fmt.Sprintf("%s\t%d", quoteIfOdd(name), info.Size())
}

// readDir returns a folder's entries by name.
func readDir(abs string) ([]fs.DirEntry, error) {
	dir, err := os.OpenFile(abs, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(maxListed)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}
