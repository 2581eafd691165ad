package repo

import (
	"cmp"
	"crypto/sha256"
	"math"
	"slices"

	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// content says where a file's bytes are in a checkpoint's packs.
type content struct {
	chunks []packs.Chunk
	// sum is of all the chunks. It is nil if [content.needsSum] is false, or the checkpoint has format 2.
	sum *tree.Checksum
}

// needsSum reports whether the chunks alone do not give the content's checksum.
func (c content) needsSum() bool {
	return len(c.chunks) > 1 || len(c.chunks) == 1 && c.chunks[0].IsZeros()
}

func (c content) checksum() (_ tree.Checksum, known bool) {
	switch {
	case c.sum != nil:
		return *c.sum, true
	case c.needsSum():
		return tree.Checksum{}, false
	case len(c.chunks) == 0:
		return sha256.Sum256(nil), true
	default:
		return c.chunks[0].Sum, true
	}
}

// contentMap has the contents of a checkpoint's regular files, by name.
type contentMap map[string]content

func (m contentMap) has(name string) bool {
	_, ok := m[name]
	return ok
}

// usage returns how much of each pack the contents use. The map must have only the first name of each file.
func (m contentMap) usage() packs.Usage {
	used := packs.Usage{}
	for _, c := range m {
		used.Add(c.chunks)
	}
	return used
}

// inPackOrder returns the items with the files that start in one pack together. Folders still come before what they
// hold, and files before their hard links.
func (m contentMap) inPackOrder(items tree.Items) []tree.Item {
	type position struct{ rank, index int }
	positions := make([]position, len(items))
	ranks := map[packs.ID]int{} // from 1, in the order of first use, so that a file's next pack is near
	for i, it := range items {
		positions[i].index = i
		chunks := m[it.Name].chunks
		for _, c := range chunks {
			if ranks[c.Pack] == 0 {
				ranks[c.Pack] = len(ranks) + 1
			}
		}
		switch {
		case it.IsHardLink():
			positions[i].rank = math.MaxInt
		case len(chunks) > 0:
			positions[i].rank = ranks[chunks[0].Pack]
		}
	}
	if len(ranks) < 2 {
		return items
	}
	slices.SortFunc(positions, func(a, b position) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.index, b.index))
	})
	ordered := make([]tree.Item, len(items))
	for i, at := range positions {
		ordered[i] = items[at.index]
	}
	return ordered
}
