package e2b

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

//go:embed start.sh
var startSource string

var startScript = hosted.Launcher(startSource)

const (
	// launcherDone is the exit code of start.sh. The command's own comes in its streams.
	launcherDone = 251
	// startTimeout is how long a cancelled command is waited for to start, so that it can then be killed.
	startTimeout = 5 * time.Second
)

// execution is one command.
type execution struct {
	*sandbox
	*hosted.Launch
	daemon wire.Envd // as the command's user
	dir    string
	stdin  io.Reader
	// stdinFile is where stdin is uploaded, for a daemon that cannot close a stream.
	stdinFile   string
	started     chan struct{} // closed once pid is set
	pid         int
	stdinClosed atomic.Bool
	exitCode    int
}

func (s *sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: exec", s.ID())
	dir, err := providerkit.Resolve(s.workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(providerkit.CheckContext(ctx), cmd.Validate(), err); err != nil {
		return providers.Result{}, err
	}
	if strings.Contains(cmd.User, ":") {
		return providers.Result{}, providerkit.Invalid("the user's name has a colon")
	}
	x := &execution{
		sandbox: s,
		Launch:  hosted.NewLaunch(cmd),
		daemon:  *s.envd,
		dir:     dir,
		stdin:   cmd.Stdin,
		started: make(chan struct{}),
	}
	x.daemon.User = cmp.Or(cmd.User, s.envd.User)
	if cmd.Stdin != nil && !s.closesStdin {
		x.stdinFile = "/tmp/.sandbind-" + string(x.Tag)
		x.stdin = nil
		err = s.classify(ctx, x.daemon.Upload(ctx, x.stdinFile, cmd.Stdin))
	}
	if err == nil {
		err = x.Run(ctx, x.follow, x.stop)
	}
	if err != nil && x.stdinFile != "" {
		ctx, cancel := wait.CleanupContext(ctx, hosted.CleanupTimeout)
		defer cancel()
		_ = x.daemon.Remove(ctx, x.stdinFile) // the sandbox may be gone
	}
	if err != nil {
		return providers.Result{}, err
	}
	return providers.Result{ExitCode: x.exitCode}, nil
}

// follow starts the launcher, and passes output on until the command has ended.
func (x *execution) follow(ctx context.Context) error {
	// The stream outlasts a cancellation until the command has started, or the kill could come too soon.
	streaming, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	unwatch := context.AfterFunc(ctx, func() {
		select {
		case <-x.started:
		case <-streaming.Done():
		case <-time.After(startTimeout):
		}
		abort(ctx.Err())
	})
	defer unwatch()

	process := wire.NewProcess(x.Program(startScript, x.stdinFile), x.dir)
	stream, err := x.daemon.Start(streaming, process, x.stdin != nil)
	if err != nil {
		return x.explain(ctx, context.Cause(streaming), err)
	}
	defer stream.Close()
	x.pid, err = stream.AwaitStart()
	if err != nil {
		return x.explain(ctx, context.Cause(streaming), err)
	}
	close(x.started)
	if x.stdin != nil {
		go x.feed(streaming, abort)
	}
	if err := x.passOutput(stream); err != nil {
		return x.explain(ctx, context.Cause(streaming), err)
	}
	return x.finish(ctx, stream, abort)
}

// explain returns the error for a stream that failed with err. aborted is why this side ended it, if it did.
func (x *execution) explain(ctx context.Context, aborted, err error) error {
	if aborted != nil {
		return hosted.MarkUncertain(aborted)
	}
	if failure, fromDaemon := errors.AsType[*rest.Error](err); fromDaemon && x.pid != 0 {
		return hosted.Explain(ctx, x.provider, x.ID(), failure, false, providers.ErrUnavailable)
	}
	return x.classify(ctx, err)
}

func (x *execution) stdout() *hosted.Stream { return x.Streams[0] }

// stderr is the same as stdout if the command has one stream for both.
func (x *execution) stderr() *hosted.Stream { return x.Streams[len(x.Streams)-1] }

// never makes [wire.Stream.Copy] go on until the process ends.
func never() bool { return false }

func (x *execution) passOutput(stream *wire.Stream) error {
	end, err := stream.Copy(x.stdout(), x.stderr(), x.Ended)
	switch {
	case err != nil:
		return err
	case end == nil:
		x.exitCode = x.ExitCode()
	case end.Code() == launcherDone, !end.Exited:
		return hosted.ErrOutputCut
	default: // the launcher could not start
		x.exitCode = end.Code()
		return cmp.Or(x.stdout().Flush(), x.stderr().Flush())
	}
	return nil
}

// finish gives the command's children a moment to end their output. Only a writer's error counts by now.
func (x *execution) finish(ctx context.Context, stream *wire.Stream, abort context.CancelCauseFunc) error {
	timer := time.AfterFunc(shell.ChildOutputTimeout, func() {
		if !x.Stopping() {
			abort(nil)
		}
	})
	defer timer.Stop()
	if !x.Stopping() {
		x.endInput(ctx)
	}
	if x.Ended() {
		if _, err := stream.Copy(x.stdout(), x.stderr(), never); providerkit.FromStream(err) {
			return err
		}
	}
	stream.Drain()
	return nil
}

// endInput lets the launcher of a command that is over exit.
func (x *execution) endInput(ctx context.Context) {
	if x.stdin == nil {
		return
	}
	if alreadyClosed := x.stdinClosed.Swap(true); alreadyClosed {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shell.ChildOutputTimeout)
	defer cancel()
	_ = x.daemon.CloseStdin(ctx, x.pid) // it may have exited
}

// feed sends stdin, and closes it only once all of it has arrived.
func (x *execution) feed(ctx context.Context, abort context.CancelCauseFunc) {
	var sendErr error
	send := providerkit.WriterFunc(func(p []byte) (int, error) {
		sendErr = x.daemon.SendInput(ctx, x.pid, p)
		return len(p), sendErr
	})
	complete, err := providerkit.Feed(send, providerkit.Reader(ctx, x.stdin), 512<<10)
	if complete {
		x.stdinClosed.Store(true)
		sendErr = x.daemon.CloseStdin(ctx, x.pid)
	}
	// These two codes mean that the command has ended or has closed its stdin, which is not a failure.
	code := rest.Failure(sendErr).Code
	stoppedReading := code == "not_found" || code == "internal"
	if sendErr != nil && !stoppedReading {
		err = fmt.Errorf("sending stdin: %w", sendErr)
	}
	if err != nil {
		abort(err)
	}
}

// stop acts as root if the server allows that, to reach what the command started through sudo.
func (x *execution) stop(ctx context.Context, grace time.Duration) {
	started := false
	if grace > 0 {
		select {
		case <-x.started:
			started = true
		case <-time.After(startTimeout):
		}
	}
	root := x.daemon
	root.User = "root"
	_, _, err := runOn(ctx, root, x.Tag.Stop(grace, false))
	if rest.Failure(err).Status != 0 {
		_, _, err = runOn(ctx, x.daemon, x.Tag.Stop(grace, true))
	}
	if started && err == nil { // on an error the sandbox may be gone, and then so is the command
		x.endInput(ctx)
	}
}

// run is a [hosted.Runner].
func (s *sandbox) run(ctx context.Context, p shell.Program) (int, string, error) {
	code, output, err := runOn(ctx, *s.envd, p)
	return code, output, s.classify(ctx, err)
}

func runOn(ctx context.Context, daemon wire.Envd, p shell.Program) (int, string, error) {
	stream, err := daemon.Start(ctx, wire.NewProcess(p, "/"), false)
	if err != nil {
		return 0, "", err
	}
	defer stream.Close()
	output := providers.NewOutputBuffer(0, 4096)
	end, err := stream.Copy(output, output, never)
	if err != nil {
		return 0, "", err
	}
	stream.Drain()
	return end.Code(), output.String(), nil
}
