package lifecycle_test

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

var errCrashed = errors.New("the process is dead")

// interceptor stands between a manager and one call to its store or provider, such as "store.Put".
type interceptor func(ctx context.Context, call string, effect func(context.Context) error) error

// node is one process: a manager, and its link to the outside, which can fail, freeze or be cut.
type node struct {
	*lifecycle.Manager
	w *world

	mu        sync.Mutex
	calls     map[string]int
	dead      bool
	frozen    chan struct{}
	intercept interceptor
}

func (n *node) through(ctx context.Context, call string, effect func(context.Context) error) error {
	if err := n.awake(); err != nil {
		return err
	}
	if _, bounded := ctx.Deadline(); !bounded && !strings.HasSuffix(call, "List") && call != "store.Due" {
		n.w.Errorf("%s has no deadline", call)
	}
	n.mu.Lock()
	n.calls[call]++
	intercept := n.intercept
	n.mu.Unlock()
	var err error
	if intercept == nil {
		err = effect(ctx)
	} else {
		err = intercept(ctx, call, effect)
	}
	if dead := n.awake(); dead != nil {
		return dead
	}
	return err
}

func (n *node) awake() error {
	n.mu.Lock()
	frozen := n.frozen
	n.mu.Unlock()
	if frozen != nil {
		<-frozen
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dead {
		return errCrashed
	}
	return nil
}

func (n *node) setInterceptor(i interceptor) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.intercept = i
}

// before runs do once, just before the next call of a kind.
func (n *node) before(kind string, do func()) {
	n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
		if call == kind {
			n.setInterceptor(nil)
			do()
		}
		return effect(ctx)
	})
}

// takeCalls returns the calls made since it was last called.
func (n *node) takeCalls() map[string]int {
	n.mu.Lock()
	defer n.mu.Unlock()
	calls := n.calls
	n.calls = map[string]int{}
	return calls
}

// crash cuts the link for good, so that nothing the manager does from now on has any effect.
func (n *node) crash() {
	n.mu.Lock()
	n.dead = true
	n.mu.Unlock()
	n.thaw()
	go n.Close(context.Background())
}

func (n *node) freeze() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.frozen == nil {
		n.frozen = make(chan struct{})
	}
}

func (n *node) thaw() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.frozen != nil {
		close(n.frozen)
		n.frozen = nil
	}
}

func fetch[T any](ctx context.Context, n *node, call string, get func(context.Context) (T, error)) (T, error) {
	results := make(chan T, 2) // an effect may land late, or twice
	var none T
	err := n.through(ctx, call, func(ctx context.Context) error {
		value, err := get(ctx)
		results <- value
		return err
	})
	if err != nil {
		return none, err
	}
	return <-results, nil
}

func stream[T any](ctx context.Context, n *node, call string, list iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := n.through(ctx, call, func(context.Context) error { return nil }); err != nil {
			yield(*new(T), err)
			return
		}
		list(yield)
	}
}

type linkedStore struct {
	binding.Store
	n *node
}

func (s *linkedStore) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	return fetch(ctx, s.n, "store.Get", func(ctx context.Context) (binding.Binding, error) {
		return s.Store.Get(ctx, key)
	})
}

func (s *linkedStore) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	return s.n.through(ctx, "store.Put", func(ctx context.Context) error { return s.Store.Put(ctx, b, prev) })
}

func (s *linkedStore) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	return s.n.through(ctx, "store.Delete", func(ctx context.Context) error { return s.Store.Delete(ctx, key, prev) })
}

func (s *linkedStore) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	return stream(ctx, s.n, "store.List", s.Store.List(ctx, q))
}

func (s *linkedStore) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return stream(ctx, s.n, "store.Due", s.Store.Due(ctx, by))
}

func (s *linkedStore) Setting(ctx context.Context, name string) (string, error) {
	return fetch(ctx, s.n, "store.Setting", func(ctx context.Context) (string, error) {
		return s.Store.Setting(ctx, name)
	})
}

func (s *linkedStore) SwapSetting(ctx context.Context, name, prev, next string) error {
	return s.n.through(ctx, "store.SwapSetting", func(ctx context.Context) error {
		return s.Store.SwapSetting(ctx, name, prev, next)
	})
}

type linkedProvider struct {
	providers.Provider
	n *node
}

func (p *linkedProvider) Identity(ctx context.Context) (providers.Identity, error) {
	return fetch(ctx, p.n, "provider.Identity", p.Provider.Identity)
}

func (p *linkedProvider) Create(ctx context.Context, spec providers.Spec) (providers.Info, error) {
	return fetch(ctx, p.n, "provider.Create", func(ctx context.Context) (providers.Info, error) {
		p.n.w.audit.creating(spec)
		return p.Provider.Create(ctx, spec)
	})
}

func (p *linkedProvider) Inspect(ctx context.Context, id string) (providers.Info, error) {
	return fetch(ctx, p.n, "provider.Inspect", func(ctx context.Context) (providers.Info, error) {
		return p.Provider.Inspect(ctx, id)
	})
}

func (p *linkedProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	return fetch(ctx, p.n, "provider.Connect", func(ctx context.Context) (providers.Sandbox, error) {
		return p.Provider.Connect(ctx, id)
	})
}

func (p *linkedProvider) Suspend(ctx context.Context, id string) error {
	return p.n.through(ctx, "provider.Suspend", func(ctx context.Context) error {
		p.n.w.audit.stopping(p.n, id, time.Time{})
		return p.Provider.Suspend(ctx, id)
	})
}

func (p *linkedProvider) Delete(ctx context.Context, id string) error {
	return p.n.through(ctx, "provider.Delete", func(ctx context.Context) error {
		p.n.w.audit.deleting(p.n, id)
		return p.Provider.Delete(ctx, id)
	})
}

func (p *linkedProvider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	return stream(ctx, p.n, "provider.List", p.Provider.List(ctx, labels))
}

func (n *node) cutOffFromTheStore() {
	n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
		if strings.HasPrefix(call, "store.") {
			return boom
		}
		return effect(ctx)
	})
}
