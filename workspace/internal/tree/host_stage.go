package tree

import (
	"errors"
	"io"
	"os"
	"path"

	"github.com/sandbind/sandbind/internal/hostfs"
)

// hostHoleSize is the smallest hole that a sparse file gets on this machine.
const hostHoleSize = 32 << 10

// hostStage is the hidden folder in which a transfer to this machine arrives.
type hostStage struct {
	top    *os.Root // the destination
	name   string
	stored Items
	buf    []byte
	// The folder last written to stays open, which saves walking to it for each file.
	dir     *os.Root
	dirName string
}

// store is a [Visitor].
func (s *hostStage) store(it Item, content io.Reader) error {
	if err := checkHostName(it.Name); err != nil {
		return err
	}
	if err := s.openDir(path.Dir(it.Name)); err != nil {
		return err
	}
	s.stored = append(s.stored, it)
	base := path.Base(it.Name)
	switch {
	case it.Mode.IsDir():
		return s.dir.Mkdir(base, 0o700)
	case it.IsSymlink():
		return s.dir.Symlink(it.Target, base)
	}
	file, err := s.dir.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	writeErr := s.writeContent(file, it, content)
	chmodErr := file.Chmod(it.Mode.Perm())
	closeErr := file.Close()
	return errors.Join(writeErr, chmodErr, closeErr, s.dir.Chtimes(base, it.ModTime, it.ModTime))
}

func (s *hostStage) writeContent(file *os.File, it Item, content io.Reader) error {
	if !it.Sparse {
		_, err := CopyThrough(file, content, s.buf)
		return err
	}
	if err := file.Truncate(it.Size); err != nil {
		return err
	}
	return eachExtent(it, content, s.buf[:hostHoleSize], func(offset int64, data []byte) error {
		_, err := file.WriteAt(data, offset)
		return err
	})
}

// moveIntoPlace renames what was stored into the destination, which has the existing items.
func (s *hostStage) moveIntoPlace(existing Items) error {
	for _, it := range s.stored {
		movesWithParent := !existing.HasFolder(path.Dir(it.Name))
		if movesWithParent || existing.HasFolder(it.Name) {
			continue
		}
		if err := s.top.Rename(path.Join(s.name, it.Name), it.Name); err != nil {
			return err
		}
	}
	return nil
}

func (s *hostStage) openDir(name string) error {
	if s.dir != nil && s.dirName == name {
		return nil
	}
	s.closeDir()
	dir, err := s.top.OpenRoot(path.Join(s.name, name))
	if err != nil {
		return err
	}
	s.dir = dir
	s.dirName = name
	return nil
}

func (s *hostStage) closeDir() {
	if s.dir != nil {
		_ = s.dir.Close()
		s.dir = nil
	}
}

func (s *hostStage) remove() {
	s.closeDir()
	_ = hostfs.RemoveAll(s.top, s.name) // best effort: a later transfer removes what is left
}
