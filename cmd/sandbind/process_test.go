package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

// newProcessCLI destroys the session afterwards, which ends its processes.
func newProcessCLI(t *testing.T) *cli {
	NeedProgram(t, "flock")
	c := newCLI(t)
	t.Cleanup(func() { run(context.Background(), strings.Fields("destroy"+inChat), nil, io.Discard, io.Discard) })
	return c
}

func TestProcesses(t *testing.T) {
	c := newProcessCLI(t)
	c.fails(2, "process start"+inChat+"--name job --port 80 -- true", "--service")
	c.fails(2, "process logs"+inChat, "--name")
	c.fails(2, "process frobnicate", "unknown command")
	const script = "echo ran >>runs; echo \x1b[2J; until [ -e go ]; do sleep 0.05; done; echo bye; exit 3"
	Equal(t, "a start", c.out("process start"+inChat+"--name job --keep-awake 30m -- sh -c", script), "Started job.\n")
	Contains(t, c.out("process start"+inChat+"--name job -- sh -c", script), "started before: running")
	c.fails(1, "process start"+inChat+"--name job -- true", "taken", "process rm")
	Contains(t, c.out("process ls"+inChat), "job", "running", `\x1b[2J`)
	Contains(t, c.out("ls"), "kept awake, ending in 30m")
	c.fails(1, "process rm"+inChat+"job", "is running")

	c.out("exec" + inChat + "touch go")
	stdout, stderr := c.want(0, "process logs -f"+inChat+"--name job")
	Equal(t, "its output", stdout+stderr, "\x1b[2J\nbye\nsandbind: job: exited (exit code 3)\n")
	Equal(t, "its runs", c.out("exec"+inChat+"cat runs"), "ran\n")
	c.out("process rm" + inChat + "job")
	c.fails(1, "process logs"+inChat+"job", "no such process")

	c.out("process start" + inChat + "--name job -- sleep 300")
	c.out("process start" + inChat + "--name worker --service -- sleep 300")
	Equal(t, "logs that do not follow", c.out("process logs"+inChat+"job"), "")
	c.out("suspend" + inChat)
	Contains(t, c.out("process ls --json"+inChat), `"name":"job","state":"lost"`, `"name":"worker","state":"running"`)
	Contains(t, c.out("process stop"+inChat+"--name worker"), "worker: stopped")
	c.out("process start"+inChat+"--name once --service -- sh -c", "echo ran >>service-runs; sleep 300")
	Eventually(t, "the service to run", func() bool {
		return c.out("exec"+inChat+"-- sh -c", "cat service-runs; :") != ""
	})
	c.out("suspend" + inChat)
	c.out("process stop" + inChat + "once")
	Equal(
		t,
		"runs of a service that is stopped while its sandbox is suspended",
		c.out("exec"+inChat+"cat service-runs"),
		"ran\n",
	)
	c.fails(1, "process ls --tenant acme --session typo", "no such sandbox")
}

func TestPreview(t *testing.T) {
	c, port := newProcessCLI(t), fmt.Sprint(testproviders.FreePort(t))
	c.out(
		"process start"+inChat+"--name web --service --port "+port+" --",
		NeedProgram(t, "/usr/bin/python3"),
		"-m",
		"http.server",
		"-b",
		"127.0.0.1",
		port,
	)
	c.out("exec"+inChat+"-- sh -c", "echo hello >index.html")
	c.out("suspend" + inChat)
	c.fails(1, "preview --tenant acme --session typo --port 80", "no such sandbox")
	c.fails(2, "preview"+inChat+"--port 70000", "not a port")

	ctx, interrupt := context.WithCancelCause(t.Context())
	printed, stdout := io.Pipe()
	code := make(chan int)
	go func() {
		defer close(code)
		defer stdout.Close()
		code <- run(ctx, strings.Fields("preview"+inChat+"--port "+port), nil, stdout, io.Discard)
	}()
	link := Must(url.Parse(strings.TrimSpace(Must(bufio.NewReader(printed).ReadString('\n'))(t))))(t)
	request := Must(http.NewRequest(http.MethodGet, "http://127.0.0.1:"+link.Port()+link.RequestURI(), nil))(t)
	request.Host = link.Host
	resp := Must(http.DefaultClient.Do(request))(t) //nolint:bodyclose // just below
	defer resp.Body.Close()
	Equal(t, "the page", string(Must(io.ReadAll(resp.Body))(t)), "hello\n")
	interrupt(interrupted{2})
	Equal(t, "the exit code", <-code, 130)
}
