package repo

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Change is a file, folder or link that differs between two backups.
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
	Modified ChangeKind = "modified"
)

// Changes returns what differs between two of a session's backups, with each folder before what it holds.
func (r Repository) Changes(ctx context.Context, key binding.Key, from, to string) (changes []Change, err error) {
	err = r.inSession(ctx, "compare", key, func(s *session, c tree.Copier) error {
		before, err := s.loadNamed(ctx, from, c.Limits)
		if err != nil {
			return err
		}
		after, err := s.loadNamed(ctx, to, c.Limits)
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

func changesBetween(ctx context.Context, before, after loadedBackup) ([]Change, error) {
	var changes []Change
	report := func(kind ChangeKind, it tree.Item) {
		changes = append(changes, Change{Path: it.Name, Kind: kind, Mode: it.Mode})
	}
	omittedBefore := tree.PathsOf(before.plan.Omitted)
	omittedAfter := tree.PathsOf(after.plan.Omitted)
	for _, was := range before.plan.Items {
		if after.plan.Items.Find(was.Name) == nil && !omittedAfter.Covers(was.Name) {
			report(Removed, was)
		}
	}
	var alike tree.Items
	for _, it := range after.plan.Items {
		switch was := before.plan.Items.Find(it.Name); {
		case was == nil && omittedBefore.Covers(it.Name):
			continue
		case was == nil:
			report(Added, it)
		case !it.SameShape(*was):
			report(Modified, it)
		case it.Mode.IsRegular():
			alike = append(alike, it)
		}
	}
	modified, err := differentContents(ctx, before.reader, after.reader, alike)
	if err != nil {
		return nil, err
	}
	for _, it := range modified {
		report(Modified, it)
	}
	slices.SortFunc(changes, func(a, b Change) int { return tree.ComparePaths(a.Path, b.Path) })
	return changes, nil
}

// differentContents returns those of the files whose contents differ between two backups that both have them.
// Two checkpoints are compared by their chunks, which needs no pack to be read.
func differentContents(ctx context.Context, before, after backupReader, files tree.Items) (tree.Items, error) {
	older, olderIsCheckpoint := before.(*checkpointReader)
	newer, newerIsCheckpoint := after.(*checkpointReader)
	if olderIsCheckpoint && newerIsCheckpoint {
		return files.Filter(func(it tree.Item) bool {
			olderChunks, newerChunks := older.contents[it.Name].chunks, newer.contents[it.Name].chunks
			return !slices.EqualFunc(olderChunks, newerChunks, packs.Chunk.SameContent)
		}), nil
	}
	sumsBefore, err := before.Checksums(ctx, files)
	if err != nil {
		return nil, err
	}
	sumsAfter, err := after.Checksums(ctx, files)
	if err != nil {
		return nil, err
	}
	return files.Filter(func(it tree.Item) bool { return sumsBefore[it.Name] != sumsAfter[it.Name] }), nil
}
