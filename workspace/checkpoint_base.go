package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// After a turn, a save checks this much of the packs that it builds on, on average. A pack counts for at least
// leastCheckCost, which bounds the calls too.
const (
	checkedPerSave = 512 << 10
	leastCheckCost = 16 << 10
)

// mostListingPacks bounds how many packs a listing is spread over, since each must be read for any use of it.
const mostListingPacks = 16

// settleTime is how long after a file's last stamp it may change with no new one. A write through a mapping sets
// no time while its page is dirty, and Linux cleans a page within about 35 seconds.
const settleTime = time.Minute

// base is the checkpoint that a save builds on. A nil *base offers nothing.
type base struct {
	*checkpointReader
	// sound has those of its packs that may be used again.
	sound map[packs.ID]packs.Pack
	// stamped means that its stamps are from the sandbox being saved, and may stand in for contents.
	stamped bool
	// rechecked means that a save has met a pack that it could not read, and has started again.
	rechecked bool
}

// findBase returns the newest checkpoint of a sandbox, or else of the session. It returns nil if there is none, or
// that one is damaged, or is not encrypted as a new one will be.
//
// If thorough is set or the sandbox is another, it checks all the packs and trusts no stamp. So too for format 2,
// whose writer could store zeros for an open file, and miss a write through a mapping.
func (s *session) findBase(ctx context.Context, token binding.Token, thorough bool) (*base, error) {
	backup, found := s.newest(func(b Backup) bool { return b.Incremental && b.Token == token })
	if !found {
		backup, found = s.newest(func(b Backup) bool { return b.Incremental })
	}
	if !found {
		return nil, nil
	}
	r, err := s.openCheckpoint(ctx, backup)
	if err != nil {
		return nil, unlessUnusable(backup.describe(err))
	}
	recipients, err := s.recipients(ctx, backup.Name)
	if err != nil || recipients != r.EncryptedTo {
		return nil, unlessDamaged(backup.describe(err))
	}
	b := &base{checkpointReader: r, sound: maps.Clone(r.packs)}
	b.stamped = !thorough && r.ListedIn == token && r.Format == checkpointFormat
	maps.DeleteFunc(b.sound, func(_ packs.ID, pack packs.Pack) bool { return !s.hasSound(pack) })
	checked := slices.Collect(maps.Values(b.sound))
	if b.stamped {
		checked = inTurn(checked, backup.sequence)
	}
	b.dropUnreadable(ctx, checked)
	return b, ctx.Err()
}

// dropUnreadable stops building on those of the packs that fail. Whatever the cause, storing them again is safe.
func (b *base) dropUnreadable(ctx context.Context, list []packs.Pack) {
	for id := range b.session.tryPacks(ctx, list) {
		delete(b.sound, id)
	}
}

// errBaseUnread comes with the error of a pack that a save had counted on.
var errBaseUnread = errors.New("reading the last checkpoint")

// recheck stops building on the pack that an error names, and on all others that fail.
func (b *base) recheck(ctx context.Context, cause error) {
	if damage, ok := errors.AsType[*packs.DamageError](cause); ok {
		delete(b.sound, damage.Pack.ID)
	}
	b.dropUnreadable(ctx, slices.Collect(maps.Values(b.sound)))
	b.rechecked = true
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

// inTurn returns the packs that one save checks. With the packs laid end to end in a ring, each save takes those
// that start in the next stretch of it.
func inTurn(list []packs.Pack, sequence int) (due []packs.Pack) {
	slices.SortFunc(list, func(a, b packs.Pack) int { return cmp.Compare(a.ID, b.ID) })
	var total, start int64
	for _, pack := range list {
		total += max(pack.Size, leastCheckCost)
	}
	for _, pack := range list {
		from := int64(sequence) * checkedPerSave % total
		if (start-from+total)%total < checkedPerSave {
			due = append(due, pack)
		}
		start += max(pack.Size, leastCheckCost)
	}
	return due
}

func (b *base) holds(c packs.Chunk) bool {
	_, sound := b.sound[c.Pack]
	return sound || c.Pack == 0
}

// offer tells the writer of the base's contents, and gives their chunks to the files that have not changed since.
// It reports which of the items those are. Where the stamps leave doubt, it asks src for checksums.
func (b *base) offer(ctx context.Context, w *packs.Writer, items tree, src summer) (unchanged []bool, err error) {
	unchanged = make([]bool, len(items))
	if b == nil {
		return unchanged, nil
	}
	var doubtful tree
	next := 0
	err = b.eachItem(ctx, func(was item) error {
		whole := b.offerChunks(w, was.chunks)
		for next < len(items) && comparePaths(items[next].name, was.name) < 0 {
			next++
		}
		if !whole || next == len(items) || !items[next].mayEqual(was) {
			return nil
		}
		it := &items[next]
		_, summed := was.checksum()
		switch {
		case b.stamped && was.stamp != (stamp{}) && !it.untouchedSince(was): // it has been written to
		case b.stamped && was.settledBy(b.ListedAt) && !it.mapped:
			it.stored = was.stored
			unchanged[next] = true
		case summed:
			was.name = it.name // one copy of the name is enough
			doubtful = append(doubtful, was)
		}
		return nil
	})
	if err != nil && !b.rechecked {
		return nil, fmt.Errorf("%w: %w", errBaseUnread, err)
	}
	// What it had read before any error matched its hashes.
	if err := unlessUnusable(err); err != nil || len(doubtful) == 0 {
		return unchanged, err
	}
	sums, err := src.checksums(ctx, doubtful)
	for _, was := range doubtful {
		if sum, _ := was.checksum(); sums[was.name] == sum {
			i := items.search(was.name)
			items[i].stored = was.stored
			unchanged[i] = true
		}
	}
	return unchanged, err
}

// offerChunks reports whether all the chunks can be used again.
func (b *base) offerChunks(w *packs.Writer, chunks []packs.Chunk) (whole bool) {
	whole = true
	for _, c := range chunks {
		if b.holds(c) {
			w.Reuse(c)
		} else {
			whole = false
		}
	}
	return whole
}

// mayEqual reports whether a file has the name and size of an earlier one.
func (it item) mayEqual(was item) bool {
	return it.hasContent() && was.mode.IsRegular() && it.name == was.name && it.size == was.size
}

// settledBy reports whether any change to a file after a listing would show in its stamp.
func (it item) settledBy(listedAt int64) bool {
	return !it.mapped && it.stamp != (stamp{}) && it.stamp.changedAt < listedAt-int64(settleTime)
}

// offerListing lets go of the packs that hold little of the listing, once there are many.
func (b *base) offerListing(w *packs.Writer) {
	chunks := slices.Concat(b.index, b.listing)
	share := map[packs.ID]int{}
	for _, c := range chunks {
		share[c.Pack]++
	}
	for _, c := range chunks {
		if b.holds(c) && (len(share) <= mostListingPacks || share[c.Pack]*mostListingPacks >= len(chunks)) {
			w.Reuse(c)
		}
	}
}

// repack moves the files' chunks out of the packs that are mostly dead, so that a prune can free those, and a
// restore need not read them.
func (b *base) repack(ctx context.Context, w *packs.Writer, items tree) error {
	used := usageOf(items)
	used.Add(slices.Concat(b.index, b.listing)) // the new listing will use most of it
	retired := used.Wasteful(b.sound)
	if len(retired) == 0 {
		return nil
	}
	var files [][]packs.Chunk
	for _, it := range inPackOrder(items) {
		if it.hasContent() {
			files = append(files, it.chunks)
		}
	}
	if err := w.Repack(ctx, b.chunks, retired, files); err != nil {
		return fmt.Errorf("%w: %w", errBaseUnread, err)
	}
	return nil
}

func usageOf(items tree) packs.Usage {
	used := packs.Usage{}
	for _, it := range items {
		if it.hasContent() {
			used.Add(it.chunks)
		}
	}
	return used
}
