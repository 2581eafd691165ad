//go:build linux

package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/textfile"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	maxEditable = 8 << 20
	maxEdited   = 4 * maxEditable
	editTimeout = 10 * time.Second
)

// Written is what a write or an edit has done.
type Written struct {
	Text string
	// Files has the file, if it is in the workspace.
	Files []wire.File
}

// Write makes or overwrites a file, and keeps its mode.
func (w Workspace) Write(r wire.Write) (Written, error) {
	encoding, err := textfile.ParseEncoding(r.Encoding)
	if err != nil {
		return Written{}, err
	}
	content, err := encoding.EncodeNew(r.Content)
	if err != nil {
		return Written{}, err
	}
	return w.store(r.Path, content, "Written.")
}

// Edit makes all the replacements, or none.
func (w Workspace) Edit(r wire.Edit) (Written, error) {
	encoding, err := textfile.ParseEncoding(r.Encoding)
	if err != nil {
		return Written{}, err
	}
	abs, err := w.resolve(r.Path)
	if err != nil {
		return Written{}, err
	}
	data, err := disk.Read(abs, maxEditable)
	if errors.Is(err, disk.ErrTooLarge) {
		return Written{}, refuse("%.200q is over %d MiB. Edit it with code.", r.Path, maxEditable>>20)
	}
	if err != nil {
		return Written{}, explain(r.Path, err)
	}
	edited, count, err := replace(data, encoding.ForFile(data), r.Replacements, time.Now().Add(editTimeout))
	if err != nil {
		return Written{}, err
	}
	return w.store(r.Path, edited, fmt.Sprintf("Replacements made: %d.", count))
}

// replace returns a file's new bytes, and how many replacements were made.
func replace(
	data []byte, encoding textfile.Encoding, steps []wire.Replacement, deadline time.Time,
) (edited []byte, total int, err error) {
	content, err := encoding.Decode(data)
	if err != nil {
		return nil, 0, err
	}
	for i, step := range steps {
		if time.Now().After(deadline) {
			return nil, 0, refuse("The edits take too long. Make them with code.")
		}
		var count int
		content, count, err = textfile.Edit(step).Apply(content, maxEdited)
		if err != nil && len(steps) > 1 {
			return nil, 0, refuse("Edit %d of %d failed, so the file is unchanged: %v", i+1, len(steps), err)
		}
		if err != nil {
			return nil, 0, err
		}
		total += count
	}
	edited, err = encoding.Encode(content)
	return edited, total, err
}

// store writes the target of a link, even a missing one, and keeps the link.
func (w Workspace) store(name string, content []byte, said string) (Written, error) {
	abs, err := w.resolve(name)
	if err != nil {
		return Written{}, err
	}
	mode := fs.FileMode(0o644)
	switch info, err := os.Stat(abs); {
	case err == nil && !info.Mode().IsRegular():
		return Written{}, explain(name, disk.ErrNotRegular)
	case err == nil:
		mode = info.Mode().Perm()
	case !errors.Is(err, fs.ErrNotExist):
		return Written{}, explain(name, err)
	}
	abs = followLinks(abs)
	if err := disk.Replace(abs, content, mode); err != nil {
		return Written{}, explain(name, err)
	}
	written := Written{Text: said}
	if rel, isInside := Workspace(followLinks(string(w) + "/.")).relative(abs); isInside {
		written.Files = []wire.File{{Path: rel, Size: int64(len(content))}}
	}
	return written, nil
}

// followLinks returns where a path leads, which need not exist.
func followLinks(abs string) string {
	const maxLinks = 40
	for range maxLinks {
		dir, name := path.Split(abs)
		if real, err := filepath.EvalSymlinks(dir); err == nil {
			dir = real
		}
		abs = path.Join(dir, name)
		target, err := os.Readlink(abs)
		if err != nil {
			break
		}
		abs = target
		if !path.IsAbs(target) {
			abs = dir + "/" + target
		}
	}
	return abs
}
