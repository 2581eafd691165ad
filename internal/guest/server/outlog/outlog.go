//go:build linux

// Package outlog keeps the start and the end of what a process has printed.
package outlog

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	// inMemory is how much of each end is also kept in memory, for when the disk is full or has been cleared.
	inMemory = 16 << 10
	// forgetAfter is how long a closed log keeps those, if the disk had room.
	forgetAfter = 10 * time.Second
	piecePrefix = "out."
	maxPieces   = 3
)

// Sink takes a stretch of output, of up to [wire.MaxChunk] bytes.
type Sink func(offset int64, data []byte) error

// Log is output in a folder, in pieces that are named for their offsets. The first piece and the last two are kept.
// It is safe for concurrent use.
type Log struct {
	folder    string
	pieceSize int64

	mu         sync.Mutex
	size       int64
	pieces     []piece
	last       *os.File // open while that piece can grow
	head, tail []byte
	diskFailed bool
	changed    chan struct{}
}

type piece struct{ start, end int64 }

// Open returns the log in a folder, which need not exist.
func Open(folder string, pieceSize int64) *Log {
	l := &Log{folder: folder, pieceSize: pieceSize}
	for _, name := range disk.Names(folder, 16) {
		digits, isPiece := strings.CutPrefix(name, piecePrefix)
		start, err := strconv.ParseUint(digits, 10, 59)
		if !isPiece || err != nil {
			continue
		}
		if info, err := os.Lstat(l.path(int64(start))); err == nil {
			l.pieces = append(l.pieces, piece{int64(start), int64(start) + info.Size()})
			l.size = max(l.size, int64(start)+info.Size())
		}
	}
	slices.SortFunc(l.pieces, func(a, b piece) int { return cmp.Compare(a.start, b.start) })
	return l
}

func (l *Log) path(start int64) string { return path.Join(l.folder, fmt.Sprint(piecePrefix, start)) }

// Append adds output.
func (l *Log) Append(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if int64(len(l.head)) == l.size {
		l.head = append(l.head, data[:min(len(data), inMemory-len(l.head))]...)
	}
	l.tail = append(l.tail, data[max(0, len(data)-inMemory):]...)
	if excess := len(l.tail) - inMemory; excess > 0 {
		l.tail = append(l.tail[:0], l.tail[excess:]...)
	}
	end := l.size + int64(len(data))
	for len(data) > 0 {
		n, err := l.store(data)
		data = data[n:]
		l.size += int64(n)
		if err != nil {
			l.diskFailed = true
			l.closePiece()
			break
		}
	}
	l.size = end
	l.notify()
}

// store writes what fits in one piece.
func (l *Log) store(data []byte) (n int, err error) {
	if l.last == nil {
		l.last, err = disk.Create(l.path(l.size))
		if err != nil {
			return 0, err
		}
		l.pieces = append(l.pieces, piece{l.size, l.size})
	}
	p := &l.pieces[len(l.pieces)-1]
	room := l.pieceSize - (p.end - p.start)
	n, err = l.last.Write(data[:min(int64(len(data)), room)])
	p.end += int64(n)
	switch {
	case p.end == p.start:
		l.removePiece(len(l.pieces) - 1)
	case int64(n) == room:
		l.closePiece()
	}
	if len(l.pieces) > maxPieces {
		l.removePiece(1)
	}
	return n, err
}

func (l *Log) closePiece() {
	_ = l.last.Close() // It is harmless on nil.
	l.last = nil
}

func (l *Log) removePiece(i int) {
	_ = os.Remove(l.path(l.pieces[i].start)) // It may be gone.
	l.pieces = slices.Delete(l.pieces, i, i+1)
}

// Close follows the last Append.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closePiece()
	if l.diskFailed || l.size == 0 {
		return
	}
	time.AfterFunc(forgetAfter, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.head = nil
		l.tail = nil
	})
}

func (l *Log) notify() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// Watch returns the size, and a channel that is closed once that has grown.
func (l *Log) Watch() (size int64, grown <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.size, l.changed
}

// Size counts all that was appended.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size
}

// Stored counts the bytes on disk.
func (l *Log) Stored() (total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.pieces {
		total += p.end - p.start
	}
	return total
}

// Read returns up to limit of the first bytes that are kept from an offset on, and where those are.
func (l *Log) Read(offset int64, limit int) (at int64, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset < int64(len(l.head)) {
		return offset, clip(l.head[offset:], limit)
	}
	tailStart := l.size - int64(len(l.tail))
	for _, p := range l.pieces {
		at := max(offset, p.start)
		if at >= p.end || at >= tailStart {
			continue
		}
		if data := l.readPiece(p, at, limit); len(data) > 0 {
			return at, data
		}
	}
	at = max(offset, tailStart)
	return at, clip(l.tail[min(at-tailStart, int64(len(l.tail))):], limit)
}

func clip(data []byte, limit int) []byte { return bytes.Clone(data[:min(len(data), limit)]) }

func (l *Log) readPiece(p piece, at int64, limit int) []byte {
	file, _, err := disk.Open(l.path(p.start))
	if err != nil {
		return nil
	}
	defer file.Close()
	data := make([]byte, min(int64(limit), p.end-at))
	n, _ := file.ReadAt(data, at-p.start) // What is missing counts as dropped.
	return data[:n]
}

// Send passes on what is kept between two offsets.
func (l *Log) Send(from, to int64, sink Sink) error {
	for from < to {
		at, data := l.Read(from, wire.MaxChunk)
		if len(data) == 0 || at >= to {
			return nil
		}
		data = data[:min(int64(len(data)), to-at)]
		if err := sink(at, data); err != nil {
			return err
		}
		from = at + int64(len(data))
	}
	return nil
}

// File returns a file with what is kept on disk, and whether that is all the output. It is "" if there is none.
func (l *Log) File() (name string, isWhole bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch len(l.pieces) {
	case 0:
		return "", false
	case 1:
		return l.path(l.pieces[0].start), l.pieces[0] == piece{0, l.size}
	}
	name = path.Join(l.folder, "output.txt")
	_ = os.Remove(name) // It is from an earlier call, if it is there.
	joined, err := disk.Create(name)
	if err != nil {
		return "", false
	}
	defer joined.Close()
	var total int64
	for _, p := range l.pieces {
		if file, _, err := disk.Open(l.path(p.start)); err == nil {
			n, _ := io.CopyN(joined, file, p.end-p.start) // A short copy is not called whole.
			total += n
			_ = file.Close()
		}
	}
	return name, total == l.size
}
