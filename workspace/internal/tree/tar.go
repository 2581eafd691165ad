package tree

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// TarWriter writes items as a tar archive. It must be closed.
type TarWriter struct {
	buffered *bufio.Writer
	tar      *tar.Writer
	buf      []byte
}

// NewTarWriter returns a writer of an archive to w.
func NewTarWriter(w io.Writer) *TarWriter {
	buffered := bufio.NewWriterSize(w, BufferSize)
	return &TarWriter{buffered: buffered, tar: tar.NewWriter(buffered), buf: make([]byte, BufferSize)}
}

// Add writes an item. It is a [Visitor].
func (w *TarWriter) Add(it Item, content io.Reader) error { return w.AddEntry(TarHeader(it), content) }

// AddEntry writes a header and, for a regular file, content, which must have the size in the header.
func (w *TarWriter) AddEntry(header *tar.Header, content io.Reader) error {
	if err := w.tar.WriteHeader(header); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeReg {
		return nil
	}
	n, err := CopyThrough(w.tar, content, w.buf)
	grew := errors.Is(err, tar.ErrWriteTooLong)
	shrank := err == nil && n != header.Size
	if grew || shrank {
		return fmt.Errorf("%q changed while it was being read", header.Name)
	}
	return err
}

// AddData writes a regular file that holds data.
func (w *TarWriter) AddData(name string, data []byte) error {
	file := Item{Name: name, Mode: 0o644, Size: int64(len(data)), ModTime: time.Now().Truncate(time.Second)}
	return w.Add(file, bytes.NewReader(data))
}

// Close ends the archive. It does not close the underlying writer.
func (w *TarWriter) Close() error {
	closeErr := w.tar.Close()
	return errors.Join(closeErr, w.buffered.Flush())
}

// TarHeader returns an item's header. An item with no time gets the present one.
func TarHeader(it Item) *tar.Header {
	header := &tar.Header{Format: tar.FormatGNU, Name: it.Name, Mode: int64(it.Mode.Perm()), ModTime: it.ModTime}
	switch {
	case it.Mode.IsDir():
		header.Typeflag = tar.TypeDir
		header.Name += "/"
	case it.IsSymlink():
		header.Typeflag = tar.TypeSymlink
		header.Linkname = it.Target
	case it.IsHardLink():
		header.Typeflag = tar.TypeLink
		header.Linkname = it.Target
	default:
		header.Typeflag = tar.TypeReg
		header.Size = it.Size
	}
	if it.ModTime.IsZero() {
		header.ModTime = time.Now()
	}
	// Both formats allow any bytes in a name. PAX takes a second header, but only it has fractions of a second.
	if header.ModTime.Nanosecond() != 0 {
		header.Format = tar.FormatPAX
	}
	return header
}

// tarDestination is a destination that is a plain tar stream, and so is always empty beforehand.
type tarDestination struct{ w io.Writer }

func (tarDestination) adapt(p *Plan)                                                 { p.adaptForHost() }
func (tarDestination) existing(context.Context, Items) (Items, error)                { return nil, nil }
func (tarDestination) inventory(context.Context, Limits) (*Plan, error)              { return &Plan{}, nil }
func (tarDestination) Checksums(context.Context, Items) (map[string]Checksum, error) { return nil, nil }

func (t tarDestination) write(_ context.Context, _ diff, feed func(Visitor) error) error {
	w := NewTarWriter(t.w)
	if err := feed(w.Add); err != nil {
		return err
	}
	return w.Close()
}
