package lifecycle

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// watchEvery is how often a watch reads its session's record.
const watchEvery = time.Second

// Watch lets an interrupt reach a turn that has no lease yet. Make one with [Manager.Watch].
type Watch struct {
	m      *Manager
	key    binding.Key
	first  binding.Binding
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// Watch starts to watch a session. If that has ended, the error is [ErrEnded]. Call [Watch.Stop] when the turn is over.
func (m *Manager) Watch(ctx context.Context, key binding.Key) (*Watch, error) {
	if err := rules.CheckSession(key); err != nil {
		return nil, operationError("watch", binding.Key{}, err)
	}
	w := &Watch{m: m, key: key}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	m.watches.add(w)
	err := m.query(ctx, "watch", key, func(ctx context.Context) (err error) {
		if err := m.records.CheckNotClosed(ctx, key.Tenant); err != nil {
			return err
		}
		w.first, err = m.records.Read(ctx, key)
		if err != nil {
			return err
		}
		return rules.CheckOpen(&w.first, m.records.Now())
	})
	if err != nil {
		w.Stop()
		return nil, err
	}
	go w.poll()
	return w, nil
}

// Context ends with [ErrInterrupted] after a later [Manager.Interrupt], and with [ErrEnded] after a [Manager.End]:
// within a second, from any process.
func (w *Watch) Context() context.Context { return w.ctx }

// Check asks the store now, and returns why the context has ended, if it has. Call it once the turn has its lease.
func (w *Watch) Check(ctx context.Context) error {
	b, err := w.m.records.Read(ctx, w.key)
	if err != nil {
		return operationError("watch", w.key, err)
	}
	if err := rules.CheckOpen(&b, w.m.records.Now()); err != nil {
		w.cancel(err)
	}
	if rules.InterruptedSince(&w.first, &b) {
		w.cancel(ErrInterrupted)
	}
	return context.Cause(w.ctx)
}

// Stop ends the watch and its context.
func (w *Watch) Stop() {
	w.m.watches.remove(w)
	w.cancel(nil)
}

func (w *Watch) poll() {
	ctx, stop := wait.EndingWith(w.ctx, w.m.tasks.Context())
	defer stop()
	for wait.Sleep(ctx, watchEvery) == nil {
		_ = w.Check(ctx) // A failed read ends nothing.
	}
}

// watchTable lets this manager's own interrupts reach its watches at once. Its zero value is ready.
type watchTable struct {
	mu    sync.Mutex
	byKey map[binding.Key]map[*Watch]bool
}

func (t *watchTable) add(w *Watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[binding.Key]map[*Watch]bool{}
	}
	if t.byKey[w.key] == nil {
		t.byKey[w.key] = map[*Watch]bool{}
	}
	t.byKey[w.key][w] = true
}

func (t *watchTable) remove(w *Watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byKey[w.key], w)
	if len(t.byKey[w.key]) == 0 {
		delete(t.byKey, w.key)
	}
}

// interrupter returns a function that ends the watches which a session has now.
func (t *watchTable) interrupter(key binding.Key) func() {
	t.mu.Lock()
	defer t.mu.Unlock()
	watches := maps.Clone(t.byKey[key])
	return func() {
		for w := range watches {
			w.cancel(ErrInterrupted)
		}
	}
}
