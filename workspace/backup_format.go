package workspace

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/providerkit"
)

// A backup is a gzipped tar archive: the manifest, the tree under files/, and then the checksums, in the
// form that "sha256sum -z" prints.
const (
	backupFormat  = 1
	manifestName  = "manifest.json"
	filesPrefix   = "files/"
	checksumsName = "SHA256SUMS"
)

type manifest struct {
	Format  int           `json:"format"`
	Tenant  string        `json:"tenant"`
	Session string        `json:"session"`
	Token   binding.Token `json:"token"`
	SavedAt time.Time     `json:"saved_at"`
	Entries int           `json:"entries"`
}

func checksumLine(sum []byte, name string) string {
	return fmt.Sprintf("%x  %s%s\x00", sum, filesPrefix, name)
}

// backupWriter is a destination that writes a backup.
type backupWriter struct {
	archive
	manifest manifest
}

func (b backupWriter) write(_ context.Context, _ map[string]item, feed func(visitor) error) error {
	compressed, err := gzip.NewWriterLevel(b.w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	w := newTarWriter(compressed)
	head, err := json.Marshal(b.manifest)
	if err := errors.Join(err, w.addText(manifestName, string(head))); err != nil {
		return err
	}
	var sums strings.Builder
	err = feed(func(it item, content io.Reader) error {
		hash, name := sha256.New(), it.name
		it.name = filesPrefix + name
		err := w.add(it, io.TeeReader(content, hash))
		if it.mode.IsRegular() {
			sums.WriteString(checksumLine(hash.Sum(nil), name))
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(w.addText(checksumsName, sums.String()), w.close(), compressed.Close())
}

// backupReader is a source that reads a backup, and checks all of it on every pass.
type backupReader struct {
	storage Storage
	name    string
	key     binding.Key

	manifest manifest
	sums     map[string]checksum
}

// verify reads the backup through, and returns its tree.
func (b *backupReader) verify(ctx context.Context, limits Limits) (*plan, error) {
	p := newPlan(Options{Limits: limits})
	b.sums = map[string]checksum{}
	return p, b.scan(ctx, func(it item, _ io.Reader) error { return p.add(it) })
}

func (b *backupReader) checksums(context.Context, []string) (map[string]checksum, error) {
	return b.sums, nil
}

func (b *backupReader) read(ctx context.Context, items []item, visit visitor) error {
	err := b.scan(ctx, func(it item, content io.Reader) error {
		if len(items) == 0 || items[0].name != it.name {
			return nil
		}
		it, items = items[0], items[1:]
		return visit(it, content)
	})
	if err == nil && len(items) > 0 {
		return fmt.Errorf("%w: the backup changed while it was being restored", ErrDamaged)
	}
	return err
}

// scan tells a damaged backup, which an older one may stand in for, from storage that could not be read.
func (b *backupReader) scan(ctx context.Context, visit visitor) error {
	object, err := b.storage.Open(ctx, b.name)
	if err != nil {
		return err
	}
	defer object.Close()
	var outside error
	err = b.parse(providerkit.ReaderFunc(func(p []byte) (int, error) {
		n, err := providerkit.Reader(ctx, object).Read(p)
		if err != nil && err != io.EOF {
			outside = err
		}
		return n, err
	}), func(it item, content io.Reader) error {
		err := visit(it, content)
		if outside == nil && !errors.Is(err, ErrDamaged) {
			outside = err
		}
		return err
	})
	switch {
	case outside != nil:
		return outside
	case err == nil || errors.Is(err, ErrDamaged) || errors.Is(err, errors.ErrUnsupported):
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func (b *backupReader) parse(object io.Reader, visit visitor) error {
	stream, err := gzip.NewReader(bufio.NewReaderSize(object, bufferSize))
	if err != nil {
		return err
	}
	r := tar.NewReader(stream)
	if header, err := r.Next(); err != nil || header.Name != manifestName || json.NewDecoder(io.LimitReader(r, 1<<20)).Decode(&b.manifest) != nil {
		return errors.New("it has no manifest")
	}
	if b.manifest.Format > backupFormat {
		return fmt.Errorf("%w: it has format %d: upgrade sandbind", errors.ErrUnsupported, b.manifest.Format)
	}
	if owner := (binding.Key{Tenant: b.manifest.Tenant, Session: b.manifest.Session}); owner != b.key {
		return errors.New("it belongs to another session")
	}
	expected, buf := sha256.New(), make([]byte, bufferSize)
	for range b.manifest.Entries {
		header, err := r.Next()
		if err != nil {
			return fmt.Errorf("it ends early: %w", err)
		}
		it, err := itemOf(header)
		name, inTree := strings.CutPrefix(it.name, filesPrefix)
		if err != nil || !inTree {
			return errors.Join(err, fmt.Errorf("it has the entry %.200q", it.name))
		}
		it.name, it.origin = name, name
		hash := sha256.New()
		if err := visit(it, io.TeeReader(r, hash)); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(hash, struct{ io.Reader }{r}, buf); err != nil {
			return err
		}
		if it.mode.IsRegular() {
			b.sums[name] = checksum(hash.Sum(nil))
			_, _ = io.WriteString(expected, checksumLine(hash.Sum(nil), name))
		}
	}
	if header, err := r.Next(); err != nil || header.Name != checksumsName {
		return errors.New("it has no checksums")
	}
	if recorded, err := sumOf(r, buf); err != nil || recorded != checksum(expected.Sum(nil)) {
		return errors.New("its files do not match their checksums")
	}
	// gzip's own checksum, which covers the names and modes too, comes at the very end.
	_, err = io.Copy(io.Discard, io.LimitReader(stream, 1<<20))
	return err
}
