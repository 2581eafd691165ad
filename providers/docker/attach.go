package docker

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	inside "github.com/sandbind/sandbind/providers/internal/container"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

//go:embed flush.sh
var flushSource string

var processScript = inside.Script("unset "+specVariable+" "+mainVariable+"\n", flushSource)

// CheckUser refuses the main process's user. The engine takes ":GROUP" to mean that user.
func (s *sandbox) CheckUser(user string) error {
	name, _, _ := strings.Cut(user, ":")
	uid, _ := strconv.Atoi(name)
	if uid == timerUID || (user != "" && name == "") {
		return providerkit.Invalid("commands cannot run as the user %.80q", user)
	}
	return nil
}

func (s *sandbox) Attach(ctx context.Context, t inside.Task) (inside.Conn, error) {
	attached, err := s.attach(ctx, t)
	if err != nil {
		return nil, s.explainNotFound(ctx, s.provider.classifyOn(ctx, s.containerID, err))
	}
	return &execConn{attached.HijackedResponse}, nil
}

func (s *sandbox) attach(ctx context.Context, t inside.Task) (client.ExecAttachResult, error) {
	options := client.ExecCreateOptions{
		Cmd:          slices.Concat([]string{"/bin/sh", "-c", processScript, "sh"}, t.Argv),
		User:         t.User,
		WorkingDir:   "/",
		AttachStdin:  true,
		AttachStdout: true,
		AttachStderr: true,
	}
	for name, value := range t.Env {
		options.Env = append(options.Env, name+"="+value)
	}
	created, err := s.provider.client.ExecCreate(ctx, s.containerID, options)
	if err != nil {
		return client.ExecAttachResult{}, err
	}
	attached, err := s.provider.client.ExecAttach(ctx, created.ID, client.ExecAttachOptions{})
	if mentions(err, "received 500") && t.User != s.User { // Podman says no more
		err = fmt.Errorf("%w: it may be that the image has no user %.80q", err, t.User)
	}
	return attached, err
}

type execConn struct{ client.HijackedResponse }

func (c *execConn) Write(data []byte) (int, error) { return c.Conn.Write(data) }

func (c *execConn) Copy(stdout, stderr io.Writer) error {
	_, err := stdcopy.StdCopy(stdout, stderr, c.Reader)
	return err
}

func (s *sandbox) StartError(t inside.Task, output string) error {
	switch {
	case strings.Contains(output, "unable to find user"), strings.Contains(output, "unable to find group"):
		return providerkit.Invalid("the image has no user %.80q", t.User)
	case strings.Contains(output, "in sandbox: try again"): // from gVisor
		return &providers.Error{Kind: providers.ErrCapacity, Err: inside.ErrProcessLimit}
	}
	return &providers.Error{Err: fmt.Errorf("the process did not start: %q", output)}
}

func (s *sandbox) ExplainCut(ctx context.Context) error {
	s.provider.awaitStop(ctx, s.containerID, 2*time.Second) // Explain looks again
	return s.Explain(ctx, fmt.Errorf("%w, or the connection to the engine broke", hosted.ErrOutputCut))
}
