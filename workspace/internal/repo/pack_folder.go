package repo

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
)

// packSet is some of a session's packs.
type packSet = map[packs.ID]packs.Pack

// packFolder is a session's folder of packs, as package packs uses it.
type packFolder struct{ session *session }

func (f packFolder) Put(ctx context.Context, name string, data []byte) error {
	return f.session.put(ctx, f.session.prefix+packsFolder+name, bytes.NewReader(data))
}

func (f packFolder) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	return f.session.get(ctx, f.session.prefix+packsFolder+name, limit)
}

func (s *session) packName(pack packs.Pack) string { return s.prefix + packsFolder + pack.Name() }

// hasUsablePack reports whether a pack was listed, and not marked as damaged.
func (s *session) hasUsablePack(pack packs.Pack) bool {
	return s.has(s.packName(pack)) && !s.has(s.packName(pack)+damagedSuffix)
}

// packObjects yields each object in the folder of packs: the pack that it is or marks, and for a mark, what follows
// the pack's name. A pack comes before its marks.
func (s *session) packObjects(yield func(pack packs.Pack, markSuffix string) bool) {
	for _, name := range s.names {
		base, inFolder := strings.CutPrefix(name, s.prefix+packsFolder)
		if !inFolder {
			continue
		}
		stem, suffix, _ := strings.Cut(base, ".pack")
		pack, ok := packs.Parse(stem + ".pack")
		if !ok {
			continue
		}
		if !yield(pack, suffix) {
			return
		}
	}
}

// markIfDamaged marks the pack that an error names as damaged, so that no later save builds on it.
func (s *session) markIfDamaged(ctx context.Context, err error) {
	if damage, ok := errors.AsType[*packs.DamageError](err); ok && !errors.Is(err, errMissing) {
		_ = s.putMark(ctx, s.packName(damage.Pack)+damagedSuffix) // the storage may be read-only
	}
}

// checkPacks reads packs, and returns the error of each that fails.
func (s *session) checkPacks(ctx context.Context, list []packs.Pack) map[packs.ID]error {
	var mu sync.Mutex
	failures := map[packs.ID]error{}
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for _, pack := range list {
		group.Go(func() error {
			if _, err := pack.Fetch(ctx, packFolder{s}); err != nil {
				s.markIfDamaged(ctx, err)
				mu.Lock()
				defer mu.Unlock()
				failures[pack.ID] = err
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in failures
	return failures
}

// deleteNewPacks deletes packs that were written for a checkpoint which is not kept, even if ctx has ended.
func (s *session) deleteNewPacks(ctx context.Context, list []packs.Pack) {
	ctx, cancel := wait.CleanupContext(ctx, cleanupTimeout)
	defer cancel()
	for _, pack := range list {
		_ = s.delete(ctx, s.packName(pack)) // best effort: a prune deletes what is left
	}
}

func packsIn(set packSet) []packs.Pack { return slices.Collect(maps.Values(set)) }
