package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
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
	m := manifest{Format: checkpointFormat, Tenant: d.key.Tenant, Session: d.key.Session, ListedIn: d.listedIn}
	if !d.listedAt.IsZero() {
		m.ListedAt = d.listedAt.UnixNano()
	}
	needed, written, err := s.writeContents(ctx, &m, d, o)
	if err != nil {
		return Backup{}, nil, err
	}
	if d.base != nil {
		m.EncryptedTo = d.base.EncryptedTo
	} else if len(written) > 0 {
		m.EncryptedTo, err = s.recipients(ctx, s.packName(written[0]))
		if err != nil {
			s.deletePacks(ctx, written)
			return Backup{}, nil, err
		}
	}
	m.gaps = gapsOf(d.plan)
	for _, pack := range needed {
		m.Packs = append(m.Packs, pack.Name())
	}
	slices.Sort(m.Packs)
	d.OmittedCount = len(d.omitted)
	backup, err := s.publish(ctx, d.Backup, m.encode(), needed)
	return backup, written, err
}

// writeContents stores what the base lacks, and sets the manifest's Index and Fingerprint.
func (s *session) writeContents(
	ctx context.Context, m *manifest, d draft, o Options,
) (needed, written []packs.Pack, err error) {
	m.Fingerprint, err = d.base.matches(ctx, d.items, d.src, m.ListedAt)
	if err != nil {
		return nil, nil, err
	}
	if m.Fingerprint != nil {
		m.Index = d.base.Index
		return slices.Collect(maps.Values(d.base.sound)), nil, nil
	}
	omitted := len(d.omitted)
	needed, written, err = s.writePacks(ctx, m, d, o)
	if !errors.Is(err, errBaseUnread) {
		return needed, written, err
	}
	// The sandbox still has what the damaged packs held.
	d.base.recheck(ctx, err)
	d.omitted = d.omitted[:omitted]
	for i := range d.items {
		d.items[i].stored = stored{}
	}
	return s.writePacks(ctx, m, d, o)
}

func (s *session) writePacks(
	ctx context.Context, m *manifest, d draft, o Options,
) (needed, written []packs.Pack, err error) {
	w := packs.NewWriter(ctx, packObjects{s})
	used, err := fillPacks(ctx, w, m, d, o)
	written, storing := w.Close(err != nil)
	if err := cmp.Or(storing, err, context.Cause(ctx)); err != nil {
		s.deletePacks(ctx, written)
		return nil, nil, err
	}
	available := slices.Clone(written)
	if d.base != nil {
		available = slices.AppendSeq(available, maps.Values(d.base.sound))
	}
	for _, pack := range available {
		if _, ok := used[pack.ID]; ok {
			needed = append(needed, pack)
		}
	}
	return needed, written, nil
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

// fillPacks adds the files that have changed, and the listing. It returns what all that uses of each pack.
func fillPacks(ctx context.Context, w *packs.Writer, m *manifest, d draft, o Options) (packs.Usage, error) {
	have, err := d.base.offer(ctx, w, d.items, d.src)
	if err != nil {
		return nil, err
	}
	omitted := len(d.omitted)
	if err := addFiles(ctx, w, d, have, o); err != nil {
		return nil, err
	}
	if d.base != nil {
		d.base.offerListing(w)
		if err := d.base.repack(ctx, w, d.items); err != nil {
			return nil, err
		}
	}
	whole := len(d.omitted) == omitted
	var listing []byte
	for i, it := range d.items {
		if it.isHardLink() {
			i = d.items.search(it.target)
			it.stored = d.items[i].stored
		}
		if have[i] || !it.mode.IsRegular() {
			listing = appendItem(listing, it)
		} else {
			whole = false
		}
	}
	used := usageOf(d.items)
	w.EndPackOver(256 << 10) // or reading the listing would mean reading all that
	for range 2 {
		chunks, err := w.Add(bytes.NewReader(listing), int64(len(listing)), packs.Listings)
		if err != nil {
			return nil, err
		}
		used.Add(chunks)
		listing = appendChunks(nil, chunks)
	}
	m.Index = listing
	if whole && (d.base == nil || len(used.Wasteful(d.base.sound)) == 0) {
		m.Fingerprint = fingerprintOf(d.items, m.ListedAt)
	}
	return used, nil
}

// addFiles stores the contents that are lacking, and sets have for each that could be read.
func addFiles(ctx context.Context, w *packs.Writer, d draft, have []bool, o Options) error {
	wanted := d.items
	if slices.Contains(have, true) {
		wanted = nil
		for i, it := range d.items {
			if have[i] {
				o.Limits.Bytes -= it.size // a file may have grown, and a restore checks the whole
			} else if it.hasContent() || it.isHardLink() && !have[d.items.search(it.target)] {
				wanted = append(wanted, it)
			}
		}
	}
	_, err := fetch(ctx, d.plan, inPackOrder(wanted), d.src, o, func(it item, content io.Reader) (err error) {
		if it.hasContent() {
			i := d.items.search(it.name)
			d.items[i].stored, err = addContent(w, content, it.size)
			have[i] = true
		}
		return err
	})
	return err
}

func addContent(w *packs.Writer, content io.Reader, size int64) (file stored, err error) {
	if size <= int64(packs.Files.Least) { // it is one chunk, which has its checksum
		file.chunks, err = w.Add(content, size, packs.Files)
		return file, err
	}
	hash := sha256.New()
	file.chunks, err = w.Add(io.TeeReader(content, hash), size, packs.Files)
	file.sum = new(checksum(hash.Sum(nil)))
	return file, err
}
