package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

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
	stream, ok := c.(sharedStream)
	if !ok { // The lease has just ended.
		c.abandon(errCut)
		return nil, errCut
	}
	return tunnel{stream}, nil
}

// tunnel is a connection with no deadlines.
type tunnel struct{ io.ReadWriteCloser }

func (tunnel) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (tunnel) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (tunnel) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (tunnel) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (tunnel) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
