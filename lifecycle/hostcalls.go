package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// hooks wraps each of the host's hooks in [Manager.callHook].
func (m *Manager) hooks() (wrapped ops.Hooks) {
	h := m.cfg.Hooks
	if h.Configure != nil {
		wrapped.Configure = func(ctx context.Context, key binding.Key, environment string, spec providers.Spec) (providers.Spec, error) {
			c := &Configuration{Key: key, Environment: environment, Spec: spec}
			err := m.callHook(ctx, "Configure", func(ctx context.Context) error {
				if err := h.Configure(ctx, c); err != nil {
					return err
				}
				return envs.CheckSpec(c.Spec)
			})
			if err != nil {
				return providers.Spec{}, err
			}
			return c.Spec, nil
		}
	}
	if h.Warm != nil {
		wrapped.Warm = m.setUpStep("Warm", func(ctx context.Context, p *Preparation) error {
			return h.Warm(ctx, Warming{Environment: p.Environment, Sandbox: p.Sandbox, Again: p.Origin == Woken})
		})
	}
	wrapped.Prepare, wrapped.AfterFill = m.setUpStep("Prepare", h.Prepare), m.setUpStep("AfterFill", h.AfterFill)
	if h.Save != nil {
		wrapped.Save = func(ctx context.Context, s ops.Saving) error {
			return m.callHook(ctx, "Save", func(ctx context.Context) error { return h.Save(ctx, Saving(s)) })
		}
	}
	if h.BeforeReplace != nil {
		wrapped.BeforeReplace = func(ctx context.Context, key binding.Key, loss binding.Loss) error {
			return m.callHook(ctx, "BeforeReplace", func(ctx context.Context) error {
				return h.BeforeReplace(ctx, key, loss)
			})
		}
	}
	if h.Discard != nil {
		wrapped.Discard = func(ctx context.Context, d ops.Discarding) error {
			return m.callHook(ctx, "Discard", func(ctx context.Context) error { return h.Discard(ctx, Discarding(d)) })
		}
	}
	if h.Erase != nil {
		wrapped.Erase = func(ctx context.Context, e ops.Erasing) (time.Duration, error) {
			var again time.Duration
			err := m.callHook(ctx, "Erase", func(ctx context.Context) (err error) {
				again, err = h.Erase(ctx, Erasing(e))
				return err
			})
			if err != nil {
				return 0, err
			}
			return again, nil
		}
	}
	if h.Purge != nil {
		wrapped.Purge = func(ctx context.Context, tenant string) error {
			return m.callHook(ctx, "Purge", func(ctx context.Context) error { return h.Purge(ctx, tenant) })
		}
	}
	if h.Usage != nil {
		wrapped.Usage = func(ctx context.Context, key binding.Key, r rules.Report) error {
			return m.callHook(ctx, "Usage", func(ctx context.Context) error {
				return h.Usage(ctx, Run{
					ID: r.ID, Key: key, Token: r.Token, Environment: r.Environment, Start: r.Start, End: r.End,
					Open: r.Open, Estimated: r.Estimated, Purpose: cmp.Or(RunPurpose(r.Purpose), RunForUser),
				})
			})
		}
	}
	wrapped.MaxRunning = m.maxRunning()
	return wrapped
}

// setUpStep wraps a hook that works on a new sandbox. It is nil if the hook is.
func (m *Manager) setUpStep(name string, hook func(context.Context, *Preparation) error) ops.Step {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, made ops.Preparation) (ops.Restoration, error) {
		p := &Preparation{
			Key: made.Key, Token: made.Token, Environment: made.Environment, Origin: Origin(made.Origin), Replaces: made.Replaces,
			Sandbox: made.Sandbox, RestoredAt: made.Restoration.At, Restoration: publicRestoration(made.Restoration),
		}
		if made.Predecessor != nil {
			p.Predecessor = new(*made.Predecessor)
		}
		if err := m.callHook(ctx, name, func(ctx context.Context) error { return hook(ctx, p) }); err != nil {
			return ops.Restoration{}, err
		}
		told := cmp.Or(p.Restoration, &Restoration{})
		r := ops.Restoration{At: p.RestoredAt, From: told.From, OmittedCount: told.OmittedCount, Damaged: told.Damaged}
		for _, omission := range told.Omitted {
			r.Omitted = append(r.Omitted, ops.Omission{Path: omission.Path, Reason: string(omission.Reason)})
		}
		return r, nil
	}
}

// publicRestoration is nil if r says nothing but a time.
func publicRestoration(r ops.Restoration) *Restoration {
	if r.From == "" && r.OmittedCount+len(r.Omitted)+len(r.Damaged) == 0 {
		return nil
	}
	public := &Restoration{From: r.From, OmittedCount: r.OmittedCount, Damaged: slices.Clone(r.Damaged)}
	for _, omission := range r.Omitted {
		public.Omitted = append(public.Omitted, Omission{omission.Path, OmissionReason(omission.Reason)})
	}
	return public
}

// callHook is callHost within the operation timeout, on a goroutine that Close waits for.
func (m *Manager) callHook(ctx context.Context, name string, hook func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, m.cfg.OperationTimeout, remote.ErrOperationTimeout)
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

// lookup wraps the host's Lookup, if it has one, in [Manager.callHost].
func (m *Manager) lookup() envs.Lookup {
	if m.cfg.Lookup == nil {
		return nil
	}
	return func(ctx context.Context, name string) (envs.Config, error) {
		var env Environment
		err := m.callHost(ctx, "Lookup", func() (err error) {
			env, err = m.cfg.Lookup(ctx, name)
			return err
		})
		if err != nil {
			return envs.Config{}, err
		}
		return env.internal(), nil
	}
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
