package repo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// checkpointReader is the [backupReader] of a checkpoint.
type checkpointReader struct {
	session  *session
	manifest manifest
	packs    packSet // those that the manifest lists
	chunks   *packs.Reader
	// indexChunks hold the list of listingChunks, which hold the listing. eachEntry sets listingChunks.
	indexChunks, listingChunks []packs.Chunk
	// contents is set by loadCheckpoint. It has every name of each file.
	contents contentMap
}

// openCheckpoint reads only the manifest.
func (s *session) openCheckpoint(ctx context.Context, backup Backup) (*checkpointReader, error) {
	m, listed, err := s.readManifest(ctx, backup)
	if err != nil {
		return nil, err
	}
	indexChunks, err := readChunkList(bytes.NewReader(m.Index), m.Format)
	if err != nil {
		return nil, err
	}
	return &checkpointReader{
		session:     s,
		manifest:    m,
		packs:       listed,
		chunks:      packs.NewReader(packFolder{s}, listed),
		indexChunks: indexChunks,
	}, nil
}

// loadCheckpoint reads a checkpoint's listing, and adds its entries to p.
func (s *session) loadCheckpoint(ctx context.Context, backup Backup, p *tree.Plan) (backupReader, gaps, error) {
	r, err := s.openCheckpoint(ctx, backup)
	if err != nil {
		return nil, gaps{}, err
	}
	r.contents = contentMap{}
	err = r.eachEntry(ctx, func(e entry) error {
		itemsBefore := len(p.Items)
		if err := p.Add(e.Item); err != nil {
			return err
		}
		if taken := len(p.Items) > itemsBefore; taken && e.Mode.IsRegular() {
			r.contents[e.Name] = e.content
		}
		return nil
	})
	return r, r.manifest.gaps, err
}

func (r *checkpointReader) eachEntry(ctx context.Context, visit func(entry) error) error {
	chunks, err := readChunkList(r.open(ctx, r.indexChunks, 0), r.manifest.Format)
	if err != nil {
		return err
	}
	r.listingChunks = chunks
	return newListingReader(r.open(ctx, chunks, 0), r.manifest.Format).eachEntry(visit)
}

func (r *checkpointReader) open(ctx context.Context, chunks []packs.Chunk, offset int64) io.Reader {
	return r.markingDamage(ctx, r.chunks.Open(ctx, chunks, offset))
}

// markingDamage returns a reader that marks any damaged pack which it meets.
func (r *checkpointReader) markingDamage(ctx context.Context, from io.Reader) io.Reader {
	return providerkit.ReaderFunc(func(p []byte) (int, error) {
		n, err := from.Read(p)
		if err != nil {
			r.session.markIfDamaged(ctx, err)
		}
		return n, err
	})
}

func (r *checkpointReader) openAt(ctx context.Context, file tree.Item, offset int64) io.ReadCloser {
	return io.NopCloser(r.open(ctx, r.contents[file.Name].chunks, offset))
}

// check reads every pack. It returns a failure of the storage rather than any damage, since such a failure is no
// reason to use an older checkpoint.
func (r *checkpointReader) check(ctx context.Context) error {
	var damage error
	for _, err := range r.session.checkPacks(ctx, packsIn(r.packs)) {
		if !errors.Is(err, tree.ErrDamaged) {
			return err
		}
		damage = err
	}
	return damage
}

func (r *checkpointReader) Checksums(ctx context.Context, files tree.Items) (map[string]tree.Checksum, error) {
	sums := map[string]tree.Checksum{}
	buf := make([]byte, tree.BufferSize)
	for _, it := range files {
		stored := r.contents[it.Name]
		if sum, known := stored.checksum(); known {
			sums[it.Name] = sum
			continue
		}
		sum, err := tree.ChecksumOf(r.open(ctx, stored.chunks, 0), buf)
		if err != nil {
			return nil, err
		}
		sums[it.Name] = sum
	}
	return sums, nil
}

// ReadOrder returns the order in which Read fetches the fewest packs.
func (r *checkpointReader) ReadOrder(items tree.Items) []tree.Item {
	return r.contents.inPackOrder(items)
}

func (r *checkpointReader) Read(ctx context.Context, items tree.Items, visit tree.Visitor) ([]tree.Omission, error) {
	var chunks []packs.Chunk
	for _, it := range items {
		if it.HasContent() {
			chunks = append(chunks, r.contents[it.Name].chunks...)
		}
	}
	all := r.markingDamage(ctx, r.chunks.Sequence(ctx, chunks))
	for _, it := range items {
		file := &io.LimitedReader{R: all}
		if it.HasContent() {
			file.N = it.Size
		}
		if err := visit(it, file); err != nil {
			return nil, err
		}
		if file.N > 0 {
			return nil, fmt.Errorf("%q was not read to its end", it.Name)
		}
	}
	return nil, nil
}
