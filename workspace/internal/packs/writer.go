package packs

import (
	"context"
	"crypto/sha256"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/restic/chunker"
	"golang.org/x/sync/errgroup"
)

// Cut says where a content is cut: after Least bytes, then with a chance of one in 2^Bits at each, and by Most.
type Cut struct {
	Least, Most uint
	Bits        int
	// apart keeps contents that are over Least out of the small ones' packs, since they die at other times.
	apart bool
}

// Changing these, or the polynomial, breaks no checkpoint, but the next shares no chunk with it.
var (
	// Files is the cut for files' contents.
	Files = Cut{Least: 512 << 10, Bits: 18, Most: 2 << 20, apart: true}
	// Listings is a fine cut, so that one changed entry costs little.
	Listings = Cut{Least: 1 << 10, Bits: 11, Most: 16 << 10}
)

const (
	polynomial = chunker.Pol(0x3DA3358B4DC173)
	// fullAt is the size at which a pack is closed. Storage has no ranged reads, so it is also the cost of
	// one small file.
	fullAt   = 4 << 20
	inFlight = 4
)

// Writer puts contents that it does not know yet into new packs, which it stores and reads back as it goes.
// It is not safe for concurrent use, and must be closed.
type Writer struct {
	ctx     context.Context
	to      Objects
	storing *errgroup.Group
	encoder *zstd.Encoder
	chunker *chunker.Chunker
	buf     []byte

	known        map[[32]byte]place
	small, large openPack
	spare        chan []byte

	mu      sync.Mutex
	written []Pack
}

// openPack is a pack that is being filled.
type openPack struct {
	id   ID
	data []byte
}

type place struct {
	pack   ID
	offset uint32
}

// NewWriter returns a writer that works for as long as ctx lasts.
func NewWriter(ctx context.Context, to Objects) *Writer {
	w := &Writer{to: to, known: map[[32]byte]place{}, spare: make(chan []byte, inFlight+1), chunker: chunker.New(nil, polynomial)}
	// the options are valid
	w.encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(2), zstd.WithWindowSize(2<<20), zstd.WithEncoderCRC(false))
	w.storing, w.ctx = errgroup.WithContext(ctx)
	w.storing.SetLimit(inFlight)
	return w
}

// Reuse tells the writer of a chunk that is stored already.
func (w *Writer) Reuse(c Chunk) {
	if c.Pack != 0 {
		w.known[c.Sum] = place{c.Pack, c.Offset}
	}
}

// Add stores a content of the given size, and returns its chunks.
func (w *Writer) Add(content io.Reader, size int64, cut Cut) (chunks []Chunk, err error) {
	if size <= int64(cut.Least) {
		w.buf = slices.Grow(w.buf[:0], int(size))[:size]
		if _, err := io.ReadFull(content, w.buf); err != nil || size == 0 {
			return nil, err
		}
		return []Chunk{w.add(&w.small, w.buf)}, context.Cause(w.ctx)
	}
	into := &w.small
	if cut.apart {
		into = &w.large
	}
	// The chunker takes a stream that was cut short for whole.
	rest := &io.LimitedReader{R: content, N: size}
	w.chunker.ResetWithBoundaries(rest, polynomial, cut.Least, cut.Most)
	w.chunker.SetAverageBits(cut.Bits)
	for w.ctx.Err() == nil {
		next, err := w.chunker.Next(w.buf)
		switch last := len(chunks) - 1; {
		case errors.Is(err, io.EOF) && rest.N > 0:
			return nil, io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return chunks, nil
		case err != nil:
			return nil, err
		case !AllZeros(next.Data):
			chunks = append(chunks, w.add(into, next.Data))
		case last >= 0 && chunks[last].Pack == 0 && chunks[last].Size < 1<<30:
			chunks[last].Size += uint32(next.Length)
		default:
			chunks = append(chunks, Chunk{Size: uint32(next.Length)})
		}
		w.buf = next.Data
	}
	return nil, context.Cause(w.ctx)
}

func (w *Writer) add(into *openPack, data []byte) Chunk {
	c := Chunk{Sum: sha256.Sum256(data), Size: uint32(len(data))}
	if at, ok := w.known[c.Sum]; ok {
		w.skip(into)
		c.Pack = at.pack
		c.Offset = at.offset
		return c
	}
	for into.id == 0 {
		into.id = ID(rand.Uint64())
	}
	c.Pack, c.Offset = into.id, uint32(len(into.data))
	into.data = append(into.data, data...)
	w.Reuse(c)
	w.endOver(into, fullAt)
	return c
}

// skip passes over a chunk that is stored elsewhere. A pack of large files holds only chunks that follow one another,
// so that reading a file from start to end fetches it once.
func (w *Writer) skip(pack *openPack) {
	if pack == &w.large {
		w.endOver(pack, 0)
	}
}

// EndPackOver has the small contents that follow go into another pack, if the present one has over so many bytes.
func (w *Writer) EndPackOver(size int) { w.endOver(&w.small, size) }

func (w *Writer) endOver(open *openPack, size int) {
	if len(open.data) <= size {
		return
	}
	id, data := open.id, open.data
	w.storing.Go(func() error {
		compressed := w.encoder.EncodeAll(data, make([]byte, 0, len(data)+1024))
		select {
		case w.spare <- data[:0]:
		default:
		}
		pack := Pack{id, int64(len(compressed)), crc32.Checksum(compressed, castagnoli)}
		w.mu.Lock()
		w.written = append(w.written, pack)
		w.mu.Unlock()
		if err := w.to.Put(w.ctx, pack.Name(), compressed); err != nil {
			return err
		}
		_, err := pack.Fetch(w.ctx, w.to)
		return err
	})
	*open = openPack{}
	select {
	case open.data = <-w.spare:
	default:
	}
}

// Close waits for the packs to be stored and verified. With an error too, it returns all that may have been stored.
// If abandon is set, the last ones are not.
func (w *Writer) Close(abandon bool) ([]Pack, error) {
	if !abandon {
		w.endOver(&w.large, 0)
		w.endOver(&w.small, 0)
	}
	err := w.storing.Wait()
	return w.written, err
}
