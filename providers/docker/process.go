package docker

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

//go:embed process.sh
var processSource string

var processScript = shell.Script(processSource)

// The first byte from process.sh.
const (
	ready = "\x01"
	noDir = "\x02"
)

const (
	// startTimeout is how long the engine may take to start a process.
	startTimeout = time.Minute
	// processLimitTimeout is how long a sandbox may be too full of processes to start one, before it is stopped.
	processLimitTimeout = 3 * time.Second
)

// task is a program to run in a sandbox.
type task struct {
	shell.Program
	user, dir string
	// unmarked leaves out the marks that end the streams, for a program that tells its own end.
	unmarked bool
}

// ownTask is for a program of the provider's own.
func (s *sandbox) ownTask(p shell.Program) task {
	return task{Program: p, user: s.user.String(), dir: "/"}
}

// process is process.sh on an exec's connection. Closing that kills nothing, and ends the program's input.
type process struct {
	sandbox *sandbox
	tag     shell.Tag
	conn    client.HijackedResponse

	mu             sync.Mutex // held during a write to stdout or stderr
	stdout, stderr io.Writer

	done chan struct{} // closed once no more output will come
	err  error         // why; nil if the connection ended cleanly
}

// start returns a process that is ready, and has yet to run its program. If the sandbox stays at its process limit,
// not even a kill can run in it, so start stops the sandbox.
func (s *sandbox) start(ctx context.Context, t task) (*process, error) {
	deadline := time.Now().Add(processLimitTimeout)
	for {
		p, err := s.tryStart(ctx, t)
		if !errors.Is(err, errProcessLimit) {
			return p, err
		}
		if time.Now().After(deadline) {
			return nil, s.haltAtProcessLimit(ctx)
		}
		if err := wait.Sleep(ctx, processLimitTimeout/10); err != nil {
			return nil, hosted.MarkNoEffect(err)
		}
	}
}

// haltAtProcessLimit stops the sandbox, and returns the error for the command that could not start.
func (s *sandbox) haltAtProcessLimit(ctx context.Context) error {
	halt, err := s.halt(ctx, atProcessLimit)
	if err != nil {
		detail := fmt.Errorf("%w, and could not be stopped: %s", errProcessLimit, err.Error())
		return &providers.Error{Kind: providers.ErrCapacity, Err: detail}
	}
	return &providers.Error{Kind: providers.ErrCapacity, Err: halt}
}

// tryStart is one try of start.
func (s *sandbox) tryStart(ctx context.Context, t task) (*process, error) {
	p, err := wait.For(ctx, "the engine", startTimeout, func(ctx context.Context) (*process, error) {
		p, err := s.attach(ctx, t)
		if err != nil {
			err = s.explainNotFound(ctx, s.provider.classifyOn(ctx, s.containerID, err))
		} else if err = p.awaitReady(ctx, t); err != nil {
			p.conn.Close()
		}
		if errors.Is(err, providers.ErrUnavailable) && ctx.Err() == nil {
			err = s.explain(ctx, err)
		}
		return p, err
	})
	return p, hosted.MarkNoEffect(err)
}

func (s *sandbox) attach(ctx context.Context, t task) (*process, error) {
	p := &process{sandbox: s, done: make(chan struct{})}
	if !t.unmarked {
		p.tag = shell.NewTag()
	}
	options := client.ExecCreateOptions{
		Cmd:          slices.Concat([]string{"/bin/sh", "-c", processScript, "sh", string(p.tag), t.dir}, t.Argv),
		User:         t.user,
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
		return nil, err
	}
	attached, err := s.provider.client.ExecAttach(ctx, created.ID, client.ExecAttachOptions{})
	if mentions(err, "received 500") && t.user != s.user.String() { // Podman says no more
		err = fmt.Errorf("%w: it may be that the image has no user %.80q", err, t.user)
	}
	p.conn = attached.HijackedResponse
	return p, err
}

// awaitReady starts reading the connection. If the runtime fails, the engine writes why as if it were output.
func (p *process) awaitReady(ctx context.Context, t task) error {
	greeting := make(chan string, 1)
	output := providers.NewOutputBuffer(500, 0)
	stdout := providerkit.WriterFunc(func(data []byte) (int, error) {
		text := string(data)
		isGreeting := text == ready || text == noDir
		if isGreeting && len(greeting) == 0 {
			greeting <- text
		}
		return output.Write(data)
	})
	p.redirect(stdout, output)
	go func() {
		defer close(p.done)
		defer close(greeting)
		_, p.err = stdcopy.StdCopy(p.writerTo(&p.stdout), p.writerTo(&p.stderr), p.conn.Reader)
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case word := <-greeting:
		return t.startError(word, strings.TrimSpace(output.String()))
	}
}

// startError explains what process.sh, or the engine in its place, wrote first. It is nil if the process is ready.
func (t task) startError(greeting, output string) error {
	switch {
	case greeting == ready:
		return nil
	case greeting == noDir:
		return providerkit.Invalid(
			"the directory %.200q does not exist, or cannot be entered: a command that starts in another can mend that",
			t.dir,
		)
	case strings.Contains(output, "unable to find user"), strings.Contains(output, "unable to find group"):
		return providerkit.Invalid("the image has no user %.80q", t.user)
	case strings.Contains(output, "in sandbox: try again"): // from gVisor
		return &providers.Error{Kind: providers.ErrCapacity, Err: errProcessLimit}
	}
	return &providers.Error{Err: fmt.Errorf("the process did not start: %q", output)}
}

func (p *process) writerTo(current *io.Writer) io.Writer {
	return providerkit.WriterFunc(func(data []byte) (int, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		return (*current).Write(data)
	})
}

// redirect returns once the former writers are no longer in use.
func (p *process) redirect(stdout, stderr io.Writer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stdout = stdout
	p.stderr = stderr
}

// begin lets the program run. Only then may its input be written.
func (p *process) begin(stdout, stderr io.Writer) {
	p.redirect(stdout, stderr)
	_, _ = p.conn.Conn.Write([]byte("\n")) // a broken connection also ends the output
}

var errBothMarks = errors.New("both streams have ended")

// run begins the program, and passes its output on until it has ended. It leaves the connection open, so that a
// program which is cancelled does not see its input end. feed, if not nil, is started in a goroutine.
func (p *process) run(ctx context.Context, stdout, stderr io.Writer, feed func()) (code int, _ error) {
	out := hosted.NewFinalStream(stdout, p.tag)
	errs := hosted.NewFinalStream(stderr, p.tag)
	untilBothEnd := func(s *hosted.Stream) io.Writer {
		return providerkit.WriterFunc(func(data []byte) (int, error) {
			n, err := s.Write(data)
			if err == nil && out.Ended() && errs.Ended() {
				err = errBothMarks
			}
			return n, err
		})
	}
	p.begin(untilBothEnd(out), untilBothEnd(errs))
	defer p.redirect(io.Discard, io.Discard)
	if feed != nil {
		go feed()
	}
	select {
	case <-ctx.Done():
		return 0, &providers.Error{Err: context.Cause(ctx)}
	case <-p.done:
	}
	switch {
	case errors.Is(p.err, errBothMarks):
		return out.ExitCode(), nil
	case providerkit.FromStream(p.err):
		return 0, &providers.Error{Err: p.err}
	}
	return 0, p.explainCut(ctx)
}

// explainCut tells why output ended early.
func (p *process) explainCut(ctx context.Context) error {
	p.sandbox.provider.awaitStop(ctx, p.sandbox.containerID, 2*time.Second) // explain looks again
	return p.sandbox.explain(ctx, fmt.Errorf("%w, or the connection to the engine broke", hosted.ErrOutputCut))
}

// finish runs a short program of the provider's own, and returns its exit code and the end of its output.
func (p *process) finish(ctx context.Context, feed func()) (int, string, error) {
	defer p.conn.Close()
	output := providers.NewOutputBuffer(0, 4096)
	code, err := p.run(ctx, output, output, feed)
	return code, output.String(), err
}

// run is a [hosted.Runner].
func (s *sandbox) run(ctx context.Context, program shell.Program) (int, string, error) {
	return s.runTask(ctx, s.ownTask(program))
}

// runTask starts a short program, and returns its exit code and the end of its output.
func (s *sandbox) runTask(ctx context.Context, t task) (int, string, error) {
	p, err := s.start(ctx, t)
	if err != nil {
		return 0, "", err
	}
	return p.finish(ctx, nil)
}
