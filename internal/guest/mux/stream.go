package mux

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// Stream is a connection within a session. One goroutine may read while another writes, and any may close it.
type Stream struct {
	session *Session
	id      uint32

	// The session's lock guards the rest.
	changed  sync.Cond
	incoming bytes.Buffer
	// owed counts the bytes that have been read, for which the peer has yet to get credit.
	owed         int
	credit       int
	closed       bool
	closedByPeer bool
	// readDeadline is zero for none, and readTimer wakes a read at it.
	readDeadline time.Time
	readTimer    *time.Timer
}

func (c *Stream) take(kind byte, size int, data []byte) error {
	defer c.changed.Broadcast()
	switch kind {
	case kindData:
		if c.incoming.Len()+c.owed+size > window {
			return fmt.Errorf("%w: more data than there was credit for", ErrProtocol)
		}
		c.incoming.Write(data)
	case kindCredit:
		c.credit = min(c.credit+size, window)
	case kindClose:
		c.closedByPeer = true
		delete(c.session.streams, c.id)
	}
	return nil
}

// err returns why the stream has ended, or nil.
func (c *Stream) err() error {
	switch {
	case c.closed:
		return net.ErrClosed
	case c.closedByPeer:
		return io.EOF
	}
	return c.session.err
}

// Read returns io.EOF only if the peer has closed the stream. If the session was cut, it returns the cause.
func (c *Stream) Read(p []byte) (int, error) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	for c.incoming.Len() == 0 {
		if err := c.err(); err != nil {
			return 0, err
		}
		if !c.readDeadline.IsZero() && !time.Now().Before(c.readDeadline) {
			return 0, os.ErrDeadlineExceeded
		}
		c.changed.Wait()
	}
	n, _ := c.incoming.Read(p) // It is not empty.
	c.owed += n
	if c.owed >= window/2 && c.err() == nil {
		c.session.send(kindCredit, c.id, c.owed, nil)
		c.owed = 0
	}
	return n, nil
}

// SetReadDeadline is as a [net.Conn]'s. A server of net/http needs it to end a read that it has begun ahead.
func (c *Stream) SetReadDeadline(deadline time.Time) error {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.readDeadline = deadline
	if c.readTimer != nil {
		c.readTimer.Stop()
	}
	c.changed.Broadcast()
	if left := time.Until(deadline); left > 0 {
		c.readTimer = time.AfterFunc(left, func() {
			c.session.mu.Lock()
			defer c.session.mu.Unlock()
			c.changed.Broadcast()
		})
	}
	return nil
}

// Write waits while the peer has a window of bytes unread.
func (c *Stream) Write(p []byte) (written int, _ error) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for written < len(p) {
		switch err := c.err(); {
		case c.closedByPeer && !c.closed:
			return written, io.ErrClosedPipe
		case err != nil:
			return written, err
		case c.credit == 0:
			c.changed.Wait()
		case s.outgoing.Len() > fullBacklog:
			s.changed.Wait()
		default:
			n := min(len(p)-written, c.credit, maxData)
			s.send(kindData, c.id, n, p[written:written+n])
			c.credit -= n
			written += n
		}
	}
	return written, nil
}

// Close ends both directions. The peer can still read what was written.
func (c *Stream) Close() error {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.err() == nil {
		s.send(kindClose, c.id, 0, nil)
	}
	c.closed = true
	c.incoming = bytes.Buffer{}
	delete(s.streams, c.id)
	c.changed.Broadcast()
	return nil
}
