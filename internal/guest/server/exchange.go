//go:build linux

package server

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/mux"
	"github.com/sandbind/sandbind/internal/guest/server/broker"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// hostSilence is how long a host may send nothing on a shared connection. A provider need not end the relay of a
// replica that has died, or of one whose connection a sleep has cut.
const hostSilence = 9 * wire.Heartbeat

// exchange is one request under way.
type exchange struct {
	wire.Request
	// env has the variables of what it starts.
	env  proc.Env
	body []byte
	// ownBundle is what SSL_CERT_FILE would be without a gateway.
	ownBundle string
	// tunnel, if a handler sets it, is joined to the stream after the result.
	tunnel net.Conn
	// unsent, if a handler sets it, takes the tunnel back if the host has gone.
	unsent func(net.Conn)

	mu     sync.Mutex // held while a frame is written
	stream io.ReadWriteCloser
	isOver bool
}

// handler runs an operation. ctx ends when the host has gone.
type handler func(ctx context.Context, x *exchange) (result any, _ error)

func (g *guest) serveRelay(conn *net.UnixConn) {
	defer conn.Close()
	h, err := readHello(conn)
	answer := hello{Protocol: wire.Protocol, Workspace: g.cfg.Workspace}
	if err != nil || writeHello(conn, answer) != nil || h.Protocol != wire.Protocol {
		return
	}
	env := h.Env.With(nil)
	if tag, ok := os.LookupEnv(detachedVariable); ok {
		env[detachedVariable] = tag
	}
	if !h.Shared {
		g.serveExchange(conn, env)
		return
	}
	session := mux.NewSession(func(stream *mux.Stream) { go g.serveExchange(stream, env) })
	go io.Copy(conn, session) //nolint:errcheck // Reading fails too.
	session.Close(session.Receive(watchedConn{conn}))
}

// watchedConn fails a read after a silence.
type watchedConn struct{ conn net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.conn.SetReadDeadline(time.Now().Add(hostSilence)) // If it is closed, the read says so.
	return c.conn.Read(p)
}

func (g *guest) serveExchange(stream io.ReadWriteCloser, env proc.Env) {
	defer g.noteExchange()
	defer stream.Close()
	x := &exchange{stream: stream}
	_, payload, err := wire.ReadFrame(stream, wire.MaxRequest)
	if err != nil || json.Unmarshal(payload, &x.Request) != nil {
		return
	}
	if x.HasBody {
		if _, x.body, err = wire.ReadFrame(stream, wire.MaxRequest); err != nil {
			return
		}
	}
	g.setVariables(x, env)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if x.Op != wire.DialPort.Name && x.Op != wire.AcceptConn.Name {
		go func() {
			_, _ = io.Copy(io.Discard, stream) // until the host has gone
			cancel()
		}()
	}
	_ = x.send(wire.Frame(wire.KindAlive)) // The work is done even if the host has gone.
	go x.beat(ctx)

	result, err := g.handle(ctx, x)
	last := wire.Frame(wire.KindResult, wire.Encode(result))
	if err != nil {
		last = wire.Frame(wire.KindFailure, wire.Encode(wire.Error{Code: wire.CodeOf(err), Message: err.Error()}))
	}
	err = x.end(last) // If the host has gone, it asks again.
	cancel()
	switch {
	case x.tunnel == nil:
	case err != nil && x.unsent != nil:
		x.unsent(x.tunnel)
	default:
		join(stream, x.tunnel)
	}
}

// setVariables adds the lease's variables to the relay's, and then the guest's own.
func (g *guest) setVariables(x *exchange, relays proc.Env) {
	x.env = relays.With(x.Variables)
	x.Variables = proc.Env(x.Variables).With(nil)
	for _, name := range x.Inherited {
		x.Variables[name] = relays[name]
	}
	g.secrets.Learn(x.Variables)
	x.ownBundle = x.env["SSL_CERT_FILE"]
	maps.Copy(x.env, x.Settings)
	maps.Copy(x.Variables, x.Settings)
	for name, value := range broker.Variables(g.cfg.Folders, x.env) {
		x.env[name] = value
		if _, isLeases := x.Variables[name]; isLeases {
			x.Variables[name] = value
		}
	}
}

// handle keeps a fault in one request from ending all the sandbox's processes.
func (g *guest) handle(ctx context.Context, x *exchange) (_ any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	run := g.handlers[x.Op]
	if run == nil {
		return nil, wire.Errorf(wire.Unsupported, "there is no operation %.40q", x.Op)
	}
	return run(ctx, x)
}

func (x *exchange) beat(ctx context.Context) {
	ticker := time.NewTicker(wire.Heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_ = x.send(wire.Frame(wire.KindAlive)) // If the host has gone, ctx ends.
		}
	}
}

func (x *exchange) send(frame []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.isOver {
		return io.ErrClosedPipe
	}
	_, err := x.stream.Write(frame)
	return err
}

func (x *exchange) end(last []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.isOver = true
	_, err := x.stream.Write(last)
	return err
}

func (x *exchange) output(offset int64, data []byte) error {
	return x.send(wire.OutputFrame(offset, data))
}
