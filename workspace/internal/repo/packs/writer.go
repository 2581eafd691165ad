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

	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Cut says where a content is cut into chunks: after Min bytes, then with a chance of one in 2^Bits at each byte, and
// at Max at the latest.
type Cut struct {
	Min, Max uint
	Bits     int
	// separateLarge keeps contents that are over Min out of the small ones' packs, since they tend to be deleted at
	// other times.
	separateLarge bool
}

// Changing these, or the polynomial, breaks no checkpoint, but the next one shares no chunk with it.
var (
	// Files is the cut for files' contents.
	Files = Cut{Min: 512 << 10, Bits: 18, Max: 2 << 20, separateLarge: true}
	// Listings is a fine cut, so that one changed entry costs little.
	Listings = Cut{Min: 1 << 10, Bits: 11, Max: 16 << 10}
)

const (
	polynomial = chunker.Pol(0x3DA3358B4DC173)
	// targetSize is the size at which a pack is closed. Storage has no ranged reads, so it is also the cost of
	// reading one small file.
	targetSize = 4 << 20
	// maxUploads is how many packs are being stored at once.
	maxUploads = 4
	// maxZeroRun is the size past which a chunk of zeros is not extended.
	maxZeroRun = 1 << 30
)

// Writer puts contents that it does not know yet into new packs, which it stores and reads back as it goes.
// It is not safe for concurrent use. Call [Writer.Flush] after the last content, and [Writer.Wait] in any case.
type Writer struct {
	ctx     context.Context
	to      Objects
	storing *errgroup.Group
	encoder *zstd.Encoder
	chunker *chunker.Chunker
	buf     []byte

	known        map[[32]byte]place // by the chunk's hash
	small, large openPack
	spare        chan []byte // the buffers of packs that have been compressed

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
	w := &Writer{
		to:      to,
		chunker: chunker.New(nil, polynomial),
		known:   map[[32]byte]place{},
		spare:   make(chan []byte, maxUploads+1),
	}
	// This cannot fail: the options are valid.
	w.encoder, _ = zstd.NewWriter(nil,
		zstd.WithEncoderConcurrency(2), zstd.WithWindowSize(2<<20), zstd.WithEncoderCRC(false))
	w.storing, w.ctx = errgroup.WithContext(ctx)
	w.storing.SetLimit(maxUploads)
	return w
}

// Reuse tells the writer of a chunk that is stored already.
func (w *Writer) Reuse(c Chunk) {
	if !c.IsZeros() {
		w.known[c.Sum] = place{pack: c.Pack, offset: c.Offset}
	}
}

// Add stores a content of the given size, and returns its chunks.
func (w *Writer) Add(content io.Reader, size int64, cut Cut) ([]Chunk, error) {
	if size == 0 {
		return nil, nil
	}
	if size > int64(cut.Min) {
		return w.addInChunks(content, size, cut)
	}
	w.buf = slices.Grow(w.buf[:0], int(size))[:size]
	if _, err := io.ReadFull(content, w.buf); err != nil {
		return nil, err
	}
	chunk := w.add(&w.small, w.buf)
	return []Chunk{chunk}, context.Cause(w.ctx)
}

func (w *Writer) addInChunks(content io.Reader, size int64, cut Cut) ([]Chunk, error) {
	into := &w.small
	if cut.separateLarge {
		into = &w.large
	}
	// The chunker cannot tell that a stream was cut short, so the bytes are counted here.
	rest := &io.LimitedReader{R: content, N: size}
	w.chunker.ResetWithBoundaries(rest, polynomial, cut.Min, cut.Max)
	w.chunker.SetAverageBits(cut.Bits)
	var chunks []Chunk
	for w.ctx.Err() == nil {
		next, err := w.chunker.Next(w.buf)
		switch {
		case errors.Is(err, io.EOF) && rest.N > 0:
			return nil, io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return chunks, nil
		case err != nil:
			return nil, err
		case tree.AllZeros(next.Data):
			chunks = appendZeros(chunks, uint32(next.Length))
		default:
			chunks = append(chunks, w.add(into, next.Data))
		}
		w.buf = next.Data
	}
	return nil, context.Cause(w.ctx)
}

// appendZeros extends the last chunk if that is zeros too.
func appendZeros(chunks []Chunk, size uint32) []Chunk {
	if last := len(chunks) - 1; last >= 0 && chunks[last].IsZeros() && chunks[last].Size < maxZeroRun {
		chunks[last].Size += size
		return chunks
	}
	return append(chunks, Chunk{Size: size})
}

// add puts one chunk into a pack, unless it is known.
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
	c.Pack = into.id
	c.Offset = uint32(len(into.data))
	into.data = append(into.data, data...)
	w.Reuse(c)
	w.endOver(into, targetSize)
	return c
}

// skip passes over a chunk that is stored elsewhere. A pack of large files holds only chunks that follow one another,
// so that reading a file from start to end fetches it once.
func (w *Writer) skip(pack *openPack) {
	if pack == &w.large {
		w.endOver(pack, 0)
	}
}

// EndPackOver starts a new pack for small contents, if the present one has over size bytes.
func (w *Writer) EndPackOver(size int) { w.endOver(&w.small, size) }

// endOver starts to store a pack, and empties it, if it has over size bytes.
func (w *Writer) endOver(open *openPack, size int) {
	if len(open.data) <= size {
		return
	}
	full := *open
	w.storing.Go(func() error { return w.store(full) })
	*open = openPack{}
	select {
	case open.data = <-w.spare:
	default:
	}
}

// store compresses and stores a pack, and reads it back.
func (w *Writer) store(full openPack) error {
	compressed := w.encoder.EncodeAll(full.data, make([]byte, 0, len(full.data)+1024))
	select {
	case w.spare <- full.data[:0]:
	default:
	}
	pack := Pack{ID: full.id, Size: int64(len(compressed)), CRC: crc32.Checksum(compressed, castagnoli)}
	w.mu.Lock()
	w.written = append(w.written, pack)
	w.mu.Unlock()
	if err := w.to.Put(w.ctx, pack.Name(), compressed); err != nil {
		return err
	}
	_, err := pack.Fetch(w.ctx, w.to)
	return err
}

// Flush starts to store the packs that are not full.
func (w *Writer) Flush() {
	w.endOver(&w.large, 0)
	w.endOver(&w.small, 0)
}

// Wait waits for the packs to be stored and verified. Even with an error, it returns all that may have been stored.
func (w *Writer) Wait() ([]Pack, error) {
	err := w.storing.Wait()
	return w.written, err
}
