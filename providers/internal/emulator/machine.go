package emulator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strconv"
	"sync"

	"github.com/sandbind/sandbind/internal/confine"
)

// Machine is one emulated sandbox. Its commands share a process namespace, and can write only to its home
// directory and its /tmp.
type Machine struct {
	Home, User string
	root       *os.Root
	env        map[string]string

	mu      sync.Mutex
	jail    confine.Jail
	running context.Context
	stop    context.CancelFunc
}

// ErrStopped means that the machine is not running.
var ErrStopped = errors.New("the machine is stopped")

// Boot lets the machine run commands, and returns a context that ends when it stops.
func (m *Machine) Boot() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running == nil {
		m.running, m.stop = context.WithCancel(context.Background())
	}
	return m.running
}

// Stop kills every process.
func (m *Machine) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running != nil {
		m.stop()
		m.running = nil
	}
	if m.jail.Group != nil {
		m.jail.Group.Close()
		m.jail.Group = nil
	}
}

// Start starts a process, in the home directory if dir is empty. Its PID means something only inside.
func (m *Machine) Start(argv []string, env map[string]string, dir string) (_ *confine.Process, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running == nil {
		return nil, ErrStopped
	}
	// File calls can remove the home directory, and can put nothing else in its place.
	if err := m.root.MkdirAll(m.Home[1:], 0o755); err != nil {
		return nil, err
	}
	if m.jail.Group == nil {
		if m.jail.Group, err = confine.NewGroup(m.jail.Bubblewrap); err != nil {
			return nil, err
		}
	}
	all := map[string]string{"PATH": confine.Path, "HOME": m.Home, "USER": m.User, "LOGNAME": m.User}
	maps.Copy(all, m.env)
	maps.Copy(all, env)
	return m.jail.Start(confine.Command{Argv: argv, Env: all, Dir: m.Abs(dir)})
}

// Kill sends a signal from inside the machine, so it can reach no other process. A negative pid is a group.
func (m *Machine) Kill(signal string, pid int) error {
	p, err := m.Start([]string{"/bin/sh", "-c", `kill -s "$0" -- "$1"`, signal, strconv.Itoa(pid)}, nil, "/")
	if err != nil {
		return err
	}
	defer p.Close()
	if complaint, _ := io.ReadAll(p.Stderr); p.Wait() != 0 {
		return fmt.Errorf("%s", complaint)
	}
	return nil
}
