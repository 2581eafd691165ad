package guest

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/guest/place"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
)

var (
	//go:embed launch.sh
	launchSource string
	launchScript = shell.Script(launchSource)
)

const (
	// greetingTimeout is longer than a relay tries to start a guest.
	greetingTimeout = 3 * time.Minute
	// exitTimeout is how long a relay that has done its work gets to exit, before it is killed.
	exitTimeout = 10 * time.Second
)

// inputFunc returns the input for one try at a command. ready is closed once that has turned out to be a relay, and
// over once it has ended.
type inputFunc func(ready, over <-chan struct{}) io.Reader

// relay is a command whose output is read as it comes. Once that has ended, a read returns why.
type relay struct {
	*bufio.Reader
	pipe   *io.PipeReader
	cancel context.CancelFunc
	ready  chan struct{}
	done   chan struct{}
}

// connect returns a relay that has reached the guest.
func (t target) connect(ctx context.Context, isShared bool, input inputFunc) (*relay, error) {
	cfg := wire.Config{
		Sandbox:    sandboxDigest(t),
		Workspace:  t.Workdir(),
		Folders:    place.Folders(t),
		Shared:     isShared,
		HostStarts: t.As(new(providers.Detacher)),
	}
	name := programName
	hasInstalled := false
	for {
		r := t.startRelay(ctx, launch(name, "relay", cfg), input)
		word, detail, err := r.greeting(ctx)
		if word == wire.Ready {
			close(r.ready)
			return r, nil
		}
		if err != nil && !errors.Is(err, errCut) {
			r.cancel()
		}
		r.await()

		switch {
		case err != nil && !errors.Is(err, errCut):
		case word == wire.Missing && !hasInstalled:
			hasInstalled = true
			name = programName
			err = t.install(ctx, detail)
		case word == wire.Absent && !cfg.Starting:
			cfg.Starting = true
			err = t.detach(ctx, launch(name, "serve", cfg))
		case word == wire.Newer:
			err = fmt.Errorf("%w: a later version of sandbind is using this sandbox's tools", errors.ErrUnsupported)
		case word == wire.Failed:
			err = fmt.Errorf("%w: the sandbox's guest cannot start: %s", providers.ErrCapacity, printable(detail))
		case name == programName && !hasInstalled:
			// The program may be damaged. No program has this name, so the script says what to install.
			name = "none"
			err = nil
		default:
			err = fmt.Errorf("%w: the sandbox's guest does not run: it said %.200q", errCut, word+" "+detail)
		}
		if err != nil {
			return nil, err
		}
	}
}

// launch returns the command that runs a command of the guest's program.
func launch(name, command string, cfg wire.Config) providers.Command {
	program := shell.Run("sh", launchScript, append([]string{name, command}, cfg.Folders...)...)
	program.Env[wire.ConfigVariable] = strings.TrimSpace(string(wire.Encode(cfg)))
	return providers.Command{Args: program.Argv, Env: program.Env, Dir: "/"}
}

// startRelay starts a command that has ctx's values, and outlasts it.
func (t target) startRelay(ctx context.Context, cmd providers.Command, input inputFunc) *relay {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	pipe, stdout := io.Pipe()
	r := &relay{
		Reader: bufio.NewReader(pipe),
		pipe:   pipe,
		cancel: cancel,
		ready:  make(chan struct{}),
		done:   make(chan struct{}),
	}
	go func() {
		defer close(r.done)
		defer cancel()
		err := t.call(ctx, func(ctx context.Context, s providers.Sandbox) error {
			over := make(chan struct{})
			defer close(over)
			// This starts here, since a wake may come first.
			timer := time.AfterFunc(greetingTimeout, func() { r.failUnlessReady(stdout) })
			defer timer.Stop()
			cmd.Stdin = input(r.ready, over)
			cmd.Stdout = discardOnceClosed{stdout}
			_, err := s.Exec(ctx, cmd)
			return err
		})
		_ = stdout.CloseWithError(cmp.Or(err, errCut)) // It never fails.
	}()
	return r
}

func (r *relay) failUnlessReady(stdout *io.PipeWriter) {
	select {
	case <-r.ready:
	default:
		_ = stdout.CloseWithError(errLate) // It never fails.
	}
}

// discardOnceClosed lets a command that nobody reads any more end by itself. An error would have it killed, which costs
// another command.
type discardOnceClosed struct{ pipe *io.PipeWriter }

func (w discardOnceClosed) Write(p []byte) (int, error) {
	_, _ = w.pipe.Write(p)
	return len(p), nil
}

// greeting reads the first line.
func (r *relay) greeting(ctx context.Context) (word, detail string, _ error) {
	stop := context.AfterFunc(ctx, r.interrupt)
	line, err := r.ReadSlice('\n')
	if !stop() {
		return "", "", ctx.Err()
	}
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
		return "", "", err
	}
	word, detail, _ = strings.Cut(strings.TrimSpace(string(line)), " ")
	return word, detail, nil
}

func (r *relay) interrupt() { _ = r.pipe.Close() }

// await returns once the command has ended.
func (r *relay) await() {
	r.interrupt()
	timer := time.AfterFunc(exitTimeout, r.cancel)
	defer timer.Stop()
	<-r.done
}

// detach starts the guest on a provider that ends a command's children with it. It gets none of a lease's variables,
// which would outlast that lease.
func (t target) detach(ctx context.Context, cmd providers.Command) error {
	start := func(ctx context.Context, s providers.Sandbox) error {
		var detacher providers.Detacher
		if !s.As(&detacher) {
			return errors.ErrUnsupported
		}
		return detacher.Detach(ctx, cmd)
	}
	if t.lease == nil {
		return start(ctx, t.Sandbox)
	}
	return t.lease.Call(ctx, start)
}
