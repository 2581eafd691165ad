package workspace

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"
)

// archive is a destination that is a plain tar stream.
type archive struct{ w io.Writer }

func (archive) existing(context.Context, []item) (map[string]item, error)        { return nil, nil }
func (archive) checksums(context.Context, []string) (map[string]checksum, error) { return nil, nil }

func (a archive) write(_ context.Context, _ map[string]item, feed func(visitor) error) error {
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

func (w *tarWriter) add(it item, content io.Reader) error {
	// The GNU format carries any bytes in a name, with no extra header for most.
	header := &tar.Header{Format: tar.FormatGNU, Typeflag: tar.TypeReg, Name: it.name, Mode: int64(it.mode.Perm()), Size: it.size, ModTime: it.modTime}
	switch {
	case it.mode.IsDir():
		header.Typeflag, header.Name, header.Size = tar.TypeDir, it.name+"/", 0
	case it.isLink():
		header.Typeflag, header.Linkname, header.Size = tar.TypeSymlink, it.target, 0
	}
	if it.modTime.IsZero() {
		header.ModTime = time.Now()
	}
	if err := w.tar.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	n, err := io.CopyBuffer(w.tar, struct{ io.Reader }{content}, w.buf)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && n != it.size {
		return fmt.Errorf("%q changed while it was being read", it.name)
	}
	return err
}

func (w *tarWriter) addText(name, text string) error {
	return w.add(item{name: name, mode: 0o644, size: int64(len(text))}, strings.NewReader(text))
}

func (w *tarWriter) close() error { return errors.Join(w.tar.Close(), w.buffered.Flush()) }

// itemOf describes a tar entry, and refuses hard links, devices and every other kind.
func itemOf(header *tar.Header) (item, error) {
	it := item{name: header.Name, mode: fs.FileMode(header.Mode).Perm(), modTime: header.ModTime}
	switch header.Typeflag {
	case tar.TypeReg:
		it.size = header.Size
	case tar.TypeDir:
		it.name, it.mode = strings.TrimSuffix(it.name, "/"), it.mode|fs.ModeDir
	case tar.TypeSymlink:
		it.mode, it.target = it.mode|fs.ModeSymlink, header.Linkname
	default:
		return it, fmt.Errorf("%w: %.200q is not a file, a folder or a symbolic link", ErrDamaged, header.Name)
	}
	return it, nil
}

// readFiles visits items, and takes the regular ones' contents from a tar stream that must hold exactly those,
// in order. Nothing else in the stream is believed, least of all its names.
func readFiles(stream io.Reader, items []item, visit visitor) error {
	r := tar.NewReader(bufio.NewReaderSize(stream, bufferSize))
	for _, it := range items {
		if it.mode.IsRegular() {
			header, err := r.Next()
			if err != nil {
				return fmt.Errorf("%w: the stream broke off before %q: %w", ErrDamaged, it.name, err)
			}
			if header.Name != "./"+it.origin || header.Typeflag != tar.TypeReg {
				return fmt.Errorf("%w: the stream has %.200q where the file %q should be", ErrDamaged, header.Name, it.origin)
			}
			it.size = header.Size
		}
		if err := visit(it, r); errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("%w: the stream broke off in %q", ErrDamaged, it.name)
		} else if err != nil {
			return err
		}
	}
	if _, err := r.Next(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: the stream does not end after the files asked for", ErrDamaged)
	}
	return nil
}
