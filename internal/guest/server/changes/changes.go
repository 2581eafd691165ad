//go:build linux

// Package changes finds the files that were made, changed or deleted in a workspace since some time.
//
// A file has changed if its ctime says so. To see deletions, a tracker keeps each folder's names, and reads them again
// only once that folder's own ctime has changed.
package changes

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	// maxEntries bounds the names that are kept, and maxDepth the folders that are open.
	maxEntries = 500_000
	maxDepth   = 100
	// maxDeletions leaves room for those of several calls.
	maxDeletions = 10 * wire.MaxChanges
)

// Stamp is a time by the file system's clock, in nanoseconds.
type Stamp = int64

// Tracker follows one workspace. It is safe for concurrent use.
type Tracker struct {
	workspace string
	// clock is a folder whose times are set to read the file system's clock, which is coarser than the system's.
	clock string

	mu        sync.Mutex
	root      *folder
	deletions []deletion
	// latest is the time of the latest change that has been told.
	latest Stamp
}

type deletion struct {
	path    string
	foundAt Stamp
}

// New returns a tracker.
func New(workspace, clock string) *Tracker { return &Tracker{workspace: workspace, clock: clock} }

func (t *Tracker) now() Stamp {
	var stat unix.Stat_t
	if unix.UtimesNano(t.clock, nil) == nil && unix.Stat(t.clock, &stat) == nil {
		return stat.Ctim.Nano()
	}
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // It always exists.
	return now.Nano()
}

// Begin returns a time that is after every change which has been told, and not after any later one.
func (t *Tracker) Begin(reserved []string) Stamp {
	const longestTick = 20 * time.Millisecond
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	for began := time.Now(); now <= t.latest && time.Since(began) < longestTick; now = t.now() {
		time.Sleep(time.Millisecond / 2)
	}
	t.latest = 0
	t.scan(&scan{reserved: reserved, now: now, foundAt: now - 1})
	return now
}

// NoteWrite is for a change that has been told without [Tracker.Since].
func (t *Tracker) NoteWrite() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest = t.now()
}

// Since returns the changes since a time, and the time from which to ask for later ones.
func (t *Tracker) Since(since Stamp, reserved []string) (_ wire.Changes, next Stamp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	s := &scan{reserved: reserved, now: now, foundAt: max(since, now-1), since: since, isListing: true}
	t.scan(s)

	found := s.found
	for _, d := range t.deletions {
		if d.foundAt < since || slices.Contains(found.Deleted, d.path) {
			continue
		}
		if _, err := os.Lstat(t.workspace + "/" + d.path); err == nil {
			continue // It has been made again.
		}
		if len(found.Deleted) == wire.MaxChanges {
			found.MoreDeleted = true
			break
		}
		found.Deleted = append(found.Deleted, d.path)
	}
	slices.SortFunc(found.Files, func(a, b wire.File) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(found.Deleted)
	if len(found.Files)+len(found.Deleted) > 0 {
		t.latest = t.now()
	}
	return found, now
}

func (t *Tracker) scan(s *scan) {
	if t.root == nil {
		t.root = &folder{}
		s.foundAt = 0 // Nothing is new at first sight.
	}
	s.visit(unix.AT_FDCWD, t.workspace+"/.", "", t.root)
	t.deletions = append(t.deletions, s.deletions...)
	if excess := len(t.deletions) - maxDeletions; excess > 0 {
		t.deletions = slices.Delete(t.deletions, 0, excess)
	}
}
