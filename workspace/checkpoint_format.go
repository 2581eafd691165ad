package workspace

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// This file and docs/checkpoint-format.md describe the same thing.
const (
	checkpointFormat = 3
	maxManifest      = 256 << 20
)

type manifest struct {
	Format  int    `json:"format"`
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
	// ListedIn is the sandbox that the stamps hold for, and ListedAt the time there, in nanoseconds.
	ListedIn binding.Token `json:"listed_in,omitempty"`
	ListedAt int64         `json:"listed_at,omitempty"`
	// Fingerprint is absent if the next save has work to do even on the same tree.
	Fingerprint *fingerprint `json:"fingerprint,omitempty"`
	// EncryptedTo names the keys that all its packs are encrypted to, if any.
	EncryptedTo string `json:"encrypted_to,omitempty"`
	gaps
	Packs []string `json:"packs"`
	// Index is the chunks of the list of the listing's chunks.
	Index []byte `json:"index"`
}

func (m manifest) encode() []byte {
	// Neither can fail: it has only text and numbers, and the options are valid.
	text, _ := json.Marshal(m)
	encoder, _ := zstd.NewWriter(nil,
		zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithLowerEncoderMem(true))
	return encoder.EncodeAll(text, nil)
}

func decodeManifest(data []byte) (m manifest, listed map[packs.ID]packs.Pack, err error) {
	// the options are valid
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxManifest))
	defer decoder.Close()
	text, err := decoder.DecodeAll(data, nil)
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if m.Format > checkpointFormat {
		return m, nil, newerFormat(m.Format)
	}
	listed = map[packs.ID]packs.Pack{}
	for _, name := range m.Packs {
		pack, ok := packs.Parse(name)
		listed[pack.ID] = pack
		if !ok {
			err = fmt.Errorf("it lists the pack %.80q", name)
		}
	}
	if err != nil {
		return m, nil, fmt.Errorf("%w: its manifest cannot be read: %w", ErrDamaged, err)
	}
	return m, listed, nil
}

// The kinds of entry.
const (
	kindFolder = 'd'
	kindLink   = 'l'
	kindFile   = 'f'
	kindSparse = 's'
)

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

func appendChunks(data []byte, chunks []packs.Chunk) []byte {
	data = binary.AppendUvarint(data, uint64(len(chunks)))
	for _, c := range chunks {
		data = binary.BigEndian.AppendUint64(binary.AppendUvarint(data, uint64(c.Size)), uint64(c.Pack))
		if c.Pack != 0 {
			data = append(binary.AppendUvarint(data, uint64(c.Offset)), c.Sum[:]...)
		}
	}
	return data
}

func appendItem(data []byte, it item) []byte {
	kind := byte(kindFile)
	switch {
	case it.mode.IsDir():
		kind = kindFolder
	case it.isLink():
		kind = kindLink
	case it.sparse:
		kind = kindSparse
	}
	data = appendText(appendText(append(data, kind), it.name), it.target)
	data = binary.AppendUvarint(data, uint64(it.mode.Perm()))
	data = binary.AppendUvarint(binary.AppendVarint(data, it.modTime.Unix()), uint64(it.modTime.Nanosecond()))
	if !it.mode.IsRegular() {
		return data
	}
	if it.mapped {
		it.stamp = stamp{}
	}
	data = binary.AppendVarint(binary.AppendUvarint(data, it.stamp.inode), it.stamp.changedAt)
	data = appendChunks(data, it.chunks)
	if it.needsSum() {
		data = append(data, it.sum[:]...)
	}
	return data
}

// listingReader reads what the append functions write. After its first error it returns zeros.
type listingReader struct {
	*bufio.Reader
	format int
	err    error
}

func newListingReader(r io.Reader, format int) *listingReader {
	return &listingReader{Reader: bufio.NewReaderSize(r, 64<<10), format: format}
}

var errBadListing = fmt.Errorf("%w: its listing cannot be read", ErrDamaged)

// fail keeps the storage's errors as they are.
func (r *listingReader) fail(err error) {
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // a wrapped one is the storage's
		err = errBadListing
	}
	r.err = cmp.Or(r.err, err)
}

func (r *listingReader) number(most uint64) uint64 {
	if r.err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(r)
	r.fail(err)
	if n > most {
		r.fail(errBadListing)
		return 0
	}
	return n
}

func (r *listingReader) signed() int64 {
	n := r.number(math.MaxUint64)
	return int64(n>>1) ^ -int64(n&1)
}

// take returns bytes that last until the next read.
func (r *listingReader) take(n int) []byte {
	if r.err == nil {
		data, err := r.Peek(n)
		r.fail(err)
		if err == nil {
			_, _ = r.Discard(n) // they are buffered
			return data
		}
	}
	return make([]byte, n)
}

func (r *listingReader) text() string { return string(r.take(int(r.number(16 << 10)))) }

func (r *listingReader) chunks() (chunks []packs.Chunk) {
	for left := r.number(math.MaxUint32); left > 0 && r.err == nil; left-- {
		c := packs.Chunk{Size: uint32(r.number(math.MaxInt32))}
		c.Pack = packs.ID(binary.BigEndian.Uint64(r.take(8)))
		if c.Pack != 0 {
			c.Offset = uint32(r.number(math.MaxUint32))
			c.Sum = checksum(r.take(len(c.Sum)))
		}
		chunks = append(chunks, c)
	}
	return chunks
}

func (r *listingReader) item() (it item) {
	kind := r.take(1)[0]
	it.name, it.target, it.mode = r.text(), r.text(), fs.FileMode(r.number(uint64(fs.ModePerm)))
	it.modTime = time.Unix(r.signed(), int64(r.number(1e9)))
	switch kind {
	case kindFolder:
		it.mode |= fs.ModeDir
	case kindLink:
		it.mode |= fs.ModeSymlink
	case kindFile, kindSparse:
		it.sparse, it.stamp = kind == kindSparse, stamp{r.number(math.MaxUint64), r.signed()}
		it.chunks = r.chunks()
		for _, c := range it.chunks {
			it.size += int64(c.Size)
		}
		if r.format >= 3 && it.needsSum() {
			it.sum = new(checksum(r.take(len(checksum{}))))
		}
	default:
		r.fail(errBadListing)
	}
	return it
}

func (r *listingReader) eachItem(take func(item) error) error {
	for r.err == nil {
		if _, err := r.Peek(1); err == io.EOF { //nolint:errorlint // likewise
			return nil
		} else if r.fail(err); err != nil {
			break
		}
		if it := r.item(); r.err == nil {
			r.err = take(it)
		}
	}
	return r.err
}
