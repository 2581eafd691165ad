package tree

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"
)

// recordReader reads the output of tree.sh, whose records end in NUL.
type recordReader struct{ *bufio.Reader }

func newRecordReader(r io.Reader) recordReader { return recordReader{bufio.NewReaderSize(r, 64<<10)} }

// next returns a record without its NUL, or io.EOF after the last.
func (r recordReader) next() (string, error) {
	record, err := r.ReadSlice(0)
	if err == nil {
		return string(record[:len(record)-1]), nil
	}
	isCutShort := errors.Is(err, io.EOF) && len(record) > 0
	if isCutShort || errors.Is(err, bufio.ErrBufferFull) {
		return "", fmt.Errorf("%w: the listing has a record that does not end", ErrDamaged)
	}
	return "", err
}

func (r recordReader) each(visit func(record string) error) error {
	for {
		record, err := r.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := visit(record); err != nil {
			return err
		}
	}
}

// listingHeader is the first record of a listing.
type listingHeader struct {
	user       string // who ran the listing
	nameMax    int    // zero if it is unknown
	fileSystem string
	time       time.Time
	realPath   string
}

func (r recordReader) readHeader() (listingHeader, error) {
	record, err := r.next()
	fields := fieldParser{rest: record}
	var header listingHeader
	header.user = fields.text()
	nameMax, fileSystem, _ := strings.Cut(fields.text(), ",")
	header.nameMax, _ = strconv.Atoi(nameMax)
	header.fileSystem = fileSystem
	header.time = fields.time()
	header.realPath = fields.rest
	if err != nil || fields.err != nil {
		return header, fmt.Errorf("%w: the sandbox gave no listing: it needs /bin/sh and the GNU tools", ErrDamaged)
	}
	return header, nil
}

// eachItem reads entries, each of which is two records: its description, and its target as a link. The names of one
// file get the same target, for [Items.Relink]. user is who ran the listing.
func (r recordReader) eachItem(user string, visit func(Item) error) error {
	var topDevice string
	return r.each(func(record string) error {
		fields := fieldParser{rest: record}
		kind, unreadable := strings.CutPrefix(fields.text(), "!")
		kind, readOnly := strings.CutPrefix(kind, "=")
		perm := fs.FileMode(fields.parseUint(fields.text(), 8, 32)).Perm()
		size := fields.count()
		allocated := fields.count() * 512
		links := fields.count()
		owner := fields.text()
		device := fields.text()
		inode := fields.parseUint(fields.text(), 10, 64)
		modTime := fields.time()
		changedAt := fields.time().UnixNano()
		name := strings.Clone(strings.TrimPrefix(fields.rest, "./")) // or it would keep the whole record in memory
		target, err := r.next()
		if fields.err != nil || err != nil {
			return fmt.Errorf("%w: the listing has the record %.200q", ErrDamaged, record)
		}

		it := Item{Name: name, Mode: perm, ModTime: modTime, unreadable: unreadable, foreign: owner != user}
		switch kind {
		case "f":
			it.Size = size
			it.Stamp = Stamp{Inode: inode, ChangedAt: changedAt}
			it.Sparse = hasHoles(size, allocated)
			it.holes = size - min(size, max(allocated, 0))
			if links > 1 {
				it.Target = fmt.Sprint("/", device, inode, changedAt, size) // no name starts with a slash
			}
		case "d":
			topDevice = cmp.Or(topDevice, device)
			it.Mode |= fs.ModeDir
			it.unwritable = it.foreign && (readOnly || unreadable)
			it.mounted = device != topDevice
		case "l":
			it.Mode |= fs.ModeSymlink
			it.Target = target
		default:
			it.Mode |= fs.ModeIrregular
		}
		return visit(it)
	})
}

// fieldParser reads a record's space-separated fields in turn. After a bad field, err is set and later values
// mean nothing.
type fieldParser struct {
	rest string
	err  error
}

func (p *fieldParser) text() (field string) {
	field, p.rest, _ = strings.Cut(p.rest, " ")
	return field
}

func (p *fieldParser) parseUint(field string, base, bits int) uint64 {
	n, err := strconv.ParseUint(field, base, bits)
	p.err = cmp.Or(p.err, err)
	return n
}

// count reads a decimal number that is not negative.
func (p *fieldParser) count() int64 { return int64(p.parseUint(p.text(), 10, 63)) }

// time reads whole seconds, which may be negative, and the fraction that is added to them.
func (p *fieldParser) time() time.Time {
	whole, fraction, _ := strings.Cut(p.text(), ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	p.err = cmp.Or(p.err, err)
	if len(fraction) < 9 {
		fraction += "000000000"
	}
	nanoseconds := p.parseUint(fraction[:9], 10, 30)
	return time.Unix(seconds, int64(nanoseconds))
}
