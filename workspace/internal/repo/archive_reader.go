package repo

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// maxArchiveManifest bounds the size of an archive's manifest.
const maxArchiveManifest = 1 << 20

// archiveReader is the [backupReader] of an archive. Each read is a pass over all of it.
type archiveReader struct {
	session *session
	name    string
	sums    map[string]tree.Checksum
}

// loadArchive checks all of an archive, and adds its entries to p.
func (s *session) loadArchive(ctx context.Context, backup Backup, p *tree.Plan) (backupReader, gaps, error) {
	r := &archiveReader{session: s, name: backup.Name, sums: map[string]tree.Checksum{}}
	add := func(it tree.Item, _ io.Reader) error { return p.Add(it) }
	pass := archivePass{session: s, visit: add, sums: r.sums}
	if err := pass.run(ctx, r.name); err != nil {
		return nil, gaps{}, err
	}
	for i := range p.Items {
		// A file may have changed between the reading of two of its names. They are then separate files.
		if it := &p.Items[i]; it.IsHardLink() && r.sums[it.Name] != r.sums[it.Target] {
			it.Target = ""
		}
	}
	return r, pass.gaps, nil
}

// check has nothing to do, since loading an archive checks it.
func (*archiveReader) check(context.Context) error { return nil }

func (r *archiveReader) Checksums(context.Context, tree.Items) (map[string]tree.Checksum, error) {
	return r.sums, nil
}

func (r *archiveReader) Read(ctx context.Context, items tree.Items, visit tree.Visitor) ([]tree.Omission, error) {
	visited := 0
	visitWanted := func(stored tree.Item, content io.Reader) error {
		wanted := items.Find(stored.Name)
		if wanted == nil {
			return nil
		}
		visited++
		return visit(*wanted, content)
	}
	pass := archivePass{session: r.session, visit: visitWanted}
	if err := pass.run(ctx, r.name); err != nil {
		return nil, err
	}
	if visited != len(items) {
		return nil, fmt.Errorf("%w: the backup changed while it was being read", tree.ErrDamaged)
	}
	return nil, nil
}

// errStopPass ends a pass early.
var errStopPass = errors.New("the file has been read")

func (r *archiveReader) openAt(ctx context.Context, file tree.Item, offset int64) io.ReadCloser {
	pipeReader, pipeWriter := io.Pipe()
	send := func(_ tree.Item, content io.Reader) error {
		if _, err := io.CopyN(io.Discard, content, min(offset, file.Size)); err != nil {
			return err
		}
		if _, err := io.Copy(pipeWriter, content); err != nil {
			return err
		}
		return errStopPass
	}
	go func() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err := r.Read(ctx, tree.Items{file}, send)
		pipeWriter.CloseWithError(ignore(err, errStopPass))
	}()
	return pipeReader
}

// archivePass is one reading of an archive, which checks all of it.
type archivePass struct {
	session *session
	visit   tree.Visitor
	sums    map[string]tree.Checksum // filled, if it is not nil

	gaps gaps
	// externalErr is a failure of the storage or of visit, which says nothing about the archive.
	externalErr error
}

// run returns ErrDamaged only for a fault in the archive itself, since an older backup may then be used instead.
func (a *archivePass) run(ctx context.Context, name string) error {
	object, err := a.session.open(ctx, name)
	if err != nil {
		return err
	}
	defer object.Close()
	err = a.parse(providerkit.ReaderFunc(func(p []byte) (int, error) {
		n, err := object.Read(p)
		if err != nil && err != io.EOF {
			a.externalErr = err
		}
		return n, err
	}))
	switch {
	case a.externalErr != nil:
		return a.externalErr
	case err == nil || errors.Is(err, tree.ErrDamaged) || errors.Is(err, errors.ErrUnsupported):
		return err
	default:
		return fmt.Errorf("%w: %w", tree.ErrDamaged, err)
	}
}

func (a *archivePass) parse(object io.Reader) error {
	stream, err := gzip.NewReader(bufio.NewReaderSize(object, tree.BufferSize))
	if err != nil {
		return err
	}
	r := tar.NewReader(stream)
	manifest, err := a.parseManifest(r)
	if err != nil {
		return err
	}
	buf := make([]byte, tree.BufferSize)
	expected, err := a.parseFiles(r, manifest.Entries, buf)
	if err != nil {
		return err
	}
	if !nextEntryIs(r, checksumsName) {
		return errors.New("it has no checksums")
	}
	if recorded, err := tree.ChecksumOf(r, buf); err != nil || recorded != expected {
		return errors.New("its files do not match their checksums")
	}
	if nextEntryIs(r, gapsName) {
		if err := json.NewDecoder(r).Decode(&a.gaps); err != nil {
			return err
		}
	}
	return tree.DiscardTrailer(stream) // gzip's own checksum covers the names and modes too
}

// nextEntryIs advances r, and reports whether it found an entry with that name.
func nextEntryIs(r *tar.Reader, name string) bool {
	header, err := r.Next()
	return err == nil && header.Name == name
}

func (a *archivePass) parseManifest(r *tar.Reader) (manifest archiveManifest, _ error) {
	errNoManifest := errors.New("it has no manifest")
	if !nextEntryIs(r, manifestName) {
		return manifest, errNoManifest
	}
	if err := json.NewDecoder(io.LimitReader(r, maxArchiveManifest)).Decode(&manifest); err != nil {
		return manifest, errNoManifest
	}
	if manifest.Format > archiveFormat {
		return manifest, newerFormatError(manifest.Format)
	}
	return manifest, a.session.checkOwner(manifest.Tenant, manifest.Session)
}

// parseFiles visits count entries, and returns the checksum that their list of checksums should have.
func (a *archivePass) parseFiles(r *tar.Reader, count int, buf []byte) (tree.Checksum, error) {
	listHash := sha256.New()
	for range count {
		it, sum, err := a.parseFile(r, buf)
		if err != nil {
			return tree.Checksum{}, err
		}
		if !it.Mode.IsRegular() {
			continue
		}
		fmt.Fprint(listHash, checksumLine(sum, it.Name))
		if a.sums != nil {
			a.sums[it.Name] = tree.Checksum(sum)
		}
	}
	return tree.Checksum(listHash.Sum(nil)), nil
}

// parseFile visits the next entry, and returns it with the checksum of its content.
func (a *archivePass) parseFile(r *tar.Reader, buf []byte) (it tree.Item, sum []byte, _ error) {
	header, err := r.Next()
	if err != nil {
		return it, nil, fmt.Errorf("it ends early: %w", err)
	}
	it, err = parseArchiveHeader(header)
	if err != nil {
		return it, nil, err
	}
	hash := sha256.New()
	if err := a.visit(it, io.TeeReader(r, hash)); err != nil {
		a.externalErr = cmp.Or(a.externalErr, ignore(err, tree.ErrDamaged))
		return it, nil, err
	}
	_, err = tree.CopyThrough(hash, r, buf) // whatever visit did not read
	return it, hash.Sum(nil), err
}
