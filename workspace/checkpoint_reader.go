package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// index holds the list of the listing's chunks. eachItem reads that into listing.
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
	r.manifest, r.packs, err = s.readManifest(ctx, backup)
	if err != nil {
		return nil, err
	}
	r.chunks = packs.NewReader(packObjects{s}, r.packs)
	list := newListingReader(bytes.NewReader(r.Index), r.Format)
	r.index = list.chunks()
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
	list := newListingReader(r.open(ctx, r.index, 0), r.Format)
	chunks := list.chunks()
	if list.err != nil {
		return list.err
	}
	r.listing = chunks
	return newListingReader(r.open(ctx, r.listing, 0), r.Format).eachItem(take)
}

func (r *checkpointReader) open(ctx context.Context, chunks []packs.Chunk, offset int64) io.Reader {
	return r.notingDamage(ctx, r.chunks.Open(ctx, chunks, offset))
}

func (r *checkpointReader) notingDamage(ctx context.Context, content io.Reader) io.Reader {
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
		damage = err
		if !errors.Is(err, ErrDamaged) {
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

func (r *checkpointReader) checksums(ctx context.Context, files tree) (map[string]checksum, error) {
	sums := map[string]checksum{}
	buf := make([]byte, bufferSize)
	for _, it := range files {
		sum, known := it.checksum()
		if !known {
			var err error
			if sum, err = sumOf(r.open(ctx, it.chunks, 0), buf); err != nil {
				return nil, err
			}
		}
		sums[it.name] = sum
	}
	return sums, nil
}

// read fetches least if the items are in the order of [inPackOrder].
func (r *checkpointReader) read(ctx context.Context, items tree, visit visitor) ([]Omission, error) {
	var chunks []packs.Chunk
	for _, it := range items {
		if it.hasContent() {
			chunks = append(chunks, it.chunks...)
		}
	}
	all := r.notingDamage(ctx, r.chunks.Sequence(ctx, chunks))
	for _, it := range items {
		content := &io.LimitedReader{R: all}
		if it.hasContent() {
			content.N = it.size
		}
		if err := visit(it, content); err != nil {
			return nil, err
		}
		if content.N > 0 {
			return nil, fmt.Errorf("%q was not read to its end", it.name)
		}
	}
	return nil, nil
}

// inPackOrder returns a checkpoint's items with the files that start in one pack together. Folders still come before
// what they hold, and files before their hard links. It returns any other items as they are.
func inPackOrder(items tree) []item {
	ranks := map[packs.ID]int{} // in the order of first use, so that a file's next pack is near
	for _, it := range items {
		for _, c := range it.chunks {
			if ranks[c.Pack] == 0 {
				ranks[c.Pack] = len(ranks) + 1
			}
		}
	}
	if len(ranks) < 2 {
		return items
	}
	type place struct{ rank, index int }
	places := make([]place, len(items))
	for i, it := range items {
		places[i].index = i
		if it.isHardLink() {
			places[i].rank = len(ranks) + 1
		} else if len(it.chunks) > 0 {
			places[i].rank = ranks[it.chunks[0].Pack]
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(a.rank-b.rank, a.index-b.index) })
	ordered := make([]item, len(items))
	for i, at := range places {
		ordered[i] = items[at.index]
	}
	return ordered
}
