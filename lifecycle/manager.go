// Package lifecycle gives each session one sandbox, and keeps track of it.
//
// A [Manager] joins a [binding.Store] to one or more providers. [Manager.Acquire] returns a [Lease] on
// the session's sandbox, and creates, wakes or replaces it if need be. [Manager.Run] suspends idle
// sandboxes and deletes expired ones. [Manager.Destroy] gives one up. Any number of managers, in any
// number of processes, may share a store, so long as their clocks are within 5 seconds of each other.
//
// Two rules keep that safe. Write first, then act: a sandbox is created only for a token on record, and
// deleted only once it is recorded as deleting. And after any error, read again and decide again.
package lifecycle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/settings"
)

// Manager makes every decision about sandboxes. It is safe for concurrent use. Make one with [New].
type Manager struct {
	store      binding.Store
	cfg        Config
	log        *slog.Logger
	deployment settings.Deployment
	owner      string        // names this manager in holds and claims
	skew       time.Duration // added to the clock, by tests
	fixed      map[string]*environment
	events     chan Event

	open     context.Context // ends when Close is called
	shut     context.CancelCauseFunc
	work     sync.WaitGroup
	finished chan struct{} // closed once work has ended after Close
	silent   chan struct{} // closed once the last event was delivered too

	mu       sync.Mutex
	closed   bool
	holds    map[sandboxRef]*hold
	flights  map[request]*flight
	handles  cache[sandboxRef, *handle]
	lookedUp cache[string, *environment]
}

// sandboxRef names one entry of one record.
type sandboxRef struct {
	key   binding.Key
	token binding.Token
}

// discardSetting is present once any manager of the store has had a Discard hook. It tells those without
// one to leave word of a destroy, even of a session that has no record left.
const discardSetting = "discard-hook"

// New checks cfg and ties the store to its namespace. It calls no provider. Close the manager before
// the store.
func New(ctx context.Context, store binding.Store, cfg Config) (*Manager, error) {
	if store == nil {
		return nil, errors.New("lifecycle: the store is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("lifecycle: invalid Config: %w", err)
	}
	cfg = cfg.withDefaults()
	host, _ := os.Hostname()
	m := &Manager{
		store: store, cfg: cfg, log: cfg.Logger,
		owner:    recordable(fmt.Sprintf("%.64s:%d:%s", host, os.Getpid(), random.Hex(4)), nil),
		fixed:    map[string]*environment{},
		finished: make(chan struct{}), silent: make(chan struct{}),
		holds: map[sandboxRef]*hold{}, flights: map[request]*flight{},
		handles:  cache[sandboxRef, *handle]{limit: maxHandles},
		lookedUp: cache[string, *environment]{limit: maxEnvironments},
	}
	for _, env := range cfg.Environments {
		m.fixed[env.Name] = newEnvironment(env)
	}
	if err := m.join(ctx); err != nil {
		return nil, fmt.Errorf("lifecycle: %w", err)
	}
	m.open, m.shut = context.WithCancelCause(context.Background())
	if cfg.OnEvent == nil {
		close(m.silent)
		return m, nil
	}
	m.events = make(chan Event, eventBacklog)
	go func() {
		defer close(m.silent)
		m.deliverEvents(m.finished)
	}()
	return m, nil
}

// join makes the manager one of the store's deployment, which the first to come founds.
func (m *Manager) join(ctx context.Context) error {
	if copying, err := m.store.Setting(ctx, settings.CopyName); err != nil || copying != "" {
		return cmp.Or(err, errors.New("a copy into this store has not finished: run it again"))
	}
	proposal, err := json.Marshal(settings.Deployment{Namespace: m.cfg.Namespace, StoreID: random.Hex(16)})
	if err != nil {
		return err
	}
	value, err := settings.SetIfAbsent(ctx, m.store, settings.DeploymentName, string(proposal))
	if err != nil {
		return err
	}
	if m.deployment, err = settings.ParseDeployment(value); err != nil {
		return err
	}
	if m.deployment.Namespace != m.cfg.Namespace {
		return fmt.Errorf("%w: %q, not %q", ErrNamespace, m.deployment.Namespace, m.cfg.Namespace)
	}
	if m.cfg.Hooks.Discard != nil {
		return settings.Set(ctx, m.store, discardSetting, "yes")
	}
	return nil
}

// Close ends this manager's leases and operations, drops its holds, and waits for its goroutines until
// ctx ends. It deletes no sandbox, and leaves the store open. It may be called more than once.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	if !m.closed {
		m.shut(ErrClosed)
		for _, h := range m.holds {
			h.revokeLocked(ErrClosed)
		}
		m.closed = true
		go func() {
			m.work.Wait()
			close(m.finished)
		}()
	}
	m.mu.Unlock()
	for _, done := range []chan struct{}{m.finished, m.silent} {
		select {
		case <-done:
		case <-ctx.Done():
			return fmt.Errorf("lifecycle: close: %w", ctx.Err())
		}
	}
	return nil
}

// spawn runs work on a goroutine that Close waits for. It reports false if the manager is closed.
func (m *Manager) spawn(work func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spawnLocked(work)
}

func (m *Manager) spawnLocked(work func()) bool {
	if !m.closed {
		m.work.Go(work)
	}
	return !m.closed
}

// untilClosed returns a context that also ends when the manager closes.
func (m *Manager) untilClosed(ctx context.Context) (context.Context, func()) {
	return endingWith(ctx, m.open)
}

// endingWith returns a child of ctx that also ends, with the same cause, when other does.
func endingWith(ctx, other context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// operate runs one public operation: traced, ended by Close, and with its errors named.
func (m *Manager) operate(ctx context.Context, name string, key binding.Key, do func(context.Context) error) (err error) {
	defer func() { err = operationError(name, key, err) }()
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return ErrClosed
	}
	m.work.Add(1)
	m.mu.Unlock()
	defer m.work.Done()
	if m.cfg.Trace != nil {
		var end func(Origin, error)
		ctx, end = m.cfg.Trace(ctx, name, key)
		defer func() { end("", err) }()
	}
	ctx, stop := m.untilClosed(ctx)
	defer stop()
	return withCause(ctx, do(ctx))
}

// operateOn is operate for one session, whose key it checks before any I/O.
func (m *Manager) operateOn(ctx context.Context, name string, key binding.Key, do func(context.Context) error) error {
	if err := key.Validate(); err != nil {
		return operationError(name, binding.Key{}, err)
	}
	return m.operate(ctx, name, key, do)
}

func operationError(name string, key binding.Key, err error) error {
	switch {
	case err == nil:
		return nil
	case key == binding.Key{}:
		return fmt.Errorf("%s: %w", name, err)
	}
	return fmt.Errorf("%s %v: %w", name, key, err)
}

// withCause adds to an error the reason why ctx ended, if it has and the error does not tell it.
func withCause(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// now is the time as records hold it.
func (m *Manager) now() time.Time {
	return time.Now().Add(m.skew).UTC().Truncate(time.Millisecond)
}

var errOperationTimeout = fmt.Errorf("OperationTimeout passed: %w", context.DeadlineExceeded)

func (m *Manager) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, m.cfg.OperationTimeout, errOperationTimeout)
}

// afterwards returns a context for the bookkeeping that follows work, even work that was cancelled.
func afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
