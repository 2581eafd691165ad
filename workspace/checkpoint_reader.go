package workspace

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// storageCalls is how many objects are read at once.
const storageCalls = 8

// checkpointReader reads an incremental backup.
type checkpointReader struct {
	session *session
	manifest
	packs  map[packs.ID]packs.Pack
	chunks *packs.Reader
	// index holds the list of the listing's chunks.
	index, listing []packs.Chunk
}

func (s *session) readManifest(ctx context.Context, backup Backup) (manifest, map[packs.ID]packs.Pack, error) {
	data, err := s.get(ctx, backup.Name, min(backup.size, maxManifest)+1)
	if err != nil {
		return manifest{}, nil, err
	}
	m, listed, err := decodeManifest(data)
	if err == nil {
		err = s.owner(m.Tenant, m.Session)
	}
	return m, listed, err
}

func (s *session) openCheckpoint(ctx context.Context, backup Backup) (_ *checkpointReader, err error) {
	r := &checkpointReader{session: s}
	if r.manifest, r.packs, err = s.readManifest(ctx, backup); err != nil {
		return nil, err
	}
	r.chunks = packs.NewReader(packObjects{s}, r.packs)
	list := newListingReader(bytes.NewReader(r.Index))
	if r.index = list.chunks(); list.err == nil {
		list = newListingReader(r.open(ctx, r.index, 0))
		r.listing = list.chunks()
	}
	return r, list.err
}

func (s *session) loadCheckpoint(ctx context.Context, backup Backup, p *plan) (contents, gaps, error) {
	r, err := s.openCheckpoint(ctx, backup)
	if err != nil {
		return nil, gaps{}, err
	}
	return r, r.gaps, r.eachItem(ctx, p.add)
}

func (r *checkpointReader) eachItem(ctx context.Context, take func(item) error) error {
	return newListingReader(r.open(ctx, r.listing, 0)).eachItem(take)
}

func (r *checkpointReader) open(ctx context.Context, chunks []packs.Chunk, offset int64) io.Reader {
	content := r.chunks.Open(ctx, chunks, offset)
	return providerkit.ReaderFunc(func(p []byte) (int, error) {
		n, err := content.Read(p)
		if err != nil {
			err = r.session.noteDamage(ctx, err)
		}
		return n, err
	})
}

func (r *checkpointReader) openAt(ctx context.Context, file item, offset int64) io.ReadCloser {
	return io.NopCloser(r.open(ctx, file.chunks, offset))
}

// check gives a failure of the storage before any damage, since that is no reason to use an older checkpoint.
func (r *checkpointReader) check(ctx context.Context) (damage error) {
	for _, err := range r.session.tryPacks(ctx, slices.Collect(maps.Values(r.packs))) {
		if damage = err; !errors.Is(err, ErrDamaged) {
			break
		}
	}
	return damage
}

// tryPacks reads packs, and returns the error of each that fails.
func (s *session) tryPacks(ctx context.Context, list []packs.Pack) map[packs.ID]error {
	var mu sync.Mutex
	var reading errgroup.Group
	reading.SetLimit(storageCalls)
	failures := map[packs.ID]error{}
	for _, pack := range list {
		reading.Go(func() error {
			if _, err := pack.Fetch(ctx, packObjects{s}); s.noteDamage(ctx, err) != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[pack.ID] = err
			}
			return nil
		})
	}
	_ = reading.Wait() // none fails
	return failures
}

func (r *checkpointReader) checksums(ctx context.Context, files tree) (_ map[string]checksum, err error) {
	sums, buf := map[string]checksum{}, make([]byte, bufferSize)
	for _, it := range files {
		if len(it.chunks) == 1 && it.chunks[0].Pack != 0 {
			sums[it.name] = it.chunks[0].Sum
		} else if sums[it.name], err = sumOf(r.open(ctx, it.chunks, 0), buf); err != nil {
			return nil, err
		}
	}
	return sums, nil
}

func (r *checkpointReader) read(ctx context.Context, items tree, visit visitor) ([]Omission, error) {
	for _, it := range items {
		if err := visit(it, r.open(ctx, it.chunks, 0)); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
