package e2b

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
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
	// startPatience is how long a cancelled command is waited for to start, so that it can then be killed.
	startPatience = 5 * time.Second
	// endPatience is how long the stream may go on after the command. Reading it to its end lets the connection
	// be used again, but a child in the background keeps it open.
	endPatience = 100 * time.Millisecond
)

// execution is one command.
type execution struct {
	*sandbox
	*hosted.Launch
	daemon wire.Envd // as the command's user
	dir    string
	stdin  io.Reader
	// stdinFile is where stdin is uploaded, for a daemon that cannot close a stream.
	stdinFile string
	pid       int
	exitCode  int
}

func (s *sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: exec", s.ID())
	dir, err := providerkit.Resolve(s.workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(providerkit.Live(ctx), cmd.Validate(), err); err != nil {
		return providers.Result{}, err
	}
	if strings.Contains(cmd.User, ":") {
		return providers.Result{}, providerkit.Refuse(providers.ErrInvalid, "the user's name has a colon")
	}
	x := &execution{sandbox: s, Launch: hosted.NewLaunch(cmd), daemon: *s.envd, dir: dir, stdin: cmd.Stdin}
	x.daemon.User = cmp.Or(cmd.User, s.envd.User)
	if cmd.Stdin != nil && !s.closesStdin {
		x.stdinFile, x.stdin = "/tmp/.sandbind-"+string(x.Tag), nil
		err = s.classify(ctx, x.daemon.Upload(ctx, x.stdinFile, cmd.Stdin))
	}
	if err == nil {
		err = x.Run(ctx, x.follow, x.stop)
	}
	if err != nil && x.stdinFile != "" {
		ctx, cancel := hosted.Afterwards(ctx)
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
	started := make(chan struct{})
	defer context.AfterFunc(ctx, func() {
		select {
		case <-started:
		case <-streaming.Done():
		case <-time.After(startPatience):
		}
		abort(ctx.Err())
	})()
	process := wire.NewProcess(shell.Argv(startScript, append([]string{x.stdinFile}, x.Args()...)...), x.dir, x.Env())
	stream, err := x.daemon.Start(streaming, process, x.stdin != nil)
	if err == nil {
		defer stream.Close()
		x.pid, err = stream.AwaitStart()
	}
	if err == nil {
		if close(started); x.stdin != nil {
			go x.feed(streaming, abort)
		}
		err = x.passOutput(stream)
	}
	switch failure, fromDaemon := errors.AsType[*rest.Error](err); {
	case context.Cause(streaming) != nil:
		return hosted.Unsure(context.Cause(streaming))
	case err == nil:
		x.finish(ctx, stream, abort)
		return nil
	case fromDaemon && x.pid != 0:
		return hosted.Explain(ctx, x.provider, x.ID(), failure, false, providers.ErrUnavailable)
	}
	return x.classify(ctx, err)
}

func (x *execution) passOutput(stream *wire.Stream) error {
	end, err := stream.Copy(x.Streams[0], x.Streams[len(x.Streams)-1], x.Ended)
	switch {
	case err != nil:
		return err
	case end == nil:
		x.exitCode = x.ExitCode()
	case end.Code() == launcherDone:
		return hosted.ErrOutputCut
	default: // the launcher could not start, or was killed with the command
		x.exitCode = end.Code()
		return cmp.Or(x.Streams[0].Flush(), x.Streams[len(x.Streams)-1].Flush())
	}
	return nil
}

// finish lets the launcher exit, which it does once its input has ended.
func (x *execution) finish(ctx context.Context, stream *wire.Stream, abort context.CancelCauseFunc) {
	impatience := time.AfterFunc(endPatience, func() { abort(nil) })
	if stream.Drain(); !impatience.Stop() && x.stdin != nil {
		ctx, cancel := context.WithTimeout(ctx, startPatience)
		defer cancel()
		_ = x.daemon.CloseStdin(ctx, x.pid) // it may be closed already
	}
}

// feed sends stdin, and closes it only once all of it has arrived.
func (x *execution) feed(ctx context.Context, abort context.CancelCauseFunc) {
	var sending error
	complete, err := providerkit.Feed(providerkit.WriterFunc(func(p []byte) (int, error) {
		sending = x.daemon.SendInput(ctx, x.pid, p)
		return len(p), sending
	}), providerkit.Reader(ctx, x.stdin), 512<<10)
	if complete {
		sending = x.daemon.CloseStdin(ctx, x.pid)
	}
	// These two say that the command has ended or has closed its stdin, which is its own business.
	if code := rest.Failure(sending).Code; sending != nil && code != "not_found" && code != "internal" {
		err = fmt.Errorf("sending stdin: %w", sending)
	}
	if err != nil {
		abort(err)
	}
}

// stop acts as root if the server allows that, to reach what the command started through sudo.
func (x *execution) stop(ctx context.Context, grace time.Duration) {
	root := x.daemon
	root.User = "root"
	if _, _, err := runOn(ctx, root, x.Tag.Stop(grace, false)); rest.Failure(err).Status != 0 {
		_, _, _ = runOn(ctx, x.daemon, x.Tag.Stop(grace, true)) // the sandbox may be gone, and then so is the command
	}
}

// run is a [hosted.Runner].
func (s *sandbox) run(ctx context.Context, argv []string) (int, string, error) {
	code, output, err := runOn(ctx, *s.envd, argv)
	return code, output, s.classify(ctx, err)
}

func runOn(ctx context.Context, daemon wire.Envd, argv []string) (int, string, error) {
	stream, err := daemon.Start(ctx, wire.NewProcess(argv, "/", nil), false)
	if err != nil {
		return 0, "", err
	}
	defer stream.Close()
	output := providers.NewOutputBuffer(0, 4096)
	end, err := stream.Copy(output, output, func() bool { return false })
	if err != nil {
		return 0, "", err
	}
	stream.Drain()
	return end.Code(), output.String(), nil
}
