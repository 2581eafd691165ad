package gateway

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
)

type exchangeKey struct{}

// newTransport returns one that no other session shares. It follows no redirect, so each comes back as a new request.
func (c *Connection) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			x := ctx.Value(exchangeKey{}).(*exchange)
			ctx, release := wait.EndingWith(ctx, c.ctx)
			defer release()
			return c.gateway.dialChecked(ctx, x.target, x.policy.isPrivate(x.target))
		},
		TLSClientConfig:        &tls.Config{RootCAs: c.gateway.cfg.RootCAs},
		TLSHandshakeTimeout:    connectTimeout,
		ExpectContinueTimeout:  time.Second, // A server that refuses an upload may not stay to read it.
		DisableCompression:     true,
		MaxIdleConns:           16,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 256 << 10,
	}
}

// forward sends on a request that the gateway can read.
func (c *Connection) forward(w http.ResponseWriter, r *http.Request) {
	x := c.begin(target{})
	defer x.end()
	defer x.notePanic()
	x.isHTTP10 = !r.ProtoAtLeast(1, 1)
	scheme, err := x.locate(r)
	if err == nil {
		err = x.permit(r)
	}
	if err != nil {
		x.respondProblem(w, err)
		return
	}

	_ = http.NewResponseController(w).EnableFullDuplex() // A server may answer while the body is still being sent.
	w.Header()["Content-Type"] = nil                     // Otherwise one would be guessed.
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = scheme
			p.Out.URL.Host = x.target.String()
			p.Out.URL.RawQuery = p.In.URL.RawQuery
		},
		ModifyResponse: func(*http.Response) error {
			// If the answer has come before the whole request has gone, the client must not use the connection again.
			if r.ContentLength < 0 || x.sent.Load() < r.ContentLength {
				w.Header().Set("Connection", "close")
			}
			return nil
		},
		Transport:     x,
		FlushInterval: -1,
		BufferPool:    buffers,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { x.respondProblem(w, err) },
	}
	proxy.ServeHTTP(w, r)
}

var defaultPorts = map[string]int{"http": 80, "https": 443}

// locate sets the target. Outside a tunnel that is the URL's, whose host the server has put in place of any Host
// header.
func (x *exchange) locate(r *http.Request) (scheme string, _ error) {
	within, isWithin := r.Context().Value(tunnelKey{}).(tunnel)
	scheme = r.URL.Scheme
	switch {
	case isWithin && within.isTLS:
		scheme = "https"
	case isWithin:
		scheme = "http"
	}
	x.target = within.target
	if r.Method == http.MethodConnect || defaultPorts[scheme] == 0 || r.URL.Opaque != "" {
		return "", refusef("this is a proxy, for requests with a whole URL of HTTP or HTTPS")
	}
	if !isWithin {
		x.target, _ = parseTarget(r.Host, defaultPorts[scheme])
		return scheme, nil
	}
	if named, _ := parseTarget(r.Host, within.target.port); named != within.target {
		return "", refusef("the request's Host is not %v, which its tunnel is for", within.target)
	}
	return scheme, nil
}

// overrides are the headers by which some servers take another method, path or host than the request's own.
var overrides = []string{
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url", "X-Host",
}

func (x *exchange) permit(r *http.Request) error {
	rules, err := x.decide(r.Context())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(rules, rule.isLimited) {
		for _, name := range overrides {
			r.Header.Del(name)
		}
	}
	i := slices.IndexFunc(rules, func(each rule) bool { return each.permits(r) })
	if i < 0 {
		return refusef("that method or path is not allowed on %v", rules[0])
	}
	x.rule = rules[i].Host
	return nil
}

// RoundTrip sends a request that is the proxy's own copy.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	m, err := x.addSecrets(r)
	if err != nil {
		return nil, err
	}
	if r.Body != nil {
		r.Body = readCloser{metered{r.Body, x, &x.sent}, r.Body}
	}
	// The request's own context has a trace, by which the proxy would pass on an interim answer unmasked.
	ctx, cancel := context.WithCancel(context.WithValue(x.ctx, exchangeKey{}, x))
	context.AfterFunc(r.Context(), cancel)
	received, err := x.transport.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, err
	}

	response := received
	upstream, isUpgraded := received.Body.(io.Writer)
	if m != nil {
		if response, err = m.maskResponse(received); err != nil {
			_ = received.Body.Close()
			return nil, err
		}
	}
	body := readCloser{metered{response.Body, x, &x.received}, response.Body}
	response.Body = body
	if isUpgraded {
		response.Body = upgraded{body, upstream, x}
	}
	return response, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// upgraded is the body of an answer that has switched protocols.
type upgraded struct {
	io.ReadCloser
	upstream io.Writer
	exchange *exchange
}

func (u upgraded) Write(p []byte) (int, error) {
	u.exchange.sent.Add(int64(len(p)))
	if err := u.exchange.spend(len(p)); err != nil {
		return 0, u.exchange.note(err)
	}
	return u.upstream.Write(p)
}
