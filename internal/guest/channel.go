package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandbind/sandbind/internal/guest/mux"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// channel carries the guest's side of one exchange.
type channel interface {
	io.Reader
	// isReused reports whether its relay was started for an earlier exchange.
	isReused() bool
	// interrupt ends a read, from another goroutine.
	interrupt()
	// finish follows the last frame, and abandon anything else.
	finish()
	abandon(cause error)
}

// send starts an exchange.
func (t target) send(ctx context.Context, request []byte) (channel, error) {
	if t.isShared() {
		return t.lease.Shared(newLink).(*link).send(ctx, t, request)
	}
	r, err := t.connect(
		ctx,
		false,
		func(<-chan struct{}, <-chan struct{}) io.Reader { return bytes.NewReader(request) },
	)
	if err != nil {
		return nil, err
	}
	if !t.isLease {
		return ownRelay{relay: r, unwatch: func() bool { return false }}, nil
	}
	return ownRelay{relay: r, unwatch: context.AfterFunc(t.lease.Ended(), r.interrupt)}, nil
}

// ownRelay is the channel of an exchange that has a relay to itself.
type ownRelay struct {
	*relay
	unwatch func() bool
}

func (ownRelay) isReused() bool { return false }

func (r ownRelay) finish() {
	r.unwatch()
	r.await()
}

func (r ownRelay) abandon(cause error) {
	if !errors.As(cause, new(*wire.Error)) { // A failure is a last frame too.
		r.cancel()
	}
	r.finish()
}

// link is a lease's shared relay.
type link struct {
	// turn is held while the relay is started, and guards session.
	turn    chan struct{}
	session *mux.Session
}

func newLink() any { return &link{turn: make(chan struct{}, 1)} }

func (l *link) send(ctx context.Context, t target, request []byte) (channel, error) {
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { <-l.turn }()
	if cause := context.Cause(t.lease.Ended()); cause != nil {
		return nil, cause
	}
	isReused := l.session != nil && l.session.Err() == nil
	if !isReused {
		session, err := startSession(ctx, t)
		if err != nil {
			return nil, err
		}
		l.session = session
	}
	stream := l.session.Open()
	// A long request waits for credit. If the write fails, so does the read.
	go stream.Write(request) //nolint:errcheck // See above.
	return sharedStream{Stream: stream, session: l.session, reused: isReused}, nil
}

// startSession starts a relay that lasts until the lease ends, and then ends by its input closing.
func startSession(ctx context.Context, t target) (*mux.Session, error) {
	session := mux.NewSession(nil)
	r, err := t.connect(ctx, true, func(ready, over <-chan struct{}) io.Reader {
		return &gatedReader{Reader: session, ready: ready, over: over}
	})
	if err != nil {
		session.Close(err)
		return nil, err
	}
	ended := t.lease.Ended()
	go func() {
		err := session.Receive(r)
		if errors.Is(err, mux.ErrProtocol) {
			err = nonsense(err)
		}
		session.Close(err)
	}()
	go func() {
		ticker := time.NewTicker(wire.Heartbeat)
		defer ticker.Stop()
		for session.Err() == nil {
			select {
			case <-ticker.C:
				session.Ping()
			case <-ended.Done():
				session.Close(context.Cause(ended))
			case <-session.Done():
			}
		}
		r.await()
	}()
	return session, nil
}

// gatedReader gives nothing to a command that turns out to be no relay, since another will need it.
type gatedReader struct {
	io.Reader
	ready, over <-chan struct{}
}

func (g *gatedReader) Read(p []byte) (int, error) {
	select {
	case <-g.ready:
	case <-g.over:
	}
	select {
	case <-g.over:
		return 0, io.EOF
	default:
		return g.Reader.Read(p)
	}
}

// sharedStream is the channel of an exchange on a shared relay.
type sharedStream struct {
	*mux.Stream
	session *mux.Session
	reused  bool
}

func (s sharedStream) isReused() bool { return s.reused }
func (s sharedStream) interrupt()     { _ = s.Close() }
func (s sharedStream) finish()        { _ = s.Close() }

func (s sharedStream) abandon(cause error) {
	_ = s.Close()
	if errors.Is(cause, errSilent) {
		s.session.Close(cause) // A new relay deals with a guest that hangs.
	}
}
