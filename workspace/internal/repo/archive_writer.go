package repo

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"

	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// storeArchive stores a draft as an archive, and reads it back.
func (s *session) storeArchive(ctx context.Context, d draft) (Backup, error) {
	d.Backup = d.withNewName(s.prefix)
	produce := func(ctx context.Context, w io.Writer) error { return writeArchive(ctx, w, d) }
	consume := func(ctx context.Context, r io.Reader) error { return s.put(ctx, d.Name, r) }
	err := tree.Pipeline(ctx, produce, consume)
	if err == nil {
		_, err = s.load(ctx, d.Backup, d.copier.Limits)
	}
	if err != nil {
		s.deleteUnverified(ctx, d.Backup)
		return Backup{}, err
	}
	return d.Backup, nil
}

// writeArchive writes a draft to out. It changes the draft's plan to match what it wrote.
func writeArchive(ctx context.Context, out io.Writer, d draft) error {
	firstNames, err := expandHardLinks(d)
	if err != nil {
		return err
	}
	compressed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // the level is valid
	w := tree.NewTarWriter(compressed)
	if err := writeArchiveManifest(w, d); err != nil {
		return err
	}
	checksums, err := writeArchiveFiles(ctx, w, d, firstNames)
	if err != nil {
		return err
	}
	if err := w.AddData(checksumsName, checksums); err != nil {
		return err
	}
	if err := writeArchiveGaps(w, d); err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return err
	}
	return compressed.Close()
}

// expandHardLinks makes each hard link a file of its own, and applies the limit on bytes again. It returns each
// link's first name.
func expandHardLinks(d draft) (firstNames map[string]string, _ error) {
	firstNames = map[string]string{}
	for _, it := range d.plan.Items {
		if it.IsHardLink() {
			firstNames[it.Name] = it.Target
		}
	}
	d.plan.Items.Unlink()
	omittedBefore := len(d.plan.Omitted)
	if err := d.plan.LimitBytes(); err != nil {
		return nil, err
	}
	return firstNames, d.copier.Approve(d.plan.Omitted[omittedBefore:])
}

func writeArchiveManifest(w *tree.TarWriter, d draft) error {
	encoded, err := json.Marshal(archiveManifest{
		Format:  archiveFormat,
		Tenant:  d.key.Tenant,
		Session: d.key.Session,
		Token:   d.Token,
		SavedAt: d.SavedAt,
		Entries: len(d.plan.Items),
	})
	if err != nil {
		return err
	}
	return w.AddData(manifestName, encoded)
}

// writeArchiveFiles writes as many entries as the plan has items, and returns the list of checksums.
func writeArchiveFiles(ctx context.Context, w *tree.TarWriter, d draft, firstNames map[string]string) ([]byte, error) {
	var checksums bytes.Buffer
	written := 0
	_, err := d.copier.Fetch(ctx, d.plan, d.plan.Items, d.src, func(it tree.Item, content io.Reader) error {
		hash := sha256.New()
		if err := w.AddEntry(archiveHeader(it, firstNames[it.Name]), io.TeeReader(content, hash)); err != nil {
			return err
		}
		written++
		if it.Mode.IsRegular() {
			checksums.WriteString(checksumLine(hash.Sum(nil), it.Name))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// The manifest has counted the files that could not be read after all, so an empty folder stands in for each.
	// Every release ignores these names.
	for ; written < len(d.plan.Items); written++ {
		filler := tree.Item{Name: fmt.Sprintf("%s.sandbind-%016x", filesPrefix, written), Mode: fs.ModeDir | 0o700}
		if err := w.Add(filler, nil); err != nil {
			return nil, err
		}
	}
	return checksums.Bytes(), nil
}

// writeArchiveGaps writes nothing if there are none.
func writeArchiveGaps(w *tree.TarWriter, d draft) error {
	encoded, err := json.Marshal(gapsOf(d.plan, d.root))
	if err != nil || string(encoded) == "{}" {
		return err
	}
	return w.AddData(gapsName, encoded)
}
