package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/sandbind/sandbind/internal/wait"
)

// The host's code can panic, hang, or return this library's own errors. So it is called only through this file,
// and its errors are passed on and never examined.

// callHook runs one of the host's hooks within the operation timeout, on a goroutine that Close waits for. After an
// error the hook may still be running, so the caller must not read what it writes.
func (m *Manager) callHook(ctx context.Context, name string, hook func(context.Context) error) error {
	ctx, cancel := m.withOperationTimeout(ctx)
	defer cancel()
	if err := m.tasks.Enter(); err != nil {
		return err
	}
	err := m.callHost(ctx, name, func() error {
		defer m.tasks.Leave()
		return hook(ctx)
	})
	if err != nil {
		return fmt.Errorf("the %s hook: %w", name, err)
	}
	return nil
}

// callHost runs the host's code so that neither a panic nor a hang in it reaches the manager. After an error
// the code may still be running, so the caller must not read what it writes.
func (m *Manager) callHost(ctx context.Context, name string, code func() error) error {
	done := make(chan error, 1)
	go func() {
		err := errors.New("its goroutine exited")
		defer func() {
			if r := recover(); r != nil {
				m.cfg.Logger.Error("sandbind: a hook panicked", "hook", name, "stack", string(debug.Stack()))
				err = fmt.Errorf("panic: %v", r)
			}
			done <- err
		}()
		err = code()
	}()
	select {
	case err := <-done:
		return wait.WithCause(ctx, err)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// lookup wraps the host's Lookup, if it has one, in [Manager.callHost].
func (m *Manager) lookup() lookupFunc {
	if m.cfg.Lookup == nil {
		return nil
	}
	return func(ctx context.Context, name string) (Environment, error) {
		var env Environment
		err := m.callHost(ctx, "Lookup", func() (err error) {
			env, err = m.cfg.Lookup(ctx, name)
			return err
		})
		if err != nil {
			return Environment{}, err
		}
		return env, nil
	}
}
