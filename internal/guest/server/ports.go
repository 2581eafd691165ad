//go:build linux

package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

// dial connects to a port on either loopback.
func dial(ctx context.Context, port int) (net.Conn, error) {
	// A server whose backlog is full drops a connection's first packets.
	dialer := net.Dialer{Timeout: time.Minute, KeepAlive: -1}
	for _, loopback := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(loopback, uint16(port)))
		if err == nil {
			return conn, nil
		}
		if loopback.Is4() && !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, err
		}
	}
	return nil, wire.Errorf(wire.PortClosed, "port %d", port)
}

func (g *guest) awaitPort(ctx context.Context, _ *exchange, port wire.Port) (wire.PortState, error) {
	if port.OnlyCrashes {
		return wire.PortState{Crashing: g.table.Crashing(port.Number)}, nil
	}
	deadline := time.Now().Add(port.Wait)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if conn, err := dial(ctx, port.Number); err == nil {
			_ = conn.Close() // It has shown what it was for.
			return wire.PortState{Open: true}, nil
		}
		crashing := g.table.Crashing(port.Number)
		if crashing != nil || time.Now().After(deadline) || ctx.Err() != nil {
			return wire.PortState{Crashing: crashing}, ctx.Err()
		}
		time.Sleep(pause)
	}
}

// join copies both ways until the server has finished, or the host has gone.
func join(host io.ReadWriter, server net.Conn) {
	defer server.Close()
	go func() {
		// A server may answer without reading all that was sent, and its answer must still arrive.
		if _, err := copyBytes(server, host); err != nil {
			_, _ = io.Copy(io.Discard, host)
		}
		_ = server.Close()
	}()
	_, _ = copyBytes(host, server) // Either end may close at any time.
}

// copyBytes has a small buffer, since there may be hundreds of connections.
func copyBytes(w io.Writer, r io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, make([]byte, 16<<10))
}
