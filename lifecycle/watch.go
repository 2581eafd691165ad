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

// Watch is for a turn that has no lease yet. The context that it returns ends with [ErrInterrupted] after a later
// [Manager.Interrupt], and with [ErrEnded] after an [Manager.End]: within a second, from any process. If the session
// has ended already, that is the error. Call stop when the turn is over.
func (m *Manager) Watch(ctx context.Context, key binding.Key) (_ context.Context, stop func(), _ error) {
	if err := rules.CheckSession(key); err != nil {
		return nil, nil, operationError("watch", binding.Key{}, err)
	}
	watched, cancel := context.WithCancelCause(ctx)
	w := &watch{key: key, cancel: cancel}
	m.watches.add(w)
	stop = func() {
		m.watches.remove(w)
		cancel(nil)
	}
	var first binding.Binding
	err := m.query(ctx, "watch", key, func(ctx context.Context) (err error) {
		if err := m.records.CheckNotClosed(ctx, key.Tenant); err != nil {
			return err
		}
		first, err = m.records.Read(ctx, key)
		if err != nil {
			return err
		}
		return rules.CheckOpen(&first, m.records.Now())
	})
	if err != nil {
		stop()
		return nil, nil, err
	}
	go m.poll(watched, w, first)
	return watched, stop, nil
}

// poll ends a watch for what another process does. A failed read ends nothing.
func (m *Manager) poll(ctx context.Context, w *watch, first binding.Binding) {
	ctx, stop := wait.EndingWith(ctx, m.tasks.Context())
	defer stop()
	for wait.Sleep(ctx, watchEvery) == nil {
		b, err := m.records.Read(ctx, w.key)
		if err != nil {
			continue
		}
		if err := rules.CheckOpen(&b, m.records.Now()); err != nil {
			w.cancel(err)
		}
		if rules.InterruptedSince(&first, &b) {
			w.cancel(ErrInterrupted)
		}
	}
}

type watch struct {
	key    binding.Key
	cancel context.CancelCauseFunc
}

// watchTable lets this manager's own interrupts reach its watches at once. Its zero value is ready.
type watchTable struct {
	mu    sync.Mutex
	byKey map[binding.Key]map[*watch]bool
}

func (t *watchTable) add(w *watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[binding.Key]map[*watch]bool{}
	}
	if t.byKey[w.key] == nil {
		t.byKey[w.key] = map[*watch]bool{}
	}
	t.byKey[w.key][w] = true
}

func (t *watchTable) remove(w *watch) {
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
