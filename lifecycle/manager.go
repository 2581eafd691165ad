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
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// Manager makes every decision about sandboxes. It is safe for concurrent use. Make one with [New].
type Manager struct {
	cfg     Config
	tasks   *tasks.Group
	records *records.Store
	envs    *envs.Registry
	ops     *ops.Ops
	events  *eventQueue
}

// New checks cfg and ties the store to its namespace. It calls no provider. Close the manager before
// the store.
func New(ctx context.Context, store binding.Store, cfg Config) (*Manager, error) {
	if store == nil {
		return nil, errors.New("lifecycle: the store is nil")
	}
	cfg = cfg.extended()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("lifecycle: invalid Config: %w", err)
	}
	cfg = cfg.withDefaults()
	host, _ := os.Hostname()
	owner := redact.Text(fmt.Sprintf("%.64s:%d:%s", host, os.Getpid(), random.Hex(4)))
	m := &Manager{cfg: cfg, tasks: tasks.New(), records: records.New(store, owner)}
	hooks := m.hooks()
	deployment, err := m.records.Join(ctx, cfg.Namespace, hooks.Present())
	if err != nil {
		return nil, fmt.Errorf("lifecycle: %w", err)
	}
	if err := m.records.NoteCreationNeeds(ctx, cfg.creationNeeds()); err != nil {
		// A store that is full must still open, so that sandboxes can be deleted.
		cfg.Logger.Warn("sandbind: could not record what new sandboxes need, by which the CLI knows not to make one", "error", redact.Text(err.Error()))
	}
	m.envs = envs.New(convertAll(cfg.Environments, Environment.internal), m.lookup())
	m.events = newEventQueue(cfg.OnEvent, cfg.Logger, m.tasks.Finished())
	m.ops = ops.New(
		ops.Parts{Records: m.records, Envs: m.envs, Remote: remote.New(deployment, m.records, cfg.OperationTimeout), Tasks: m.tasks},
		ops.Config{
			Hooks: hooks, Report: m.publish, Log: cfg.Logger, QuotaError: newQuotaError, DefaultEnvironment: cfg.DefaultEnvironment,
			DrainTimeout: cfg.DrainTimeout, MaxLeaseAge: cfg.MaxLeaseAge, OperationTimeout: cfg.OperationTimeout,
		})
	return m, nil
}

// Shutdown closes the manager without cutting its work short, as for a deploy. From the call on, Acquire, Open
// and Sweep fail with [ErrClosed], and [Manager.Run] starts no more steps. Leases go on working, and
// their holds are renewed. So do the calls already under way: an Acquire among them still gets its lease.
//
// Once every lease is released, and creations, saves and deletes have finished, Shutdown does as
// [Manager.Close]. If ctx ends first it does so then, and its error wraps the context's.
// Call Close afterwards to wait for what was cut short to be put on record.
func (m *Manager) Shutdown(ctx context.Context) error {
	select {
	case <-m.tasks.Shutdown():
	case <-m.tasks.Context().Done():
	case <-ctx.Done():
		m.ops.Close()
		return fmt.Errorf("lifecycle: shutdown: %w", ctx.Err())
	}
	return m.Close(ctx)
}

// Close ends this manager's leases and operations, drops its holds, and waits for its goroutines until
// ctx ends. It deletes no sandbox, and leaves the store open. It may be called more than once.
func (m *Manager) Close(ctx context.Context) error {
	m.ops.Close()
	select {
	case <-m.events.delivered:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("lifecycle: close: %w", ctx.Err())
	}
}

// query runs one public operation: traced, ended by Close, and with its errors named.
func (m *Manager) query(ctx context.Context, name string, key binding.Key, do func(context.Context) error) (err error) {
	defer func() { err = operationError(name, key, err) }()
	if err := m.tasks.Enter(); err != nil {
		return err
	}
	defer m.tasks.Leave()
	return m.trace(ctx, name, key, func(ctx context.Context) error {
		ctx, stop := wait.EndingWith(ctx, m.tasks.Context())
		defer stop()
		return wait.WithCause(ctx, do(ctx))
	})
}

func (m *Manager) trace(ctx context.Context, name string, key binding.Key, do func(context.Context) error) (err error) {
	if m.cfg.Trace != nil {
		var end func(Origin, error)
		ctx, end = m.cfg.Trace(ctx, name, key)
		defer func() { end("", err) }()
	}
	return do(ctx)
}

// operate is query for an operation that changes something, and so one that Shutdown waits for.
func (m *Manager) operate(ctx context.Context, name string, key binding.Key, do func(context.Context) error) error {
	m.tasks.Begin()
	defer m.tasks.End()
	return m.query(ctx, name, key, do)
}

// operateOn is operate for one session, whose key it checks before any I/O.
func (m *Manager) operateOn(ctx context.Context, name string, key binding.Key, do func(context.Context) error) error {
	if err := rules.CheckSession(key); err != nil {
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

func convertAll[From, To any](all []From, convert func(From) To) (converted []To) {
	for _, item := range all {
		converted = append(converted, convert(item))
	}
	return converted
}
