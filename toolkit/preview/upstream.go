package preview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/process"
)

const (
	// A service gets so long to listen, and a port that no service has declared gets one brief look.
	serviceStart, unknownPortStart = time.Minute, 1500 * time.Millisecond
	// A connection through the guest costs little. One that the provider makes may cost it some processes.
	maxGuestConnections, maxProviderConnections = 1000, 32
	maxIdleConnections                          = 16
)

// upstream is the way to one port of one lease's sandbox.
type upstream struct {
	s    *session
	port int
	// dialing is set if the guest or the provider connects to ports. Otherwise the provider has addresses for them.
	dialing http.RoundTripper

	mu   sync.Mutex
	last *opening
}

// opening is one try at making a port listen, which concurrent requests share.
type opening struct {
	done    chan struct{}
	endedAt time.Time
	route   route
	err     error
}

// route is a port's address at its provider.
type route struct {
	providers.Endpoint
	address *url.URL
}

func newUpstream(s *session, port int) *upstream {
	u := &upstream{s: s, port: port}
	dialer, canDial := guest.Dialer(s.lease)
	maxConnections := maxGuestConnections
	if !canDial {
		canDial = s.lease.As(&dialer)
		maxConnections = maxProviderConnections
	}
	if canDial {
		transport := &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return dialer.DialPort(ctx, port)
			},
			MaxConnsPerHost:        maxConnections,
			MaxIdleConnsPerHost:    maxIdleConnections,
			IdleConnTimeout:        time.Minute,
			DisableCompression:     true,
			MaxResponseHeaderBytes: 1 << 20,
		}
		prober := transport.Clone()
		prober.DisableKeepAlives = true
		u.dialing = &hostAdapter{transport: transport, prober: prober, port: port}
	}
	return u
}

// open starts the services and waits for the port, unless that has ended after a given time.
func (u *upstream) open(ctx context.Context, after time.Time) (route, error) {
	u.mu.Lock()
	o := u.last
	if o == nil || o.isStale(after) {
		o = &opening{done: make(chan struct{})}
		u.last = o
		go func() {
			defer close(o.done)
			o.route, o.err = u.awaitPort()
			o.endedAt = time.Now()
		}()
	}
	u.mu.Unlock()
	select {
	case <-o.done:
		return o.route, o.err
	case <-ctx.Done():
		return route{}, context.Cause(ctx)
	}
}

func (o *opening) isStale(after time.Time) bool {
	select {
	case <-o.done:
	default:
		return false
	}
	if o.err != nil {
		return time.Since(o.endedAt) >= rememberFailureFor
	}
	return o.endedAt.Before(after) || !o.route.ExpiresAt.IsZero() && time.Until(o.route.ExpiresAt) < time.Minute
}

func (u *upstream) awaitPort() (r route, err error) {
	lease := u.s.lease
	ctx, cancel := context.WithTimeout(lease.Context(), 2*serviceStart)
	defer cancel()
	services, err := process.StartServices(ctx, lease)
	if err != nil {
		return r, err
	}
	timeout := unknownPortStart
	if slices.ContainsFunc(services, func(s process.Status) bool {
		return (s.Port == u.port || s.StartedNow && s.Port == 0) && s.Problem == ""
	}) {
		timeout = serviceStart
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := process.WaitForPort(waiting, lease, u.port); err != nil || u.dialing != nil {
		return r, err
	}
	var ports providers.Ports
	if !lease.As(&ports) {
		return r, fmt.Errorf("%w: the provider cannot reach ports", errors.ErrUnsupported)
	}
	r.Endpoint, err = ports.PortURL(ctx, u.port)
	if err != nil {
		return r, err
	}
	r.address, err = url.Parse(r.URL)
	if err != nil {
		return r, errors.New("the provider's address for the port is no URL") // the cause would hold it
	}
	return r, nil
}

// send forwards a request. If the port turns out closed, it starts the services and sends it again, provided that the
// server cannot have seen it or that it is safe to repeat. waiting bounds the wait for that.
func (u *upstream) send(waiting context.Context, r *http.Request) (*http.Response, error) {
	began := time.Now()
	if u.dialing != nil {
		resp, err := u.dialing.RoundTrip(r)
		if !errors.Is(err, providers.ErrPortClosed) {
			return resp, err
		}
		if _, err := u.open(waiting, began); err != nil {
			return nil, err
		}
		return u.dialing.RoundTrip(r)
	}
	route, err := u.open(waiting, time.Time{})
	if err != nil {
		return nil, err
	}
	began = time.Now()
	resp, err := route.send(r)
	// Providers' proxies say so of a closed port and of a stopped sandbox, in a way that a server could too.
	if err != nil || !route.mayBeFromProxy(resp) {
		return resp, err
	}
	route, err = u.open(waiting, began)
	if err == nil && !isRepeatable(r) {
		return resp, nil
	}
	_ = resp.Body.Close()
	if err != nil {
		return nil, err
	}
	return route.send(r)
}

func (rt route) mayBeFromProxy(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusBadGateway:
		return true
	case http.StatusBadRequest, http.StatusUnauthorized:
		return rt.looksLikeProxy(resp)
	}
	return false
}

// looksLikeProxy tells, by its first bytes, Daytona's refusal for a sandbox that is not running from a server's own.
func (route) looksLikeProxy(resp *http.Response) bool {
	if resp.ContentLength < 0 || resp.ContentLength > 1024 {
		return false
	}
	body, _ := io.ReadAll(resp.Body) // a server's that is cut is passed on so
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(strings.NewReader(string(body)))
	return strings.Contains(string(body), "no IP address found") ||
		strings.Contains(string(body), "unauthorized: authentication failed")
}
