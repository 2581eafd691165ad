package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// MaxLabel is the most bytes in a checkpoint's label.
const MaxLabel = 80

// Checkpoint is [Backups.Save] with a label of the caller's own, such as a message's ID. It needs Incremental.
// A label that is used again names the newer checkpoint. It is part of a name in the storage, and so never encrypted.
func (b Backups) Checkpoint(ctx context.Context, lease *lifecycle.Lease, label string) (Backup, error) {
	if !b.Incremental {
		return Backup{}, errors.New("workspace: a checkpoint needs Backups.Incremental")
	}
	if label == "" || len(label) > MaxLabel || !utf8.ValidString(label) || strings.ContainsFunc(label, unicode.IsControl) {
		return Backup{}, fmt.Errorf("workspace: the label %.100q is not 1 to %d bytes of UTF-8 without control characters", label, MaxLabel)
	}
	return b.saveLease(ctx, lease, label)
}

// Find returns a session's backup by its label or its ID, with what it left out. If there is none, or the session
// has been destroyed since, the error is [ErrNoBackup]. Every method that takes a checkpoint finds it so, and
// takes a full backup too.
func (b Backups) Find(ctx context.Context, key binding.Key, checkpoint string) (found Backup, err error) {
	err = b.inSession(ctx, "find", key, func(s *session, o Options) error {
		v, err := s.loadNamed(ctx, checkpoint, o.Limits)
		if err == nil {
			found = v.Backup
		}
		return err
	})
	return found, err
}

// Export writes a checkpoint to w as a full backup, a .tar.gz with the tree under files/. After an error, what was
// written must be thrown away. Its links are as the sandbox made them, and may lead anywhere.
func (b Backups) Export(ctx context.Context, key binding.Key, checkpoint string, w io.Writer) error {
	return b.inSession(ctx, "export", key, func(s *session, o Options) error {
		v, err := s.loadNamed(ctx, checkpoint, o.Limits)
		o.LeaveOut = nil
		if err != nil {
			return err
		}
		return v.describe(writeArchive(ctx, w, key, v.Backup, v.plan, v.contents, o))
	})
}

// Change is a file, folder or link that differs between two checkpoints.
type Change struct {
	Path string
	Kind ChangeKind
	// Mode is its type and permissions in the later one, or if it was removed, in the earlier.
	Mode fs.FileMode
}

// ChangeKind says how a path changed.
type ChangeKind string

// The kinds of change.
const (
	Added    ChangeKind = "added"
	Removed  ChangeKind = "removed"
	Modified ChangeKind = "modified" // in content, mode or type; a new time alone is no change
)

// Changes returns what differs between two of a session's checkpoints, with each folder before what it holds.
// What either had to leave out is not reported.
func (b Backups) Changes(ctx context.Context, key binding.Key, from, to string) (changes []Change, err error) {
	err = b.inSession(ctx, "compare", key, func(s *session, o Options) error {
		before, err := s.loadNamed(ctx, from, o.Limits)
		if err != nil {
			return err
		}
		after, err := s.loadNamed(ctx, to, o.Limits)
		if err != nil {
			return err
		}
		if before.Incremental && after.Incremental && path.Clean(before.root) != path.Clean(after.root) {
			return fmt.Errorf("one is of the root %q, and the other of %q", before.root, after.root)
		}
		changes, err = changesBetween(ctx, before, after)
		return err
	})
	return changes, err
}

func changesBetween(ctx context.Context, before, after saved) (changes []Change, _ error) {
	unknownBefore := pathsOf(before.omitted)
	unknownAfter := pathsOf(after.omitted)
	for _, was := range before.items {
		if after.items.find(was.name) == nil && !unknownAfter.covers(was.name) {
			changes = append(changes, Change{was.name, Removed, was.mode})
		}
	}
	var unsureBefore, unsureAfter tree
	for _, it := range after.items {
		switch was := before.items.find(it.name); {
		case was == nil && unknownBefore.covers(it.name):
		case was == nil:
			changes = append(changes, Change{it.name, Added, it.mode})
		case !sameShape(it, *was, false):
			changes = append(changes, Change{it.name, Modified, it.mode})
		case !it.mode.IsRegular():
		case !before.Incremental || !after.Incremental:
			unsureBefore = append(unsureBefore, *was)
			unsureAfter = append(unsureAfter, it)
		case !slices.EqualFunc(was.chunks, it.chunks, packs.Chunk.SameContent):
			changes = append(changes, Change{it.name, Modified, it.mode})
		}
	}
	sumsBefore, err := before.checksums(ctx, unsureBefore)
	if err != nil {
		return nil, err
	}
	sumsAfter, err := after.checksums(ctx, unsureAfter)
	if err != nil {
		return nil, err
	}
	for _, it := range unsureAfter {
		if sumsBefore[it.name] != sumsAfter[it.name] {
			changes = append(changes, Change{it.name, Modified, it.mode})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return comparePaths(a.Path, b.Path) })
	return changes, nil
}
