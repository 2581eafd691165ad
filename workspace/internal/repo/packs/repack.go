package packs

import (
	"context"
	"io"
	"maps"
	"slices"
)

// toleratedWaste is how many unused bytes are not worth a repack.
const toleratedWaste = 64 << 10

// Usage tells how much of each pack some contents use.
type Usage map[ID]use

// use is in uncompressed bytes. end is where the last used chunk ends.
type use struct{ bytes, end int64 }

// Add counts chunks as used.
func (u Usage) Add(chunks []Chunk) {
	for _, c := range chunks {
		used := u[c.Pack]
		used.bytes += int64(c.Size)
		used.end = max(used.end, int64(c.Offset)+int64(c.Size))
		u[c.Pack] = used
	}
}

// Wasteful returns those of the packs that are in use, but mostly unused. The others take at most twice the size of
// what is used.
func (u Usage) Wasteful(packs map[ID]Pack) map[ID]bool {
	wasteful := map[ID]bool{}
	var waste int64
	for id, pack := range packs {
		used, ok := u[id]
		unused := max(pack.Size, used.end) - used.bytes
		if ok && unused > used.bytes {
			wasteful[id] = true
			waste += unused
		}
	}
	if waste <= toleratedWaste {
		return nil
	}
	return wasteful
}

// Repack stops building on some packs. It copies the files' chunks out of those, and updates the chunks in place.
func (w *Writer) Repack(ctx context.Context, from *Reader, retired map[ID]bool, files [][]Chunk) error {
	maps.DeleteFunc(w.known, func(_ [32]byte, at place) bool { return retired[at.pack] })
	var moving []Chunk
	for _, chunks := range files {
		for _, c := range chunks {
			if !retired[c.Pack] {
				continue
			}
			if c.Size > maxSize {
				return errOversized
			}
			moving = append(moving, c)
		}
	}
	old := from.Sequence(ctx, moving)
	for _, chunks := range files {
		into := &w.small
		if isLargeFile(chunks) {
			into = &w.large
		}
		for i, c := range chunks {
			if !retired[c.Pack] {
				w.skip(into)
				continue
			}
			w.buf = slices.Grow(w.buf[:0], int(c.Size))[:c.Size]
			if _, err := io.ReadFull(old, w.buf); err != nil {
				return err
			}
			chunks[i] = w.add(into, w.buf)
		}
	}
	return nil
}

func isLargeFile(chunks []Chunk) bool {
	return len(chunks) > 1 || len(chunks) == 1 && uint(chunks[0].Size) > Files.Min
}
