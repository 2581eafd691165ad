package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/container"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const execProtocol = "v5.channel.k8s.io"

// The first byte of a message names its channel.
const (
	stdinChannel  = 0
	stdoutChannel = 1
	stderrChannel = 2
	statusChannel = 3
	closeChannel  = 255
)

// pingInterval keeps load balancers from ending a quiet stream.
const pingInterval = 20 * time.Second

// stream is the connection to one process in a Pod. Its end says nothing of how the process ended: when a kubelet dies,
// that looks like a success.
type stream struct {
	socket *websocket.Conn
	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
}

// exec starts a command. ctx bounds the starting alone.
func (a *api) exec(ctx context.Context, pod, containerName string, stdin bool, command ...string) (*stream, error) {
	if err := providerkit.CheckContext(ctx); err != nil {
		return nil, err
	}
	query := url.Values{
		"container": {containerName},
		"command":   command,
		"stdin":     {strconv.FormatBool(stdin)},
		"stdout":    {"true"},
		"stderr":    {"true"},
	}
	options := &websocket.DialOptions{HTTPClient: a.client, Subprotocols: []string{execProtocol}}
	socket, reply, err := websocket.Dial(ctx, a.url(pods, query, pod, "exec"), options) //nolint:bodyclose // Dial does
	switch {
	case err != nil && reply != nil && reply.StatusCode != http.StatusSwitchingProtocols:
		return nil, replyError(reply)
	case err != nil:
		return nil, transportError(ctx, err)
	case socket.Subprotocol() != execProtocol:
		_ = socket.CloseNow()
		return nil, providerkit.Invalid("the API server lacks %s, which came with Kubernetes 1.30", execProtocol)
	}
	socket.SetReadLimit(-1) // Messages are passed on as they are read.
	s := &stream{socket: socket}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go s.ping()
	return s, nil
}

// ping sends empty messages. The protocol's own pings time out behind input that the process has yet to read.
func (s *stream) ping() {
	for wait.Sleep(s.ctx, pingInterval) == nil {
		_ = s.send(nil) // A broken connection also ends the output.
	}
}

func (s *stream) send(message []byte) error {
	return s.socket.Write(s.ctx, websocket.MessageBinary, message)
}

func (s *stream) Write(data []byte) (int, error) {
	if err := s.send(append([]byte{stdinChannel}, data...)); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (s *stream) CloseWrite() error { return s.send([]byte{closeChannel, stdinChannel}) }

func (s *stream) Close() {
	s.cancel()
	_ = s.socket.CloseNow()
}

// Copy passes output on. If the process never wrote anything, the cluster's word on why goes to stderr.
func (s *stream) Copy(stdout, stderr io.Writer) error {
	buffer := make([]byte, 64<<10)
	silent := true
	for {
		_, message, err := s.socket.Reader(s.ctx)
		if err != nil {
			return err
		}
		n, err := io.ReadFull(message, buffer[:1])
		if n == 0 && errors.Is(err, io.EOF) {
			continue
		}
		if err != nil {
			return err
		}
		w := io.Discard
		switch channel := buffer[0]; {
		case channel == stdoutChannel:
			w = stdout
		case channel == stderrChannel:
			w = stderr
		case channel == statusChannel && silent:
			w = statusWriter(stderr)
		}
		copied, err := io.CopyBuffer(w, message, buffer)
		if err != nil {
			return err
		}
		silent = silent && copied == 0
	}
}

// statusWriter passes on the message of a Status, or what it is given if that is not one.
func statusWriter(w io.Writer) io.Writer {
	return providerkit.WriterFunc(func(data []byte) (int, error) {
		var status metav1.Status
		if json.Unmarshal(data, &status) != nil {
			return w.Write(data)
		}
		_, err := io.WriteString(w, status.Message)
		return len(data), err
	})
}

// run returns the start of what a short command writes.
func (a *api) run(ctx context.Context, pod, containerName string, command ...string) (string, error) {
	return wait.For(ctx, "the Pod's node", requestTimeout, func(ctx context.Context) (string, error) {
		s, err := a.exec(ctx, pod, containerName, false, command...)
		if err != nil {
			return "", err
		}
		defer s.Close()
		defer context.AfterFunc(ctx, s.Close)()
		output := providers.NewOutputBuffer(1000, 0)
		_ = s.Copy(output, output) // Only the output shows what happened.
		return output.String(), ctx.Err()
	})
}

// renewTimer restarts a Pod's idle timer.
func (p *Provider) renewTimer(ctx context.Context, pod string) error {
	output, err := p.api.run(ctx, pod, timerContainer, "/bin/sh", "-c", "kill -s WINCH 1 && printf renewed")
	if err == nil && output != "renewed" {
		err = startError(output)
	}
	return hosted.MarkNoEffect(err)
}

// startError explains what the cluster or its runtime wrote, in place of a process's own first words.
func startError(output string) error {
	isFromRunc := containsAny(strings.ToLower(output),
		"resource temporarily unavailable", "procready not received", "read init-p")
	isFromGVisor := strings.HasSuffix(strings.TrimSpace(output), ": try again")
	if isFromRunc || isFromGVisor { // The runtime could not start its own threads.
		return &providers.Error{Kind: providers.ErrCapacity, Err: container.ErrProcessLimit}
	}
	return &providers.Error{Err: fmt.Errorf("the Pod's node did not start the process: %q", output)}
}
