package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

const (
	// acceptors is how many of the sandbox's next connections the host is waiting for.
	acceptors = 4
	// rulesLast is how long a lease goes by the rules that it has read.
	rulesLast = time.Minute
)

// Connection is one sandbox's way out. Make one with [Gateway.Serve].
type Connection struct {
	gateway *Gateway
	sandbox providers.Sandbox
	key     binding.Key
	// lease is nil for a hook.
	lease   *lifecycle.Lease
	request wire.Gateway

	ctx       context.Context
	cancel    context.CancelFunc
	done      chan struct{}
	budget    *budget
	incoming  chan net.Conn
	transport *http.Transport
	// activeAt is when a byte last passed, in nanoseconds.
	activeAt  atomic.Int64
	openConns atomic.Int64

	mu       sync.Mutex
	policy   *policy
	policyAt time.Time
	// told has the refusals of which the model has heard.
	told map[string]bool
}

func (g *Gateway) connect(
	ctx context.Context, s providers.Sandbox, key binding.Key, lease *lifecycle.Lease,
) (*Connection, error) {
	p, err := g.policyFor(ctx, key)
	if err != nil {
		return nil, err
	}
	c := &Connection{
		gateway:  g,
		sandbox:  s,
		key:      key,
		lease:    lease,
		request:  wire.Gateway{Server: random.Hex(8), AuthorityID: g.authority.id(), Authority: g.authority.pem},
		done:     make(chan struct{}),
		incoming: make(chan net.Conn),
		policy:   p,
		policyAt: time.Now(),
		told:     map[string]bool{},
	}
	c.ctx, c.cancel = context.WithCancel(ctx)
	if s.As(new(providerkit.InMemory)) {
		close(c.done)
		return c, nil
	}
	if err := c.open(p); err != nil {
		c.cancel()
		return nil, err
	}
	go c.serve()
	return c, nil
}

// open starts the guest's proxy, and gives commands the variables by which they find it.
func (c *Connection) open(p *policy) error {
	var insides providerkit.Lease
	if !c.sandbox.As(&insides) {
		return lifecycle.ErrLeaseEnded
	}
	if !c.sandbox.As(new(providers.Duplex)) {
		return fmt.Errorf("%w: this provider's commands do not stream both ways, as a gateway needs. "+
			"Use the provider's own Spec.Network.Allow instead", errors.ErrUnsupported)
	}
	errOpen := invalid("the sandbox has a network of its own, so the rules would mean nothing: " +
		"close that, on a hosted provider with Spec.Network.Block")
	if !guest.HasOwnLoopback(c.sandbox) {
		return errOpen
	}
	state, err := guest.Do(c.ctx, c.sandbox, wire.OpenGateway, c.request, guest.Options{})
	if err != nil {
		return err
	}
	if state.HasNetwork && !c.isBlockedOutside() {
		return errOpen
	}
	settings := proxySettings(state)
	for _, s := range p.secrets {
		settings[s.Name] = s.placeholder()
	}
	if err := (providers.Command{Shell: "true", Env: settings}).Validate(); err != nil {
		return err
	}
	insides.SetSettings(settings)
	return nil
}

// isBlockedOutside reports whether the provider drops the sandbox's traffic. A hook's sandbox is taken on trust.
func (c *Connection) isBlockedOutside() bool {
	var filtered providerkit.Filtered
	if c.sandbox.As(&filtered) {
		return filtered.IsFiltered()
	}
	return c.lease == nil || c.lease.NetworkBlocked()
}

func proxySettings(state wire.GatewayState) map[string]string {
	settings := map[string]string{"NODE_USE_ENV_PROXY": "1"}
	set := func(value string, names ...string) {
		for _, name := range names {
			settings[name] = value
		}
	}
	set(fmt.Sprint("http://127.0.0.1:", state.Port), "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
	set(strings.Join(ownNames, ","), "NO_PROXY", "no_proxy")
	if state.Bundle != "" { // On a full disk there is none.
		set(state.Bundle, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
			"NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE")
	}
	return settings
}

// Close ends the sandbox's connections, and returns once their decisions have been reported.
func (c *Connection) Close() {
	c.cancel()
	<-c.done
}

// AwaitQuiet returns once nothing has passed for 10 seconds, or for a minute while a connection is open, or ctx has
// ended. It is for a command that is still downloading when its lease is about to end.
func (c *Connection) AwaitQuiet(ctx context.Context) {
	ctx, release := wait.EndingWith(ctx, c.ctx)
	defer release()
	for {
		quiet := 10 * time.Second
		if c.openConns.Load() > 0 {
			quiet = time.Minute
		}
		if time.Since(time.Unix(0, c.activeAt.Load())) >= quiet || wait.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}

func (c *Connection) serve() {
	defer close(c.done)
	var release func()
	c.budget, release = c.gateway.takeBudget(c.key)
	defer release()
	c.transport = c.newTransport()
	defer c.transport.CloseIdleConnections()

	var handling handlers
	server := &http.Server{
		Handler:        handling.track(c.handle),
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       log.New(io.Discard, "", 0), // It would quote the sandbox.
	}
	// Only if it finds the server there does a ReverseProxy abort an answer that is cut, which would otherwise seem
	// whole.
	server.ConnContext = func(_ context.Context, conn net.Conn) context.Context {
		return context.WithValue(conn.(*inbound).ctx, http.ServerContextKey, server)
	}
	var accepting sync.WaitGroup
	for range acceptors {
		accepting.Go(c.accept)
	}
	_ = server.Serve(listener{c}) // It ends with the context, which closes each connection too.
	accepting.Wait()
	handling.wait()
}

// accept takes the sandbox's connections, one after another.
func (c *Connection) accept() {
	for idle := 0; c.ctx.Err() == nil; {
		conn, err := guest.AcceptConn(c.ctx, c.sandbox, c.request.Server)
		if wire.CodeOf(err) == wire.NoOffer { // The guest has restarted. If this fails, that comes again.
			_, _ = guest.Do(c.ctx, c.sandbox, wire.OpenGateway, c.request, guest.Options{})
		}
		idle++
		if conn != nil && c.admit(conn) {
			idle = 0
		}
		if idle > 1 { // A sandbox that answers at once with nothing must not keep the host busy.
			_ = wait.Sleep(c.ctx, wait.BackOff(time.Millisecond, 250*time.Millisecond, idle))
		}
	}
}

// admit serves a connection, unless the session has too many.
func (c *Connection) admit(conn net.Conn) bool {
	limit := c.gateway.cfg.MaxConnections
	if c.budget.connections.Add(1) > int64(limit) {
		c.budget.connections.Add(-1)
		x := c.begin(target{})
		x.writeProblem(conn, refusef("the session has %d connections open, which is its limit", limit))
		x.end()
		_ = conn.Close()
		return false
	}
	watched := c.watch(conn)
	c.handOver(&inbound{Conn: watched, ctx: watched.ctx})
	return true
}

// handOver has the server read requests from a connection.
func (c *Connection) handOver(conn *inbound) {
	select {
	case c.incoming <- conn:
	case <-c.ctx.Done():
	}
}

// inbound is a connection as the server gets it.
type inbound struct {
	net.Conn
	// ctx ends with the connection. Within a tunnel, it has that.
	ctx context.Context
}

type listener struct{ c *Connection }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.c.incoming:
		return conn, nil
	case <-l.c.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }

// handlers counts the requests under way, those whose connections the server has given up too.
type handlers struct {
	mu       sync.Mutex
	isClosed bool
	running  sync.WaitGroup
}

func (h *handlers) track(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		if h.isClosed {
			h.mu.Unlock()
			panic(http.ErrAbortHandler)
		}
		h.running.Add(1)
		h.mu.Unlock()
		defer h.running.Done()
		handle(w, r)
	}
}

func (h *handlers) wait() {
	h.mu.Lock()
	h.isClosed = true
	h.mu.Unlock()
	h.running.Wait()
}

// currentPolicy reads the rules again once they are old. If that fails, so does the request.
func (c *Connection) currentPolicy(ctx context.Context) (*policy, error) {
	c.mu.Lock()
	p, at := c.policy, c.policyAt
	c.mu.Unlock()
	if time.Since(at) < rulesLast {
		return p, nil
	}
	p, err := c.gateway.policyFor(ctx, c.key)
	if err != nil {
		c.warn("a session's rules could not be read", err)
		return nil, failf("the rules could not be read")
	}
	c.transport.CloseIdleConnections() // Their addresses were checked by the old ones.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.policy = p
	c.policyAt = time.Now()
	return p, nil
}

func (c *Connection) warn(message string, err error) {
	c.gateway.cfg.Logger.Warn("sandbind: "+message,
		"tenant", c.key.Tenant, "session", c.key.Session, "error", redact.Text(err.Error()))
}
