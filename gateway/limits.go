package gateway

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// budget is what one session is using, over all its leases on this replica.
type budget struct {
	connections, bytes atomic.Int64
	// users is guarded by the gateway's lock.
	users int
}

func (g *Gateway) takeBudget(key binding.Key) (_ *budget, release func()) {
	if key == (binding.Key{}) {
		return &budget{}, func() {}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.budgets[key] == nil {
		g.budgets[key] = &budget{}
	}
	b := g.budgets[key]
	b.users++
	return b, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		b.users--
		if b.users == 0 {
			delete(g.budgets, key)
		}
	}
}

// spend fails once the session is over its limit on bytes.
func (c *Connection) spend(bytes int) error {
	if limit := c.gateway.cfg.MaxBytes; c.budget.bytes.Add(int64(bytes)) > limit {
		return refusef("the session has sent and received %d bytes, which is its limit for now", limit)
	}
	return nil
}

// metered counts what is read for an exchange.
type metered struct {
	io.Reader
	exchange *exchange
	count    *atomic.Int64
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.count.Add(int64(n))
	if refusal := m.exchange.spend(n); refusal != nil {
		return 0, m.exchange.note(refusal)
	}
	return n, err
}

// watchedConn is closed when it has been idle for too long, or its context has ended.
type watchedConn struct {
	net.Conn
	c   *Connection
	ctx context.Context

	idle  *time.Timer
	close func()
}

func (c *Connection) watch(conn net.Conn) *watchedConn {
	ctx, cancel := context.WithCancel(c.ctx)
	w := &watchedConn{Conn: conn, c: c, ctx: ctx, idle: time.AfterFunc(c.gateway.cfg.IdleTimeout, cancel)}
	c.openConns.Add(1)
	w.close = sync.OnceFunc(func() {
		c.budget.connections.Add(-1)
		c.openConns.Add(-1)
		w.idle.Stop()
		cancel()
		_ = conn.Close() // It never fails.
	})
	context.AfterFunc(ctx, w.close)
	return w
}

func (w *watchedConn) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.touch(n)
	return n, err
}

func (w *watchedConn) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	w.touch(n)
	return n, err
}

func (w *watchedConn) touch(bytes int) {
	if bytes > 0 {
		w.idle.Reset(w.c.gateway.cfg.IdleTimeout)
		w.c.activeAt.Store(time.Now().UnixNano())
	}
}

func (w *watchedConn) Close() error {
	w.close()
	return nil
}
