package lifecycle

import "time"

// SetSkew sets the manager's clock apart from the others'. Call it before the manager is used.
func (m *Manager) SetSkew(d time.Duration) { m.skew = d }

// CachedHandles returns how many handles are cached, and LimitHandles bounds that.
func (m *Manager) CachedHandles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.handles.young) + len(m.handles.old)
}

func (m *Manager) LimitHandles(n int) { m.handles.limit = n }
