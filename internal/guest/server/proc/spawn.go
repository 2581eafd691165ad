//go:build linux

// Package proc starts processes, and finds, pauses and ends their descendants.
//
// Each command has a session of its own, and a mark: a huge limit on its resident memory, which Linux and gVisor do
// not enforce. That is inherited where variables and sessions are not.
package proc

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

// A mark, in KiB, is a family times familySize, plus a count.
const (
	familySize  = 1_000_000_000
	firstFamily = 1_000_000
	families    = 7_000_000
)

// Env holds a process's variables.
type Env map[string]string

// With returns a copy that also has other's variables.
func (e Env) With(other map[string]string) Env {
	joined := make(Env, len(e)+len(other))
	maps.Copy(joined, e)
	maps.Copy(joined, other)
	return joined
}

// List returns the form that the system takes.
func (e Env) List() []string {
	list := make([]string, 0, len(e))
	for name, value := range e {
		list = append(list, name+"="+value)
	}
	return list
}

// Environ returns this process's variables.
func Environ() Env {
	env := Env{}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return env
}

// Spawner starts all of this program's children, and reaps them on one goroutine. A thread for each would count
// against the sandbox's limit on processes.
type Spawner struct {
	family uint64
	// firstMark is random, so that a guest which has been replaced ends only its own processes.
	firstMark uint64

	mu       sync.Mutex
	lastMark uint64
	running  map[int]*Process

	pause pause
}

// NewSpawner returns the program's one spawner. sandbox tells its marks from those of other sandboxes whose processes
// it can see.
func NewSpawner(sandbox uint64) *Spawner {
	s := &Spawner{family: firstFamily + sandbox%families, running: map[int]*Process{}}
	s.firstMark = s.family*familySize + rand.Uint64N(familySize/2)
	s.lastMark = s.firstMark
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for range ended {
			for s.reapOne() {
			}
		}
	}()
	return s
}

func (s *Spawner) reapOne() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var status syscall.WaitStatus
	pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if p := s.running[pid]; p != nil {
		delete(s.running, pid)
		p.status = status
		close(p.exited)
	}
	return pid > 0
}

// Command is a process to start.
type Command struct {
	Args []string
	Env  Env
	// Dir is absolute.
	Dir string
	// Files become its descriptors, from 0.
	Files []*os.File
	// Terminal makes the first of them its controlling terminal.
	Terminal bool
	// Enters means that Args is a shell, by its path, that first evaluates [EnterVariable]. That saves a process.
	Enters bool
}

// EnterVariable is described at [Command.Enters].
const EnterVariable = "sandbind_enter"

// enter marks a shell's process, and has the kernel kill it before the guest when memory runs out.
const enter = `{ ulimit -S -m %d; echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null`

// Start starts a command. Its errors are [*wire.Error].
func (s *Spawner) Start(c Command) (*Process, error) {
	if !CanEnter(c.Dir) {
		return nil, wire.Errorf(wire.Invalid, "the directory %.200q does not exist, or cannot be entered", c.Dir)
	}
	attributes := &syscall.ProcAttr{
		Dir: c.Dir,
		Env: c.Env.With(Env{"PWD": c.Dir}).List(),
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.Terminal},
	}
	for _, file := range c.Files {
		attributes.Files = append(attributes.Files, file.Fd())
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastMark++
	mark := s.lastMark
	args := c.Args
	if c.Enters {
		attributes.Env = append(attributes.Env, EnterVariable+"="+fmt.Sprintf(enter, mark))
	} else {
		// The shell also finds the program by the command's own PATH, and says so if there is none.
		args = append([]string{"/bin/sh", "-c", fmt.Sprintf(enter, mark) + `; exec "$@"`, "sh"}, args...)
	}
	pid, err := syscall.ForkExec(args[0], args, attributes)
	runtime.KeepAlive(c.Files)
	if err != nil {
		return nil, explainStart(err)
	}
	p := &Process{PID: pid, exited: make(chan struct{}), Tree: s.newTree(mark, mark, pid)}
	s.running[pid] = p
	return p, nil
}

// CanEnter reports whether a command can start in a folder.
func CanEnter(dir string) bool { return unix.Access(dir+"/.", unix.X_OK) == nil }

func explainStart(err error) error {
	switch {
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.ENOMEM):
		return wire.Errorf(wire.Capacity, "the sandbox is at its limit on processes or memory")
	case errors.Is(err, syscall.E2BIG):
		return wire.Errorf(wire.Invalid, "the command and its variables are too long: put it in a file")
	case errors.Is(err, syscall.EINVAL):
		return wire.Errorf(wire.Invalid, "the command or a variable holds a NUL")
	}
	return wire.Errorf(wire.Unsupported, "the sandbox's shell cannot be started: %v", err)
}

// Process is a command that has been started, with its descendants.
type Process struct {
	*Tree
	// PID also names its session and its process group.
	PID    int
	exited chan struct{}
	status syscall.WaitStatus
}

// Exited is closed once the command's own process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns how the command's own process ended.
func (p *Process) Wait() syscall.WaitStatus {
	<-p.exited
	return p.status
}

// ExitCode returns the code that a shell would give.
func ExitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// CloseAll closes files, of which any may be nil or closed.
func CloseAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
