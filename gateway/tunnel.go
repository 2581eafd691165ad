package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
)

// tunnel is what a CONNECT was approved for. The requests within it have it in their context.
type tunnel struct {
	target target
	isTLS  bool
}

type tunnelKey struct{}

func (c *Connection) handle(w http.ResponseWriter, r *http.Request) {
	if _, isWithin := r.Context().Value(tunnelKey{}).(tunnel); isWithin || r.Method != http.MethodConnect {
		c.forward(w, r)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	client := &bufferedConn{Conn: conn, reader: buffered.Reader}
	ctx := conn.(*inbound).ctx
	t, _ := parseTarget(r.Host, 0)
	x := c.begin(t)
	var inner *inbound
	defer func() {
		if inner == nil { // Otherwise each request in it has a decision of its own.
			_ = conn.Close()
			x.end()
		}
	}()
	defer x.notePanic()
	inner, err = x.connect(ctx, client)
	if inner != nil {
		c.handOver(inner)
	} else if err != nil {
		_ = x.note(err) // It is for the decision.
	}
}

// connect carries a tunnel to its end, or returns a connection from which to read the requests in it.
func (x *exchange) connect(ctx context.Context, client *bufferedConn) (*inbound, error) {
	rules, err := x.decide(ctx)
	var server net.Conn
	isUnlimited := slices.ContainsFunc(rules, func(r rule) bool { return !r.isLimited() })
	if err == nil && isUnlimited && len(x.policy.secretsFor(x.target)) == 0 {
		server, err = x.gateway.dialChecked(ctx, x.target, x.policy.isPrivate(x.target))
	}
	if err != nil {
		x.writeProblem(client, err)
		return nil, err
	}
	if server != nil {
		defer server.Close()
	}
	if _, err := io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return nil, err
	}

	const handshakeRecord = 0x16
	first, err := client.reader.Peek(1)
	switch {
	case err != nil:
		return nil, nil // A client may open a tunnel, and never use it.
	case first[0] != handshakeRecord:
		return &inbound{Conn: client, ctx: context.WithValue(ctx, tunnelKey{}, tunnel{x.target, false})}, nil
	case server == nil:
		return x.terminate(ctx, client)
	}
	hello, err := x.readHello(ctx, client)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	x.join(struct {
		io.Reader
		io.WriteCloser
	}{io.MultiReader(hello, client), client}, server)
	return nil, nil
}

// checkName refuses a handshake for another host than the tunnel's. A server of many sites would go by that name.
func (x *exchange) checkName(hello *tls.ClientHelloInfo) error {
	name, isValid := canonicalHost(hello.ServerName)
	if isValid && name == x.target.host || hello.ServerName == "" && isAddress(x.target.host) {
		return nil
	}
	return refusef("the TLS handshake does not name %s", x.target.host)
}

var errHelloRead = errors.New("the hello has been read")

// readHello checks the start of a handshake, and returns its bytes.
func (x *exchange) readHello(ctx context.Context, client net.Conn) (io.Reader, error) {
	var read bytes.Buffer
	check := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		return nil, cmp.Or(x.checkName(hello), errHelloRead)
	}
	err := tls.Server(mutedConn{client, io.TeeReader(client, &read)}, &tls.Config{GetConfigForClient: check}).
		HandshakeContext(ctx)
	switch {
	case errors.Is(err, errHelloRead):
		return &read, nil
	case errors.As(err, new(*problem)):
		return nil, err
	}
	return nil, refusef("the tunnel to %v carries neither TLS nor HTTP", x.target)
}

// terminate answers a handshake in the host's place.
func (x *exchange) terminate(ctx context.Context, client net.Conn) (*inbound, error) {
	certify := func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if err := x.checkName(hello); err != nil {
			return nil, x.note(err)
		}
		return x.gateway.authority.leaf(x.target.host)
	}
	conn := tls.Server(client, &tls.Config{GetCertificate: certify, NextProtos: []string{"http/1.1"}})
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, refusef(
			"the client for %v must speak HTTP/1.1, and trust the authorities in $SSL_CERT_FILE",
			x.target,
		)
	}
	return &inbound{Conn: conn, ctx: context.WithValue(ctx, tunnelKey{}, tunnel{x.target, true})}, nil
}

// join copies both ways until either side has finished.
func (x *exchange) join(client, server io.ReadWriteCloser) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		sent := metered{client, x, &x.sent}
		copyBytes(server, sent)
		copyBytes(io.Discard, sent) // A server may answer without reading all, and its answer must still arrive.
		_ = server.Close()
	}()
	copyBytes(client, metered{server, x, &x.received})
	_ = client.Close()
	_ = server.Close()
	<-done
}

func copyBytes(w io.Writer, r io.Reader) {
	buffer := buffers.Get()
	defer buffers.Put(buffer)
	_, _ = io.CopyBuffer(struct{ io.Writer }{w}, r, buffer) // Either end may close at any time.
}

// bufferPool is an httputil.BufferPool.
type bufferPool struct{ pool sync.Pool }

const bufferSize = 64 << 10

var buffers = &bufferPool{pool: sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (b *bufferPool) Get() []byte       { return b.pool.Get().(*[bufferSize]byte)[:] }
func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }

// bufferedConn has what the server had read ahead.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// mutedConn only reads.
type mutedConn struct {
	net.Conn
	reader io.Reader
}

func (c mutedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
func (mutedConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
