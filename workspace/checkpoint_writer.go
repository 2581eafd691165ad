package workspace

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// draft is a backup that is yet to be stored.
type draft struct {
	Backup
	key binding.Key
	*plan
	src source
	// listedIn is the sandbox that the plan's stamps are from, if any.
	listedIn binding.Token
	base     *base
}

// writeCheckpoint stores and verifies the packs, and only then the manifest. It returns the new packs too.
func (s *session) writeCheckpoint(ctx context.Context, d draft, o Options) (Backup, []packs.Pack, error) {
	w := packs.NewWriter(ctx, packObjects{s})
	index, used, err := fillPacks(ctx, w, d, o)
	written, storing := w.Close(err != nil)
	if err := cmp.Or(storing, err, context.Cause(ctx)); err != nil {
		s.deletePacks(ctx, written)
		return Backup{}, nil, err
	}

	m := manifest{Format: checkpointFormat, Tenant: d.key.Tenant, Session: d.key.Session, gaps: gapsOf(d.plan), Index: appendChunks(nil, index)}
	if m.ListedIn = d.listedIn; !d.listedAt.IsZero() {
		m.ListedAt = d.listedAt.UnixNano()
	}
	available := slices.Clone(written)
	if d.base != nil {
		available = slices.AppendSeq(available, maps.Values(d.base.sound))
	}
	needed := slices.DeleteFunc(available, func(pack packs.Pack) bool { return !used[pack.ID] })
	for _, pack := range needed {
		m.Packs = append(m.Packs, pack.Name())
	}
	slices.Sort(m.Packs)
	d.OmittedCount = len(d.omitted)
	backup, err := s.publish(ctx, d.Backup, m.encode(), needed)
	return backup, written, err
}

// publish leaves the packs if it fails, since another save may have seen the manifest and be building on them.
func (s *session) publish(ctx context.Context, backup Backup, manifest []byte, needed []packs.Pack) (Backup, error) {
	backup.size = int64(len(manifest))
	backup = s.name(backup)
	return backup, s.storeVerified(ctx, backup, func() error {
		if err := s.storage.Put(ctx, backup.Name, bytes.NewReader(manifest)); err != nil {
			return err
		}
		stored, err := s.get(ctx, backup.Name, backup.size+1)
		if err != nil || !bytes.Equal(stored, manifest) {
			return cmp.Or(err, fmt.Errorf("%w: the manifest that was read back differs", ErrDamaged))
		}
		now, err := s.listAgain(ctx)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(needed, func(pack packs.Pack) bool { return !now.has(s.packName(pack)) }); i >= 0 {
			return fmt.Errorf("%w: the pack %s was deleted meanwhile", ErrDamaged, needed[i].Name())
		}
		return nil
	})
}

func (s *session) deletePacks(ctx context.Context, list []packs.Pack) {
	ctx, cancel := afterwards(ctx)
	defer cancel()
	for _, pack := range list {
		_ = s.storage.Delete(ctx, s.packName(pack)) // or a prune does
	}
}

// fillPacks adds the files that have changed, and the listing. It returns the index, and the packs that all that is in.
func fillPacks(ctx context.Context, w *packs.Writer, d draft, o Options) (index []packs.Chunk, used map[packs.ID]bool, err error) {
	have, err := d.base.offer(ctx, w, d.items)
	if err != nil {
		return nil, nil, err
	}
	if err := addFiles(ctx, w, d, have, o); err != nil {
		return nil, nil, err
	}
	used = map[packs.ID]bool{}
	use := func(chunks []packs.Chunk) {
		for _, c := range chunks {
			used[c.Pack] = true
		}
	}
	var listing []byte
	for i, it := range d.items {
		if have[i] || !it.mode.IsRegular() {
			listing = appendItem(listing, it)
			use(it.chunks)
		}
	}
	w.EndPackOver(256 << 10) // or reading the listing would mean reading all that
	for range 2 {
		if index, err = w.Add(bytes.NewReader(listing), int64(len(listing)), packs.Listings); err != nil {
			return nil, nil, err
		}
		use(index)
		listing = appendChunks(nil, index)
	}
	return index, used, nil
}

// addFiles gives their chunks to the files that lack them, and sets have for each that could be read.
func addFiles(ctx context.Context, w *packs.Writer, d draft, have []bool, o Options) error {
	wanted := d.items
	if slices.Contains(have, true) {
		wanted = nil
		for i, it := range d.items {
			if it.isHardLink() {
				first := d.items.search(it.target)
				have[i], d.items[i].chunks = have[first], d.items[first].chunks
			}
			if it.mode.IsRegular() && !have[i] {
				wanted = append(wanted, it)
			} else if it.hasContent() {
				o.Limits.Bytes -= it.size // a file may have grown, and a restore checks the whole
			}
		}
	}
	_, err := fetch(ctx, d.plan, wanted, d.src, o, func(it item, content io.Reader) (err error) {
		i := d.items.search(it.name)
		switch file := &d.items[i]; {
		case it.isHardLink():
			file.chunks = d.items.find(it.target).chunks
		case it.hasContent():
			file.chunks, err = w.Add(content, it.size, packs.Files)
		}
		have[i] = true
		return err
	})
	return err
}
