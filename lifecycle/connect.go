package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// handle is a connection to a sandbox whose ID and labels were checked.
type handle struct {
	sandbox     providers.Sandbox
	env         *environment
	epoch       int
	idleTimeout time.Duration
	openedAt    time.Time
	// keptAlive is how long after openedAt the provider's timer was last restarted.
	keptAlive atomic.Int64
	stale     atomic.Bool
}

// serves reports whether h, which may be nil, is for the entry as it now stands.
func (h *handle) serves(e *binding.Entry, env *environment) bool {
	return h != nil && h.env == env && h.matches(e)
}

func (h *handle) matches(e *binding.Entry) bool {
	return h.epoch == e.Epoch && h.sandbox.ID() == e.ID && e.State != binding.Suspended && !h.stale.Load()
}

// fresh reports whether the provider's own timer cannot have stopped the sandbox since h was opened.
func (h *handle) fresh() bool { return time.Since(h.openedAt) < h.idleTimeout/2 }

// notice outdates the handle if err says that its sandbox is not running.
func (h *handle) notice(err error) {
	if errors.Is(err, providers.ErrNotRunning) || errors.Is(err, providers.ErrNotFound) || errors.Is(err, providers.ErrUnauthorized) {
		h.stale.Store(true)
	}
}

func (m *Manager) cachedHandle(ref sandboxRef) *handle {
	m.mu.Lock()
	defer m.mu.Unlock()
	if h := m.holds[ref]; h != nil && h.handle != nil {
		return h.handle
	}
	cached, _ := m.handles.get(ref)
	return cached
}

func openHandle(ctx context.Context, env *environment, e *binding.Entry) (*handle, error) {
	sandbox, err := env.Provider.Connect(ctx, e.ID)
	if err != nil {
		return nil, err
	}
	if sandbox == nil || sandbox.ID() != e.ID {
		return nil, fmt.Errorf("%w: the handle's ID is not %q", providers.ErrMismatch, e.ID)
	}
	return &handle{sandbox: sandbox, env: env, epoch: e.Epoch, idleTimeout: e.IdleTimeout, openedAt: time.Now()}, nil
}

// connect checks an existing sandbox, wakes it if need be, and opens a handle on it. The caller has a
// hold or a claim on it. A confirmed loss is a *lostError.
func (m *Manager) connect(ctx context.Context, env *environment, b binding.Binding, e binding.Entry) (arrival, error) {
	ref := sandboxRef{b.Key, e.Token}
	info, err := m.examine(ctx, env, &e)
	if err != nil {
		return arrival{}, err
	}
	waking := info.State != providers.Running && info.State != providers.Broken
	if waking {
		if err := m.announceWake(ctx, ref); err != nil {
			return arrival{}, err
		}
	}
	connecting, cancel := context.WithTimeout(ctx, wakeWindow/2)
	defer cancel()
	opened, err := openHandle(connecting, env, &e)
	if errors.Is(err, providers.ErrNotFound) {
		if _, err := m.examine(ctx, env, &e); err != nil {
			return arrival{}, err
		}
		return arrival{}, fmt.Errorf("%w: the sandbox was not found on connecting, and then was", providers.ErrUnavailable)
	}
	if err != nil {
		return arrival{}, err
	}
	got := arrival{record: b, handle: opened, origin: Reused}
	if !waking && e.State != binding.Suspended && e.Reason != binding.ReasonLost {
		return got, nil
	}
	var found bool
	got.origin = Woken
	got.record, err = m.updateEntry(ctx, ref, func(e *binding.Entry, now time.Time) error {
		found = e.State == binding.Retained && e.Reason == binding.ReasonLost
		switch {
		case found:
			retain(e, binding.ReasonFound, e.DeleteAfter, now)
		case e.State == binding.Suspended:
			e.State, e.Reason, e.ChangedAt = binding.Ready, binding.ReasonWoken, now
		}
		e.WakeUntil, e.Parked = time.Time{}, false
		return nil
	})
	if err != nil {
		return arrival{}, err
	}
	if e.Reason = binding.ReasonWoken; found {
		e.Reason = binding.ReasonFound
		m.emit(EventFound, ref.key, &e)
	} else {
		m.emit(EventWoken, ref.key, &e)
	}
	return got, nil
}

// announceWake records that a wake may be in flight, because one can outlive a delete that overtakes it.
func (m *Manager) announceWake(ctx context.Context, ref sandboxRef) error {
	_, err := m.update(ctx, ref.key, func(b *binding.Binding, now time.Time) error {
		e := b.Entry(ref.token)
		if e == nil || e.State == binding.Deleting {
			return errAgain
		}
		e.WakeUntil = now.Add(wakeWindow)
		return nil
	})
	return err
}

// keepAwake restarts the provider's idle timer until stop is called, for work that has no hold.
func keepAwake(ctx context.Context, opened *handle) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for sleep(ctx, max(opened.idleTimeout/4, renewEvery)) == nil {
			_ = opened.sandbox.KeepAlive(ctx) // if it matters, the work fails
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
