package lifecycle

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/sandbind/sandbind/providers"
)

// leaseDetacher starts commands with their lease's variables. They do not end with it.
type leaseDetacher struct {
	lease *Lease
	providers.Detacher
}

func (d leaseDetacher) Detach(ctx context.Context, cmd providers.Command) error {
	return d.lease.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) error {
		var detacher providers.Detacher
		if !s.As(&detacher) {
			return errors.ErrUnsupported
		}
		return detacher.Detach(ctx, d.lease.withVariables(cmd))
	})
}

// leaseDialer makes connections that end with their lease.
type leaseDialer struct{ lease *Lease }

func (d leaseDialer) DialPort(ctx context.Context, port int) (net.Conn, error) {
	var conn net.Conn
	err := d.lease.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) (err error) {
		var dialer providers.PortDialer
		if !s.As(&dialer) {
			return errors.ErrUnsupported
		}
		conn, err = dialer.DialPort(ctx, port)
		return err
	})
	if err != nil {
		return nil, err
	}
	lease := d.lease.workContext()
	stop := context.AfterFunc(lease, func() { _ = conn.Close() })
	return leaseConn{Conn: conn, lease: lease, stop: stop}, nil
}

type leaseConn struct {
	net.Conn
	lease context.Context
	stop  func() bool
}

func (c leaseConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.lease.Err() != nil {
		err = context.Cause(c.lease)
	}
	return n, err
}

func (c leaseConn) Close() error {
	c.stop()
	return c.Conn.Close()
}
