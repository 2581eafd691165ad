//go:build linux

package changes

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

// Caches and the like are passed over: the first of these anywhere, and the second at the top, which may be the home.
var (
	skipped      = []string{".sandbind", ".git", "node_modules", "__pycache__", ".venv"}
	skippedAtTop = []string{".cache", ".local", ".config", ".npm"}
)

// settleTime is more than any file system's tick. A folder that was read sooner after a change is read again, since
// another change might not have moved its time.
const settleTime = 2 * time.Second

// folder is what a folder held when it was last read.
type folder struct {
	inode     uint64
	changedAt Stamp
	isSettled bool
	// foundAt is when it appeared. The files of one that was moved here are new, though their times are old.
	foundAt Stamp
	// files has the sorted names of all but folders, each followed by a slash. One string saves memory.
	files   string
	folders []subfolder // sorted
}

type subfolder struct {
	name string
	*folder
}

// scan is one walk of the workspace.
type scan struct {
	reserved []string
	now      Stamp
	// foundAt is the time given to what has appeared or gone.
	foundAt Stamp
	// isListing asks for the files that have changed since.
	isListing bool
	since     Stamp

	entries   int
	found     wire.Changes
	deletions []deletion
}

// visit takes the folder's path in the workspace as a prefix: empty, or ending in a slash.
func (s *scan) visit(parent int, name, prefix string, f *folder) {
	if s.entries > maxEntries || strings.Count(prefix, "/") > maxDepth {
		s.found.Partial = true
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return
	}
	if !f.isSettled || f.inode != stat.Ino || f.changedAt != stat.Ctim.Nano() {
		if f.inode != stat.Ino {
			f.foundAt = s.foundAt
		}
		f.inode = stat.Ino
		f.changedAt = stat.Ctim.Nano()
		f.isSettled = s.now-f.changedAt > int64(settleTime)
		s.read(fd, prefix, f)
	}
	s.entries += strings.Count(f.files, "/") + len(f.folders)
	if s.isListing {
		s.listChanged(fd, prefix, f)
	}
	for _, sub := range f.folders {
		s.visit(fd, sub.name, prefix+sub.name+"/", sub.folder)
	}
}

// read takes a folder's names afresh, and notes those that have gone.
func (s *scan) read(fd int, prefix string, f *folder) {
	files, folders, isWhole := s.readNames(fd, prefix)
	if !isWhole {
		s.found.Partial = true
		f.isSettled = false
		return
	}
	for name := range strings.SplitSeq(f.files, "/") {
		if _, isThere := slices.BinarySearch(files, name); !isThere && name != "" {
			s.noteDeleted(prefix + name)
		}
	}
	f.files = strings.Join(append(files, ""), "/")

	current := make([]subfolder, len(folders))
	for _, sub := range f.folders {
		if i, isThere := slices.BinarySearch(folders, sub.name); isThere {
			current[i] = sub
		} else {
			s.noteDeleted(prefix + sub.name + "/")
		}
	}
	for i, name := range folders {
		if current[i].folder == nil {
			current[i] = subfolder{name, &folder{}}
		}
	}
	f.folders = current
}

func (s *scan) noteDeleted(name string) {
	if len(s.deletions) < maxDeletions {
		s.deletions = append(s.deletions, deletion{name, s.foundAt})
	}
}

// readNames returns sorted names.
func (s *scan) readNames(fd int, prefix string) (files, folders []string, isWhole bool) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, false
	}
	dir := os.NewFile(uintptr(own), fmt.Sprint("/proc/self/fd/", own))
	defer dir.Close()
	for s.entries+len(files)+len(folders) <= maxEntries {
		entries, err := dir.ReadDir(1024)
		for _, entry := range entries {
			switch name := entry.Name(); {
			case s.isSkipped(prefix, name):
			case entry.IsDir():
				folders = append(folders, name)
			default:
				files = append(files, name)
			}
		}
		if err != nil {
			slices.Sort(files)
			slices.Sort(folders)
			return files, folders, true
		}
	}
	return nil, nil, false
}

func (s *scan) isSkipped(prefix, name string) bool {
	if slices.Contains(skipped, name) || prefix == "" && slices.Contains(skippedAtTop, name) {
		return true
	}
	return len(s.reserved) > 0 && slices.Contains(s.reserved, prefix+name)
}

func (s *scan) listChanged(fd int, prefix string, f *folder) {
	var stat unix.Stat_t
	for name := range strings.SplitSeq(f.files, "/") {
		if name == "" || s.found.MoreFiles {
			return
		}
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		switch {
		case max(stat.Ctim.Nano(), f.foundAt) < s.since:
		case len(s.found.Files) == wire.MaxChanges:
			s.found.MoreFiles = true
		default:
			s.found.Files = append(s.found.Files, wire.File{Path: prefix + name, Size: stat.Size})
		}
	}
}
