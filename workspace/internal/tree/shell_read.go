package tree

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// endMarker is asked for after the files, so that a stream which lacks some can be told from one that was cut.
// Unlike the folder itself, it never changes.
const endMarker = "/dev/null"

func (f *shellFolder) Read(ctx context.Context, items Items, visit Visitor) ([]Omission, error) {
	mapped := mappedReads{}
	omitted, err := f.readThroughTar(ctx, items, mapped.record(visit))
	if err != nil {
		return nil, err
	}
	changed, err := mapped.changed(ctx, f, items, PathsOf(omitted))
	omitted = append(omitted, changed...)
	if slices.ContainsFunc(omitted, func(o Omission) bool { return o.Reason == OmitChanging }) {
		f.wasWritten.Store(true)
	}
	return omitted, err
}

// readThroughTar visits the items, and returns the files that tar could not read, or that changed meanwhile.
func (f *shellFolder) readThroughTar(ctx context.Context, items Items, visit Visitor) ([]Omission, error) {
	if !slices.ContainsFunc(items, Item.HasContent) {
		for _, it := range items {
			if err := visit(it, nil); err != nil {
				return nil, err
			}
		}
		return nil, nil
	}
	names := nameList(items, Item.HasContent, endMarker)
	compression := ""
	if mostlyHoles(items) {
		compression = "gzip"
	}

	var missed PathSet
	var warning *exitError // set if tar went on after a file that changed or could not be read
	produce := func(ctx context.Context, w io.Writer) error {
		err := f.run(ctx, names, w, f.withGuest("send", compression, f.watchedSince())...)
		exit, ok := errors.AsType[*exitError](err)
		if ok && slices.Contains([]int{exitChanged, exitUnreadable, exitWritten}, exit.code) {
			warning = exit
			return nil
		}
		return err
	}
	consume := func(_ context.Context, stream io.Reader) (err error) {
		missed, err = readContents(stream, items, visit)
		return err
	}
	err := Pipeline(ctx, produce, consume)
	switch {
	case err != nil && warning != nil:
		return nil, fmt.Errorf("%w: %w", err, warning)
	case err != nil:
		return nil, err
	case warning != nil || len(missed) > 0:
		return f.findOmissions(ctx, items, missed, warning)
	default:
		return nil, nil
	}
}

// findOmissions looks at the files again, to tell which of them tar missed or may have read in two states, and why.
// A warning that they do not account for is returned as the error.
func (f *shellFolder) findOmissions(
	ctx context.Context, items Items, missed PathSet, warning *exitError,
) ([]Omission, error) {
	now, err := f.existing(ctx, items)
	if err != nil {
		return nil, err
	}
	var omitted []Omission
	anyDeleted := false
	for _, it := range items {
		if !it.Mode.IsRegular() {
			continue
		}
		switch there := now.Find(it.Name); {
		case there == nil:
			anyDeleted = true
		case !there.UnchangedSince(it):
			omitted = append(omitted, Omission{Path: it.Name, Reason: OmitChanging})
		case missed[it.Name] && warning == nil:
			return nil, fmt.Errorf("%w: the stream lacks %q", ErrDamaged, it.Name)
		case missed[it.Name]:
			omitted = append(omitted, Omission{Path: it.Name, Reason: OmitUnreadable})
		}
	}
	if warning == nil {
		return omitted, nil
	}
	if anyDeleted {
		f.wasWritten.Store(true)
	}
	if warning.code == exitWritten {
		f.mayBeWritten.Store(true)
	}
	explained := warning.code == exitWritten || anyDeleted || len(omitted) > 0
	// After a read error tar pads the file with zeros, and no stamp shows it.
	failedWithinAFile := warning.code == exitUnreadable && len(missed) == 0
	mayBePadded := failedWithinAFile || strings.Contains(warning.stderr, "Read error")
	if !explained || mayBePadded {
		return nil, warning
	}
	return omitted, nil
}

// readContents visits items, and takes their contents from a tar stream that must hold only those, in order. The
// stream's names are only compared, and never used. It returns the files that the stream lacks.
func readContents(stream io.Reader, items Items, visit Visitor) (missed PathSet, err error) {
	plain, err := decompressed(stream)
	if err != nil {
		return nil, fmt.Errorf("%w: the stream broke off at its start: %w", ErrDamaged, err)
	}
	entries := &tarCursor{Reader: tar.NewReader(plain)}
	missed = PathSet{}
	for _, it := range items {
		present := !it.IsHardLink() || !missed[it.Target]
		if it.HasContent() {
			it.Size, present, err = entries.nextIfFile(it.Name)
			if err != nil {
				return nil, fmt.Errorf("%w: the stream broke off before %q: %w", ErrDamaged, it.Name, err)
			}
		}
		if !present {
			missed.add(it.Name)
			continue
		}
		err := visit(it, entries.Reader)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("%w: the stream broke off in %q", ErrDamaged, it.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	if header, err := entries.peek(); err != nil || header.Name != endMarker {
		return nil, fmt.Errorf("%w: the stream does not end after the files asked for", ErrDamaged)
	}
	if err := DiscardTrailer(plain); err != nil {
		return nil, fmt.Errorf("%w: the stream does not end well: %w", ErrDamaged, err)
	}
	return missed, nil
}

// tarCursor is a tar reader that can look at an entry without consuming it.
type tarCursor struct {
	*tar.Reader
	pending *tar.Header
}

func (c *tarCursor) peek() (_ *tar.Header, err error) {
	if c.pending == nil {
		c.pending, err = c.Next()
	}
	return c.pending, err
}

// nextIfFile consumes the next entry if it has the given name. It reports whether it did, and found a regular file.
func (c *tarCursor) nextIfFile(name string) (size int64, ok bool, err error) {
	header, err := c.peek()
	if err != nil {
		return 0, false, err
	}
	if strings.TrimSuffix(header.Name, "/") != "./"+name {
		return 0, false, nil
	}
	c.pending = nil
	return header.Size, header.Typeflag == tar.TypeReg, nil
}

// decompressed undoes gzip, if a tar stream has been through it. The script compresses only if the sandbox has gzip.
func decompressed(stream io.Reader) (io.Reader, error) {
	const gzipMagic = "\x1f\x8b" // a plain stream starts with a name
	buffered := bufio.NewReaderSize(stream, BufferSize)
	start, _ := buffered.Peek(len(gzipMagic)) // the next read returns the error again
	if string(start) != gzipMagic {
		return buffered, nil
	}
	return gzip.NewReader(buffered)
}
