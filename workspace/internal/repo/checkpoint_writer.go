package repo

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// maxSharedWithListing is the most bytes of files that may share a pack with the listing, since whatever reads the
// listing must fetch them too.
const maxSharedWithListing = 256 << 10

// checkpointWriter stores one draft as a checkpoint.
type checkpointWriter struct {
	draft
	session  *session
	manifest manifest
	// needed has the packs that the manifest will list, and written those that this save stored.
	needed, written []packs.Pack
}

// storeCheckpoint stores and verifies the packs, and only then the manifest. It also returns the packs that it wrote.
func (s *session) storeCheckpoint(ctx context.Context, d draft) (Backup, []packs.Pack, error) {
	w := &checkpointWriter{draft: d, session: s}
	w.manifest = manifest{Format: checkpointFormat, Tenant: d.key.Tenant, Session: d.key.Session, ListedIn: d.listedIn}
	if !d.plan.ListedAt.IsZero() {
		w.manifest.ListedAt = d.plan.ListedAt.UnixNano()
	}
	if err := w.storeContents(ctx); err != nil {
		return Backup{}, nil, err
	}
	if err := w.finishManifest(ctx); err != nil {
		s.deleteNewPacks(ctx, w.written)
		return Backup{}, nil, err
	}

	encoded := w.manifest.encode()
	d.OmittedCount = len(d.plan.Omitted)
	d.manifestSize = int64(len(encoded))
	backup := d.withNewName(s.prefix)
	if err := w.publish(ctx, backup.Name, encoded); err != nil {
		// The packs stay, since another save may have seen the manifest and be building on them.
		s.deleteUnverified(ctx, backup)
		return Backup{}, nil, err
	}
	return backup, w.written, nil
}

// storeContents stores what the base lacks. It sets needed and written, and the manifest's Index and Fingerprint.
func (w *checkpointWriter) storeContents(ctx context.Context) error {
	if w.base == nil {
		return w.writePacks(ctx)
	}
	unchanged, err := w.base.fingerprintIfUnchanged(ctx, w.plan.Items, w.src, w.manifest.ListedAt)
	if err != nil {
		return err
	}
	if unchanged != nil {
		w.manifest.Fingerprint = unchanged
		w.manifest.Index = w.base.manifest.Index
		w.needed = packsIn(w.base.usable)
		return nil
	}

	omittedBefore := len(w.plan.Omitted)
	err = w.writePacks(ctx)
	if !errors.Is(err, errBaseUnreadable) {
		return err
	}
	// The sandbox still has what the damaged packs held, so start again without them.
	w.base.recheck(ctx, err)
	w.plan.Omitted = w.plan.Omitted[:omittedBefore]
	return w.writePacks(ctx)
}

// writePacks is one attempt of storeContents. If it fails, it deletes what it wrote.
func (w *checkpointWriter) writePacks(ctx context.Context) error {
	out := packs.NewWriter(ctx, packFolder{w.session})
	used, fillErr := w.fillPacks(ctx, out)
	if fillErr == nil {
		out.Flush()
	}
	written, storeErr := out.Wait()
	if err := cmp.Or(storeErr, fillErr, context.Cause(ctx)); err != nil {
		w.session.deleteNewPacks(ctx, written)
		return err
	}
	available := written
	if w.base != nil {
		available = slices.Concat(written, packsIn(w.base.usable))
	}
	for _, pack := range available {
		if _, isUsed := used[pack.ID]; isUsed {
			w.needed = append(w.needed, pack)
		}
	}
	w.written = written
	return nil
}

// fillPacks adds the files that have changed, and the listing. It returns how much of each pack the checkpoint uses.
func (w *checkpointWriter) fillPacks(ctx context.Context, out *packs.Writer) (packs.Usage, error) {
	contents := contentMap{} // by each file's first name
	if w.base != nil {
		if err := w.base.reuseFiles(ctx, out, w.plan.Items, w.src, contents); err != nil {
			return nil, err
		}
	}
	omittedBefore := len(w.plan.Omitted)
	if err := w.addFiles(ctx, out, contents); err != nil {
		return nil, err
	}
	if w.base != nil {
		w.base.reuseListing(out)
		if err := w.base.repack(ctx, out, w.plan.Items, contents); err != nil {
			return nil, err
		}
	}
	used := contents.usage()
	listing, hasAllFiles := encodeListing(w.plan.Items, contents)
	if err := w.addListing(out, listing, used); err != nil {
		return nil, err
	}

	isComplete := hasAllFiles && len(w.plan.Omitted) == omittedBefore
	needsRepack := w.base != nil && len(used.Wasteful(w.base.usable)) > 0
	if isComplete && !needsRepack {
		w.manifest.Fingerprint = fingerprintOf(w.plan.Items, contents, w.manifest.ListedAt)
	}
	return used, nil
}

// addFiles stores the files that contents lacks, and adds each that could be read.
func (w *checkpointWriter) addFiles(ctx context.Context, out *packs.Writer, contents contentMap) error {
	c := w.copier
	wanted := w.plan.Items
	if len(contents) > 0 {
		wanted = nil
		for _, it := range w.plan.Items {
			switch {
			case contents.has(it.Name):
				c.Limits.Bytes -= it.Size // other files may have grown, and a restore applies the limit to them all
			case it.HasContent(), it.IsHardLink() && !contents.has(it.Target):
				wanted = append(wanted, it)
			}
		}
	}
	store := func(it tree.Item, file io.Reader) (err error) {
		if it.HasContent() {
			contents[it.Name], err = addContent(out, file, it.Size)
		}
		return err
	}
	_, err := c.Fetch(ctx, w.plan, tree.ReadOrder(w.src, wanted), w.src, store)
	return err
}

func addContent(out *packs.Writer, file io.Reader, size int64) (content, error) {
	if size <= int64(packs.Files.Min) { // it is one chunk, which has its own checksum
		chunks, err := out.Add(file, size, packs.Files)
		return content{chunks: chunks}, err
	}
	hash := sha256.New()
	chunks, err := out.Add(io.TeeReader(file, hash), size, packs.Files)
	return content{chunks: chunks, sum: new(tree.Checksum(hash.Sum(nil)))}, err
}

// encodeListing leaves out the files that contents lacks, and reports whether there were none.
func encodeListing(items tree.Items, contents contentMap) (listing []byte, hasAllFiles bool) {
	hasAllFiles = true
	for _, it := range items {
		if !it.Mode.IsRegular() {
			listing = appendEntry(listing, entry{Item: it})
			continue
		}
		stored, ok := contents[cmp.Or(it.Target, it.Name)]
		if !ok {
			hasAllFiles = false
			continue
		}
		listing = appendEntry(listing, entry{Item: it, content: stored})
	}
	return listing, hasAllFiles
}

// addListing stores the listing and the list of its chunks, counts them in used, and sets the manifest's Index.
func (w *checkpointWriter) addListing(out *packs.Writer, listing []byte, used packs.Usage) error {
	add := func(data []byte) (chunkList []byte, _ error) {
		chunks, err := out.Add(bytes.NewReader(data), int64(len(data)), packs.Listings)
		used.Add(chunks)
		return appendChunks(nil, chunks), err
	}
	out.EndPackOver(maxSharedWithListing)
	listingChunks, err := add(listing)
	if err != nil {
		return err
	}
	w.manifest.Index, err = add(listingChunks)
	return err
}

// finishManifest sets the fields that are known only once the contents are stored.
func (w *checkpointWriter) finishManifest(ctx context.Context) (err error) {
	w.manifest.gaps = gapsOf(w.plan, w.root)
	for _, pack := range w.needed {
		w.manifest.Packs = append(w.manifest.Packs, pack.Name())
	}
	slices.Sort(w.manifest.Packs)
	switch {
	case w.base != nil:
		w.manifest.EncryptedTo = w.base.manifest.EncryptedTo
	case len(w.written) > 0:
		w.manifest.EncryptedTo, err = w.session.recipients(ctx, w.session.packName(w.written[0]))
	}
	return err
}

// publish stores the manifest, reads it back, and checks that all its packs are still there.
func (w *checkpointWriter) publish(ctx context.Context, name string, encoded []byte) error {
	if err := w.session.put(ctx, name, bytes.NewReader(encoded)); err != nil {
		return err
	}
	stored, err := w.session.get(ctx, name, int64(len(encoded))+1)
	if err != nil {
		return err
	}
	if !bytes.Equal(stored, encoded) {
		return fmt.Errorf("%w: the manifest that was read back differs", tree.ErrDamaged)
	}
	now, err := w.session.listAgain(ctx)
	if err != nil {
		return err
	}
	for _, pack := range w.needed {
		if !now.has(now.packName(pack)) {
			return fmt.Errorf("%w: the pack %s was deleted meanwhile", tree.ErrDamaged, pack.Name())
		}
	}
	return nil
}
