package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandbind/sandbind/providers"
)

const (
	probeTimeout = 15 * time.Second
	// rememberProbeFor keeps a server that refuses many requests for its own reasons from getting as many probes.
	rememberProbeFor = 3 * time.Second
)

// hostAdapter is a transport to a server that may answer only to "localhost", as Vite's and Django's do.
//
// Other servers get the Host that the browser sent, from which they build their links. So the name is changed only
// for one that refuses its front page under the preview's name and answers otherwise under its own.
type hostAdapter struct {
	transport http.RoundTripper
	// prober has connections of its own, since the responses that wait for a probe may hold all the others.
	prober http.RoundTripper
	port   int

	probes         singleflight.Group
	probedAt       atomic.Pointer[time.Time]
	needsLocalhost atomic.Bool
}

// RoundTrip implements [http.RoundTripper].
func (a *hostAdapter) RoundTrip(r *http.Request) (*http.Response, error) {
	repeatable := isRepeatable(r)
	if !repeatable && a.probedAt.Load() == nil {
		// Were the server to start just now, the request would reach it under the wrong name.
		if err := a.probe(r); errors.Is(err, providers.ErrPortClosed) {
			return nil, err
		}
	}
	if a.needsLocalhost.Load() {
		return a.transport.RoundTrip(a.asLocalhost(r))
	}
	resp, err := a.transport.RoundTrip(r)
	if err != nil || !repeatable || !mayRefuseHost(resp.StatusCode) {
		return resp, err
	}
	_ = a.probe(r) // If it fails, the refusal stands.
	if !a.needsLocalhost.Load() {
		return resp, nil
	}
	_ = resp.Body.Close() // Nothing of it is needed.
	return a.transport.RoundTrip(a.asLocalhost(r))
}

func isRepeatable(r *http.Request) bool {
	return r.Body == nil && (r.Method == http.MethodGet || r.Method == http.MethodHead)
}

func mayRefuseHost(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusForbidden || status == http.StatusMisdirectedRequest
}

// probe finds out whether the server needs to be called localhost. One that is too slow to say does not.
func (a *hostAdapter) probe(visitor *http.Request) error {
	_, err, _ := a.probes.Do("", func() (any, error) {
		if last := a.probedAt.Load(); last != nil && time.Since(*last) < rememberProbeFor {
			return nil, nil
		}
		// Others may be waiting for the answer, and the visitor's context has its own trace.
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		frontPage := &http.Request{
			Method: http.MethodHead,
			URL:    &url.URL{Scheme: "http", Host: visitor.URL.Host, Path: "/"},
			Host:   visitor.Host,
			Header: http.Header{},
		}
		frontPage = frontPage.WithContext(ctx)
		named, err := a.statusOf(frontPage)
		if err == nil && mayRefuseHost(named) {
			var local int
			local, err = a.statusOf(a.asLocalhost(frontPage))
			a.needsLocalhost.Store(err == nil && local != named)
		}
		if err == nil || ctx.Err() != nil {
			a.probedAt.Store(new(time.Now()))
		}
		return nil, err
	})
	return err
}

func (a *hostAdapter) statusOf(r *http.Request) (int, error) {
	resp, err := a.prober.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	_ = resp.Body.Close() // It has none.
	return resp.StatusCode, nil
}

// asLocalhost returns the request as a browser in the sandbox would send it. Another site's origin stays foreign.
func (a *hostAdapter) asLocalhost(r *http.Request) *http.Request {
	out := r.Clone(r.Context())
	out.Host = fmt.Sprint("localhost:", a.port)
	if r.Header.Get("Origin") == originOf(r) {
		out.Header.Set("Origin", "http://"+out.Host)
	}
	out.Header.Del("X-Forwarded-Host")
	out.Header.Del("X-Forwarded-Proto")
	return out
}

// originOf returns the preview's origin, given a request that has been rewritten for the sandbox.
func originOf(r *http.Request) string { return r.Header.Get("X-Forwarded-Proto") + "://" + r.Host }

var loopbackNames = []string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}

// keepRedirectInPreview points a redirect to the server's own address in the sandbox at the preview's origin.
func keepRedirectInPreview(resp *http.Response, port int, origin string) {
	target, err := url.Parse(resp.Header.Get("Location"))
	if err != nil || !slices.Contains(loopbackNames, strings.ToLower(target.Hostname())) {
		return
	}
	if cmp.Or(target.Port(), "80") != strconv.Itoa(port) {
		return
	}
	target.Scheme, target.Host, _ = strings.Cut(origin, "://")
	resp.Header.Set("Location", target.String())
}
