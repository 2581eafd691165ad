package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// The first byte from process.sh.
const (
	ready = "\x01"
	noDir = "\x02"
)

const (
	// startTimeout is how long the runtime may take to start a process.
	startTimeout = time.Minute
	// processLimitTimeout is how long a sandbox may be too full of processes to start one, before it is stopped.
	processLimitTimeout = 3 * time.Second
)

// ownTask is for a program of the provider's own.
func (s *Sandbox) ownTask(p shell.Program) Task {
	return Task{Program: p, User: s.User, Dir: "/"}
}

// process is process.sh on an exec's connection. Closing that kills nothing, and ends the program's input.
type process struct {
	sandbox *Sandbox
	tag     shell.Tag
	conn    Conn

	mu             sync.Mutex // held during a write to stdout or stderr
	stdout, stderr io.Writer

	done chan struct{} // closed once no more output will come
	err  error         // why; nil if the connection ended cleanly
}

// start returns a process that is ready, and has yet to run its program. If the sandbox stays at its process limit,
// not even a kill can run in it, so start stops the sandbox.
func (s *Sandbox) start(ctx context.Context, t Task) (*process, error) {
	deadline := time.Now().Add(processLimitTimeout)
	for {
		p, err := s.tryStart(ctx, t)
		if !errors.Is(err, ErrProcessLimit) {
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
func (s *Sandbox) haltAtProcessLimit(ctx context.Context) error {
	halt, err := s.Runtime.Halt(ctx, AtProcessLimit)
	if err != nil {
		detail := fmt.Errorf("%w, and could not be stopped: %s", ErrProcessLimit, err.Error())
		return &providers.Error{Kind: providers.ErrCapacity, Err: detail}
	}
	return &providers.Error{Kind: providers.ErrCapacity, Err: halt}
}

// tryStart is one try of start.
func (s *Sandbox) tryStart(ctx context.Context, t Task) (*process, error) {
	p, err := wait.For(ctx, "a process to start", startTimeout, func(ctx context.Context) (*process, error) {
		p, err := s.attach(ctx, t)
		if errors.Is(err, providers.ErrUnavailable) && ctx.Err() == nil {
			err = s.Runtime.Explain(ctx, err)
		}
		return p, err
	})
	return p, hosted.MarkNoEffect(err)
}

func (s *Sandbox) attach(ctx context.Context, t Task) (_ *process, err error) {
	p := &process{sandbox: s, done: make(chan struct{})}
	if !t.Unmarked {
		p.tag = shell.NewTag()
	}
	t.Argv = append([]string{string(p.tag), t.Dir}, t.Argv...)
	p.conn, err = s.Runtime.Attach(ctx, t)
	if err != nil {
		return nil, err
	}
	if err := p.awaitReady(ctx, t); err != nil {
		p.conn.Close()
		return nil, err
	}
	return p, nil
}

// awaitReady starts reading the connection. A runtime that fails may write why as if it were output.
func (p *process) awaitReady(ctx context.Context, t Task) error {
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
		p.err = p.conn.Copy(p.writerTo(&p.stdout), p.writerTo(&p.stderr))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case word := <-greeting:
		return p.startError(t, word, strings.TrimSpace(output.String()))
	}
}

// startError explains what process.sh, or the runtime in its place, wrote first. It is nil if the process is ready.
func (p *process) startError(t Task, greeting, output string) error {
	switch greeting {
	case ready:
		return nil
	case noDir:
		return providerkit.Invalid(
			"the directory %.200q does not exist, or cannot be entered: a command that starts in another can mend that",
			t.Dir,
		)
	}
	return p.sandbox.Runtime.StartError(t, output)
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
	_, _ = p.conn.Write([]byte("\n")) // a broken connection also ends the output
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
	return 0, p.sandbox.Runtime.ExplainCut(ctx)
}

// finish runs a short program of the provider's own, and returns its exit code and the end of its output.
func (p *process) finish(ctx context.Context, feed func()) (int, string, error) {
	defer p.conn.Close()
	output := providers.NewOutputBuffer(0, 4096)
	code, err := p.run(ctx, output, output, feed)
	return code, output.String(), err
}

// run is a [hosted.Runner].
func (s *Sandbox) run(ctx context.Context, program shell.Program) (int, string, error) {
	return s.RunTask(ctx, s.ownTask(program))
}

// RunTask starts a short program, and returns its exit code and the end of its output.
func (s *Sandbox) RunTask(ctx context.Context, t Task) (int, string, error) {
	p, err := s.start(ctx, t)
	if err != nil {
		return 0, "", err
	}
	return p.finish(ctx, nil)
}
