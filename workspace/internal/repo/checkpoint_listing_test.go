package repo

import (
	"bytes"
	"io/fs"
	"slices"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

func TestAListingIsReadBackWholeOrIsDamaged(t *testing.T) {
	at := time.Unix(-5, 7)
	chunks := []packs.Chunk{{Sum: tree.Checksum{1}, Pack: 2, Offset: 3, Size: 4}, {Size: 5}}
	file := tree.Item{Name: "d/\xff", Mode: 0o600, ModTime: at, Size: 9, Sparse: true}
	file.Stamp = tree.Stamp{Inode: 6, ChangedAt: -7}
	entries := []entry{
		{Item: tree.Item{Name: "d", Mode: fs.ModeDir | 0o755, ModTime: at}},
		{Item: tree.Item{Name: "d/link", Target: "..", Mode: fs.ModeSymlink | 0o777, ModTime: at}},
		{Item: file, content: content{chunks: chunks, sum: &tree.Checksum{8}}},
	}
	var listing []byte
	isBoundary := map[int]bool{0: true}
	for _, e := range entries {
		listing = appendEntry(listing, e)
		isBoundary[len(listing)] = true
	}
	read := func(data []byte) (got []entry, err error) {
		err = newListingReader(bytes.NewReader(data), checkpointFormat).eachEntry(func(e entry) error {
			got = append(got, e)
			return nil
		})
		return got, err
	}

	got := Must(read(listing))(t)
	Equal(t, "the number of entries", len(got), len(entries))
	for i, want := range entries {
		Equal(t, "the item", got[i].Item, want.Item)
		Equal(t, "whether the chunks are the same", slices.Equal(got[i].chunks, want.chunks), true)
	}
	Equal(t, "the file's checksum", *got[2].sum, tree.Checksum{8})
	for length := range len(listing) {
		if !isBoundary[length] {
			Is(t, Err(read(listing[:length])), tree.ErrDamaged)
		}
	}
}
