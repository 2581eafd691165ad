package container

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

//go:embed relay.sh
var relaySource string

var relayScript = shell.Script(relaySource)

// DialPort implements [providers.PortDialer] through an exec, so it needs no network and publishes nothing.
func (s *Sandbox) DialPort(ctx context.Context, port int) (_ net.Conn, err error) {
	defer providerkit.Describe(ctx, &err, s.Kind+": dial port", s.Runtime.ID())
	if err := providerkit.CheckPort(port); err != nil {
		return nil, err
	}
	t := s.ownTask(shell.Program{
		// With -p, bash ignores BASH_ENV. The image's own PATH may start in the workspace.
		Argv: []string{"bash", "--norc", "-p", "-c", relayScript, "sandbind-relay", strconv.Itoa(port)},
		Env:  map[string]string{"PATH": "/usr/bin:/bin:" + cmp.Or(s.SystemPath, "/usr/local/bin")},
	})
	t.Unmarked = true
	p, err := s.tryStart(ctx, t) // unlike start, this does not stop a sandbox that is at its process limit
	if err != nil {
		return nil, err
	}
	ours, theirs := net.Pipe()
	r := &relay{conn: ours, connected: make(chan struct{}), report: providers.NewOutputBuffer(0, 1024), total: -1}
	p.begin(providerkit.WriterFunc(r.passOn), providerkit.WriterFunc(r.readReport))
	select {
	case <-r.connected:
	case <-p.done:
		if !r.isConnected {
			err = s.relayFailure(ctx, port, r.report.String())
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = ours.Close()
		p.conn.Close()
		return nil, hosted.MarkNoEffect(err)
	}
	go func() {
		<-p.done
		_ = ours.Close()
	}()
	go func() {
		_, _ = io.Copy(p.conn, ours) // until either end closes
		p.conn.Close()
	}()
	return portConn{theirs, p}, nil
}

// portConn tells a connection that was cut from one that the server closed.
type portConn struct {
	net.Conn
	relay *process
}

func (c portConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	// The pipe ends only once the relay is done, so its error is set by then.
	if errors.Is(err, io.EOF) && !errors.Is(c.relay.err, errServerClosed) {
		err = fmt.Errorf("the sandbox stopped, or the connection to it broke: %w", io.ErrUnexpectedEOF)
	}
	return n, err
}

func (s *Sandbox) relayFailure(ctx context.Context, port int, report string) error {
	switch {
	case strings.Contains(report, "connect: "):
		return providerkit.Refuse(providers.ErrPortClosed, "port %d", port)
	case strings.Contains(report, "no room"):
		return providerkit.Refuse(
			providers.ErrCapacity,
			"the sandbox has used three quarters of its process limit, and the rest is kept for commands",
		)
	case strings.Contains(report, "not found"):
		return providerkit.Invalid("the image lacks bash, which relays connections")
	}
	return s.Runtime.Explain(ctx, fmt.Errorf("the relay failed: %q", strings.TrimSpace(report)))
}

// relay takes the output of relay.sh. It finds the end by counting bytes. Looking for an end mark would delay any
// bytes that might be the start of one.
type relay struct {
	conn        net.Conn
	connected   chan struct{}
	isConnected bool
	report      *providers.OutputBuffer
	// passed counts the server's bytes. total is how many there are, or -1 while it is connected.
	passed, total int64
}

var (
	errServerClosed = errors.New("the server closed the connection")
	bytesCopied     = regexp.MustCompile(`(?m)^(\d+) bytes`)
)

func (r *relay) passOn(data []byte) (int, error) {
	size := len(data)
	if !r.isConnected && size > 0 {
		r.isConnected = true
		data = data[len("+"):]
		close(r.connected)
	}
	if len(data) > 0 {
		if _, err := r.conn.Write(data); err != nil {
			return 0, err
		}
	}
	r.passed += int64(len(data))
	return size, r.checkEnd()
}

func (r *relay) readReport(data []byte) (int, error) {
	n, _ := r.report.Write(data)
	if match := bytesCopied.FindStringSubmatch(r.report.String()); match != nil {
		r.total, _ = strconv.ParseInt(match[1], 10, 64) // a number out of range gives the largest int64
	}
	return n, r.checkEnd()
}

func (r *relay) checkEnd() error {
	if r.isConnected && r.total >= 0 && r.passed >= r.total {
		return errServerClosed
	}
	return nil
}
