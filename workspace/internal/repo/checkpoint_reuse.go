package repo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

const (
	// maxListingPacks bounds how many packs a listing is spread over, since any use of it must read them all.
	maxListingPacks = 16
	// settleTime is how long after a file's last stamp it may change with no new one. A write through a mapping sets
	// no time while its page is dirty, and Linux cleans a page within about 35 seconds.
	settleTime = time.Minute
)

// isSettled reports whether any change to a file after a listing would show in its stamp.
func isSettled(it tree.Item, listedAt int64) bool {
	return !it.Mapped && !it.Stamp.IsZero() && it.Stamp.ChangedAt < listedAt-int64(settleTime)
}

// verdict is what a file's attributes tell about its content since the base.
type verdict int

const (
	changed verdict = iota
	unchanged
	unknown // only its checksum can tell
)

// judge compares a file with the base's entry of the same name.
func (b *base) judge(now, was tree.Item) verdict {
	switch {
	case !now.HasContent() || !was.Mode.IsRegular() || now.Size != was.Size:
		return changed
	case !b.trustStamps || was.Stamp.IsZero():
		return unknown
	case !now.UnchangedSince(was):
		return changed
	case isSettled(was, b.manifest.ListedAt) && !now.Mapped:
		return unchanged
	default:
		return unknown
	}
}

// reuseFiles tells out of the base's chunks, and adds to contents the items that have not changed since the base.
// Where the stamps cannot tell, it asks src for checksums.
func (b *base) reuseFiles(
	ctx context.Context, out *packs.Writer, items tree.Items, src tree.Checksummer, contents contentMap,
) error {
	files := len(items.Filter(tree.Item.HasContent))
	var toCompare tree.Items
	var stored []content // of each of toCompare, in the base
	err := b.eachEntry(ctx, func(was entry) error {
		allUsable := b.reuseChunks(out, was.chunks)
		// Both are in the same order, so the items before this entry are not needed again.
		for len(items) > 0 && tree.ComparePaths(items[0].Name, was.Name) < 0 {
			items = items[1:]
		}
		if !allUsable || len(items) == 0 || items[0].Name != was.Name {
			return nil
		}
		now := items[0]
		_, hasChecksum := was.checksum()
		switch v := b.judge(now, was.Item); {
		case v == unchanged:
			contents[now.Name] = was.content
		case v == unknown && hasChecksum:
			toCompare = append(toCompare, now)
			stored = append(stored, was.content)
		}
		return nil
	})
	if err != nil && !b.rechecked {
		return fmt.Errorf("%w: %w", errBaseUnreadable, err)
	}
	// On the second attempt, part of the listing will do: what was read before the error matched its hashes.
	if err := ignore(err, tree.ErrDamaged, packs.ErrUnreadable); err != nil {
		return err
	}
	// If some file must be fetched anyway, a few small ones cost less to fetch too than to ask about.
	mustFetch := len(contents)+len(toCompare) < files
	if len(toCompare) == 0 || mustFetch && isCheapToFetch(toCompare) {
		return nil
	}

	sums, err := src.Checksums(ctx, toCompare)
	if err != nil {
		return err
	}
	for i, it := range toCompare {
		if sum, _ := stored[i].checksum(); sums[it.Name] == sum {
			contents[it.Name] = stored[i]
		}
	}
	return nil
}

func isCheapToFetch(files tree.Items) bool {
	const maxBytes, overhead = 256 << 10, 1 << 10
	var total int64
	for _, it := range files {
		total += it.Size + overhead
	}
	return total <= maxBytes
}

func (b *base) isUsable(c packs.Chunk) bool {
	_, inUsablePack := b.usable[c.Pack]
	return inUsablePack || c.IsZeros()
}

// reuseChunks tells out of the chunks that can be shared, and reports whether all can.
func (b *base) reuseChunks(out *packs.Writer, chunks []packs.Chunk) (allUsable bool) {
	allUsable = true
	for _, c := range chunks {
		if b.isUsable(c) {
			out.Reuse(c)
		} else {
			allUsable = false
		}
	}
	return allUsable
}

// reuseListing tells out of the chunks of the base's listing. Once those are spread over many packs, it leaves out
// the packs that hold few of them.
func (b *base) reuseListing(out *packs.Writer) {
	chunks := slices.Concat(b.indexChunks, b.listingChunks)
	countIn := map[packs.ID]int{}
	for _, c := range chunks {
		countIn[c.Pack]++
	}
	isScattered := len(countIn) > maxListingPacks
	for _, c := range chunks {
		holdsFew := countIn[c.Pack]*maxListingPacks < len(chunks)
		if isScattered && holdsFew {
			continue
		}
		if b.isUsable(c) {
			out.Reuse(c)
		}
	}
}

// repack moves the files' chunks out of the packs that are mostly unused, so that a prune can free those, and a
// restore need not read them. It updates the chunks in contents.
func (b *base) repack(ctx context.Context, out *packs.Writer, items tree.Items, contents contentMap) error {
	used := contents.usage()
	used.Add(slices.Concat(b.indexChunks, b.listingChunks)) // the new listing will use most of these
	wasteful := used.Wasteful(b.usable)
	if len(wasteful) == 0 {
		return nil
	}
	var files [][]packs.Chunk
	for _, it := range contents.inPackOrder(items) {
		if it.HasContent() {
			files = append(files, contents[it.Name].chunks)
		}
	}
	if err := out.Repack(ctx, b.chunks, wasteful, files); err != nil {
		return fmt.Errorf("%w: %w", errBaseUnreadable, err)
	}
	return nil
}
