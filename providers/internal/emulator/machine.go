package emulator

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"strconv"
	"sync"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/hostfs"
)

// Machine is one emulated sandbox. Its commands share a process namespace, and can write only to its home
// directory, its /tmp, its /var/tmp and its /dev/shm.
type Machine struct {
	Home, User   string
	dir          string // on the host
	root         *os.Root
	unprivileged bool
	env          map[string]string
	ports        confine.Ports

	mu      sync.Mutex
	jail    confine.Jail
	running context.Context
	stop    context.CancelFunc
}

// sharedMemory is emptied by a stop. On a machine with a disk of a fixed size, it has Docker's default size.
const (
	sharedMemory     = "/dev/shm"
	sharedMemorySize = 64 << 20
)

func (m *Machine) writable() []string {
	return []string{m.Home, "/tmp", confine.StateDir, sharedMemory}
}

// homeFiles are in a new home directory, as in the services' templates.
var homeFiles = []string{".bash_logout", ".bashrc", ".profile"}

// format makes the machine's folders, and the files of a new home.
func (m *Machine) format(diskSize int64) (err error) {
	if err := os.Mkdir(m.dir, 0o755); err != nil {
		return err
	}
	top := m.dir
	if diskSize > 0 {
		sizes := map[string]int64{m.dir: diskSize, m.dir + sharedMemory: sharedMemorySize}
		m.jail.Disks, err = confine.NewDisks(m.jail.Bubblewrap, sizes)
		if err != nil {
			return err
		}
		top = m.jail.Disks.Path(m.dir)
	}
	err = m.populate(top)
	if err != nil && m.jail.Disks != nil {
		m.jail.Disks.Close()
	}
	return err
}

// populate opens top as the machine's root, and fills it.
func (m *Machine) populate(top string) (err error) {
	m.root, err = os.OpenRoot(top)
	if err != nil {
		return err
	}
	for _, inside := range m.writable() {
		if err := m.root.MkdirAll(inside[1:], 0o755); err != nil {
			return err
		}
		m.jail.Writable = append(m.jail.Writable, confine.Mount{Host: m.dir + inside, Inside: inside})
	}
	for _, name := range homeFiles {
		if err := m.root.WriteFile(path.Join(m.Home[1:], name), []byte("# ~/"+name+"\n"), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// Destroy kills a machine's processes and removes its files.
func (m *Machine) Destroy() {
	m.Stop()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.empty("/")
	_ = m.root.Close()
	if m.jail.Disks != nil {
		m.jail.Disks.Close()
		m.jail.Disks = nil
	}
	_ = os.Remove(m.dir)
}

func (m *Machine) empty(dir string) {
	names, _ := m.Names(dir) // it may be destroyed already
	for _, name := range names {
		_ = hostfs.RemoveAll(m.root, path.Join(".", dir, name))
	}
}

// errStopped means that the machine is not running.
var errStopped = errors.New("the machine is stopped")

// Boot lets the machine run commands, and returns a context that ends when it stops.
func (m *Machine) Boot() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running == nil {
		m.running, m.stop = context.WithCancel(context.Background())
		m.signalAll("CONT")
	}
	return m.running
}

// Freeze stops the machine, and keeps its processes and its memory for the next Boot.
func (m *Machine) Freeze() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running != nil {
		m.stop()
		m.running = nil
		m.signalAll("STOP")
	}
}

// signalAll needs the lock. The signal comes from inside the machine, so it can reach no other process.
func (m *Machine) signalAll(signal string) {
	if m.jail.Group == nil {
		return
	}
	p, err := m.jail.Start(killCommand(signal, -1))
	if err != nil {
		return // the group has ended, with all its processes
	}
	defer p.Close()
	_, _ = io.Copy(io.Discard, p.Stderr) // until it has exited
	p.Wait()
}

func killCommand(signal string, pid int) confine.Command {
	return confine.Command{Argv: []string{"/bin/sh", "-c", `kill -s "$0" -- "$1"`, signal, strconv.Itoa(pid)}, Dir: "/"}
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
	m.empty(sharedMemory)
}

// Start starts a process, in the home directory if its Dir is empty. Its PID means something only inside.
func (m *Machine) Start(c confine.Command) (_ *confine.Process, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running == nil {
		return nil, errStopped
	}
	// File calls can remove the home directory, and can put nothing else in its place.
	if err := m.root.MkdirAll(m.Home[1:], 0o755); err != nil {
		return nil, err
	}
	all := map[string]string{"PATH": confine.Path, "HOME": m.Home, "USER": m.User, "LOGNAME": m.User}
	maps.Copy(all, m.env)
	maps.Copy(all, c.Env)
	c.Env = all
	c.Dir = m.Abs(c.Dir)
	if m.jail.Group != nil {
		p, err := m.jail.Start(c)
		if err == nil || errors.Is(err, confine.ErrNoDir) || !m.jail.Group.Ended() {
			return p, err
		}
		m.jail.Group.Close() // a command has killed the group, so a new one is made
	}
	m.jail.Group, err = m.jail.NewGroup()
	if err != nil {
		return nil, err
	}
	return m.jail.Start(c)
}

// Kill sends a signal from inside the machine, so it can reach no other process. A negative pid is a group.
func (m *Machine) Kill(signal string, pid int) error {
	p, err := m.Start(killCommand(signal, pid))
	if err != nil {
		return err
	}
	defer p.Close()
	stderr, _ := io.ReadAll(p.Stderr)
	if code := p.Wait(); code != 0 {
		return errors.New(string(stderr))
	}
	return nil
}
