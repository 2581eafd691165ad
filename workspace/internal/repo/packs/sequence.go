package packs

import (
	"context"
	"io"
	"slices"
)

// windowSize bounds how far a sequence reads ahead.
const windowSize = 32 << 20

// Sequence returns the bytes of many chunks, one after another. It reads ahead, and fetches each pack once for all
// the chunks in that window, however they are scattered.
func (r *Reader) Sequence(ctx context.Context, chunks []Chunk) io.Reader {
	return &sequence{ctx: ctx, reader: r, chunks: chunks}
}

type sequence struct {
	ctx    context.Context
	reader *Reader
	chunks []Chunk
	offset int // in the first chunk
	// window has the bytes of the next stored chunks. unread is the part of it that Read has yet to return.
	window, unread []byte
}

func (s *sequence) Read(p []byte) (int, error) {
	if len(s.chunks) == 0 {
		return 0, io.EOF
	}
	chunk := s.chunks[0]
	n := min(len(p), int(chunk.Size)-s.offset)
	if chunk.IsZeros() {
		clear(p[:n])
	} else {
		if err := s.fill(); err != nil {
			return 0, err
		}
		copy(p[:n], s.unread)
		s.unread = s.unread[n:]
	}
	s.offset += n
	if s.offset == int(chunk.Size) {
		s.chunks = s.chunks[1:]
		s.offset = 0
	}
	return n, nil
}

// fill fetches the next window, if the last has been read.
func (s *sequence) fill() error {
	if len(s.unread) > 0 {
		return nil
	}
	type slot struct{ chunk, start int }
	var order []ID
	slots := map[ID][]slot{}
	size := 0
	for i, c := range s.chunks {
		if c.IsZeros() {
			continue
		}
		if c.Size > maxSize {
			return errOversized
		}
		if size+int(c.Size) > windowSize {
			break
		}
		if slots[c.Pack] == nil {
			order = append(order, c.Pack)
		}
		slots[c.Pack] = append(slots[c.Pack], slot{i, size})
		size += int(c.Size)
	}
	s.window = slices.Grow(s.window[:0], size)[:size]
	for _, id := range order {
		for _, at := range slots[id] {
			data, err := s.reader.chunk(s.ctx, s.chunks[at.chunk])
			if err != nil {
				return err
			}
			copy(s.window[at.start:], data)
		}
	}
	s.unread = s.window
	return nil
}
