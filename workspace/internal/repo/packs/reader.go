package packs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// cacheSize bounds the uncompressed packs that a reader keeps.
const cacheSize = 32 << 20

var errOversized = fmt.Errorf("%w: a chunk is larger than any pack", tree.ErrDamaged)

// Reader reads chunks, and checks each against its hash. It is safe for concurrent use.
type Reader struct {
	from  Objects
	packs map[ID]Pack

	mu          sync.Mutex
	decoder     *zstd.Decoder
	cache       []unpacked // the last is the most recently used
	cachedBytes int
}

type unpacked struct {
	id   ID
	data []byte
}

// NewReader returns a reader of chunks in these packs.
func NewReader(from Objects, packs map[ID]Pack) *Reader {
	// This cannot fail: the options are valid.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxSize))
	return &Reader{from: from, packs: packs, decoder: decoder}
}

// unpack returns a pack's uncompressed bytes, from the cache if it can.
func (r *Reader) unpack(ctx context.Context, pack Pack) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, entry := range slices.Backward(r.cache) {
		if entry.id == pack.ID {
			r.cache = append(slices.Delete(r.cache, i, i+1), entry)
			return entry.data, nil
		}
	}
	compressed, err := pack.Fetch(ctx, r.from)
	if err != nil {
		return nil, err
	}
	data, err := r.decoder.DecodeAll(compressed, nil)
	if err != nil {
		return nil, pack.damaged(err.Error())
	}
	r.cachedBytes += len(data)
	for r.cachedBytes > cacheSize {
		r.cachedBytes -= len(r.cache[0].data)
		r.cache = slices.Delete(r.cache, 0, 1)
	}
	r.cache = append(r.cache, unpacked{id: pack.ID, data: data})
	return data, nil
}

// chunk returns a stored chunk's bytes, which the caller must not change.
func (r *Reader) chunk(ctx context.Context, c Chunk) ([]byte, error) {
	pack, listed := r.packs[c.Pack]
	if !listed {
		return nil, fmt.Errorf("%w: the manifest does not list the pack %016x", tree.ErrDamaged, c.Pack)
	}
	data, err := r.unpack(ctx, pack)
	if err != nil {
		return nil, err
	}
	end := int64(c.Offset) + int64(c.Size)
	if end > int64(len(data)) || sha256.Sum256(data[c.Offset:end]) != c.Sum {
		return nil, pack.damaged("a chunk does not match its hash")
	}
	return data[c.Offset:end], nil
}

// Open returns a content from an offset on. It fetches packs as it is read, for as long as ctx lasts.
func (r *Reader) Open(ctx context.Context, chunks []Chunk, offset int64) io.Reader {
	for len(chunks) > 0 && offset >= int64(chunks[0].Size) {
		offset -= int64(chunks[0].Size)
		chunks = chunks[1:]
	}
	return &content{ctx: ctx, reader: r, chunks: chunks, offset: int(offset)}
}

type content struct {
	ctx    context.Context
	reader *Reader
	chunks []Chunk
	offset int    // in the first chunk
	data   []byte // of the first chunk, once it is fetched
}

func (c *content) Read(p []byte) (n int, err error) {
	if len(c.chunks) == 0 {
		return 0, io.EOF
	}
	chunk := c.chunks[0]
	n = min(len(p), int(chunk.Size)-c.offset)
	if chunk.IsZeros() {
		clear(p[:n])
	} else {
		if c.data == nil {
			c.data, err = c.reader.chunk(c.ctx, chunk)
			if err != nil {
				return 0, err
			}
		}
		copy(p, c.data[c.offset:])
	}
	c.offset += n
	if c.offset == int(chunk.Size) {
		c.chunks = c.chunks[1:]
		c.offset = 0
		c.data = nil
	}
	return n, nil
}
