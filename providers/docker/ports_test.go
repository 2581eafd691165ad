package docker_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

func TestDialPortNeedsNoNetwork(t *testing.T) {
	t.Parallel()
	p, ctx := testdocker.Need(t).Provider(), t.Context()
	s := open(t, p, providers.Spec{})
	var dialer providers.PortDialer
	Equal(t, "the ability", s.As(&dialer), true)
	Is(t, Err(dialer.DialPort(ctx, 8000)), providers.ErrPortClosed)
	Is(t, Err(dialer.DialPort(ctx, 65536)), providers.ErrInvalid)

	data := Must(io.ReadAll(noise(3 << 20)))(t)
	OK(t, s.Write(ctx, "file", bytes.NewReader(data), 0o644))
	startServer(t, s)
	web := &http.Client{
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialPort(ctx, 8000)
		}},
	}
	for range 2 {
		response, err := web.Get("http://sandbox/file")
		OK(t, err)
		Equal(t, "the download is the file", bytes.Equal(Must(io.ReadAll(response.Body))(t), data), true)
		OK(t, response.Body.Close())
	}
	whole := Must(dialer.DialPort(ctx, 8000))(t)
	Must(io.WriteString(whole, "GET /file HTTP/1.0\r\n\r\n"))(t)
	Equal(t, "what comes before the server closes", bytes.HasSuffix(Must(io.ReadAll(whole))(t), data), true)

	shell(t, s, `python -c '
import socket
c = socket.create_server(("127.0.0.1", 9000)).accept()[0]
while d := c.recv(100): c.sendall(d)' & until grep -q :2328 /proc/net/tcp; do sleep 0.1; done`)
	dialing, cancel := context.WithCancel(ctx)
	echo := Must(dialer.DialPort(dialing, 9000))(t)
	cancel()
	const likeAMark = "\x00\xff\xfe"
	Must(io.WriteString(echo, likeAMark))(t)
	Equal(t, "the echo", string(Must(io.ReadAll(io.LimitReader(echo, 3)))(t)), likeAMark)
	OK(t, echo.SetReadDeadline(time.Now()))
	Is(t, Err(echo.Read(data)), os.ErrDeadlineExceeded)
	OK(t, echo.Close())
	Eventually(t, "the relays and the echo server to end", func() bool {
		return shell(t, s, "echo $(pgrep -c 'bash|dd') $(pgrep -c python)") == "0 1"
	})

	idle := Must(dialer.DialPort(ctx, 8000))(t)
	OK(t, p.Suspend(ctx, s.ID()))
	Is(t, Err(idle.Read(data)), io.ErrUnexpectedEOF)
	Is(t, Err(dialer.DialPort(ctx, 8000)), providers.ErrNotRunning)
}

func TestConnectionsLeaveRoomForCommandsAndEndWithTheirLease(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	lease := leaseWith(t, e.Provider(), docker.Options{Processes: 64})
	startServer(t, lease)
	started := startedAt(t, e, lease)
	var dialer providers.PortDialer
	Equal(t, "the ability", lease.As(&dialer), true)
	first := Must(dialer.DialPort(t.Context(), 8000))(t)
	var err error
	for err == nil {
		_, err = dialer.DialPort(t.Context(), 8000)
	}
	Is(t, err, providers.ErrCapacity)
	Equal(t, "a command", shell(t, lease, "echo fine"), "fine")
	Equal(t, "when it started", startedAt(t, e, lease), started)

	lease.Release()
	Is(t, Err(first.Read(make([]byte, 1))), lifecycle.ErrLeaseEnded)
	Is(t, Err(dialer.DialPort(t.Context(), 8000)), lifecycle.ErrLeaseEnded)
}
