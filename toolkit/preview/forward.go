package preview

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// A navigation waits so long for a wake before it gets the waiting page, and any other request so long before it fails.
const pageTimeout, requestTimeout = 2 * time.Second, 2 * time.Minute

// visit is one request on its way to a sandbox.
type visit struct {
	h       *Handler
	g       grant
	waiting context.Context
	cut     context.CancelFunc
	// session is the one that it has joined, and unwatch undoes what cuts it when that ends.
	session *session
	unwatch func() bool
}

func (h *Handler) forward(w http.ResponseWriter, r *http.Request, g grant) {
	ctx, cut := context.WithDeadline(r.Context(), time.Unix(g.Expires, 0))
	defer cut()
	timeout := requestTimeout
	if isNavigation(r) {
		timeout = pageTimeout
	}
	waiting, cancel := context.WithTimeoutCause(ctx, timeout, pageWaiting)
	defer cancel()
	v := &visit{h: h, g: g, waiting: waiting, cut: cut}
	v.join()
	defer v.leave()
	proxy := &httputil.ReverseProxy{
		Rewrite:        h.rewrite,
		Transport:      v,
		ModifyResponse: cleanResponse,
		FlushInterval:  -1,
		BufferPool:     buffers{},
		ErrorLog:       silent,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if r.Context().Err() == nil && !v.session.failed() {
				h.logFailure(g.key(), err)
			}
			pageFor(err, g.Port).serve(w, r)
		},
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // a server may answer while it reads; HTTP/2 needs no asking
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

var silent = log.New(io.Discard, "", 0)

func (h *Handler) logFailure(key binding.Key, err error) {
	if pageFor(err, 0) == pageFailed {
		h.cfg.Logger.Warn("sandbind: a preview failed",
			"tenant", key.Tenant, "session", key.Session, "error", redact.Text(err.Error()))
	}
}

// RoundTrip sends the request through the session's lease, and through a new one if that one's sandbox turns out gone.
func (v *visit) RoundTrip(r *http.Request) (resp *http.Response, err error) {
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil {
		trace.Got1xxResponse = nil // or the proxy would pass on early hints uncleaned, and drop our cookie
	}
	body := &keptBody{Reader: r.Body}
	if r.Body != nil {
		r = r.WithContext(r.Context())
		r.Body = body
	}
	for range 3 {
		var u *upstream
		if u, err = v.session.upstream(v.waiting, v.g.Port); err != nil {
			return nil, err
		}
		resp, err = u.send(v.waiting, r)
		repeatable := !body.touched.Load() && (providers.NoEffect(err) || r.Method == http.MethodGet)
		if !isGone(err) || !repeatable {
			break
		}
		v.session.end()
		v.session.leave()
		v.join()
	}
	if err != nil {
		return nil, err
	}
	keepRedirectInPreview(resp, v.g.Port, originOf(r))
	if isStream(resp) {
		v.unwatch = context.AfterFunc(v.session.streams, v.cut)
	} else {
		v.unwatch = context.AfterFunc(v.session.lease.Context(), v.cut)
	}
	return resp, nil
}

func isGone(err error) bool {
	return errors.Is(err, providers.ErrNotFound) || errors.Is(err, providers.ErrNotRunning) ||
		errors.Is(err, lifecycle.ErrLeaseEnded)
}

func (v *visit) join() {
	v.session = v.h.join(sessionID{v.g.key(), v.g.Identity}, time.UnixMilli(v.g.Active))
}

func (v *visit) leave() {
	if v.unwatch != nil {
		v.unwatch()
	}
	v.session.leave()
}

// keptBody stays open when a try fails, so that another can send it.
type keptBody struct {
	io.Reader
	touched atomic.Bool
}

func (b *keptBody) Read(p []byte) (int, error) {
	b.touched.Store(true)
	return b.Reader.Read(p)
}

func (b *keptBody) Close() error { return nil }

// rewrite keeps the Host that the browser sent, for WebSockets too, so that a server finds it the same as the Origin.
func (h *Handler) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme = "http"
	out.URL.Host = "sandbox"
	out.URL.RawQuery = r.In.URL.RawQuery
	out.Header.Set("X-Forwarded-Host", r.In.Host)
	out.Header.Set("X-Forwarded-Proto", h.base.Scheme)
	for name := range out.Header {
		// these steer the providers' proxies
		if strings.HasPrefix(name, "E2b-") || strings.HasPrefix(name, "X-Daytona-") {
			delete(out.Header, name)
		}
	}
	if strings.Contains(out.Referer(), tokenParameter) {
		out.Header.Del("Referer")
	}
	// Cookies are passed on as text, since servers accept many that net/http would drop.
	cookies := slices.DeleteFunc(strings.Split(strings.Join(out.Header.Values("Cookie"), "; "), ";"), isReservedCookie)
	out.Header.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	if out.Header.Get("Cookie") == "" {
		out.Header.Del("Cookie")
	}
}

// isReservedCookie is true of ours, and of the one that Daytona's proxy sets, which is a token.
func isReservedCookie(cookie string) bool {
	cookie = strings.ToLower(strings.TrimLeft(cookie, " \t="))
	return strings.HasPrefix(cookie, strings.ToLower(cookieName)) || strings.HasPrefix(cookie, "daytona-sandbox-auth")
}

var frameAncestors = regexp.MustCompile(`(?i)(^|[;,])\s*frame-ancestors\b[^;,]*`)

// cleanResponse keeps a sandbox from acting on other previews, and lets the application frame it.
func cleanResponse(resp *http.Response) error {
	for _, name := range []string{"Clear-Site-Data", "Alt-Svc", "X-Frame-Options"} {
		resp.Header.Del(name)
	}
	for i, policy := range resp.Header["Content-Security-Policy"] {
		resp.Header["Content-Security-Policy"][i] = frameAncestors.ReplaceAllString(policy, "$1")
	}
	cookies := slices.DeleteFunc(resp.Header["Set-Cookie"], isReservedCookie)
	for i, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		cookies[i] = strings.Join(append(parts[:1], slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "Domain")
		})...), ";")
	}
	resp.Header["Set-Cookie"] = cookies
	return nil
}

type buffers struct{}

var bufferPool = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (buffers) Get() []byte  { return bufferPool.Get().(*[32 << 10]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[32 << 10]byte)(b)) }
