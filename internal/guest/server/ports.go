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

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/server/egress"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// dial connects to a port on either loopback.
func dial(ctx context.Context, port int) (net.Conn, error) {
	// A server whose backlog is full drops a connection's first packets.
	dialer := net.Dialer{Timeout: time.Minute, KeepAlive: -1, Control: leavePortFree}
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

// leavePortFree keeps a dial from blocking the port that it waits for. The system may give it that very port as its
// own, and it then connects to itself, which would keep a server from binding for a minute.
func leavePortFree(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		// Without these, that is still rare.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	})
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

func (g *guest) openGateway(_ context.Context, x *exchange, gateway wire.Gateway) (wire.GatewayState, error) {
	port, err := g.proxy.Open(gateway.Server)
	state := wire.GatewayState{Port: port, HasNetwork: egress.HasNetwork()}
	state.Bundle = egress.WriteBundle(g.cfg.Folders, x.ownBundle, gateway)
	return state, err
}

func (g *guest) acceptConn(ctx context.Context, x *exchange, server string) (_ bool, err error) {
	x.unsent = func(conn net.Conn) {
		g.proxy.Drop(server)
		g.proxy.Dispatch(conn)
	}
	x.tunnel, err = g.proxy.Accept(ctx, server)
	return x.tunnel != nil, err
}

// join copies both ways until the server has finished, or the host has gone.
func join(host io.ReadWriter, server net.Conn) {
	defer server.Close()
	go func() {
		// A server may answer without reading all that was sent, and its answer must still arrive.
		if err := copyBytes(server, host); err != nil {
			_, _ = io.Copy(io.Discard, host)
		}
		// Closing with bytes unread would reset the connection, and a client that is still sending would lose its
		// answer.
		if tcp, ok := server.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
		_ = server.SetReadDeadline(time.Now().Add(time.Second))
	}()
	if copyBytes(host, server) != nil { // Either end may close at any time.
		_ = server.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.Copy(io.Discard, server)
	}
}

// copyBytes starts with a small buffer, since there may be hundreds of connections, and few carry much.
func copyBytes(w io.Writer, r io.Reader) error {
	const first, largest = 4 << 10, 128 << 10
	buffer := make([]byte, first)
	for {
		n, readErr := r.Read(buffer)
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		if readErr == io.EOF {
			return nil
		}
		if readErr != nil {
			return readErr
		}
		if n == len(buffer) && n < largest {
			buffer = make([]byte, 2*n)
		}
	}
}
