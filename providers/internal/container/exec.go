package container

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"io"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

//go:embed start.sh
var startSource string

var startScript = hosted.Launcher(startSource)

// inputBuffer is the most that is read at once from a caller's input.
const inputBuffer = 256 << 10

// execution is one command.
type execution struct {
	*hosted.Launch
	process *process
	user    string
	stdin   io.Reader
	// stopping counts the calls to stop whose work has yet to finish.
	stopping sync.WaitGroup
	halt     atomic.Pointer[providers.Halt]
}

// Exec implements [providers.Sandbox].
func (s *Sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	defer providerkit.Describe(ctx, &err, s.Kind+": exec", s.Runtime.ID())
	dir, err := providerkit.Resolve(Workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(providerkit.CheckContext(ctx), cmd.Validate(), err); err != nil {
		return providers.Result{}, err
	}
	if err := s.Runtime.CheckUser(cmd.User); err != nil {
		return providers.Result{}, err
	}
	cmd.Env = s.commandEnv(cmd)

	x := &execution{Launch: hosted.NewLaunch(cmd), user: cmp.Or(cmd.User, s.User), stdin: cmd.Stdin}
	t := Task{Program: x.Program(startScript), User: x.user, Dir: dir, HasInput: cmd.Stdin != nil}
	x.process, err = s.start(ctx, t)
	if err != nil {
		return providers.Result{}, err
	}
	defer x.close()
	if err := x.Run(ctx, x.follow, x.stop); err != nil {
		failure := providerkit.AsError(providerkit.BlameCaller(ctx, err))
		if halt := x.halt.Load(); halt != nil {
			failure.Err = errors.Join(failure.Err, halt)
		}
		return providers.Result{}, &failure
	}
	return providers.Result{ExitCode: x.ExitCode(), OutOfMemory: x.OutOfMemory()}, nil
}

// commandEnv returns the defaults, overridden by the spec's variables and then by the command's.
func (s *Sandbox) commandEnv(cmd providers.Command) map[string]string {
	env := map[string]string{}
	if cmd.User == "" {
		env["HOME"] = Workdir
		env["USER"] = "sandbox"
	} else if s.SystemPath != "" {
		env["PATH"] = s.SystemPath // so that root does not run programs from the workspace
	}
	maps.Copy(env, s.Env)
	maps.Copy(env, cmd.Env)
	return env
}

// follow passes output on until the command has ended, and its children have had a moment to end theirs.
func (x *execution) follow(ctx context.Context) error {
	following, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	onEnd := sync.OnceFunc(func() {
		if x.Stopping() {
			return
		}
		x.endInput()
		time.AfterFunc(shell.ChildOutputTimeout, func() {
			if !x.Stopping() {
				abort(nil)
			}
		})
	})
	watch := func(s *hosted.Stream) io.Writer {
		return providerkit.WriterFunc(func(data []byte) (int, error) {
			n, err := s.Write(data)
			if x.Ended() {
				onEnd()
			}
			return n, err
		})
	}
	stderr := io.Discard // with one stream, only the launcher writes there
	if len(x.Streams) == 2 {
		stderr = watch(x.Streams[1])
	}
	_, err := x.process.run(following, watch(x.Streams[0]), stderr, func() { x.feed(following, abort) })
	switch {
	case x.Ended() && !providerkit.FromStream(err):
		return nil
	case err == nil:
		return x.process.sandbox.Runtime.Explain(ctx, hosted.ErrOutputCut)
	}
	return err
}

// feed sends stdin, and ends it only once all of it has been sent.
func (x *execution) feed(ctx context.Context, abort context.CancelCauseFunc) {
	if x.stdin == nil {
		return
	}
	switch complete, err := providerkit.Feed(x.process.conn, providerkit.Reader(ctx, x.stdin), inputBuffer); {
	case err != nil:
		abort(err)
	case complete:
		x.endInput()
	}
}

func (x *execution) endInput() {
	if x.stdin != nil {
		_ = x.process.conn.CloseWrite() // a broken connection also ends the output
	}
}
