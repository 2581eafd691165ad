// Package testinternet stands in for the internet behind a gateway. Whatever address is dialled, the connection goes to
// a server on loopback, so a test sends nothing anywhere even if a guard is broken.
package testinternet

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/sandbind/sandbind/gateway"
)

// Public is the address of each name that has no other.
const Public = "93.184.215.14"

// Internet serves HTTPS on port 443 and HTTP on any other. Its certificate is for example.com and *.example.com.
type Internet struct {
	*http.ServeMux
	plain, secure *httptest.Server

	mu      sync.Mutex
	answers map[string][][]string
	dialled []string
}

// New returns one that ends with the test.
func New(t testing.TB) *Internet {
	n := &Internet{ServeMux: http.NewServeMux(), answers: map[string][][]string{}}
	n.plain = httptest.NewServer(n)
	n.secure = httptest.NewUnstartedServer(n)
	n.secure.Config.ErrorLog = log.New(io.Discard, "", 0) // A refused tunnel has no handshake.
	n.secure.StartTLS()
	t.Cleanup(n.plain.Close)
	t.Cleanup(n.secure.Close)
	return n
}

// Behind returns cfg with this internet in place of the real one.
func (n *Internet) Behind(cfg gateway.Config) gateway.Config {
	cfg.Resolve = n.resolve
	cfg.Dial = n.Dial
	cfg.RootCAs = x509.NewCertPool()
	cfg.RootCAs.AddCert(n.secure.Certificate())
	return cfg
}

// Authority returns what a client must trust, as PEM.
func (n *Internet) Authority() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: n.secure.Certificate().Raw})
}

// Answer gives a name's addresses for each lookup in turn. The last answer stays, and an empty one is a failure.
func (n *Internet) Answer(name string, answers ...[]string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answers[name] = answers
}

func (n *Internet) resolve(_ context.Context, name string) (addresses []netip.Addr, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	answer := []string{Public}
	if answers := n.answers[name]; len(answers) > 0 {
		answer = answers[0]
		n.answers[name] = answers[min(1, len(answers)-1):]
	}
	if len(answer) == 0 {
		return nil, errors.New("no such host at the resolver 10.0.0.53")
	}
	for _, address := range answer {
		addresses = append(addresses, netip.MustParseAddr(address))
	}
	return addresses, nil
}

// Dial notes the address, and connects to loopback.
func (n *Internet) Dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	n.mu.Lock()
	n.dialled = append(n.dialled, address.String())
	n.mu.Unlock()
	server := n.plain
	if address.Port() == 443 {
		server = n.secure
	}
	return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
}

// Dialled returns the addresses that were asked for since the last call, each once.
func (n *Internet) Dialled() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	dialled := slices.Compact(slices.Sorted(slices.Values(n.dialled)))
	n.dialled = nil
	return dialled
}
