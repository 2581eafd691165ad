package workspace

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// fingerprint lets a save see that nothing has changed without reading the last listing, which grows with the tree.
type fingerprint struct {
	// Entries covers all that the sandbox listed, and Unsettled the contents for which that does not vouch.
	Entries   []byte `json:"entries"`
	Unsettled []byte `json:"unsettled"`
}

func sumOfEntries(items tree) []byte {
	hash := sha256.New()
	var entry []byte
	for _, it := range items {
		it.stored = stored{}
		entry = binary.AppendVarint(appendItem(entry[:0], it), it.size)
		hash.Write(entry)
	}
	return hash.Sum(nil)
}

func (it item) unsettledAt(listedAt int64) bool { return it.hasContent() && !it.settledBy(listedAt) }

func sumOfUnsettled(items tree, listedAt int64, sumOf func(item) checksum) []byte {
	hash := sha256.New()
	for _, it := range items {
		if it.unsettledAt(listedAt) {
			sum := sumOf(it)
			hash.Write(sum[:])
		}
	}
	return hash.Sum(nil)
}

// fingerprintOf describes a tree all of whose files have been stored.
func fingerprintOf(items tree, listedAt int64) *fingerprint {
	return &fingerprint{sumOfEntries(items), sumOfUnsettled(items, listedAt, func(it item) checksum {
		sum, _ := it.checksum()
		return sum
	})}
}

// matches returns the tree's fingerprint if the base holds exactly that tree, and otherwise nil.
func (b *base) matches(ctx context.Context, items tree, src summer, listedAt int64) (*fingerprint, error) {
	if b == nil || !b.stamped || b.Fingerprint == nil || len(b.sound) < len(b.packs) || listedAt < b.ListedAt {
		return nil, nil
	}
	if !bytes.Equal(sumOfEntries(items), b.Fingerprint.Entries) {
		return nil, nil
	}
	unsettled := slices.DeleteFunc(slices.Clone(items), func(it item) bool { return !it.unsettledAt(b.ListedAt) })
	var sums map[string]checksum
	if len(unsettled) > 0 {
		var err error
		if sums, err = src.checksums(ctx, unsettled); err != nil {
			return nil, err
		}
	}
	sumOf := func(it item) checksum { return sums[it.name] }
	if !bytes.Equal(sumOfUnsettled(unsettled, b.ListedAt, sumOf), b.Fingerprint.Unsettled) {
		return nil, nil
	}
	return &fingerprint{b.Fingerprint.Entries, sumOfUnsettled(unsettled, listedAt, sumOf)}, nil
}
