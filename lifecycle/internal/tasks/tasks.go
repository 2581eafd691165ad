// Package tasks tracks what a manager is doing, so that it can shut down and close.
package tasks

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
)

// ErrClosed means that the manager is closed, or is shutting down.
var ErrClosed = errors.New("the manager is closed")

// shuttingDown is a flag in Group.work.
const shuttingDown = 1 << 40

// Group counts two things. Work, such as a lease or a save, is what a shutdown lets finish. Goroutines
// are what a close cancels and waits for.
type Group struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	work     atomic.Int64    // the count, and the flag shuttingDown
	admitted context.Context // ends when no new work is admitted
	refuse   context.CancelCauseFunc
	idle     chan struct{}
	setIdle  func()

	mu         sync.Mutex
	closed     bool
	goroutines sync.WaitGroup
	finished   chan struct{}
}

// New returns a group with nothing to do.
func New() *Group {
	g := &Group{idle: make(chan struct{}), finished: make(chan struct{})}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	g.admitted, g.refuse = context.WithCancelCause(g.ctx)
	g.setIdle = sync.OnceFunc(func() { close(g.idle) })
	return g
}

// Context returns a context that ends, with [ErrClosed], when the group closes.
func (g *Group) Context() context.Context { return g.ctx }

// Admitting returns a context that ends, with [ErrClosed], when the group begins to shut down or closes.
func (g *Group) Admitting() context.Context { return g.admitted }

// Detach returns a context with ctx's values that outlasts it, and ends after timeout or when the group closes.
func (g *Group) Detach(ctx context.Context, timeout time.Duration) (_ context.Context, stop func()) {
	ctx, unlink := wait.EndingWith(context.WithoutCancel(ctx), g.ctx)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, func() {
		cancel()
		unlink()
	}
}

// Admit is [Group.Begin] for new work. It counts nothing, and fails, once a shutdown has begun.
func (g *Group) Admit() error {
	if g.admitted.Err() != nil {
		return ErrClosed
	}
	if g.work.Add(1) >= shuttingDown {
		g.End()
		return ErrClosed
	}
	return nil
}

// Begin counts one piece of work until [Group.End].
func (g *Group) Begin() { g.work.Add(1) }

// End ends one piece of work.
func (g *Group) End() {
	if g.work.Add(-1) == shuttingDown {
		g.setIdle()
	}
}

// Enter counts the calling goroutine until [Group.Leave]. It counts nothing, and fails, once the group is closed.
func (g *Group) Enter() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return ErrClosed
	}
	g.goroutines.Add(1)
	return nil
}

// Leave undoes [Group.Enter].
func (g *Group) Leave() { g.goroutines.Done() }

// Go runs do on a goroutine that a close waits for. It runs nothing, and fails, once the group is closed.
func (g *Group) Go(do func()) error {
	if err := g.Enter(); err != nil {
		return err
	}
	go func() {
		defer g.Leave()
		do()
	}()
	return nil
}

// GoWork is [Group.Go] for work, which a shutdown waits for too.
func (g *Group) GoWork(do func()) error {
	g.Begin()
	err := g.Go(func() {
		defer g.End()
		do()
	})
	if err != nil {
		g.End()
	}
	return err
}

// Shutdown admits no more work, and returns a channel that is closed once none is left.
func (g *Group) Shutdown() <-chan struct{} {
	g.Begin()
	defer g.End()
	g.work.Or(shuttingDown)
	g.refuse(ErrClosed)
	return g.idle
}

// Close ends both contexts, and calls last, which may still start goroutines. It may be called again.
func (g *Group) Close(last func()) {
	g.cancel(ErrClosed)
	last()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.closed = true
		go func() {
			g.goroutines.Wait()
			close(g.finished)
		}()
	}
}

// Finished returns a channel that is closed once the group is closed and its goroutines have ended.
func (g *Group) Finished() <-chan struct{} { return g.finished }
