package workspace

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
)

// archive is a destination that is a plain tar stream.
type archive struct{ w io.Writer }

func (archive) existing(context.Context, tree) (tree, error)                 { return nil, nil }
func (archive) inventory(context.Context, Limits) (*plan, error)             { return &plan{}, nil }
func (archive) checksums(context.Context, tree) (map[string]checksum, error) { return nil, nil }

func (archive) fit(p *plan) {
	p.skipEscapingLinks()
	p.items.unlink()
}

func (a archive) write(_ context.Context, _ difference, feed func(visitor) error) error {
	w := newTarWriter(a.w)
	if err := feed(w.add); err != nil {
		return err
	}
	return w.close()
}

type tarWriter struct {
	buffered *bufio.Writer
	tar      *tar.Writer
	buf      []byte
}

func newTarWriter(w io.Writer) *tarWriter {
	buffered := bufio.NewWriterSize(w, bufferSize)
	return &tarWriter{buffered, tar.NewWriter(buffered), make([]byte, bufferSize)}
}

func headerOf(it item) *tar.Header {
	// Both formats carry any bytes in a name. PAX takes a second header, and only it has fractions of a second.
	header := &tar.Header{Format: tar.FormatGNU, Typeflag: tar.TypeReg, Name: it.name, Mode: int64(it.mode.Perm()), Size: it.size, ModTime: it.modTime}
	switch {
	case it.mode.IsDir():
		header.Typeflag = tar.TypeDir
		header.Name = it.name + "/"
		header.Size = 0
	case it.isLink():
		header.Typeflag = tar.TypeSymlink
		header.Linkname = it.target
		header.Size = 0
	case it.isHardLink():
		header.Typeflag = tar.TypeLink
		header.Linkname = it.target
		header.Size = 0
	}
	if it.modTime.IsZero() {
		header.ModTime = time.Now()
	}
	if header.ModTime.Nanosecond() != 0 {
		header.Format = tar.FormatPAX
	}
	return header
}

func (w *tarWriter) add(it item, content io.Reader) error { return w.write(headerOf(it), content) }

func (w *tarWriter) write(header *tar.Header, content io.Reader) error {
	if err := w.tar.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	n, err := io.CopyBuffer(w.tar, struct{ io.Reader }{content}, w.buf)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && n != header.Size {
		return fmt.Errorf("%q changed while it was being read", header.Name)
	}
	return err
}

func (w *tarWriter) addData(name string, data []byte) error {
	return w.add(item{name: name, mode: 0o644, size: int64(len(data)), modTime: time.Now().Truncate(time.Second)}, bytes.NewReader(data))
}

func (w *tarWriter) close() error { return errors.Join(w.tar.Close(), w.buffered.Flush()) }

// itemOf describes a tar entry, and refuses hard links, devices and every other kind.
func itemOf(header *tar.Header) (item, error) {
	it := item{name: header.Name, mode: fs.FileMode(header.Mode).Perm(), modTime: header.ModTime}
	switch header.Typeflag {
	case tar.TypeReg:
		it.size = header.Size
	case tar.TypeDir:
		it.name = strings.TrimSuffix(it.name, "/")
		it.mode = it.mode | fs.ModeDir
	case tar.TypeSymlink:
		it.mode = it.mode | fs.ModeSymlink
		it.target = header.Linkname
	default:
		return it, fmt.Errorf("%w: %.200q is not a file, a folder or a symbolic link", ErrDamaged, header.Name)
	}
	return it, nil
}

// endOfFiles is asked for after the files, so that a stream which lacks some can be told from one that was cut.
// It never changes, as the folder itself might.
const endOfFiles = "/dev/null"

// readFiles visits items, and takes their contents from a tar stream that must hold only those, in order. Nothing
// else in the stream is believed, least of all its names. It returns the files that the stream lacks.
func readFiles(stream io.Reader, items tree, visit visitor) (missed pathSet, err error) {
	plain, err := decompressed(stream)
	if err != nil {
		return nil, fmt.Errorf("%w: the stream broke off at its start: %w", ErrDamaged, err)
	}
	r, missed := tar.NewReader(plain), pathSet{}
	var header *tar.Header
	peek := func() (err error) {
		if header == nil {
			header, err = r.Next()
		}
		return err
	}
	for _, it := range items {
		if it.hasContent() {
			if err := peek(); err != nil {
				return nil, fmt.Errorf("%w: the stream broke off before %q: %w", ErrDamaged, it.name, err)
			}
			if strings.TrimSuffix(header.Name, "/") != "./"+it.name {
				missed.add(it.name)
				continue
			}
			if header.Typeflag != tar.TypeReg {
				missed.add(it.name)
			}
			it.size = header.Size
			header = nil
		}
		if missed[it.name] || it.isHardLink() && missed[it.target] {
			missed.add(it.name)
		} else if err := visit(it, r); errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("%w: the stream broke off in %q", ErrDamaged, it.name)
		} else if err != nil {
			return nil, err
		}
	}
	if err := peek(); err != nil || header.Name != endOfFiles {
		return nil, fmt.Errorf("%w: the stream does not end after the files asked for", ErrDamaged)
	}
	// gzip's checksum comes at the very end.
	if _, err := io.Copy(io.Discard, io.LimitReader(plain, 1<<20)); err != nil {
		return nil, fmt.Errorf("%w: the stream does not end well: %w", ErrDamaged, err)
	}
	return missed, nil
}

// decompressed undoes gzip, if a tar stream has been through it. A plain one starts with a name.
func decompressed(stream io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(stream, bufferSize)
	start, _ := buffered.Peek(2) // the next read meets the error again
	if string(start) != "\x1f\x8b" {
		return buffered, nil
	}
	return gzip.NewReader(buffered)
}
