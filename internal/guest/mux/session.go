// Package mux carries many streams over one command's input and output.
//
// The host's peer is not trusted. So only the host opens streams, a frame never starts a goroutine or asks for an
// answer, and a stream holds at most one window of bytes, in one buffer. General libraries allow each of these.
package mux

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

// A frame is a kind, a stream's ID, a size, and a newline. In a data frame, so many bytes come before the newline.
// That last byte lets a provider pass the frame on at once, since it cannot be the start of a launcher's mark.
const (
	kindOpen   = 'o'
	kindData   = 'd'
	kindCredit = 'c' // the size is how many more bytes may be sent
	kindClose  = 'x'
	kindPing   = 'p'

	headerSize = 9
	maxData    = 64 << 10
)

const (
	// window is how many bytes of a stream may be unread.
	window = 256 << 10
	// Writers wait while over fullBacklog bytes are unsent. Frames with no data do not wait, up to maxBacklog.
	fullBacklog = 1 << 20
	maxBacklog  = 4 * fullBacklog
)

// ErrProtocol means that the peer has sent what no session would.
var ErrProtocol = errors.New("the stream's framing is broken")

// Session is one end of a connection. Send what [Session.Read] returns to the peer, and give what the peer sends to
// [Session.Receive].
type Session struct {
	accept func(*Stream)
	done   chan struct{}

	mu       sync.Mutex
	changed  sync.Cond // for outgoing and err
	outgoing bytes.Buffer
	streams  map[uint32]*Stream
	lastID   uint32
	err      error
}

// NewSession returns a session. If accept is nil, the peer may open no stream. Otherwise it is called with each, and
// must not block.
func NewSession(accept func(*Stream)) *Session {
	s := &Session{accept: accept, done: make(chan struct{}), streams: map[uint32]*Stream{}}
	s.changed.L = &s.mu
	return s
}

// Open returns a new stream. The peer hears of it with its first write.
func (s *Session) Open() *Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	s.appendFrame(kindOpen, s.lastID, 0, nil)
	return s.addStream(s.lastID)
}

func (s *Session) addStream(id uint32) *Stream {
	stream := &Stream{session: s, id: id, credit: window}
	stream.changed.L = &s.mu
	s.streams[id] = stream
	return stream
}

// Ping shows the peer that this end is still there.
func (s *Session) Ping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.send(kindPing, 0, 0, nil)
}

// Close ends the session. Its streams fail with the first cause, once what they hold has been read.
func (s *Session) Close(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked(cause)
}

func (s *Session) closeLocked(cause error) {
	if s.err != nil {
		return
	}
	s.err = cause
	close(s.done)
	s.changed.Broadcast()
	for _, stream := range s.streams {
		stream.changed.Broadcast()
	}
}

// Done is closed once the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session has ended, or nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Read returns the bytes to send to the peer, and io.EOF once the session has ended.
func (s *Session) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.outgoing.Len() == 0 && s.err == nil {
		s.changed.Wait()
	}
	if s.err != nil {
		return 0, io.EOF
	}
	s.changed.Broadcast()
	return s.outgoing.Read(p)
}

func (s *Session) send(kind byte, id uint32, size int, data []byte) {
	s.appendFrame(kind, id, size, data)
	s.changed.Broadcast()
}

func (s *Session) appendFrame(kind byte, id uint32, size int, data []byte) {
	if s.outgoing.Len() > maxBacklog {
		s.closeLocked(fmt.Errorf("%w: the peer does not read", ErrProtocol))
		return
	}
	header := append(s.outgoing.AvailableBuffer(), kind)
	header = binary.BigEndian.AppendUint32(header, id)
	header = binary.BigEndian.AppendUint32(header, uint32(size))
	s.outgoing.Write(header)
	s.outgoing.Write(data)
	s.outgoing.WriteByte('\n')
}

// Receive hands out the peer's frames until r fails or a frame is wrong, and returns why. It does not close the
// session, since the caller may know a better cause.
func (s *Session) Receive(r io.Reader) error {
	frames := bufio.NewReaderSize(r, headerSize+maxData+1)
	for {
		header, err := frames.Peek(headerSize)
		if err != nil {
			return err
		}
		kind := header[0]
		id := binary.BigEndian.Uint32(header[1:])
		size := binary.BigEndian.Uint32(header[5:])
		if size > window || (kind == kindData && size > maxData) {
			return fmt.Errorf("%w: a frame is too large", ErrProtocol)
		}
		end := headerSize
		if kind == kindData {
			end += int(size)
		}
		frame, err := frames.Peek(end + 1)
		if err != nil {
			return err
		}
		if frame[end] != '\n' {
			return fmt.Errorf("%w: a frame has no end", ErrProtocol)
		}
		if err := s.take(kind, id, int(size), frame[headerSize:end]); err != nil {
			return err
		}
		_, _ = frames.Discard(end + 1) // It is buffered.
	}
}

func (s *Session) take(kind byte, id uint32, size int, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	stream := s.streams[id]
	switch {
	case kind == kindOpen && s.accept != nil && stream == nil:
		s.accept(s.addStream(id))
		return nil
	case kind == kindPing:
		return nil
	case kind != kindData && kind != kindCredit && kind != kindClose:
		return fmt.Errorf("%w: a frame of the kind %q", ErrProtocol, kind)
	case stream == nil:
		return nil // This end has closed it.
	}
	return stream.take(kind, size, data)
}
