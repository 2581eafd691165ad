package workspace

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

// records reads the output of tree.sh, whose fields end in NUL.
type records struct{ *bufio.Reader }

func newRecords(r io.Reader) records { return records{bufio.NewReaderSize(r, 64<<10)} }

func (r records) next() (string, error) {
	field, err := r.ReadSlice(0)
	switch {
	case err == nil:
		return string(field[:len(field)-1]), nil
	case errors.Is(err, bufio.ErrBufferFull), errors.Is(err, io.EOF) && len(field) > 0:
		return "", fmt.Errorf("%w: the listing has a record that does not end", ErrDamaged)
	}
	return "", err
}

func (r records) each(take func(field string) error) error {
	for {
		field, err := r.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = take(field)
		}
		if err != nil {
			return err
		}
	}
}

// words reads a record from its start. After a bad word, err is set and the rest is nonsense.
type words struct {
	rest string
	err  error
}

func (w *words) text() (word string) {
	word, w.rest, _ = strings.Cut(w.rest, " ")
	return word
}

func (w *words) parse(word string, base, bits int) uint64 {
	n, err := strconv.ParseUint(word, base, bits)
	w.err = cmp.Or(w.err, err)
	return n
}

func (w *words) size() int64 { return int64(w.parse(w.text(), 10, 63)) }

// time reads whole seconds, which may be negative, and the fraction that is added to them.
func (w *words) time() time.Time {
	whole, fraction, _ := strings.Cut(w.text(), ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	w.err = cmp.Or(w.err, err)
	if len(fraction) < 9 {
		fraction += "000000000"
	}
	return time.Unix(seconds, int64(w.parse(fraction[:9], 10, 30)))
}

// eachItem reads entries. The names of one file get the same target, for [tree.relink]. user is who ran the listing.
func (r records) eachItem(user string, take func(item) error) error {
	var topDevice string
	return r.each(func(line string) error {
		w := words{rest: line}
		kind, locked := strings.CutPrefix(w.text(), "!")
		kind, readOnly := strings.CutPrefix(kind, "=")
		mode, size, allocated := fs.FileMode(w.parse(w.text(), 8, 32)).Perm(), w.size(), w.size()*512
		links := w.size()
		owner := w.text()
		device := w.text()
		inode := w.parse(w.text(), 10, 64)
		modTime := w.time()
		changedAt := w.time().UnixNano()
		target, err := r.next()
		if cmp.Or(w.err, err) != nil {
			return fmt.Errorf("%w: the listing has the record %.200q", ErrDamaged, line)
		}
		it := item{name: strings.Clone(strings.TrimPrefix(w.rest, "./")), mode: mode, modTime: modTime, locked: locked, foreign: owner != user}
		switch kind {
		case "f":
			it.size, it.stamp, it.sparse = size, stamp{inode, changedAt}, hasHoles(size, allocated)
			it.holes = size - min(size, max(allocated, 0))
			if links > 1 {
				it.target = fmt.Sprint("/", device, inode, changedAt, size) // no name starts with a slash
			}
		case "d":
			topDevice = cmp.Or(topDevice, device)
			it.mode = it.mode | fs.ModeDir
			it.sealed = it.foreign && (readOnly || locked)
			it.mounted = device != topDevice
		case "l":
			it.mode = it.mode | fs.ModeSymlink
			it.target = target
		default:
			it.mode |= fs.ModeIrregular
		}
		return take(it)
	})
}
