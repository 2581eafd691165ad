package workspace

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

	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// unusedMark says that no checkpoint listed a pack at a time.
type unusedMark struct {
	name string
	at   time.Time
}

// eachInPacks yields what the session's folder of packs holds: a pack, and what follows its name if it is a mark.
func (s *session) eachInPacks(yield func(pack packs.Pack, suffix string) bool) {
	for _, name := range s.names {
		base, inside := strings.CutPrefix(name, s.prefix+packsFolder)
		stem, suffix, _ := strings.Cut(base, ".pack")
		if pack, ok := packs.Parse(stem + ".pack"); inside && ok && !yield(pack, suffix) {
			return
		}
	}
}

func (s *session) unusedMarks() map[packs.ID][]unusedMark {
	marks := map[packs.ID][]unusedMark{}
	for pack, suffix := range s.eachInPacks {
		digits, isMark := strings.CutPrefix(suffix, unusedSuffix)
		if milliseconds, err := strconv.ParseInt(digits, 10, 64); isMark && err == nil {
			marks[pack.ID] = append(marks[pack.ID], unusedMark{s.packName(pack) + suffix, time.UnixMilli(milliseconds)})
		}
	}
	return marks
}

func (s *session) unmark(ctx context.Context, marks map[packs.ID][]unusedMark, used map[packs.ID]packs.Pack) error {
	for id := range used {
		for _, mark := range marks[id] {
			if err := s.storage.Delete(ctx, mark.name); err != nil {
				return err
			}
		}
		delete(marks, id)
	}
	return nil
}

// usedPacks reads every manifest, and returns the packs that they list, apart from those that only discarded ones do.
// One that is damaged is an error, since it may be readable another day.
func (s *session) usedPacks(ctx context.Context) (used, discarded map[packs.ID]packs.Pack, _ error) {
	var mu sync.Mutex
	used = map[packs.ID]packs.Pack{}
	discarded = map[packs.ID]packs.Pack{}
	reading, ctx := errgroup.WithContext(ctx)
	reading.SetLimit(storageCalls)
	for _, backup := range s.backups {
		if !backup.Incremental {
			continue
		}
		reading.Go(func() error {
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
	return used, discarded, reading.Wait()
}

// collectPacks lists the session afresh. It marks the packs that no checkpoint lists, and deletes those whose mark is
// so old that whoever might have been about to list them has passed its deadline. Nothing builds on a discarded
// checkpoint, so its packs are marked too, and only their deletion waits for it.
func (s *session) collectPacks(ctx context.Context) (deleted int, err error) {
	if s, err = s.listAgain(ctx); err != nil {
		return 0, err
	}
	used, discarded, err := s.usedPacks(ctx)
	if errors.Is(err, errMissing) {
		return 0, nil // another prune is at work
	}
	marks := s.unusedMarks()
	if err != nil {
		return 0, err
	}
	if err := s.unmark(ctx, marks, used); err != nil {
		return 0, err
	}
	due := map[packs.Pack]unusedMark{}
	var marking errgroup.Group
	marking.SetLimit(storageCalls)
	for pack, suffix := range s.eachInPacks {
		_, inUse := used[pack.ID]
		_, awaitsErasure := discarded[pack.ID]
		ripe := slices.IndexFunc(marks[pack.ID], func(m unusedMark) bool { return time.Since(m.at) >= unusedFor })
		switch {
		case inUse:
		case ripe >= 0 && !awaitsErasure:
			due[pack] = marks[pack.ID][ripe]
		case len(marks[pack.ID]) == 0 && suffix != damagedSuffix:
			marking.Go(func() error {
				return s.mark(ctx, fmt.Sprint(s.packName(pack), unusedSuffix, time.Now().UnixMilli()))
			})
		}
	}
	if err := marking.Wait(); err != nil {
		return 0, err
	}
	return s.deleteDue(ctx, due)
}

// deleteDue looks once more, since a listing is not of one moment: it may have had a mark, and missed the
// checkpoint that came or went with the mark's removal.
func (s *session) deleteDue(ctx context.Context, due map[packs.Pack]unusedMark) (deleted int, _ error) {
	if len(due) == 0 {
		return 0, nil
	}
	now, err := s.listAgain(ctx)
	if err != nil || slices.ContainsFunc(now.backups, func(b Backup) bool { return !s.has(b.Name) }) {
		return 0, err
	}
	for pack, suffix := range now.eachInPacks { // a pack comes before its marks
		if mark, isDue := due[pack]; !isDue || !now.has(mark.name) {
			continue
		}
		if err := s.storage.Delete(ctx, s.packName(pack)+suffix); err != nil {
			return deleted, err
		}
		if suffix == "" {
			deleted++
		}
	}
	return deleted, nil
}
