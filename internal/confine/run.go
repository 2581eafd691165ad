package confine

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
)

// errInterrupted means that [Task.Interrupt] ended the command.
var errInterrupted = errors.New("the command was interrupted")

// Task is a command to run to its end.
type Task struct {
	Command
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// OneStream sends the command's stderr to Stdout too, in order.
	OneStream bool
	// Interrupt ends the command once it is closed, with SIGTERM first if there is a GracePeriod.
	Interrupt   <-chan struct{}
	GracePeriod time.Duration
	// Dead, if set, is called once the processes have died, which may be before their output is taken.
	Dead func()
}

// Run runs a command to its end, and then kills whatever it left behind: all of it in a jail, and otherwise
// its process group. The end of ctx, or an error from a stream, kills every descendant, and Run returns it.
func (j Jail) Run(ctx context.Context, t Task) (int, error) {
	how := launch{tag: shell.NewTag(), oneStream: t.OneStream, grace: t.GracePeriod}
	if j.Bubblewrap != "" {
		how.childTimeout = shell.ChildOutputTimeout
	}
	p, err := j.start(t.Command, how)
	if err != nil {
		return 0, err
	}
	defer p.Close()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	go p.feed(t.Stdin, abort)
	var copying sync.WaitGroup
	var oneAtATime sync.Mutex
	for pipe, w := range map[*os.File]io.Writer{p.Stdout: t.Stdout, p.Stderr: t.Stderr} {
		copying.Go(func() {
			if err := copyOutput(providerkit.OrDiscard(w), pipe, &oneAtATime); err != nil {
				abort(providerkit.OutputError(err))
			}
		})
	}
	copied := make(chan struct{})
	go func() {
		copying.Wait()
		close(copied)
	}()
	select {
	case <-p.exited:
		select {
		case <-copied:
		case <-time.After(shell.ChildOutputTimeout - how.childTimeout): // a jail has waited for the children itself
		}
	case <-ctx.Done():
	case <-t.Interrupt:
		if t.GracePeriod > 0 {
			p.stop(ctx, how.tag, t.GracePeriod)
		}
		abort(errInterrupted)
	}
	if ctx.Err() != nil {
		// A jail's processes outlive bubblewrap by a moment. They must be dead before stdin is closed, or they
		// could act on partial input.
		p.stop(context.WithoutCancel(ctx), how.tag, 0)
	}
	killGroup(p.cmd.Process)
	code := p.Wait()
	if t.Dead != nil {
		t.Dead()
	}
	_ = p.Stdout.SetReadDeadline(time.Now())
	_ = p.Stderr.SetReadDeadline(time.Now())
	<-copied
	return code, context.Cause(ctx)
}

func (p *Process) feed(stdin io.Reader, abort context.CancelCauseFunc) {
	if stdin != nil {
		if _, err := providerkit.Feed(p.Stdin, stdin, 64<<10); err != nil {
			abort(err) // and stdin stays open, so the command cannot take it for complete
			return
		}
	}
	closeAll(p.Stdin)
}

// maxPipeSize is the most that an ordinary process can make a pipe hold.
const maxPipeSize = 1 << 20

// copyOutput copies until the pipe ends or its deadline passes, and then what is left in it. An unconfined child
// that left the group could hold it open for ever.
func copyOutput(w io.Writer, pipe *os.File, oneAtATime *sync.Mutex) error {
	var writeErr error
	locked := providerkit.WriterFunc(func(b []byte) (n int, _ error) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		n, writeErr = w.Write(b)
		return n, writeErr
	})
	_, err := io.Copy(locked, pipe)
	if writeErr == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		_, err = io.Copy(locked, io.LimitReader(withoutWaiting(pipe), maxPipeSize))
	}
	return err
}

// stop ends the command's processes, and returns once they are gone. Without Linux's /proc it reaches only
// the process group.
func (p *Process) stop(ctx context.Context, tag shell.Tag, grace time.Duration) {
	if runtime.GOOS == "linux" {
		program := tag.Stop(grace, false)
		cmd := exec.CommandContext(ctx, program.Argv[0], program.Argv[1:]...)
		cmd.Env = appendEnv([]string{"PATH=" + Path}, program.Env)
		cmd.SysProcAttr = newSession()
		_ = cmd.Run() // the caller kills the group in any case
	} else if grace > 0 {
		terminateGroup(p.cmd.Process)
		select {
		case <-p.exited:
		case <-ctx.Done():
		case <-time.After(grace):
		}
	}
}
