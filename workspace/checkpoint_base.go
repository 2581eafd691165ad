package workspace

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// After a turn, a save reads no more than this of the packs that it builds on.
const (
	mostCheckedBytes = 64 << 20
	mostCheckedPacks = 32
)

// mostListingPacks bounds how many packs a listing is spread over, since each must be read for any use of it.
const mostListingPacks = 16

// base is the checkpoint that a save builds on. A nil *base offers nothing.
type base struct {
	*checkpointReader
	// sound has those of its packs that may be used again.
	sound map[packs.ID]packs.Pack
	// stamped means that its stamps are from the sandbox being saved.
	stamped bool
}

// findBase returns the newest checkpoint of a sandbox, or else of the session, or nil if that is damaged or there
// is none. It reads all the packs if thorough is set or the sandbox is another, and otherwise a random few.
func (s *session) findBase(ctx context.Context, token binding.Token, thorough bool) (*base, error) {
	backup, found := s.newest(func(b Backup) bool { return b.Incremental && b.Token == token })
	if !found {
		if backup, found = s.newest(func(b Backup) bool { return b.Incremental }); !found {
			return nil, nil
		}
	}
	r, err := s.openCheckpoint(ctx, backup)
	if err != nil {
		return nil, unlessUnusable(backup.describe(err))
	}
	b := &base{checkpointReader: r, sound: maps.Clone(r.packs), stamped: r.ListedIn == token}
	maps.DeleteFunc(b.sound, func(_ packs.ID, pack packs.Pack) bool { return !s.hasSound(pack) })
	checked := slices.Collect(maps.Values(b.sound))
	if !thorough && b.stamped {
		checked = sample(checked)
	}
	for id := range s.tryPacks(ctx, checked) {
		delete(b.sound, id) // whatever the cause, storing its contents again is safe
	}
	return b, ctx.Err()
}

// unlessUnusable keeps the error of a manifest that cannot be opened, which may mean that the key is wrong.
func unlessUnusable(err error) error {
	if errors.Is(err, packs.ErrUnread) {
		return nil
	}
	return unlessDamaged(err)
}

func unlessDamaged(err error) error {
	if errors.Is(err, ErrDamaged) {
		return nil
	}
	return err
}

func sample(list []packs.Pack) []packs.Pack {
	rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	var size int64
	for i, pack := range list {
		if size += pack.Size; size > mostCheckedBytes || i == mostCheckedPacks {
			return list[:i]
		}
	}
	return list
}

func (b *base) holds(c packs.Chunk) bool {
	_, sound := b.sound[c.Pack]
	return sound || c.Pack == 0
}

// offer tells the writer of the base's contents, and gives their chunks to the files that have not changed since.
// It reports which of the items those are.
func (b *base) offer(ctx context.Context, w *packs.Writer, items tree) (unchanged []bool, err error) {
	unchanged = make([]bool, len(items))
	if b == nil {
		return unchanged, nil
	}
	b.offerListing(w)
	next := 0
	err = b.eachItem(ctx, func(was item) error {
		whole := true
		for _, c := range was.chunks {
			if b.holds(c) {
				w.Reuse(c)
			} else {
				whole = false
			}
		}
		for next < len(items) && comparePaths(items[next].name, was.name) < 0 {
			next++
		}
		if next < len(items) && items[next].name == was.name && whole && b.vouchesFor(was) && items[next].untouchedSince(was) {
			items[next].chunks, unchanged[next] = was.chunks, true
		}
		return nil
	})
	return unchanged, unlessUnusable(err) // what it had read until then matched its hashes
}

// vouchesFor reports whether any change to a file would show in its stamp. One that was changed in the same tick
// of the file system's clock as it was listed may have been changed again.
func (b *base) vouchesFor(was item) bool {
	tick := 50 * time.Millisecond
	if was.stamp.changedAt%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return b.stamped && was.stamp != (stamp{}) && was.stamp.changedAt < b.ListedAt-int64(tick)
}

// offerListing lets go of the packs that hold little of the listing, once there are many.
func (b *base) offerListing(w *packs.Writer) {
	chunks, share := slices.Concat(b.index, b.listing), map[packs.ID]int{}
	for _, c := range chunks {
		share[c.Pack]++
	}
	for _, c := range chunks {
		if b.holds(c) && (len(share) <= mostListingPacks || share[c.Pack]*mostListingPacks >= len(chunks)) {
			w.Reuse(c)
		}
	}
}
