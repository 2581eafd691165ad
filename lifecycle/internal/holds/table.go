// Package holds keeps a manager's holds on sandboxes, with their leases, handles and timers.
package holds

import (
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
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

// Table has one [Hold] for each sandbox that the manager is using, in each mode. Under its lock it calls no store, no
// provider and nothing of the host's.
type Table struct {
	cfg Config

	mu      sync.Mutex
	closed  bool
	holds   map[holdKey]*Hold
	turns   map[binding.Key][]*Turn // the first is under way, and the rest wait
	handles cache.Cache[rules.Ref, *remote.Handle]
}

type holdKey struct {
	rules.Ref
	mode rules.Mode
}

// eachHoldLocked yields the holds on a sandbox.
func (t *Table) eachHoldLocked(ref rules.Ref) iter.Seq[*Hold] {
	return func(yield func(*Hold) bool) {
		for mode := range rules.Modes {
			if h := t.holds[holdKey{ref, mode}]; h != nil && !yield(h) {
				return
			}
		}
	}
}

// New returns an empty table, and makes it the holder of cfg.Records.
func New(cfg Config) *Table {
	t := &Table{
		cfg:     cfg,
		holds:   map[holdKey]*Hold{},
		turns:   map[binding.Key][]*Turn{},
		handles: cache.Cache[rules.Ref, *remote.Handle]{Limit: maxHandles},
	}
	cfg.Records.SetHolder(t)
	return t
}

// Pin returns the hold on a sandbox, new if need be, and keeps it open until [Hold.Unpin]. A new hold is
// not on record until [Hold.Write].
func (t *Table) Pin(ref rules.Ref, mode rules.Mode) *Hold {
	t.mu.Lock()
	defer t.mu.Unlock()
	if shared := t.holds[holdKey{ref, rules.Shared}]; shared != nil && mode == rules.Exclusive {
		shared.closeIfUnusedLocked() // Otherwise the turn would wait while it lingers.
	}
	h := t.holds[holdKey{ref, mode}]
	if h == nil {
		h = &Hold{
			Term:          t.cfg.Records.NewTerm(ref.Token),
			table:         t,
			key:           ref.Key,
			closed:        t.closed,
			observedOrder: t.cfg.Records.Order(),
		}
		h.Mode = mode
		if !h.closed {
			t.holds[holdKey{ref, mode}] = h
		}
	}
	h.pins++
	return h
}

// Handle returns the latest handle on a sandbox, or nil.
func (t *Table) Handle(ref rules.Ref) *remote.Handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	if latest, ok := t.handles.Get(ref); ok {
		return latest
	}
	for h := range t.eachHoldLocked(ref) {
		if h.handle != nil {
			return h.handle
		}
	}
	return nil
}

// KeepHandle keeps a handle on a sandbox that has no hold.
func (t *Table) KeepHandle(ref rules.Ref, handle *remote.Handle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handles.Put(ref, handle)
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
	for h := range t.eachHoldLocked(rules.Ref{Key: key, Token: hold.Token}) {
		if h.ID == hold.ID {
			return true
		}
	}
	return hold.ID != "" && t.turnLocked(key).ID == hold.ID
}

// IsReleased reports whether a hold on record is this manager's own, and has no lease any more. It may be lingering,
// or on its way off the record.
func (t *Table) IsReleased(ref rules.Ref, hold binding.Hold) bool {
	if hold.Owner != t.cfg.Records.Owner() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for h := range t.eachHoldLocked(ref) {
		if h.ID == hold.ID {
			return h.unusedLocked()
		}
	}
	return true
}

// Notice implements [records.Holder]. It shows the holds this manager's own writes before their next renewal.
func (t *Table) Notice(w records.Write) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range w.Record.Entries {
		e := &w.Record.Entries[i]
		for h := range t.eachHoldLocked(rules.Ref{Key: w.Record.Key, Token: e.Token}) {
			if w.Order > h.observedOrder {
				h.observedOrder = w.Order
				h.observeLocked(&w.Record, e)
			}
		}
	}
	for _, e := range w.Removed {
		ref := rules.Ref{Key: w.Record.Key, Token: e.Token}
		t.handles.Remove(ref)
		_, cause := rules.Drain(&w.Record, &e)
		for h := range t.eachHoldLocked(ref) {
			h.revokeLocked(cause)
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
