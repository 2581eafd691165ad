package providers

import (
	"fmt"
	"math"
	"sync"
	"unicode/utf8"
)

// OutputBuffer is a writer that keeps the start and the end of a stream, and counts what lies between. It cuts
// only between UTF-8 characters, and changes no byte. It is safe for concurrent use, so it can be read while a
// command runs. Make one with [NewOutputBuffer].
type OutputBuffer struct {
	headSize, tailSize int

	mu sync.Mutex
	// kept is the stream without its middle. Each end has a character more than it shows, to tell where the
	// character at the cut begins and ends.
	kept  []byte
	total int64
}

// NewOutputBuffer returns a buffer that keeps at most head bytes from the start, and tail bytes from the end.
// A size below zero is zero.
func NewOutputBuffer(head, tail int) *OutputBuffer {
	const most = math.MaxInt / 8 // so that sums do not overflow
	return &OutputBuffer{headSize: min(max(head, 0), most), tailSize: min(max(tail, 0), most)}
}

// Write never fails.
func (b *OutputBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += int64(len(p))
	head := b.headSize + utf8.UTFMax
	tail := b.tailSize + utf8.UTFMax
	toHead := min(len(p), max(0, head-len(b.kept)))
	b.kept = append(b.kept, p[:toHead]...)
	b.kept = append(b.kept, p[max(toHead, len(p)-tail):]...)
	// Drop the middle if part of p was skipped, and otherwise only once there is enough of it to be worth the copy.
	skipped := len(p)-tail > toHead
	if skipped || len(b.kept) > head+2*tail {
		b.kept = append(b.kept[:head], b.kept[len(b.kept)-tail:]...)
	}
	return len(p), nil
}

// Parts returns what is kept, and how many bytes were dropped between the two parts. If none was, head is the
// whole stream and tail is empty.
func (b *OutputBuffer) Parts() (head, tail string, dropped int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total <= int64(b.headSize+b.tailSize) {
		return string(b.kept), "", 0
	}
	headEnd, _ := characterAround(b.kept, b.headSize)
	_, tailStart := characterAround(b.kept, len(b.kept)-b.tailSize)
	head = string(b.kept[:headEnd])
	tail = string(b.kept[tailStart:])
	return head, tail, b.total - int64(len(head)+len(tail))
}

// String returns what is kept, with a line such as "[1024 bytes dropped]" in place of what is not.
func (b *OutputBuffer) String() string {
	head, tail, dropped := b.Parts()
	if dropped == 0 {
		return head
	}
	return fmt.Sprintf("%s\n[%d bytes dropped]\n%s", head, dropped, tail)
}

// characterAround returns the bounds of the character that a cut at i would split, or i twice if there is none.
func characterAround(text []byte, i int) (start, end int) {
	for start := i - 1; start >= max(0, i-utf8.UTFMax+1); start-- {
		if !utf8.FullRune(text[start:]) {
			return start, len(text) // its last bytes have yet to come
		}
		if _, size := utf8.DecodeRune(text[start:]); start+size > i {
			return start, start + size
		}
	}
	return i, i
}
