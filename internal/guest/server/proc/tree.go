//go:build linux

package proc

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
)

// Tree is the processes that have a mark in some range. sudo clears the mark, so their descendants and the members of
// their sessions count too.
type Tree struct {
	spawner             *Spawner
	firstMark, lastMark uint64

	mu sync.Mutex
	// sessions lasts between searches, for the members of a session whose leader has died.
	sessions map[int]bool
}

func (s *Spawner) newTree(firstMark, lastMark uint64, sessions ...int) *Tree {
	t := &Tree{spawner: s, firstMark: firstMark, lastMark: lastMark, sessions: map[int]bool{}}
	for _, session := range sessions {
		t.sessions[session] = true
	}
	return t
}

// All returns what any guest has started in this sandbox.
func (s *Spawner) All() *Tree {
	first := s.family * familySize
	return s.newTree(first, first+familySize-1)
}

// Own returns what this guest has started.
func (s *Spawner) Own() *Tree {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newTree(s.firstMark, s.lastMark)
}

// member is a process that has not ended.
type member struct {
	pid, parent, group, session int
	isStopped                   bool
}

// IDs returns the processes that can be seen.
func IDs() []int {
	var ids []int
	for _, name := range disk.Names("/proc", -1) {
		if pid, err := strconv.Atoi(name); err == nil {
			ids = append(ids, pid)
		}
	}
	return ids
}

// describe reads /proc/PID/stat, which has "PID (NAME) STATE PARENT GROUP SESSION ...".
func describe(pid int) (m member, isAlive bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return m, false
	}
	defer unix.Close(fd)
	var buffer [160]byte
	n, _ := unix.Read(fd, buffer[:])
	line := buffer[:max(n, 0)]
	fields := strings.SplitN(string(line[bytes.LastIndexByte(line, ')')+1:]), " ", 6)
	if len(fields) < 6 || fields[1] == "Z" || fields[1] == "X" {
		return m, false
	}
	m = member{pid: pid, isStopped: fields[1] == "T" || fields[1] == "t"}
	m.parent, _ = strconv.Atoi(fields[2])
	m.group, _ = strconv.Atoi(fields[3])
	m.session, _ = strconv.Atoi(fields[4])
	return m, true
}

func (t *Tree) hasMark(pid int) bool {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit) != nil {
		return false
	}
	return t.firstMark <= limit.Cur/1024 && limit.Cur/1024 <= t.lastMark
}

// members returns the tree's processes, each after its parent.
func (t *Tree) members() []member {
	t.mu.Lock()
	defer t.mu.Unlock()
	var all []member
	found := map[int]bool{}
	for _, pid := range IDs() {
		if m, isAlive := describe(pid); isAlive && pid != os.Getpid() {
			all = append(all, m)
			found[pid] = t.hasMark(pid)
		}
	}
	for grew := true; grew; {
		grew = false
		for _, m := range all {
			belongs := found[m.pid] || found[m.parent] || t.sessions[m.session]
			isNewSession := m.pid == m.session && !t.sessions[m.session]
			if belongs && (!found[m.pid] || isNewSession) {
				found[m.pid] = true
				t.sessions[m.session] = t.sessions[m.session] || isNewSession
				grew = true
			}
		}
	}
	all = slices.DeleteFunc(all, func(m member) bool { return !found[m.pid] })

	// The number of a session that is empty may be given to another.
	inhabited := map[int]bool{}
	for _, m := range all {
		inhabited[m.session] = t.sessions[m.session]
	}
	t.sessions = inhabited
	return parentsFirst(all, found)
}

func parentsFirst(all []member, isMember map[int]bool) []member {
	children := map[int][]member{}
	var ordered []member
	for _, m := range all {
		if isMember[m.parent] {
			children[m.parent] = append(children[m.parent], m)
		} else {
			ordered = append(ordered, m)
		}
	}
	for i := 0; i < len(ordered); i++ {
		ordered = append(ordered, children[ordered[i].pid]...)
	}
	return ordered
}

// signal tries sudo on those that it may not signal itself.
func (s *Spawner) signal(members []member, signal syscall.Signal) {
	var forbidden []string
	for _, m := range members {
		if errors.Is(unix.Kill(m.pid, signal), unix.EPERM) {
			forbidden = append(forbidden, strconv.Itoa(m.pid))
		}
	}
	if len(forbidden) == 0 {
		return
	}
	name := strings.TrimPrefix(unix.SignalName(signal), "SIG")
	args := append([]string{"sudo", "-n", "/bin/sh", "-c", `kill -s "$@"`, "sh", name}, forbidden...)
	if sudo, err := s.Start(Command{Args: args, Env: Env{"PATH": "/usr/bin:/bin"}, Dir: "/"}); err == nil {
		select {
		case <-sudo.Exited():
		case <-time.After(5 * time.Second):
		}
	}
}

// Terminate sends SIGTERM to all at once. Otherwise a shell might see its child die, and run its next line.
func (t *Tree) Terminate() {
	members := t.members()
	for _, signal := range []syscall.Signal{unix.SIGSTOP, unix.SIGTERM, unix.SIGCONT} {
		t.spawner.signal(members, signal)
	}
}

// IDs returns those that have yet to end.
func (t *Tree) IDs() (ids []int) {
	for _, m := range t.members() {
		ids = append(ids, m.pid)
	}
	return ids
}

// IsAlive reports whether any has yet to end.
func (t *Tree) IsAlive() bool { return len(t.members()) > 0 }

// AwaitEnd reports whether all have ended by a deadline.
func (t *Tree) AwaitEnd(deadline time.Time) bool {
	for pause := time.Millisecond; t.IsAlive(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Kill ends them all, or gives up after some seconds. It repeats, because a process can fork between being found and
// being killed. A signal to a whole group leaves no such gap.
func (t *Tree) Kill() {
	const maxRounds = 50
	for round := range maxRounds {
		members := t.members()
		if len(members) == 0 {
			return
		}
		t.spawner.signal(members, unix.SIGSTOP)
		for _, m := range members {
			if m.group > 1 && m.group != unix.Getpgrp() {
				_ = unix.Kill(-m.group, unix.SIGKILL) // It may be gone.
			}
		}
		t.spawner.signal(members, unix.SIGKILL)
		time.Sleep(time.Duration(1+round*round/10) * time.Millisecond)
	}
}

// InterruptGroup sends SIGINT to the process, and to those in its group that are not among the spared.
func (p *Process) InterruptGroup(spared []int) {
	for _, m := range p.members() {
		if m.pid == p.PID || m.group == p.PID && !slices.Contains(spared, m.pid) {
			_ = unix.Kill(m.pid, unix.SIGINT)  // It may be gone.
			_ = unix.Kill(m.pid, unix.SIGCONT) // It may be paused.
		}
	}
}

// KillGroup kills the process's own group, and no other descendant.
func (p *Process) KillGroup() {
	_ = unix.Kill(-p.PID, unix.SIGKILL) // It may be gone.
}

// Activity tells whether a process is getting anywhere.
type Activity struct {
	// IsAsleep is false while it waits for a core or for the disk, or is paused.
	IsAsleep bool
	// CPU includes that of the children which it has waited for.
	CPU time.Duration
}

// Activity is zero if the process has ended.
func (p *Process) Activity() Activity { return ActivityOf(p.PID) }

// ActivityOf is [Process.Activity] for any process.
func ActivityOf(pid int) (a Activity) {
	const tick, firstTime, times = 10 * time.Millisecond, 11, 4
	line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(fields) < firstTime+times {
		return a
	}
	for _, field := range fields[firstTime:][:times] {
		ticks, _ := strconv.Atoi(field)
		a.CPU += time.Duration(ticks) * tick
	}
	a.IsAsleep = fields[0] == "S"
	return a
}
