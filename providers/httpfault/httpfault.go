// Package httpfault scripts what goes wrong between a client and an emulator, such as those of packages
// e2btest and daytonatest.
package httpfault

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// Fault replaces the reply to the requests that it matches.
type Fault struct {
	// Method and Path select requests. Each matches all if it is empty. Path is the end of the URL's path.
	Method, Path string
	// Skip lets this many matching requests pass first.
	Skip int
	// Times is how many requests it then applies to. Zero is all of them.
	Times int

	// AfterEffect lets the emulator handle the request to its end first, as when a reply is lost.
	AfterEffect bool
	// Wait, if set, holds the reply back until it is closed or the client goes away.
	Wait <-chan struct{}
	// Status, Header and Body are the reply. A zero Status cuts the connection instead.
	Status int
	Header http.Header
	Body   string
}

// Script is a set of faults. The zero Script is empty, and safe for concurrent use.
type Script struct {
	mu       sync.Mutex
	faults   []*Fault
	requests int
}

// Inject adds a fault, and returns a function that removes it. A request meets the earliest that matches.
func (s *Script) Inject(f Fault) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &f)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = slices.DeleteFunc(s.faults, func(other *Fault) bool { return other == &f })
	}
}

// Requests returns how many requests have arrived.
func (s *Script) Requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

// Wrap returns a handler that applies the script in front of next.
func (s *Script) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f, matched := s.match(r)
		if !matched {
			next.ServeHTTP(w, r)
			return
		}
		if f.AfterEffect {
			next.ServeHTTP(discard{}, r.WithContext(context.WithoutCancel(r.Context())))
		}
		if f.Wait != nil {
			_, _ = io.Copy(io.Discard, r.Body) // only then is a client that goes away noticed
			select {
			case <-f.Wait:
			case <-r.Context().Done():
			}
		}
		if f.Status == 0 {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), f.Header)
		w.WriteHeader(f.Status)
		_, _ = io.WriteString(w, f.Body)
	})
}

func (s *Script) match(r *http.Request) (Fault, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	for i, f := range s.faults {
		if !f.matches(r) {
			continue
		}
		if f.Skip > 0 {
			f.Skip--
			continue
		}
		f.Times--
		if f.Times == 0 {
			s.faults = slices.Delete(s.faults, i, i+1)
		}
		return *f, true
	}
	return Fault{}, false
}

func (f Fault) matches(r *http.Request) bool {
	return (f.Method == "" || f.Method == r.Method) && strings.HasSuffix(r.URL.Path, f.Path)
}

type discard struct{}

func (discard) Header() http.Header         { return http.Header{} }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}
