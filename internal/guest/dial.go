package guest

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/sandbind/sandbind/internal/guest/mux"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// Dialer returns a way to a lease's ports through its guest, if it has a shared relay and a loopback of its own.
// The connections end with the lease.
func Dialer(s providers.Sandbox) (_ providers.PortDialer, ok bool) {
	t := newTarget(s)
	return dialer{t}, t.isShared() && HasOwnLoopback(s)
}

// HasOwnLoopback reports whether a sandbox's provider says that its localhost is no other's.
func HasOwnLoopback(s providers.Sandbox) bool {
	var duplex providers.Duplex
	return s.As(&duplex) && duplex.OwnLoopback()
}

type dialer struct{ target target }

func (d dialer) DialPort(ctx context.Context, port int) (net.Conn, error) {
	ctx, release := wait.EndingWith(ctx, d.target.workContext())
	defer release()
	c, err := newExchange(d.target, wire.DialPort, wire.Port{Number: port}, new(wire.None), Options{}).open(ctx)
	if err != nil {
		return nil, endedBy(ctx, err)
	}
	return asTunnel(c)
}

// AcceptConn waits for a connection to a sandbox's proxy, which ends with the lease. It returns nil if none has come
// for a while.
func AcceptConn(ctx context.Context, s providers.Sandbox, server string) (net.Conn, error) {
	var isAccepted bool
	c, err := newExchange(newTarget(s), wire.AcceptConn, server, &isAccepted, Options{Wait: wire.AcceptWait}).open(ctx)
	if err != nil {
		return nil, err
	}
	if !isAccepted {
		c.finish()
		return nil, nil
	}
	return asTunnel(c)
}

func asTunnel(c channel) (net.Conn, error) {
	stream, ok := c.(sharedStream)
	if !ok { // The lease has just ended.
		c.abandon(errCut)
		return nil, errCut
	}
	return tunnel{stream.Stream}, nil
}

// tunnel is a connection whose writes have no deadline.
type tunnel struct{ *mux.Stream }

func (tunnel) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (tunnel) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (t tunnel) SetDeadline(at time.Time) error { return t.SetReadDeadline(at) }
func (tunnel) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
