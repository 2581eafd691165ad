//go:build linux

// Package egress is the proxy's port in the sandbox. It reads nothing, and hands each connection to a host.
package egress

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	// usualPort is above those that Linux gives out, and the same in every guest, since a service outlives a lease.
	usualPort = 61128
	// serverWait is how long a connection waits for a server, before that is taken to have gone.
	serverWait = 3 * time.Second
	maxServers = 16
)

const noServer = "HTTP/1.1 503 sandbind: the internet can be reached only while a message is being answered\r\n" +
	"Content-Length: 0\r\nConnection: close\r\n\r\n"

// Proxy is safe for concurrent use. Its zero value is not yet listening.
type Proxy struct {
	mu       sync.Mutex
	listener *net.TCPListener
	// servers has the newest last.
	servers []*server
}

type server struct {
	name  string
	conns chan net.Conn
	// takenAt is when it last took a connection. The proxy's lock guards it.
	takenAt time.Time
}

// Open adds a server, and returns the port.
func (p *Proxy) Open(name string) (port int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener == nil {
		loopback := net.IPv4(127, 0, 0, 1)
		p.listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback, Port: usualPort})
		if err != nil {
			p.listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback})
		}
		if err != nil {
			return 0, err
		}
		go p.listen()
	}
	if p.find(name) == nil {
		p.servers = p.servers[max(0, len(p.servers)-maxServers+1):]
		p.servers = append(p.servers, &server{name: name, conns: make(chan net.Conn)})
	}
	return p.listener.Addr().(*net.TCPAddr).Port, nil
}

func (p *Proxy) find(name string) *server {
	if i := slices.IndexFunc(p.servers, func(s *server) bool { return s.name == name }); i >= 0 {
		return p.servers[i]
	}
	return nil
}

func (p *Proxy) listen() {
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // It is out of descriptors.
			continue
		}
		go p.Dispatch(conn)
	}
}

// Dispatch gives a connection to the newest server that is still there, and otherwise refuses it.
func (p *Proxy) Dispatch(conn net.Conn) {
	for s := p.newest(); s != nil; s = p.newest() {
		select {
		case s.conns <- conn:
			return
		case <-time.After(serverWait):
			p.dropIfSilent(s)
		}
	}
	defer conn.Close()
	// Closing with the request unread could lose the answer. If any of this fails, the client has gone.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, noServer)
	_, _ = io.Copy(io.Discard, conn)
}

func (p *Proxy) newest() *server {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.servers) == 0 {
		return nil
	}
	return p.servers[len(p.servers)-1]
}

func (p *Proxy) dropIfSilent(s *server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(s.takenAt) >= serverWait {
		p.servers = slices.DeleteFunc(p.servers, func(other *server) bool { return other == s })
	}
}

// Drop forgets a server that has gone.
func (p *Proxy) Drop(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.servers = slices.DeleteFunc(p.servers, func(s *server) bool { return s.name == name })
}

// Accept returns a server's next connection, or nil after [wire.AcceptWait].
func (p *Proxy) Accept(ctx context.Context, name string) (net.Conn, error) {
	p.mu.Lock()
	s := p.find(name)
	p.mu.Unlock()
	if s == nil {
		return nil, wire.Errorf(wire.NoOffer, "the gateway is not open")
	}
	select {
	case conn := <-s.conns:
		p.mu.Lock()
		defer p.mu.Unlock()
		s.takenAt = time.Now()
		return conn, nil
	case <-time.After(wire.AcceptWait):
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// HasNetwork reports whether the sandbox may have an address other than its loopback's.
func HasNetwork() bool {
	addresses, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return !ok || !network.IP.IsLoopback()
	})
}
