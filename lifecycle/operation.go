package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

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

// withOperationTimeout bounds one creation, save or hook.
func (m *Manager) withOperationTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, m.cfg.OperationTimeout, remote.ErrOperationTimeout)
}

// maxPollInterval is the longest that a caller who waits for another operation lets pass between two reads.
const maxPollInterval = 250 * time.Millisecond

// pollPause waits before the next read of a record that another operation has, for longer as tries grows.
func pollPause(ctx context.Context, tries int) error {
	return wait.Sleep(ctx, wait.BackOff(time.Millisecond, maxPollInterval, tries))
}
