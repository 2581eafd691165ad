package confine

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
)

// ErrNoDir means that the command's directory does not exist, and nothing ran.
var ErrNoDir = errors.New("the command's directory does not exist")

// launcher reports on descriptor 3 that the jail is set up, which tells a failure of bubblewrap from
// one of the command. It also gives a missing program the shell's exit code.
const launcher = `cd -- "$1" 2>/dev/null || { echo nodir >&3; exit 1; }; shift; echo $$ >&3; exec "$@" 3>&- 4<&- 5<&- 6<&-`

// Command is a process to start. It inherits no variable from the host.
type Command struct {
	Argv []string
	Env  map[string]string
	Dir  string // as the command sees it
	// Dead, if set, is called by Run once the processes have died, which may be before their output is taken.
	Dead func()
}

// Process is a started command. The caller closes its three streams.
type Process struct {
	PID            int // as the command sees it
	Stdin          *os.File
	Stdout, Stderr *os.File

	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts a command, and returns once it is running.
func (j Jail) Start(c Command) (_ *Process, err error) {
	// A NUL would end a word early, and what follows it would reach bubblewrap as an option.
	for name, value := range c.Env {
		if strings.ContainsRune(name+value, 0) {
			return nil, errors.New("a variable contains NUL")
		}
	}
	var readers, writers [5]*os.File // stdin, stdout, stderr, the launcher's report, bubblewrap's options
	defer func() {
		closeAll(readers[3], writers[4])
		if err != nil {
			closeAll(append(readers[:], writers[:]...)...)
		}
	}()
	for i := range readers {
		if readers[i], writers[i], err = os.Pipe(); err != nil {
			return nil, err
		}
	}
	cmd := j.command(c)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = readers[0], writers[1], writers[2]
	cmd.ExtraFiles = []*os.File{writers[3], readers[4]}
	if j.Group != nil {
		cmd.ExtraFiles = append(cmd.ExtraFiles, j.Group.user, j.Group.pid)
	}
	p := &Process{Stdin: writers[0], Stdout: readers[1], Stderr: readers[2], cmd: cmd}
	if p.exited, err = start(cmd); err != nil {
		return nil, err
	}
	closeAll(readers[0], writers[1], writers[2], writers[3], readers[4])
	if j.Bubblewrap != "" {
		// Through a pipe, the variables' values neither show in ps nor act on bubblewrap itself.
		_, _ = io.WriteString(writers[4], strings.Join(j.options(c.Env), "\x00")+"\x00")
		closeAll(writers[4])
	}
	report, _ := bufio.NewReader(readers[3]).ReadString('\n')
	if p.PID, err = strconv.Atoi(strings.TrimSpace(report)); err == nil {
		return p, nil
	}
	<-p.exited
	if report == "nodir\n" {
		return nil, ErrNoDir
	}
	_ = p.Stderr.SetReadDeadline(time.Now().Add(time.Second))
	complaint, _ := io.ReadAll(io.LimitReader(p.Stderr, 1024))
	return nil, fmt.Errorf("the command could not be started: %q", strings.TrimSpace(string(complaint)))
}

func (j Jail) command(c Command) *exec.Cmd {
	argv := append([]string{"/bin/sh", "-c", launcher, "sh", c.Dir}, c.Argv...)
	env := []string{}
	if j.Bubblewrap != "" {
		argv = append([]string{j.Bubblewrap, "--args", "4", "--"}, argv...)
	} else {
		for name, value := range c.Env {
			env = append(env, name+"="+value)
		}
	}
	return &exec.Cmd{Path: argv[0], Args: argv, Env: env, SysProcAttr: newSession()}
}

// start keeps the starting thread alive until cmd exits, since bubblewrap dies with that thread.
func start(cmd *exec.Cmd) (exited chan struct{}, err error) {
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the exit code is read from ProcessState
		}
	}()
	return exited, <-started
}

// Wait waits for the command itself, not for its children, and returns its exit code as a shell would.
func (p *Process) Wait() int {
	<-p.exited
	return exitCode(p.cmd.ProcessState)
}

// Close closes the three streams.
func (p *Process) Close() { closeAll(p.Stdin, p.Stdout, p.Stderr) }

// Run runs a command to its end, and then kills whatever it left behind. So does the end of ctx, or an
// error from a stream, which Run returns.
func (j Jail) Run(ctx context.Context, c Command, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	p, err := j.Start(c)
	if err != nil {
		return 0, err
	}
	defer p.Close()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	if stdin == nil {
		closeAll(p.Stdin)
	} else {
		go func() {
			if _, err := providerkit.Feed(p.Stdin, stdin, 64<<10); err != nil {
				abort(err) // and stdin stays open, so the command cannot take it for complete
				return
			}
			closeAll(p.Stdin)
		}()
	}
	var copying sync.WaitGroup
	var oneAtATime sync.Mutex
	for pipe, w := range map[*os.File]io.Writer{p.Stdout: stdout, p.Stderr: stderr} {
		copying.Go(func() {
			_, err := io.Copy(providerkit.WriterFunc(func(b []byte) (int, error) {
				oneAtATime.Lock()
				defer oneAtATime.Unlock()
				return providerkit.OrDiscard(w).Write(b)
			}), pipe)
			if err != nil {
				abort(fmt.Errorf("writing output: %w", err))
			}
		})
	}
	// An unconfined child that left the group could hold the pipes open for ever.
	defer context.AfterFunc(ctx, func() { closeAll(p.Stdout, p.Stderr) })()

	select {
	case <-p.exited:
	case <-ctx.Done():
	}
	killGroup(p.cmd.Process)
	code := p.Wait()
	if c.Dead != nil {
		c.Dead()
	}
	copying.Wait()
	return code, context.Cause(ctx)
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // harmless on a nil or a closed file
	}
}
