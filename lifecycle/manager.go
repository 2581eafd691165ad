package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle/internal/caps"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/meter"
	"github.com/sandbind/sandbind/lifecycle/internal/pool"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// Manager makes every decision about sandboxes. It is safe for concurrent use. Make one with [New].
type Manager struct {
	cfg Config
	has rules.Hooks

	// The parts.
	tasks   *tasks.Group
	records *records.Store
	envs    *registry
	remote  *remote.Client
	holds   *holds.Table
	caps    *caps.Table
	meter   *meter.Meter
	pools   *pool.Pools
	events  *eventQueue

	// The workflows' own state.
	attempts       *attempts
	failedSetups   *failedSetups
	failedPrewarms *failedSetups
	saveKeepAlives *saveKeepAlives
	watches        watchTable
	prewarming     sync.Map // from each session that is being prewarmed to a channel that is closed afterwards
	rewarming      sync.Map // the sandboxes on which the Warm hook is running again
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
	m := &Manager{
		cfg:            cfg,
		has:            cfg.Hooks.present(),
		tasks:          tasks.New(),
		records:        records.New(store, newOwnerName()),
		failedSetups:   newFailedSetups(),
		failedPrewarms: newFailedSetups(),
		saveKeepAlives: newSaveKeepAlives(),
	}
	deployment, err := m.records.Join(ctx, cfg.Namespace, m.has)
	if err != nil {
		return nil, fmt.Errorf("lifecycle: %w", err)
	}
	if err := m.records.NoteCreationNeeds(ctx, cfg.creationNeeds()); err != nil {
		// A store that is full must still open, so that sandboxes can be deleted.
		cfg.Logger.Warn("sandbind: could not record what new sandboxes need, by which the CLI knows not to make one",
			"error", redact.Text(err.Error()))
	}
	m.connectParts(deployment)
	return m, nil
}

// newOwnerName returns the name of a manager on its holds and claims.
func newOwnerName() string {
	host, _ := os.Hostname()
	return redact.Text(fmt.Sprintf("%.64s:%d:%s", host, os.Getpid(), random.Hex(4)))
}

// connectParts makes the parts that depend on others, lowest first.
func (m *Manager) connectParts(deployment settings.Deployment) {
	m.envs = newRegistry(m.cfg.Environments, m.lookup())
	m.events = newEventQueue(m.cfg.OnEvent, m.cfg.Logger, m.tasks.Finished())
	m.attempts = newAttempts(m.tasks)
	m.remote = remote.New(deployment, m.records, m.cfg.OperationTimeout)
	m.holds = holds.New(holds.Config{
		Records:     m.records,
		Tasks:       m.tasks,
		Log:         m.cfg.Logger,
		MaxLeaseAge: m.cfg.MaxLeaseAge,
		Released:    m.afterLastLease,
	})
	m.caps = caps.New(caps.Config{
		Records:         m.records,
		Tasks:           m.tasks,
		TenantLimit:     m.tenantLimit(),
		FullError:       newQuotaError,
		DisplaceTimeout: m.cfg.OperationTimeout,
	})
	m.meter = meter.New(meter.Config{
		Records: m.records,
		Remote:  m.remote,
		Tasks:   m.tasks,
		Deliver: m.deliverRun(),
	})
	m.pools = pool.New(pool.Config{
		Records: m.records,
		Remote:  m.remote,
		Tasks:   m.tasks,
		Holds:   m.holds,
		Caps:    m.caps,
		Host:    poolHost{m},
	})
	m.records.SetAfterWrite(func(before, after binding.Binding) {
		m.caps.AfterWrite(before, after)
		m.meter.AfterWrite(before, after)
	})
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
		m.tasks.Close(m.holds.Close)
		return fmt.Errorf("lifecycle: shutdown: %w", ctx.Err())
	}
	return m.Close(ctx)
}

// Close ends this manager's leases and operations, drops its holds, and waits for its goroutines until
// ctx ends. It deletes no sandbox, and leaves the store open. It may be called more than once.
func (m *Manager) Close(ctx context.Context) error {
	m.tasks.Close(m.holds.Close)
	select {
	case <-m.events.delivered:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("lifecycle: close: %w", ctx.Err())
	}
}
