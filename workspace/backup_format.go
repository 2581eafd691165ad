package workspace

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/providerkit"
)

// A full backup is a gzipped tar archive: the manifest, the tree under files/, the checksums in the form that
// "sha256sum -z" prints, and perhaps its gaps. Earlier releases read it, so what they do not know goes where
// they do not look: in entries' comments, and after the checksums.
const (
	archiveFormat = 1
	manifestName  = "manifest.json"
	filesPrefix   = "files/"
	checksumsName = "SHA256SUMS"
	gapsName      = "gaps.json"

	sparseComment = "sparse"
	linkComment   = "link "
)

type archiveManifest struct {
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

// writeArchive writes a full backup. Every name of a file gets its content, and a comment tells that they are one.
func writeArchive(ctx context.Context, to io.Writer, key binding.Key, backup Backup, p *plan, src source, o Options) error {
	links := map[string]string{}
	for _, it := range p.items {
		if it.isHardLink() {
			links[it.name] = it.target
		}
	}
	before := len(p.omitted)
	p.items.unlink()
	if err := cmp.Or(p.limitBytes(), o.ask(p.omitted[before:])); err != nil {
		return err
	}
	compressed, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // the level is valid
	w := newTarWriter(compressed)
	head, err := json.Marshal(archiveManifest{archiveFormat, key.Tenant, key.Session, backup.Token, backup.SavedAt, len(p.items)})
	if err := errors.Join(err, w.addData(manifestName, head)); err != nil {
		return err
	}
	var sums bytes.Buffer
	written := 0
	_, err = fetch(ctx, p, p.items, src, o, func(it item, content io.Reader) error {
		header := headerOf(it)
		hash := sha256.New()
		header.Name = filesPrefix + header.Name
		if first := links[it.name]; first != "" {
			header.Format = tar.FormatPAX
			header.PAXRecords = map[string]string{"comment": linkComment + first}
		} else if it.sparse {
			header.Format = tar.FormatPAX
			header.PAXRecords = map[string]string{"comment": sparseComment}
		}
		err := w.write(header, io.TeeReader(content, hash))
		written++
		if it.mode.IsRegular() {
			sums.WriteString(checksumLine(hash.Sum(nil), it.name))
		}
		return err
	})
	// The manifest has counted the files that could not be read after all. Every release ignores these names.
	for ; written < len(p.items) && err == nil; written++ {
		err = w.add(item{name: fmt.Sprintf("%s.sandbind-%016x", filesPrefix, written), mode: fs.ModeDir | 0o700}, nil)
	}
	if err == nil {
		err = w.addData(checksumsName, sums.Bytes())
	}
	if encoded, _ := json.Marshal(gapsOf(p)); err == nil && string(encoded) != "{}" { // it has only text
		err = w.addData(gapsName, encoded)
	}
	if err != nil {
		return err
	}
	return errors.Join(w.close(), compressed.Close())
}

// archiveReader reads a full backup, and checks all of it on every pass.
type archiveReader struct {
	session *session
	name    string
	sums    map[string]checksum
}

func (s *session) loadArchive(ctx context.Context, backup Backup, p *plan) (contents, gaps, error) {
	r := &archiveReader{session: s, name: backup.Name, sums: map[string]checksum{}}
	pass := archivePass{session: s, sums: r.sums, visit: func(it item, _ io.Reader) error { return p.add(it) }}
	if err := pass.run(ctx, r.name); err != nil {
		return nil, gaps{}, err
	}
	for i := range p.items {
		// The file may have changed between the reading of two of its names.
		if it := &p.items[i]; it.isHardLink() && r.sums[it.name] != r.sums[it.target] {
			it.target = ""
		}
	}
	return r, pass.gaps, nil
}

func (*archiveReader) check(context.Context) error { return nil } // loading it did

func (r *archiveReader) checksums(context.Context, tree) (map[string]checksum, error) {
	return r.sums, nil
}

func (r *archiveReader) read(ctx context.Context, items tree, visit visitor) ([]Omission, error) {
	left := len(items)
	pass := archivePass{session: r.session, visit: func(stored item, content io.Reader) error {
		if it := items.find(stored.name); it != nil {
			left--
			return visit(*it, content)
		}
		return nil
	}}
	if err := pass.run(ctx, r.name); err != nil || left == 0 {
		return nil, err
	}
	return nil, fmt.Errorf("%w: the backup changed while it was being read", ErrDamaged)
}

func (r *archiveReader) openAt(ctx context.Context, file item, offset int64) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	out, in := io.Pipe()
	go func() {
		defer cancel()
		errDone := errors.New("the file has been read")
		_, err := r.read(ctx, tree{file}, func(_ item, content io.Reader) error {
			if _, err := io.CopyN(io.Discard, content, min(offset, file.size)); err != nil {
				return err
			}
			_, err := io.Copy(in, content)
			return cmp.Or(err, errDone)
		})
		if errors.Is(err, errDone) {
			err = nil
		}
		in.CloseWithError(err)
	}()
	return out
}

// archivePass is one reading of a full backup.
type archivePass struct {
	session *session
	visit   visitor
	sums    map[string]checksum // filled, if it is not nil
	gaps    gaps
}

// run tells a damaged backup, which an older one may stand in for, from storage that could not be read.
func (a *archivePass) run(ctx context.Context, name string) error {
	object, err := a.session.open(ctx, name)
	if err != nil {
		return err
	}
	defer object.Close()
	var outside error
	err = a.parse(providerkit.ReaderFunc(func(p []byte) (int, error) {
		n, err := object.Read(p)
		if err != nil && err != io.EOF {
			outside = err
		}
		return n, err
	}), func(it item, content io.Reader) error {
		err := a.visit(it, content)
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

func newerFormat(format int) error {
	return fmt.Errorf("%w: it has format %d: upgrade sandbind", errors.ErrUnsupported, format)
}

func (a *archivePass) parse(object io.Reader, visit visitor) error {
	stream, err := gzip.NewReader(bufio.NewReaderSize(object, bufferSize))
	if err != nil {
		return err
	}
	r := tar.NewReader(stream)
	var manifest archiveManifest
	if header, err := r.Next(); err != nil || header.Name != manifestName || json.NewDecoder(io.LimitReader(r, 1<<20)).Decode(&manifest) != nil {
		return errors.New("it has no manifest")
	}
	if manifest.Format > archiveFormat {
		return newerFormat(manifest.Format)
	}
	if err := a.session.owner(manifest.Tenant, manifest.Session); err != nil {
		return err
	}
	expected := sha256.New()
	buf := make([]byte, bufferSize)
	for range manifest.Entries {
		it, err := nextStored(r)
		if err != nil {
			return err
		}
		hash := sha256.New()
		if err := visit(it, io.TeeReader(r, hash)); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(hash, struct{ io.Reader }{r}, buf); err != nil {
			return err
		}
		if it.mode.IsRegular() {
			_, _ = io.WriteString(expected, checksumLine(hash.Sum(nil), it.name))
		}
		if it.mode.IsRegular() && a.sums != nil {
			a.sums[it.name] = checksum(hash.Sum(nil))
		}
	}
	if header, err := r.Next(); err != nil || header.Name != checksumsName {
		return errors.New("it has no checksums")
	}
	if recorded, err := sumOf(r, buf); err != nil || recorded != checksum(expected.Sum(nil)) {
		return errors.New("its files do not match their checksums")
	}
	if header, err := r.Next(); err == nil && header.Name == gapsName {
		if err := json.NewDecoder(r).Decode(&a.gaps); err != nil {
			return err
		}
	}
	// gzip's own checksum, which covers the names and modes too, comes at the very end.
	_, err = io.Copy(io.Discard, io.LimitReader(stream, 1<<20))
	return err
}

func nextStored(r *tar.Reader) (item, error) {
	header, err := r.Next()
	if err != nil {
		return item{}, fmt.Errorf("it ends early: %w", err)
	}
	it, err := itemOf(header)
	name, inTree := strings.CutPrefix(it.name, filesPrefix)
	if err != nil || !inTree {
		return it, errors.Join(err, fmt.Errorf("it has the entry %.200q", it.name))
	}
	comment := header.PAXRecords["comment"]
	if first, linked := strings.CutPrefix(comment, linkComment); linked && it.mode.IsRegular() {
		it.target = first
	}
	it.name = name
	it.sparse = comment == sparseComment
	return it, nil
}
