// Package preview serves the ports of sessions' sandboxes to browsers, by links that outlive any one sandbox.
//
// A link names a session and a port, and is signed. A request under it wakes the sandbox, or replaces a lost
// one, starts its services, and is forwarded, with streaming, uploads and WebSockets. It never creates a
// session. Each session's port has an origin of its own, under a domain that must be apart from the
// application's.
package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

// Config sets up a [Handler].
type Config struct {
	// URL is where browsers reach the handler, such as "https://preview.example.net" or "http://localhost:8080". Each
	// preview has a name one level below that host. Only localhost may be plain HTTP.
	URL string
	// Keys sign links and cookies, and each has 32 random bytes or more. The first signs, and all are accepted. Every
	// replica needs the same. The default is one key that the manager's store keeps.
	Keys [][]byte
	// ActiveFor is how long a browser's requests wake and hold the sandbox, after the user last opened a link or
	// navigated, or the session's last turn. The default is 30 minutes.
	ActiveFor time.Duration
	// Options, if set, adds to the options of each lease that the handler takes, such as [lifecycle.WithEnvVars] for
	// the services that it starts. If it fails, the sandbox is left asleep.
	Options func(ctx context.Context, key binding.Key) ([]lifecycle.AcquireOption, error)
	// Prepare, if set, runs on each such lease before its services are started, as to give them a gateway.
	Prepare func(ctx context.Context, lease *lifecycle.Lease) error
	// Logger hears of failures, of which a page tells only the kind. The default is slog.Default.
	Logger *slog.Logger
}

// Handler serves previews. It is safe for concurrent use, and needs no closing: it gives up its leases when they
// have been idle for some seconds, and when the manager shuts down. Make one with [New].
type Handler struct {
	m    *lifecycle.Manager
	cfg  Config
	base *url.URL

	mu       sync.Mutex
	sessions map[sessionID]*session
}

const shortestKey = 32

// isOrigin reports whether u is an http or https URL with a host and nothing more.
func isOrigin(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	return isHTTP && u.Hostname() != "" && u.String() == u.Scheme+"://"+u.Host
}

// New checks cfg, and returns a handler for the manager's sessions. Without Keys, it reads one from the store.
func New(m *lifecycle.Manager, cfg Config) (*Handler, error) {
	base, err := url.Parse(strings.ToLower(strings.TrimSuffix(cfg.URL, "/")))
	if err != nil || !isOrigin(base) {
		return nil, errors.New(`preview: URL must be a scheme and a host, such as "https://preview.example.net"`)
	}
	local := strings.HasSuffix("."+base.Hostname(), ".localhost")
	switch {
	case m == nil:
		return nil, errors.New("preview: the manager is nil")
	case net.ParseIP(base.Hostname()) != nil || strings.Contains(base.Host, "*"):
		return nil, errors.New(
			"preview: URL needs a plain host name, such as localhost, since each preview has a name below it",
		)
	case base.Scheme == "http" && !local:
		return nil, errors.New("preview: URL must be https, except on localhost, or browsers refuse the cookie")
	case slices.ContainsFunc(cfg.Keys, func(key []byte) bool { return len(key) < shortestKey }):
		return nil, fmt.Errorf("preview: each of the Keys needs %d bytes or more", shortestKey)
	case cfg.ActiveFor < 0:
		return nil, errors.New("preview: ActiveFor is negative")
	}
	cfg.Keys = slices.Clone(cfg.Keys)
	if len(cfg.Keys) == 0 {
		key, err := m.SigningKey(context.Background(), "preview") // the manager gives it a deadline
		if err != nil {
			return nil, fmt.Errorf("preview: %w", err)
		}
		cfg.Keys = [][]byte{key}
	}
	cfg.ActiveFor, cfg.Logger = cmp.Or(cfg.ActiveFor, 30*time.Minute), cmp.Or(cfg.Logger, slog.Default())
	return &Handler{m: m, cfg: cfg, base: base, sessions: map[sessionID]*session{}}, nil
}

// Wrap returns a handler that serves previews, and leaves the requests for any other host to next. It is for
// sharing the application's listener.
func (h *Handler) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ours := h.labelOf(r.Host); ours {
			h.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// ServeHTTP serves one request of a preview. One that no valid link or cookie allows touches neither store nor sandbox.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g, byLink, refusal := h.authorize(r)
	if refusal != nil {
		refusal.serve(w, r)
		return
	}
	if byLink || byUser(r) {
		g.Active = time.Now().UnixMilli()
		http.SetCookie(w, h.cookie(g))
	}
	if byLink {
		r = withoutToken(r)
	}
	if byLink && isNavigation(r) { // so that the page's scripts never see the token
		w.Header().Set("Cache-Control", "no-store")
		http.Redirect(w, r, h.base.Scheme+"://"+r.Host+r.URL.RequestURI(), http.StatusSeeOther)
		return
	}
	h.forward(w, r, g)
}

// isNavigation reports whether a browser is loading a page or a frame, and could load it again.
func isNavigation(r *http.Request) bool {
	if mode := r.Header.Get("Sec-Fetch-Mode"); mode != "" {
		return r.Method == http.MethodGet && mode == "navigate"
	}
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}

// byUser reports whether a person has navigated. A page that reloads itself must not keep its sandbox running.
func byUser(r *http.Request) bool {
	return r.Header.Get("Sec-Fetch-User") == "?1" || isNavigation(r) && r.Header.Get("Sec-Fetch-Site") == ""
}
