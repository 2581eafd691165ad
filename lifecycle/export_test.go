package lifecycle

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
)

// SetSkew sets the manager's clock apart from the others'. Call it before the manager is used.
func (m *Manager) SetSkew(d time.Duration) { m.records.SetSkew(d) }

// CachedHandles returns how many handles are cached, and LimitHandles bounds that.
func (m *Manager) CachedHandles() int { return m.holds.CachedHandles() }

func (m *Manager) LimitHandles(n int) { m.holds.LimitHandles(n) }

// KeepPools is the part of Run that keeps the pool of the environment "main".
func (m *Manager) KeepPools(ctx context.Context) {
	ctx, stop := wait.EndingWith(ctx, m.tasks.Admitting())
	defer stop()
	m.pools.Keep(ctx, []string{"main"}, m.cfg.DefaultEnvironment, m.cfg.SweepInterval)
}
