package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

var lastingCases = []testCase[*providerCheck]{
	{
		name: "LastingProcess",
		rule: "A detached process outlasts the call that started it and that call's context, " +
			"and shares a state folder with later commands, and with no other sandbox.",
		why:   "A server must stay up between turns, and its status is kept in that folder, for any replica to read.",
		needs: Lasting | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			state := b.stateDir() + "/conformance-" + random.Hex(4)
			c.equal("whether the state folder is in the workspace", false, strings.HasPrefix(state, b.Workdir()+"/"))
			env := map[string]string{"NOTE": "lasted", "STATE": state}
			b.detach(`until [ -e go ]; do sleep 0.05; done; echo "$NOTE" >"$STATE"`, env)
			b.Sandbox = c.connect(c.Second, b.ID())
			b.write("go", "")
			c.eventually("what it wrote", "lasted\n", func() any {
				return b.exec(providers.Command{Args: []string{"cat", state}}).Stdout
			})
			neighbour := c.box()
			sameName := neighbour.stateDir() + strings.TrimPrefix(state, b.stateDir())
			found := neighbour.exec(providers.Command{Args: []string{"test", "-e", sameName}})
			c.equal("the exit code of looking for that in another sandbox", 1, found.ExitCode)
		},
	},
	{
		name:  "SuspendEndsDetached",
		rule:  "A suspend ends what a Detacher has started, with its descendants, and keeps the state folder.",
		why:   "Otherwise a suspended sandbox goes on using the host, and an ended process's status is lost.",
		needs: Lasting | Shell | Suspend,
		run: func(c *providerCheck) {
			b := c.box()
			if !b.As(new(providers.Detacher)) {
				return // its suspend may keep memory
			}
			state := map[string]string{"STATE": b.stateDir() + "/kept"}
			b.write("tick", ticker)
			b.detach(`echo kept >"$STATE"; setsid sh tick 1.ticks & sh tick 2.ticks`, state)
			c.eventually("whether both have begun", 0, func() any {
				return b.shell("test -s 1.ticks -a -s 2.ticks").ExitCode
			})
			c.ok("Suspend", c.Second.Suspend(c.ctx, b.ID()))
			b.Sandbox = c.connect(c.Provider, b.ID())
			c.equal("what still runs", "", b.stillTicking())
			kept := b.exec(providers.Command{Shell: `cat "$STATE"`, Env: state})
			c.equal("the state folder's file", "kept\n", kept.Stdout)
		},
	},
	{
		name: "Ports",
		rule: "A sandbox has PortDialer or Ports, which reaches its own server on loopback, " +
			"and not another sandbox's.",
		why:   "A preview must show the session's own application.",
		needs: ServesPorts | Lasting | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			port := 20000 + rand.IntN(10000)
			note := random.Hex(8)
			b.write("note", note)
			b.detach(fmt.Sprint("exec python3 -m http.server -b 127.0.0.1 ", port), nil)
			c.eventually("the file from its server", note, func() any { return b.fetchNote(port) })
			if c.box().fetchNote(port) == note {
				c.failf("another sandbox's port %d led to this one's server", port)
			}
		},
	},
	{
		name:  "Duplex",
		rule:  "If a sandbox has Duplex, a command answers each line of its input before the next is written.",
		why:   "The tools would wait for ever for the answer to a lease's first call.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			if !b.As(new(providers.Duplex)) {
				return
			}
			const lines = 3
			stdin := &dialogue{ctx: c.ctx, left: lines, answered: make(chan struct{}, 1)}
			stdin.answered <- struct{}{}
			c.ok("Exec of cat", errOf(b.Exec(c.ctx, providers.Command{Shell: "cat", Stdin: stdin, Stdout: stdin})))
			c.equal("lines that were never asked for", 0, stdin.left)
		},
	},
}

// dialogue is a command's input and output. It gives each line once the one before has come back.
type dialogue struct {
	ctx      context.Context
	left     int
	answered chan struct{}
}

func (d *dialogue) Read(p []byte) (int, error) {
	const timeout = 10 * time.Second
	select {
	case <-d.answered:
	case <-d.ctx.Done():
		return 0, d.ctx.Err()
	case <-time.After(timeout):
		return 0, fmt.Errorf("a line has had no answer for %v", timeout)
	}
	if d.left == 0 {
		return 0, io.EOF
	}
	d.left--
	return copy(p, "\n"), nil
}

func (d *dialogue) Write(p []byte) (int, error) {
	select {
	case d.answered <- struct{}{}:
	default:
	}
	return len(p), nil
}

func (b box) stateDir() string {
	var detacher providers.Detacher
	if b.As(&detacher) {
		return detacher.StateDir()
	}
	return "/var/tmp"
}

// detach starts a script as the tools start their guest.
func (b box) detach(script string, env map[string]string) {
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	var detacher providers.Detacher
	if b.As(&detacher) {
		b.ok("Detach", detacher.Detach(ctx, providers.Command{Shell: script, Env: env, Dir: b.dir}))
		return
	}
	args := []string{"sh", "-c", `setsid setsid sh -c "$0" </dev/null >/dev/null 2>&1`, script}
	b.ok("Exec of setsid", errOf(b.Exec(ctx, providers.Command{Args: args, Env: env, Dir: b.dir})))
}

// fetchNote returns the body of the answer, or else the error.
func (b box) fetchNote(port int) string {
	endpoint := providers.Endpoint{URL: "http://sandbox"}
	var dialer providers.PortDialer
	var ports providers.Ports
	var err error
	switch {
	case b.As(&dialer):
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dialer.DialPort(ctx, port)
			if err != nil && !errors.Is(err, providers.ErrPortClosed) {
				b.note(fmt.Sprintf("DialPort failed with %v, which is not ErrPortClosed", err))
			}
			return conn, err
		}
		endpoint.Transport = &http.Transport{DisableKeepAlives: true, DialContext: dial}
	case b.As(&ports):
		endpoint, err = ports.PortURL(b.ctx, port)
		b.ok("PortURL", err)
	default:
		b.failf("the sandbox has neither PortDialer nor Ports")
	}
	url := strings.TrimSuffix(endpoint.URL, "/") + "/note"
	request, err := http.NewRequestWithContext(b.ctx, http.MethodGet, url, nil)
	b.ok("a request for the port's URL", err)
	for name, value := range endpoint.Header {
		request.Header.Set(name, value)
	}
	resp, err := (&http.Client{Transport: endpoint.Transport}).Do(request)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 1000)) // a body that is cut fails the comparison
	return string(body)
}
