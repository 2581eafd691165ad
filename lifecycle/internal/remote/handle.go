package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Handle is a connection to a sandbox. Only the methods that take a context call the provider.
type Handle struct {
	Sandbox providers.Sandbox
	Env     *envs.Env
	Workdir string

	pace        *pace
	id          string
	epoch       int
	idleTimeout time.Duration
	openedAt    time.Time
	// keptAlive is how long after openedAt the provider's timer was last restarted.
	keptAlive atomic.Int64
	stale     atomic.Bool
}

// Connect opens a handle on a sandbox, and wakes it if need be. The caller must observe the sandbox too.
func (c *Client) Connect(ctx context.Context, env *envs.Env, e *binding.Entry) (*Handle, error) {
	return c.connect(ctx, env, e, connectTimeout)
}

// ConnectNew opens a handle on a sandbox that was just created, whose image may take long to arrive. Meanwhile
// it reads the sandbox back, since a reply to Create may only echo what was asked for.
func (c *Client) ConnectNew(ctx context.Context, env *envs.Env, e *binding.Entry) (*Handle, error) {
	var handle *Handle
	var connectErr error
	var connecting sync.WaitGroup
	connecting.Go(func() { handle, connectErr = c.connect(ctx, env, e, c.createTimeout) })
	info, err := c.inspect(ctx, env, e.ID)
	connecting.Wait()
	if err != nil {
		return nil, err
	}
	if err := verify(info, e); err != nil {
		return nil, err
	}
	return handle, connectErr
}

// PooledConnection is the result of [Client.ConnectPooled].
type PooledConnection struct {
	Handle     *Handle
	WasRunning bool
	// Dead comes with an error that is this sandbox's own, and not the provider's.
	Dead bool
}

// ConnectPooled opens a handle on a pooled sandbox, and meanwhile reads it once.
func (c *Client) ConnectPooled(ctx context.Context, env *envs.Env, e *binding.Entry) (PooledConnection, error) {
	var handle *Handle
	var connectErr error
	var connecting sync.WaitGroup
	connecting.Go(func() { handle, connectErr = c.Connect(ctx, env, e) })
	seen, err := c.ObserveOnce(ctx, env, e)
	connecting.Wait()
	if err == nil && (seen.Missing() || seen.Broken()) {
		return PooledConnection{Dead: true}, fmt.Errorf("%w: it is %s", providers.ErrNotRunning, seen.state)
	}
	if err := cmp.Or(err, connectErr); err != nil {
		dead := errors.Is(err, providers.ErrNotFound) || errors.Is(err, providers.ErrMismatch)
		return PooledConnection{Dead: dead}, err
	}
	return PooledConnection{Handle: handle, WasRunning: seen.Running()}, nil
}

func (c *Client) connect(ctx context.Context, env *envs.Env, e *binding.Entry, timeout time.Duration) (*Handle, error) {
	sandbox, err := call(ctx, c.paceOf(env), timeout, func(ctx context.Context) (providers.Sandbox, error) {
		return env.Provider.Connect(ctx, e.ID)
	})
	if err != nil {
		return nil, err
	}
	if sandbox == nil || sandbox.ID() != e.ID {
		return nil, fmt.Errorf("%w: the handle's ID is not %q", providers.ErrMismatch, e.ID)
	}
	return &Handle{
		Sandbox:     sandbox,
		Env:         env,
		Workdir:     sandbox.Workdir(),
		pace:        c.paceOf(env),
		id:          e.ID,
		epoch:       e.Power.Epoch,
		idleTimeout: e.Power.IdleTimeout,
		openedAt:    time.Now(),
	}, nil
}

// Matches reports whether h, which may be nil, is for the entry as it now stands.
func (h *Handle) Matches(e *binding.Entry) bool {
	if h == nil || h.Stale() {
		return false
	}
	return h.id == e.ID && h.epoch == e.Power.Epoch && e.State != binding.Suspended
}

// Reusable reports whether h, which may be nil, can serve a new lease without asking the provider: it
// matches, and the provider's own timer cannot have stopped the sandbox.
func (h *Handle) Reusable(e *binding.Entry, env *envs.Env) bool {
	return h.Matches(e) && h.Env == env && h.sinceKeptAlive() < h.idleTimeout/2
}

// Stale reports whether a call has shown that the handle no longer works.
func (h *Handle) Stale() bool { return h.stale.Load() }

// NoteError makes the handle stale if the error of a call on it says so.
func (h *Handle) NoteError(err error) {
	isGone := errors.Is(err, providers.ErrNotRunning) || errors.Is(err, providers.ErrNotFound)
	if isGone || errors.Is(err, providers.ErrUnauthorized) {
		h.stale.Store(true)
	}
}

// KeepAliveDue reports whether a quarter of the provider's idle timer has run.
func (h *Handle) KeepAliveDue() bool { return h.sinceKeptAlive() >= h.idleTimeout/4 }

// KeptAliveAt returns when the provider's timer was last restarted, by a clock that now shows the given time.
func (h *Handle) KeptAliveAt(now time.Time) time.Time {
	return now.Add(-h.sinceKeptAlive()).Truncate(time.Millisecond)
}

func (h *Handle) sinceKeptAlive() time.Duration {
	return time.Since(h.openedAt) - time.Duration(h.keptAlive.Load())
}

// KeepAlive restarts the provider's idle timer. After a failure it is still due.
func (h *Handle) KeepAlive(ctx context.Context) error {
	age := time.Since(h.openedAt)
	err := send(ctx, h.pace, rules.RenewEvery, h.Sandbox.KeepAlive)
	h.NoteError(err)
	if err == nil {
		h.keptAlive.Store(int64(age))
	}
	return err
}

// CloseNetwork takes away the sandbox's direct network. It reports false if the provider has no way to.
func (h *Handle) CloseNetwork(ctx context.Context) (closed bool, err error) {
	var closer providers.NetworkCloser
	if !h.Sandbox.As(&closer) {
		return false, nil
	}
	err = send(ctx, h.pace, connectTimeout, closer.CloseNetwork)
	h.NoteError(err)
	return err == nil, err
}

// KeepRunning keeps the provider's idle timer from running out until stop is called, for work that has no hold.
func (h *Handle) KeepRunning(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for wait.Sleep(ctx, rules.RenewEvery) == nil {
			if h.KeepAliveDue() {
				_ = h.KeepAlive(ctx) // Best effort: if the sandbox stops, the work fails.
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
