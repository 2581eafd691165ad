package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// launcher gives the command a process group of its own, since it would share the daemon's, whose signals
// reach one process only. Its first argument is a file to take as stdin, if any.
const launcher = `[ -z "$1" ] || exec <"$1"; case $1 in /tmp/*) /bin/rm -f "$1";; esac; shift
for sandbind_setsid in /usr/bin/setsid /bin/setsid; do
	[ ! -x $sandbind_setsid ] || exec $sandbind_setsid /bin/sh -c 'exec "$@"' sh "$@"
done
exec "$@"`

// startPatience is how long a cancelled command is waited for to start, so that it can then be killed.
const startPatience = 5 * time.Second

// execution is one command.
type execution struct {
	*sandbox
	daemon wire.Envd // as the command's user
	cmd    providers.Command
	tag    string
	pid    int
}

func (s *sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	defer providerkit.Describe(&err, "e2b: exec", s.ID())
	dir, err := providerkit.Resolve(s.workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(providerkit.Live(ctx), cmd.Validate(), err); err != nil {
		return providers.Result{}, err
	}
	if strings.Contains(cmd.User, ":") {
		return providers.Result{}, providerkit.Refuse(providers.ErrInvalid, "the user's name has a colon")
	}
	x := &execution{sandbox: s, daemon: *s.envd, cmd: cmd, tag: random.Hex(12)}
	x.daemon.User, x.cmd.Dir = cmp.Or(cmd.User, s.envd.User), dir
	code, err := x.run(ctx)
	if err != nil && !providers.NoEffect(err) {
		x.kill(ctx)
	}
	return providers.Result{ExitCode: code}, err
}

func (x *execution) run(ctx context.Context) (int, error) {
	stdinFile := "/dev/null"
	switch {
	case x.cmd.Stdin != nil && x.closesStdin:
		stdinFile = ""
	case x.cmd.Stdin != nil:
		stdinFile = "/tmp/.sandbind-" + x.tag
		if err := x.daemon.Upload(ctx, stdinFile, x.cmd.Stdin); err != nil {
			return 0, x.classify(ctx, err)
		}
	}
	process := wire.Process{
		Cmd: "/bin/sh", Args: append([]string{"-c", launcher, "sh", stdinFile}, x.cmd.Argv()...),
		Cwd: x.cmd.Dir, Envs: map[string]string{},
	}
	maps.Copy(process.Envs, x.cmd.Env)
	process.Envs[hosted.TagVariable] = x.tag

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
	code, err := follow(streaming, x.daemon, process, x.tag, stdinFile == "", x.cmd.Stdout, x.cmd.Stderr, func(pid int) {
		x.pid = pid
		if close(started); stdinFile == "" {
			go x.feed(streaming, pid, abort)
		}
	})
	switch failure, fromDaemon := errors.AsType[*rest.Error](err); {
	case err == nil:
		return code, nil
	case context.Cause(streaming) != nil:
		return 0, hosted.Unsure(context.Cause(streaming))
	case fromDaemon && x.pid != 0:
		return 0, hosted.Explain(ctx, x.provider, x.ID(), failure, false, providers.ErrUnavailable)
	}
	return 0, x.classify(ctx, err)
}

// follow starts a process and passes on its output until it ends. Any error but a writer's is a *rest.Error.
func follow(ctx context.Context, daemon wire.Envd, process wire.Process, tag string, stdin bool, stdout, stderr io.Writer, onStart func(pid int)) (int, error) {
	stream, err := daemon.Start(ctx, process, tag, stdin)
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	for started := false; ; {
		event, err := stream.Next()
		switch {
		case errors.Is(err, io.EOF):
			return 0, &rest.Error{Message: "the stream ended before the command did"}
		case err != nil:
			return 0, rest.Failure(err)
		case event.Start != nil && !started:
			started = true
			onStart(event.Start.PID)
		case event.End != nil:
			// Reading to the end lets the connection be used again.
			for range 2 {
				_, _ = stream.Next()
			}
			return event.End.Code(), nil
		}
		if err := cmp.Or(pass(stdout, event.Data.Stdout), pass(stderr, event.Data.Stderr)); err != nil {
			return 0, fmt.Errorf("writing output: %w", err)
		}
	}
}

func pass(w io.Writer, data []byte) (err error) {
	if w != nil && len(data) > 0 {
		_, err = w.Write(data)
	}
	return err
}

// feed sends stdin, and closes it only once all of it has arrived.
func (x *execution) feed(ctx context.Context, pid int, abort context.CancelCauseFunc) {
	var sending error
	complete, err := providerkit.Feed(providerkit.WriterFunc(func(p []byte) (int, error) {
		sending = x.daemon.SendInput(ctx, pid, p)
		return len(p), sending
	}), providerkit.Reader(ctx, x.cmd.Stdin), 512<<10)
	if complete {
		sending = x.daemon.CloseStdin(ctx, pid)
	}
	// These two say that the command has ended or has closed its stdin, which is its own business.
	if code := rest.Failure(sending).Code; sending != nil && code != "not_found" && code != "internal" {
		err = fmt.Errorf("sending stdin: %w", sending)
	}
	if err != nil {
		abort(err)
	}
}

func (x *execution) kill(ctx context.Context) {
	ctx, cancel := hosted.Afterwards(ctx)
	defer cancel()
	script := hosted.KillScript(x.tag, strconv.Itoa(x.pid)) + "rm -f /tmp/.sandbind-" + x.tag
	_, _, _ = runScript(ctx, x.daemon, script) // the sandbox may be gone, and then so is the command
}

func (s *sandbox) shell(ctx context.Context, script string) (int, string, error) {
	code, output, err := runScript(ctx, *s.envd, script)
	return code, output, s.classify(ctx, err)
}

func runScript(ctx context.Context, daemon wire.Envd, script string) (int, string, error) {
	var output strings.Builder
	keep := providerkit.WriterFunc(func(p []byte) (int, error) {
		output.Write(p[:min(len(p), max(0, 4096-output.Len()))])
		return len(p), nil
	})
	process := wire.Process{Cmd: "/bin/sh", Args: []string{"-c", script}, Cwd: "/"}
	code, err := follow(ctx, daemon, process, random.Hex(12), false, keep, keep, func(int) {})
	return code, output.String(), err
}
