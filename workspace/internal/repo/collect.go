package repo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
)

// packMarks has the marks which say that no checkpoint listed a pack at some time.
type packMarks map[packs.ID][]mark

func (s *session) unusedMarks() packMarks {
	marks := packMarks{}
	for pack, suffix := range s.packObjects {
		digits, isUnusedMark := strings.CutPrefix(suffix, unusedSuffix)
		if !isUnusedMark {
			continue
		}
		if milliseconds, err := strconv.ParseInt(digits, 10, 64); err == nil {
			m := mark{name: s.packName(pack) + suffix, at: time.UnixMilli(milliseconds)}
			marks[pack.ID] = append(marks[pack.ID], m)
		}
	}
	return marks
}

// oldEnough returns a mark that lets a pack be deleted, if it has one.
func (marks packMarks) oldEnough(id packs.ID) (_ mark, found bool) {
	for _, m := range marks[id] {
		if time.Since(m.at) >= unusedFor {
			return m, true
		}
	}
	return mark{}, false
}

// unmarkPacks deletes the marks of the packs that are in use, from the storage and from marks.
func (s *session) unmarkPacks(ctx context.Context, marks packMarks, used packSet) error {
	for id := range used {
		if err := s.deleteMarks(ctx, marks[id]); err != nil {
			return err
		}
		delete(marks, id)
	}
	return nil
}

// listedPacks reads every manifest, and returns the packs that are listed by the checkpoints in use, and by the
// discarded ones. A damaged manifest is an error, since it may be readable another day.
func (s *session) listedPacks(ctx context.Context) (used, discarded packSet, _ error) {
	var mu sync.Mutex
	used = packSet{}
	discarded = packSet{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for _, backup := range s.backups {
		if !backup.Incremental {
			continue
		}
		group.Go(func() error {
			_, listed, err := s.readManifest(ctx, backup)
			if err != nil {
				return fmt.Errorf("no pack is deleted while %s cannot be read: %w", path.Base(backup.Name), err)
			}
			mu.Lock()
			defer mu.Unlock()
			if backup.Discarded {
				maps.Copy(discarded, listed)
			} else {
				maps.Copy(used, listed)
			}
			return nil
		})
	}
	err := group.Wait()
	return used, discarded, err
}

// collectPacks lists the session again, and calls collectListedPacks.
func (s *session) collectPacks(ctx context.Context) (deleted int, _ error) {
	now, err := s.listAgain(ctx)
	if err != nil {
		return 0, err
	}
	return now.collectListedPacks(ctx)
}

// collectListedPacks marks the packs that no checkpoint lists. It deletes those whose mark is so old that any save
// which might have been about to list them has passed its deadline.
//
// No save builds on a discarded checkpoint, so its packs are marked too. They are deleted only once it is erased.
func (s *session) collectListedPacks(ctx context.Context) (deleted int, _ error) {
	used, discarded, err := s.listedPacks(ctx)
	if errors.Is(err, errMissing) {
		return 0, nil // another prune is at work
	}
	if err != nil {
		return 0, err
	}
	marks := s.unusedMarks()
	if err := s.unmarkPacks(ctx, marks, used); err != nil {
		return 0, err
	}

	due := map[packs.Pack]mark{}
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for pack, suffix := range s.packObjects {
		if _, inUse := used[pack.ID]; inUse {
			continue
		}
		_, awaitsErasure := discarded[pack.ID]
		oldMark, isOldEnough := marks.oldEnough(pack.ID)
		switch {
		case isOldEnough && !awaitsErasure:
			due[pack] = oldMark
		case len(marks[pack.ID]) == 0 && suffix != damagedSuffix:
			group.Go(func() error { return s.markUnused(ctx, pack) })
		}
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return s.deleteDuePacks(ctx, due)
}

func (s *session) markUnused(ctx context.Context, pack packs.Pack) error {
	return s.putMark(ctx, fmt.Sprintf("%s%s%d", s.packName(pack), unusedSuffix, time.Now().UnixMilli()))
}

// deleteDuePacks deletes packs with their marks. It lists the session once more first, since a listing is not of one
// moment: it may show a mark, and miss the checkpoint that came or went when that mark was removed.
func (s *session) deleteDuePacks(ctx context.Context, due map[packs.Pack]mark) (deleted int, _ error) {
	if len(due) == 0 {
		return 0, nil
	}
	now, err := s.listAgain(ctx)
	if err != nil {
		return 0, err
	}
	isNew := func(b Backup) bool { return !s.has(b.Name) }
	if slices.ContainsFunc(now.backups, isNew) {
		return 0, nil
	}
	for pack, suffix := range now.packObjects {
		if m, isDue := due[pack]; !isDue || !now.has(m.name) {
			continue
		}
		if err := s.delete(ctx, s.packName(pack)+suffix); err != nil {
			return deleted, err
		}
		if suffix == "" {
			deleted++
		}
	}
	return deleted, nil
}
