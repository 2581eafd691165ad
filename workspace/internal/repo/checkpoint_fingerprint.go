package repo

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// fingerprint lets a save see that nothing has changed without reading the last listing, which grows with the tree.
type fingerprint struct {
	// Entries is a hash of all that the sandbox listed.
	Entries []byte `json:"entries"`
	// Unsettled is a hash of the checksums of the files that may change with no new stamp.
	Unsettled []byte `json:"unsettled"`
}

// fingerprintOf describes a tree all of whose files are in contents.
func fingerprintOf(items tree.Items, contents contentMap, listedAt int64) *fingerprint {
	checksumOf := func(name string) tree.Checksum {
		sum, _ := contents[name].checksum()
		return sum
	}
	return &fingerprint{Entries: hashEntries(items), Unsettled: hashUnsettled(items, listedAt, checksumOf)}
}

func hashEntries(items tree.Items) []byte {
	hash := sha256.New()
	var encoded []byte
	for _, it := range items {
		encoded = appendEntry(encoded[:0], entry{Item: it})
		encoded = binary.AppendVarint(encoded, it.Size)
		hash.Write(encoded)
	}
	return hash.Sum(nil)
}

func hashUnsettled(items tree.Items, listedAt int64, checksumOf func(name string) tree.Checksum) []byte {
	hash := sha256.New()
	for _, it := range items {
		if isUnsettledFile(it, listedAt) {
			sum := checksumOf(it.Name)
			hash.Write(sum[:])
		}
	}
	return hash.Sum(nil)
}

func isUnsettledFile(it tree.Item, listedAt int64) bool {
	return it.HasContent() && !isSettled(it, listedAt)
}

// isUnchangedSince reports whether the draft builds on a backup, and no stamp differs from that one's.
func (d draft) isUnchangedSince(backup Backup) bool {
	isMapped := func(it tree.Item) bool { return it.Mapped }
	if d.base == nil || !d.base.backup.SameSave(backup) || slices.ContainsFunc(d.plan.Items, isMapped) {
		return false
	}
	return d.base.hasSameEntries(d.plan.Items)
}

func (b *base) hasSameEntries(items tree.Items) bool {
	old := b.manifest.Fingerprint
	allUsable := len(b.usable) == len(b.packs)
	return old != nil && b.trustStamps && allUsable && bytes.Equal(hashEntries(items), old.Entries)
}

// fingerprintIfUnchanged returns the tree's fingerprint if the base holds exactly that tree, and otherwise nil.
func (b *base) fingerprintIfUnchanged(
	ctx context.Context, items tree.Items, src tree.Checksummer, listedAt int64,
) (*fingerprint, error) {
	old, oldListedAt := b.manifest.Fingerprint, b.manifest.ListedAt
	clockWentBack := listedAt < oldListedAt
	if clockWentBack || !b.hasSameEntries(items) {
		return nil, nil
	}

	unsettled := items.Filter(func(it tree.Item) bool { return isUnsettledFile(it, oldListedAt) })
	var sums map[string]tree.Checksum
	if len(unsettled) > 0 {
		var err error
		sums, err = src.Checksums(ctx, unsettled)
		if err != nil {
			return nil, err
		}
	}
	checksumOf := func(name string) tree.Checksum { return sums[name] }
	if !bytes.Equal(hashUnsettled(unsettled, oldListedAt, checksumOf), old.Unsettled) {
		return nil, nil
	}
	return &fingerprint{Entries: old.Entries, Unsettled: hashUnsettled(unsettled, listedAt, checksumOf)}, nil
}
