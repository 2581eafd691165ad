// Package holds keeps a manager's holds on sandboxes, with their leases, handles and timers.
package holds

import (
	"log/slog"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/cache"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// maxHandles bounds the handles that are kept for sandboxes with no hold.
const maxHandles = 1 << 17

// Config is what a [Table] needs.
type Config struct {
	Records     *records.Store
	Tasks       *tasks.Group
	Log         *slog.Logger
	MaxLeaseAge time.Duration
	// Released is called, as work, once the hold on a sandbox that stops or ends with its last lease is off b.
	Released func(b binding.Binding, token binding.Token)
}

// Table has one [Hold] for each sandbox that the manager is using. Under its lock it calls no store, no
// provider and nothing of the host's.
type Table struct {
	cfg Config

	mu      sync.Mutex
	closed  bool
	holds   map[rules.Ref]*Hold
	handles cache.Cache[rules.Ref, *remote.Handle]
}

// New returns an empty table, and makes it the holder of cfg.Records.
func New(cfg Config) *Table {
	t := &Table{cfg: cfg, holds: map[rules.Ref]*Hold{}, handles: cache.Cache[rules.Ref, *remote.Handle]{Limit: maxHandles}}
	cfg.Records.SetHolder(t)
	return t
}

// Pin returns the hold on a sandbox, new if need be, and keeps it open until [Hold.Unpin]. A new hold is
// not on record until [Hold.Write].
func (t *Table) Pin(ref rules.Ref) *Hold {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holds[ref]
	if h == nil {
		h = &Hold{Term: t.cfg.Records.NewTerm(ref.Token), t: t, key: ref.Key, closed: t.closed, noticed: t.cfg.Records.Order()}
		if !h.closed {
			t.holds[ref] = h
		}
	}
	h.pins++
	return h
}

// Handle returns the latest handle on a sandbox, or nil.
func (t *Table) Handle(ref rules.Ref) *remote.Handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.holds[ref]; h != nil && h.handle != nil {
		return h.handle
	}
	cached, _ := t.handles.Get(ref)
	return cached
}

// LimitHandles lowers the bound on handles, for tests. Call it before the table is used.
func (t *Table) LimitHandles(n int) { t.handles.Limit = n }

// CachedHandles returns how many handles are kept, for tests.
func (t *Table) CachedHandles() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.handles.Len()
}

// Holding implements [records.Holder].
func (t *Table) Holding(key binding.Key, hold rules.Term) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holds[rules.Ref{Key: key, Token: hold.Token}]
	return h != nil && h.ID == hold.ID
}

// Notice implements [records.Holder]. The holds so hear of this manager's own writes ahead of their renewal.
func (t *Table) Notice(w records.Write) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range w.Record.Entries {
		e := &w.Record.Entries[i]
		if h := t.holds[rules.Ref{Key: w.Record.Key, Token: e.Token}]; h != nil && w.Order > h.noticed {
			h.noticed = w.Order
			h.observeLocked(e)
		}
	}
	for _, e := range w.Removed {
		ref := rules.Ref{Key: w.Record.Key, Token: e.Token}
		t.handles.Remove(ref)
		if h := t.holds[ref]; h != nil {
			h.revokeLocked(rules.DrainCause(&e))
		}
	}
}

// Close ends every lease, and starts to take every hold off its record. No hold can be had afterwards.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, h := range t.holds {
		h.revokeLocked(tasks.ErrClosed)
	}
}
