package confine

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/shell"
)

// ErrNoDir means that the command's directory does not exist, and nothing ran.
var ErrNoDir = errors.New("the command's directory does not exist, or cannot be entered")

//go:embed launch.sh
var launchSource string

var launchScript = shell.Script(shell.Enter, launchSource)

// launch holds the arguments of launch.sh.
type launch struct {
	tag       shell.Tag
	oneStream bool
	// childTimeout is how long the launcher waits for the command's children.
	childTimeout time.Duration
	grace        time.Duration
	// guard, if set, is the command line that runs bubblewrap for a detached command. It gets guarded as descriptor 7.
	guard   []string
	guarded *os.File
	// network, if set, is the one to join.
	network *network
}

func (l launch) args() []string {
	const tick = 50 * time.Millisecond
	childTicks := int(l.childTimeout / tick)
	graceTicks := int(l.grace/tick) + 1
	return []string{string(l.tag), strconv.FormatBool(l.oneStream), strconv.Itoa(childTicks), strconv.Itoa(graceTicks)}
}

// Command is a process to start. It inherits no variable from the host.
type Command struct {
	Argv []string
	Env  map[string]string
	Dir  string // as the command sees it
	// ForeignPipes keeps the command from opening its standard streams by name, as if another user owned them.
	ForeignPipes bool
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
func (j Jail) Start(c Command) (*Process, error) { return j.start(c, launch{}) }

func (j Jail) start(c Command, how launch) (*Process, error) {
	if j.NoNetwork && j.StartLock != "" {
		// Without the lock, two commands that start together would each make a network.
		lock, err := j.lockStarts()
		if err != nil {
			return nil, err
		}
		defer lock.Close()
		how.network = j.runningNetwork()
		defer how.network.close()
	}
	return j.spawn(c, how)
}

// The pipes between this process and a command.
const (
	stdinPipe = iota
	stdoutPipe
	stderrPipe
	reportPipe  // the launcher writes its process ID there, or "nodir"
	optionsPipe // bubblewrap reads its options from it
	pipeCount
)

func (j Jail) spawn(c Command, how launch) (_ *Process, err error) {
	launcher := shell.Run("sh", launchScript, slices.Concat([]string{c.Dir}, how.args(), c.Argv)...)
	env := map[string]string{}
	maps.Copy(env, c.Env)
	maps.Copy(env, launcher.Env)
	// A NUL would end a word early, and what follows it would reach bubblewrap as an option.
	for name, value := range env {
		if strings.ContainsRune(name+value, 0) {
			return nil, errors.New("an argument or a variable contains NUL")
		}
	}
	var readers, writers [pipeCount]*os.File
	defer func() {
		closeAll(readers[reportPipe], writers[optionsPipe])
		if err != nil {
			closeAll(append(readers[:], writers[:]...)...)
		}
	}()
	for i := range readers {
		readers[i], writers[i], err = os.Pipe()
		if err != nil {
			return nil, err
		}
	}
	// These are the command's ends of the pipes.
	stdin := readers[stdinPipe]
	stdout := writers[stdoutPipe]
	stderr := writers[stderrPipe]
	report := writers[reportPipe]
	options := readers[optionsPipe]
	if c.ForeignPipes {
		if err := errors.Join(stdin.Chmod(0), stdout.Chmod(0), stderr.Chmod(0)); err != nil {
			return nil, err
		}
	}
	cmd, err := j.command(how, launcher.Argv, env)
	if err != nil {
		return nil, err
	}
	cmd.Stdin = stdin
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	namespaces := []*os.File{nil, nil} // descriptors 5 and 6
	if j.Group != nil {
		namespaces = []*os.File{j.Group.user, j.Group.pid}
	} else if how.network != nil {
		namespaces = how.network.files()
	}
	cmd.ExtraFiles = closingInherited([]*os.File{report, options, namespaces[0], namespaces[1], how.guarded})
	p := &Process{Stdin: writers[stdinPipe], Stdout: readers[stdoutPipe], Stderr: readers[stderrPipe], cmd: cmd}
	p.exited, err = startProcess(cmd)
	if err != nil {
		return nil, err
	}
	closeAll(stdin, stdout, stderr, report, options)
	if j.Bubblewrap != "" {
		// Through a pipe, the variables' values neither show in ps nor act on bubblewrap itself.
		_, _ = io.WriteString(writers[optionsPipe], strings.Join(j.options(env, how.network != nil), "\x00")+"\x00")
		closeAll(writers[optionsPipe])
	}
	if err := p.awaitStart(readers[reportPipe]); err != nil {
		return nil, err
	}
	return p, nil
}

// awaitStart sets p.PID from the launcher's report, or returns why the command did not start.
func (p *Process) awaitStart(report io.Reader) error {
	line, _ := bufio.NewReader(report).ReadString('\n')
	if pid, err := strconv.Atoi(strings.TrimSpace(line)); err == nil {
		p.PID = pid
		return nil
	}
	<-p.exited
	if line == "nodir\n" {
		return ErrNoDir
	}
	_ = p.Stderr.SetReadDeadline(time.Now().Add(time.Second))
	stderr, _ := io.ReadAll(io.LimitReader(p.Stderr, 1024))
	return fmt.Errorf("the command could not be started: %q", strings.TrimSpace(string(stderr)))
}

func (j Jail) command(how launch, argv []string, variables map[string]string) (*exec.Cmd, error) {
	env := []string{}
	if j.Bubblewrap != "" {
		argv = slices.Concat(j.bubblewrap(), []string{"--args", "4", "--"}, argv)
	} else {
		env = appendEnv(env, variables)
	}
	if how.network != nil {
		nsenter, err := exec.LookPath("nsenter")
		if err != nil {
			return nil, fmt.Errorf("running two commands at once needs nsenter, from util-linux: %w", err)
		}
		argv = slices.Concat([]string{nsenter}, how.network.enter(5), argv)
	}
	argv = slices.Concat(how.guard, argv)
	return &exec.Cmd{Path: argv[0], Args: argv, Env: env, SysProcAttr: newSession()}, nil
}

func appendEnv(env []string, variables map[string]string) []string {
	for name, value := range variables {
		env = append(env, name+"="+value)
	}
	return env
}

// startProcess keeps the starting thread alive until cmd exits, since bubblewrap dies with that thread.
func startProcess(cmd *exec.Cmd) (exited chan struct{}, err error) {
	started := make(chan error)
	exited = make(chan struct{})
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

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // harmless on a nil or a closed file
	}
}
