package preview

import (
	"context"
	"mime"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

const (
	// lingerFor is how long a lease, with its connections, outlasts its last request.
	lingerFor = 5 * time.Second
	// rememberFailureFor keeps a flood of requests from repeating what has failed, and lets a waiting page see it.
	rememberFailureFor = 3 * time.Second
	longestWake        = 15 * time.Minute
)

// sessionID tells a session from an earlier one that had its key.
type sessionID struct {
	key      binding.Key
	identity string
}

// matches reports whether the session is the one that has an identity now.
func (id sessionID) matches(identity string) bool {
	return id.identity == "" || id.identity == identity
}

// session is one passive lease, which all requests for a session's previews share. It lasts from the first of them
// until they have stopped, the user is no longer active, or something else needs the sandbox.
type session struct {
	h *Handler
	sessionID
	// ready is closed once there is a lease or an error.
	ready chan struct{}
	lease *lifecycle.Lease
	err   error
	// streams ends when the session does, and cuts what has no end of its own. Other requests finish.
	streams    context.Context
	endStreams context.CancelFunc

	mu        sync.Mutex
	requests  int
	idleSince time.Time
	activeAt  time.Time
	ended     bool
	drained   chan struct{} // closed once it has ended, and has no requests
	upstreams map[int]*upstream
}

// join returns the session for a request, which must leave it afterwards. activeAt is when its user last navigated.
func (h *Handler) join(id sessionID, activeAt time.Time) *session {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.sessions[id]
	if s == nil || !s.enter(activeAt) {
		s = &session{
			h:         h,
			sessionID: id,
			ready:     make(chan struct{}),
			drained:   make(chan struct{}),
			upstreams: map[int]*upstream{},
		}
		s.streams, s.endStreams = context.WithCancel(context.Background())
		s.enter(activeAt)
		h.sessions[id] = s
		go s.run()
	}
	return s
}

func (s *session) enter(activeAt time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A user who has come back is not given what was found before.
	if s.failed() && time.Since(s.activeAt) >= s.h.cfg.ActiveFor && activeAt.After(s.activeAt) {
		s.endLocked()
	}
	if !s.ended {
		s.requests++
		s.activeAt = slices.MaxFunc([]time.Time{s.activeAt, activeAt}, time.Time.Compare)
	}
	return !s.ended
}

func (s *session) failed() bool {
	select {
	case <-s.ready:
		return s.err != nil
	default:
		return false
	}
}

func (s *session) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests--
	if s.requests == 0 && s.ended {
		close(s.drained)
	}
	s.idleSince = time.Now()
}

// end has later requests start another session.
func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endLocked()
}

func (s *session) endLocked() {
	s.endStreams()
	if !s.ended && s.requests == 0 {
		close(s.drained)
	}
	s.ended = true
}

func (s *session) run() {
	s.lease, s.err = s.acquire()
	close(s.ready)
	if s.err == nil {
		s.awaitEnd()
	} else {
		s.h.logFailure(s.key, s.err)
		select {
		case <-time.After(rememberFailureFor):
		case <-s.streams.Done():
		}
	}
	s.end()
	s.h.mu.Lock()
	if s.h.sessions[s.sessionID] == s {
		delete(s.h.sessions, s.sessionID)
	}
	s.h.mu.Unlock()
	<-s.drained
	s.lease.Release() // which closes its connections
}

func (s *session) acquire() (*lifecycle.Lease, error) {
	ctx, cancel := context.WithTimeout(context.Background(), longestWake)
	defer cancel()
	status, err := s.h.m.Status(ctx, s.key)
	switch {
	case err != nil:
		return nil, err
	case !s.matches(status.Identity):
		return nil, pageEnded
	case !s.activeBy(status):
		return nil, pageAsleep
	}
	var opts []lifecycle.AcquireOption
	if s.h.cfg.Options != nil {
		if opts, err = s.h.cfg.Options(ctx, s.key); err != nil {
			return nil, err
		}
	}
	passive := append(slices.Clone(opts), lifecycle.Passive(), lifecycle.NoNewSession())
	lease, err := s.h.m.Acquire(ctx, s.key, passive...)
	if err == nil && !s.matches(lease.Identity()) { // it was destroyed and made again meanwhile
		lease.Release()
		return nil, pageEnded
	}
	if err == nil && s.h.cfg.Prepare != nil {
		if err := s.h.cfg.Prepare(ctx, lease); err != nil {
			lease.Release()
			return nil, err
		}
	}
	return lease, err
}

// isActive reports whether the user has navigated or taken a turn lately, or the sandbox is kept awake anyway. It reads
// the store only when what it knows has run out.
func (s *session) isActive(ctx context.Context) (bool, error) {
	if s.noteActive(time.Time{}) {
		return true, nil
	}
	status, err := s.h.m.Status(ctx, s.key)
	return s.activeBy(status), err
}

func (s *session) activeBy(status lifecycle.Status) bool {
	current, _ := status.Current()
	return s.noteActive(current.TurnAt) || !current.AwakeUntil.IsZero()
}

func (s *session) noteActive(at time.Time) (still bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at.After(s.activeAt) {
		s.activeAt = at
	}
	return time.Since(s.activeAt) < s.h.cfg.ActiveFor
}

func (s *session) awaitEnd() {
	s.mu.Lock()
	s.idleSince = time.Now()
	s.mu.Unlock()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for !s.endIfIdle() {
		select {
		case <-s.lease.Draining():
			return
		case <-s.streams.Done():
			return
		case <-ticker.C:
		}
		if active, _ := s.isActive(s.streams); !active {
			s.lease.Release() // a response that trickles for ever is cut too
			return
		}
	}
}

func (s *session) endIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests == 0 && time.Since(s.idleSince) >= lingerFor {
		s.endLocked()
	}
	return s.ended
}

// upstream returns the way to a port, once there is a lease.
func (s *session) upstream(ctx context.Context, port int) (*upstream, error) {
	select {
	case <-s.ready:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.upstreams[port] == nil && s.err == nil {
		s.upstreams[port] = newUpstream(s, port)
	}
	return s.upstreams[port], s.err
}

// isStream reports whether a response is of a kind that never ends, and that a page opens again if it is cut.
func isStream(resp *http.Response) bool {
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	return resp.StatusCode == http.StatusSwitchingProtocols || kind == "text/event-stream"
}
