package kubernetes

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/container"
)

var (
	//go:embed request.sh
	requestSource string
	//go:embed linger.sh
	lingerSource string

	processScript = container.Script(requestSource, lingerSource)
)

// noMark is what request.sh says if the sandbox's mark is missing.
const noMark = "sandbind: no mark"

// allReadScript sends linger.sh its signal. The brackets keep it from finding itself.
const allReadScript = `PATH=/usr/bin:/bin
for file in $(grep -ls "sandbind[-]$1" /proc/[0-9]*/cmdline); do
	file=${file#/proc/}
	kill -s WINCH "${file%/*}"
done`

// CheckUser refuses any user, since an exec cannot name one.
func (s *sandbox) CheckUser(user string) error {
	if user != "" {
		return providerkit.Invalid("on Kubernetes, commands cannot run as another user: install packages in the image")
	}
	return nil
}

func (s *sandbox) Attach(ctx context.Context, t container.Task) (container.Conn, error) {
	nonce := random.Hex(8)
	command := []string{"/bin/sh", "-c", processScript, "sandbind-" + nonce, markDir + "/" + string(s.claimUID)}
	conn, err := s.provider.api.exec(ctx, s.name, sandboxContainer, true, command...)
	if err != nil {
		return nil, err
	}
	// A long request is not taken until the process has started, and one that fails also ends the output.
	go func() { _, _ = io.WriteString(conn, requestLine(t)) }()
	if !t.HasInput {
		return conn, nil
	}
	sayAllRead := func() {
		// Best effort: the process gives up after ten minutes.
		_, _ = s.provider.api.run(context.WithoutCancel(ctx), s.name, sandboxContainer,
			"/bin/sh", "-c", allReadScript, "sh", nonce)
	}
	inBackground := func() { s.provider.cleanups.Go(sayAllRead) }
	return lingeringConn{stream: conn, sayAllRead: sync.OnceFunc(inBackground)}, nil
}

// requestLine returns a task as one line for request.sh to evaluate.
func requestLine(t container.Task) string {
	line := fmt.Sprintf("sandbind_has_input=%t; ", t.HasInput)
	for _, name := range slices.Sorted(maps.Keys(t.Env)) {
		line += "export " + shell.Quote(name+"="+t.Env[name]) + "; "
	}
	line += "set -- " + shell.Quote(t.Argv...)
	return strings.ReplaceAll(line, "\n", `'"$sandbind_newline"'`) + "\n"
}

// lingeringConn is the stream of a process that waits to be told that its output has been read.
type lingeringConn struct {
	*stream
	sayAllRead func()
}

func (c lingeringConn) Close() {
	c.stream.Close()
	c.sayAllRead()
}

func (s *sandbox) StartError(_ container.Task, output string) error {
	if output == noMark {
		return &providers.Error{Err: errVolumeEmptied}
	}
	return startError(output)
}
