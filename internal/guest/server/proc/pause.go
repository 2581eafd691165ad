//go:build linux

package proc

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// pause holds the processes that [Spawner.Pause] has stopped.
type pause struct {
	mu      sync.Mutex
	stopped []member
	// holders has a timer for each name that wants them stopped.
	holders map[string]*time.Timer
	// since is when the present pause began, and earlier is how long those before it lasted.
	since   time.Time
	earlier time.Duration
}

// Pause stops all that the guest has started, until [Spawner.Resume] is given the same name, or for the given time.
func (s *Spawner) Pause(name string, limit time.Duration) {
	p := &s.pause
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.holders) == 0 {
		p.holders = map[string]*time.Timer{}
		p.since = time.Now()
	}
	if p.holders[name] == nil {
		p.holders[name] = time.AfterFunc(limit, func() { s.Resume(name) })
	}

	// A process stops only once it leaves the kernel, and may fork first.
	const maxRounds = 200
	all := s.All()
	signalled := map[int]bool{}
	for range maxRounds {
		running := slices.DeleteFunc(all.members(), func(m member) bool { return m.isStopped })
		if len(running) == 0 {
			return
		}
		running = slices.DeleteFunc(running, func(m member) bool { return signalled[m.pid] })
		for _, m := range running {
			signalled[m.pid] = true
		}
		s.signal(running, unix.SIGSTOP)
		p.stopped = append(p.stopped, running...)
		time.Sleep(5 * time.Millisecond)
	}
}

// Resume undoes a pause, once no other wants it. Children go first, so that a shell never finds its job stopped.
func (s *Spawner) Resume(name string) {
	p := &s.pause
	p.mu.Lock()
	defer p.mu.Unlock()
	timer := p.holders[name]
	if timer == nil {
		return
	}
	timer.Stop()
	delete(p.holders, name)
	if len(p.holders) > 0 {
		return
	}
	p.earlier += time.Since(p.since)
	slices.Reverse(p.stopped)
	s.signal(p.stopped, unix.SIGCONT)
	p.stopped = nil
}

// total returns how long all pauses have lasted so far.
func (p *pause) total() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.holders) == 0 {
		return p.earlier
	}
	return p.earlier + time.Since(p.since)
}

// AfterRunning is [time.AfterFunc] for a process's time limit: it does not count the time in pauses.
func (s *Spawner) AfterRunning(limit time.Duration, do func()) (stop func()) {
	const shortestWait = 10 * time.Millisecond
	stopped := make(chan struct{})
	began, pausedBefore := time.Now(), s.pause.total()
	go func() {
		for left := limit; left > 0; left = limit - time.Since(began) + s.pause.total() - pausedBefore {
			select {
			case <-time.After(max(left, shortestWait)):
			case <-stopped:
				return
			}
		}
		do()
	}()
	return sync.OnceFunc(func() { close(stopped) })
}
