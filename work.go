package sandbind

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
)

// workGroup counts a client's calls, so that Close can wait for them, and stop them.
type workGroup struct {
	// stopping ends when the work is to stop, and abandoned when it is not even to be saved.
	stopping, abandoned context.Context
	stop, giveUp        context.CancelCauseFunc
	// idle is closed once the group is, and has no work.
	idle chan struct{}

	mu       sync.Mutex
	active   int
	isClosed bool
}

func newWorkGroup() *workGroup {
	g := &workGroup{idle: make(chan struct{})}
	g.abandoned, g.giveUp = context.WithCancelCause(context.Background())
	g.stopping, g.stop = context.WithCancelCause(g.abandoned)
	return g
}

// enter admits a call. While the group closes, that is only one from within a turn.
func (g *workGroup) enter(ctx context.Context) (_ context.Context, leave func(), _ error) {
	isNested := turnOf(ctx) != nil
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isClosed && (!isNested || g.active == 0) {
		return nil, nil, lifecycle.ErrClosed
	}
	g.active++
	ctx, release := wait.EndingWith(ctx, g.stopping)
	return ctx, func() {
		release()
		g.leave()
	}, nil
}

func (g *workGroup) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.active--
	if g.isClosed && g.active == 0 {
		close(g.idle)
	}
}

// saveTimeout bounds what must be saved even after a Stop.
const saveTimeout = 15 * time.Minute

// lasting returns a context with ctx's values, for work that goes on when ctx ends.
func (g *workGroup) lasting(ctx context.Context) (context.Context, func()) {
	ctx, cancel := wait.CleanupContext(ctx, saveTimeout)
	ctx, release := wait.EndingWith(ctx, g.abandoned)
	return ctx, func() {
		release()
		cancel()
	}
}

// close waits for the work. It fails if it had to stop any.
func (g *workGroup) close(ctx context.Context) error {
	g.mu.Lock()
	g.isClosed = true
	isIdle := g.active == 0
	g.mu.Unlock()
	if isIdle {
		return nil
	}
	select {
	case <-g.idle:
		return nil
	case <-ctx.Done():
	}
	g.stop(lifecycle.ErrClosed)
	select {
	case <-g.idle:
		return fmt.Errorf("closing stopped the turns that were running: %w", ctx.Err())
	case <-time.After(closeGrace):
		return fmt.Errorf("closing gave up on turns that did not stop, and may be unsaved: %w", ctx.Err())
	}
}

func (g *workGroup) abandon() { g.giveUp(lifecycle.ErrClosed) }
