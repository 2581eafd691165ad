// Package fake is a provider in memory, with scripted faults, for testing code that uses sandboxes.
// It starts no process, and keeps time only through package time, so it works under testing/synctest.
//
// A [Cloud] is the service: it holds the sandboxes of every account, and the script. [Cloud.Provider]
// is one account's view of it.
package fake

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/ratelimit"
	"github.com/sandbind/sandbind/providers"
)

// Config makes a [Cloud] behave like a real service, with delays and limits. The zero Config has none.
type Config struct {
	// Latency is how long every call takes.
	Latency time.Duration
	// RateLimit is how many calls each account may make in a second, in bursts of as many. Commands and files
	// do not count. A call over it fails with [providers.ErrCapacity] and a RetryAfter of a second.
	RateLimit int
	// ListDelay is how long a new sandbox is missing from listings.
	ListDelay time.Duration
	// ListStale is how long a deleted sandbox stays in listings.
	ListStale time.Duration
	// PageSize is how many sandboxes each [OpList] call fetches. The default is 100.
	PageSize int
	// DeleteDelay is how long an accepted delete takes to finish. [Never] leaves it stuck.
	DeleteDelay time.Duration
	// NoSuspend makes Suspend return errors.ErrUnsupported, and turns the idle timer off.
	NoSuspend bool
	// Exec stands in for every command, and returns its exit code. Stdin, Stdout and Stderr are never
	// nil, and ctx ends if the sandbox stops. By default a command prints nothing and exits 0.
	Exec func(ctx context.Context, sandbox providers.Sandbox, cmd providers.Command) int
}

// Never is a [Config.DeleteDelay] that does not end.
const Never time.Duration = 1<<63 - 1

// Cloud is a fake sandbox service. It is safe for concurrent use. Make one with [New].
type Cloud struct {
	mu       sync.Mutex
	cfg      Config
	machines map[string]*machine
	created  int
	faults   []*Fault
	calls    map[Op]int
	limiter  ratelimit.Limiter
}

// machine is one sandbox. Cloud.mu guards it.
type machine struct {
	id, account string
	spec        providers.Spec
	state       providers.State
	files       map[string]file
	createdAt   time.Time
	activeAt    time.Time
	deletingAt  time.Time
	startedAt   time.Time
	ranFor      time.Duration // before startedAt
	goneAt      time.Time
	running     context.Context // ends when it stops
	stop        context.CancelFunc
}

// New returns a service with no sandboxes.
func New(cfg Config) *Cloud {
	return &Cloud{cfg: cfg, machines: map[string]*machine{}, calls: map[Op]int{}}
}

// Configure changes the service's Config from now on.
func (c *Cloud) Configure(change func(*Config)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.cfg)
}

// Provider returns the view of the named account, which cannot see any other's sandboxes.
func (c *Cloud) Provider(account string) providers.Provider {
	return &provider{cloud: c, identity: account, account: account}
}

// Rotated returns a view of the named account that reports another identity, as a provider does that
// knows an account only by its key.
func (c *Cloud) Rotated(account, identity string) providers.Provider {
	return &provider{cloud: c, identity: identity, account: account}
}

// Sandboxes returns every sandbox that exists, in any account, oldest first.
func (c *Cloud) Sandboxes() []providers.Info {
	c.mu.Lock()
	defer c.mu.Unlock()
	var infos []providers.Info
	for _, m := range c.sorted() {
		c.settle(m)
		if m.goneAt.IsZero() {
			infos = append(infos, m.info())
		}
	}
	return infos
}

// RunningTime returns how long a sandbox has run in all, even one that is gone. It is zero if there was none.
func (c *Cloud) RunningTime(id string) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.machines[id]
	if m == nil {
		return 0
	}
	c.settle(m)
	if m.state == providers.Running {
		return m.ranFor + time.Since(m.startedAt)
	}
	return m.ranFor
}

// SetState puts a sandbox in a state behind its owner's back. [providers.Lost] loses its container
// and files, and leaves its record. It does nothing if there is no such sandbox.
func (c *Cloud) SetState(id string, state providers.State) {
	c.tamper(id, func(m *machine) {
		m.setState(state)
		if state == providers.Lost {
			m.files = emptyWorkspace()
		}
	})
}

// Remove deletes a sandbox behind its owner's back. It does nothing if there is no such sandbox.
func (c *Cloud) Remove(id string) {
	c.tamper(id, func(m *machine) { m.vanish(time.Now()) })
}

// SetLabel changes a sandbox's label behind its owner's back. It does nothing if there is no such sandbox.
func (c *Cloud) SetLabel(id, name, value string) {
	c.tamper(id, func(m *machine) { m.spec.Labels[name] = value })
}

// NetworkOpen reports whether a sandbox exists and has a direct network. It has one if it was made with
// [providers.Network.Open], until it is closed.
func (c *Cloud) NetworkOpen(id string) bool {
	open := false
	c.tamper(id, func(m *machine) { open = m.spec.Network.Open })
	return open
}

func (c *Cloud) tamper(id string, change func(*machine)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[id]; m != nil {
		c.settle(m)
		if m.goneAt.IsZero() {
			change(m)
		}
	}
}

func (c *Cloud) sorted() []*machine {
	return slices.SortedFunc(maps.Values(c.machines), func(a, b *machine) int { return strings.Compare(a.id, b.id) })
}

// settle applies the timers that have run out. The cloud runs no real timers, so each read calls this first.
func (c *Cloud) settle(m *machine) {
	switch {
	case !m.goneAt.IsZero():
	case !m.deletingAt.IsZero():
		if time.Since(m.deletingAt) >= c.cfg.DeleteDelay {
			m.vanish(m.deletingAt.Add(c.cfg.DeleteDelay))
		}
	case !c.cfg.NoSuspend && m.isIdle():
		m.setStateAt(providers.Suspended, m.activeAt.Add(m.spec.IdleTimeout))
	}
}

// isIdle reports whether the sandbox is running, and its idle timer has run out.
func (m *machine) isIdle() bool {
	return m.state == providers.Running && m.spec.IdleTimeout > 0 && time.Since(m.activeAt) >= m.spec.IdleTimeout
}

func (m *machine) setState(state providers.State) { m.setStateAt(state, time.Now()) }

func (m *machine) setStateAt(state providers.State, at time.Time) {
	if m.state == providers.Running && state != m.state {
		m.ranFor += at.Sub(m.startedAt)
	}
	switch {
	case state == providers.Running && m.state != state:
		m.running, m.stop = context.WithCancel(context.Background())
		m.activeAt = at
		m.startedAt = at
	case state != providers.Running:
		m.stop()
	}
	m.state = state
}

func (m *machine) vanish(at time.Time) {
	m.setState(providers.Changing)
	m.goneAt = at
	m.files = nil
}

func (m *machine) info() providers.Info {
	return providers.Info{
		ID:          m.id,
		State:       m.state,
		Labels:      maps.Clone(m.spec.Labels),
		Annotations: maps.Clone(m.spec.Annotations),
	}
}
