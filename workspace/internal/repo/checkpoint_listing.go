package repo

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math"
	"time"

	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// entry is one path in a checkpoint's listing. docs/formats.md describes its encoding.
type entry struct {
	tree.Item
	content
}

// The kinds of entry.
const (
	kindFolder = 'd'
	kindLink   = 'l'
	kindFile   = 'f'
	kindSparse = 's'
)

const (
	// maxText bounds a name or a target in a listing.
	maxText = 16 << 10
	// firstFormatWithSums is the first whose listing has the checksums of whole files.
	firstFormatWithSums = 3
)

func (e entry) kind() byte {
	switch {
	case e.Mode.IsDir():
		return kindFolder
	case e.IsSymlink():
		return kindLink
	case e.Sparse:
		return kindSparse
	default:
		return kindFile
	}
}

func appendEntry(data []byte, e entry) []byte {
	data = append(data, e.kind())
	data = appendText(data, e.Name)
	data = appendText(data, e.Target)
	data = binary.AppendUvarint(data, uint64(e.Mode.Perm()))
	data = binary.AppendVarint(data, e.ModTime.Unix())
	data = binary.AppendUvarint(data, uint64(e.ModTime.Nanosecond()))
	if !e.Mode.IsRegular() {
		return data
	}
	if e.Mapped {
		e.Stamp = tree.Stamp{} // it may change with no new stamp
	}
	data = binary.AppendUvarint(data, e.Stamp.Inode)
	data = binary.AppendVarint(data, e.Stamp.ChangedAt)
	data = appendChunks(data, e.chunks)
	if e.needsSum() {
		data = append(data, e.sum[:]...)
	}
	return data
}

func appendText(data []byte, text string) []byte {
	data = binary.AppendUvarint(data, uint64(len(text)))
	return append(data, text...)
}

func appendChunks(data []byte, chunks []packs.Chunk) []byte {
	data = binary.AppendUvarint(data, uint64(len(chunks)))
	for _, c := range chunks {
		data = binary.AppendUvarint(data, uint64(c.Size))
		data = binary.BigEndian.AppendUint64(data, uint64(c.Pack))
		if !c.IsZeros() {
			data = binary.AppendUvarint(data, uint64(c.Offset))
			data = append(data, c.Sum[:]...)
		}
	}
	return data
}

var errBadListing = fmt.Errorf("%w: its listing cannot be read", tree.ErrDamaged)

// listingReader reads what the append functions write. It keeps its first error, and from then on returns zeros.
type listingReader struct {
	*bufio.Reader
	format int
	err    error
}

func newListingReader(r io.Reader, format int) *listingReader {
	return &listingReader{Reader: bufio.NewReaderSize(r, 64<<10), format: format}
}

// readChunkList reads a stream that starts with a chunk list.
func readChunkList(stream io.Reader, format int) ([]packs.Chunk, error) {
	r := newListingReader(stream, format)
	chunks := r.chunks()
	return chunks, r.err
}

// eachEntry reads a listing to its end.
func (r *listingReader) eachEntry(visit func(entry) error) error {
	for {
		_, err := r.Peek(1)
		if err == io.EOF { //nolint:errorlint // a wrapped one is the storage's
			return nil
		}
		r.setError(err)
		e := r.entry()
		if r.err != nil {
			return r.err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
}

// setError records err, which may be nil. An early end is damage, and the storage's errors stay as they are.
func (r *listingReader) setError(err error) {
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // a wrapped one is the storage's
		err = errBadListing
	}
	r.err = cmp.Or(r.err, err)
}

func (r *listingReader) entry() entry {
	var e entry
	kind := r.bytes(1)[0]
	e.Name = r.text()
	e.Target = r.text()
	e.Mode = fs.FileMode(r.uvarint(uint64(fs.ModePerm)))
	seconds := r.varint()
	nanoseconds := r.uvarint(1e9)
	e.ModTime = time.Unix(seconds, int64(nanoseconds))
	switch kind {
	case kindFolder:
		e.Mode |= fs.ModeDir
	case kindLink:
		e.Mode |= fs.ModeSymlink
	case kindFile, kindSparse:
		e.Sparse = kind == kindSparse
		e.Stamp.Inode = r.uvarint(math.MaxUint64)
		e.Stamp.ChangedAt = r.varint()
		e.chunks = r.chunks()
		for _, c := range e.chunks {
			e.Size += int64(c.Size)
		}
		if r.format >= firstFormatWithSums && e.needsSum() {
			e.sum = new(r.checksum())
		}
	default:
		r.setError(errBadListing)
	}
	return e
}

func (r *listingReader) chunks() []packs.Chunk {
	var chunks []packs.Chunk
	for left := r.uvarint(math.MaxUint32); left > 0 && r.err == nil; left-- {
		var c packs.Chunk
		c.Size = uint32(r.uvarint(math.MaxInt32))
		c.Pack = packs.ID(binary.BigEndian.Uint64(r.bytes(8)))
		if !c.IsZeros() {
			c.Offset = uint32(r.uvarint(math.MaxUint32))
			c.Sum = r.checksum()
		}
		chunks = append(chunks, c)
	}
	return chunks
}

func (r *listingReader) checksum() tree.Checksum { return tree.Checksum(r.bytes(sha256.Size)) }

func (r *listingReader) text() string {
	length := r.uvarint(maxText)
	return string(r.bytes(int(length)))
}

func (r *listingReader) uvarint(limit uint64) uint64 {
	if r.err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(r)
	r.setError(err)
	if n > limit {
		r.setError(errBadListing)
		return 0
	}
	return n
}

func (r *listingReader) varint() int64 {
	if r.err != nil {
		return 0
	}
	n, err := binary.ReadVarint(r)
	r.setError(err)
	return n
}

// bytes returns n bytes, which are valid until the next read.
func (r *listingReader) bytes(n int) []byte {
	if r.err != nil {
		return make([]byte, n)
	}
	data, err := r.Peek(n)
	if err != nil {
		r.setError(err)
		return make([]byte, n)
	}
	_, _ = r.Discard(n) // this cannot fail: they are buffered
	return data
}
