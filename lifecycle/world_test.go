package lifecycle_test

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/sqlitestore"
)

const day = 24 * time.Hour

var (
	chat  = binding.Key{Tenant: "acme", Session: "chat"}
	other = binding.Key{Tenant: "acme", Session: "other"}
	boom  = errors.New("boom") //nolint:revive,staticcheck // reads better than errBoom
)

// world is a store and a provider on fake time, with an auditor that watches every effect on either.
type world struct {
	*testing.T
	ctx     context.Context
	cloud   *fake.Cloud
	store   binding.Store // what the managers share; using it directly meets no fault
	audit   *auditor
	tenancy *tenancy // if set, it applies to every manager
	gaps    bool     // managers notice the time for which nobody has swept

	mu     sync.Mutex
	nodes  []*node
	events []lifecycle.Event
}

// inWorld runs a test on memstore, and then checks that each live sandbox is on record, that no session
// has two current ones, and that each delete had a recorded reason.
func inWorld(t *testing.T, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { newWorld(t, memstore.New()).run(test) })
}

// onBothStores is inWorld on sqlitestore too.
func onBothStores(t *testing.T, test func(w *world)) {
	t.Run("memstore", func(t *testing.T) { inWorld(t, test) })
	t.Run("sqlitestore", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			store := Must(sqlitestore.Open(t.Context(), filepath.Join(t.TempDir(), "s.db"), nil))(t)
			defer store.Close()
			newWorld(t, store).run(test)
		})
	})
}

func newWorld(t *testing.T, store binding.Store) *world {
	w := &world{T: t, ctx: t.Context(), cloud: fake.New(fake.Config{})}
	w.audit = newAuditor(t, store, w.cloud)
	w.store = w.audit
	return w
}

func (w *world) run(test func(*world)) {
	defer w.closeAll()
	test(w)
	synctest.Wait()
	w.audit.checkAllOwned()
}

func (w *world) closeAll() {
	w.mu.Lock()
	nodes := slices.Clone(w.nodes)
	w.mu.Unlock()
	for _, n := range nodes {
		n.thaw()
	}
	for _, n := range nodes {
		OK(w, n.Close(context.Background()))
	}
}

type option func(*lifecycle.Config)

func policy(p lifecycle.Policy) option {
	return func(c *lifecycle.Config) { c.Environments[0].Policy = p }
}
func hooks(h lifecycle.Hooks) option { return func(c *lifecycle.Config) { c.Hooks = h } }
func provider(p providers.Provider) option {
	return func(c *lifecycle.Config) { c.Environments[0].Provider = p }
}
func template(name string) option {
	return func(c *lifecycle.Config) { c.Environments[0].Spec.Template = name }
}

// start returns a manager with the environments "main" and "spare", on one account.
func (w *world) start(opts ...option) *node {
	w.Helper()
	return w.startOn(w.store, opts...)
}

func (w *world) startOn(store binding.Store, opts ...option) *node {
	w.Helper()
	n := &node{w: w, calls: map[string]int{}}
	cfg := lifecycle.Config{
		Namespace: "test", Logger: slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{
			{
				Name:     "main",
				Provider: w.cloud.Provider("account"),
			},
			{Name: "spare", Provider: w.cloud.Provider("account")},
		},
		OnEvent: func(e lifecycle.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events = append(w.events, e)
		},
	}
	for _, opt := range opts {
		opt(&cfg)
	}
	if w.tenancy != nil {
		w.tenancy.configure(&cfg)
	}
	for i := range cfg.Environments {
		cfg.Environments[i].Provider = &linkedProvider{cfg.Environments[i].Provider, n}
	}
	if !w.gaps {
		store = SweptAllAlong(store)
	}
	n.Manager = Must(lifecycle.New(w.ctx, &linkedStore{store, n}, cfg))(w)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes = append(w.nodes, n)
	return n
}

// pass lets time go by, and background work finish.
func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) record(key binding.Key) binding.Binding {
	w.Helper()
	b, err := w.store.Get(w.ctx, key)
	if !errors.Is(err, binding.ErrNotFound) {
		OK(w, err)
	}
	return b
}

func (w *world) wantStates(key binding.Key, want ...binding.State) {
	w.Helper()
	var got []binding.State
	for _, e := range w.record(key).Entries {
		got = append(got, e.State)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the record has %v, want %v", got, want)
	}
}

// wantLive checks exactly which sandboxes exist at the provider, oldest first.
func (w *world) wantLive(want ...string) {
	w.Helper()
	var got []string
	for _, info := range w.cloud.Sandboxes() {
		got = append(got, info.ID)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the provider has %v, want %v", got, want)
	}
}

func (w *world) stateOf(id string) providers.State {
	for _, info := range w.cloud.Sandboxes() {
		if info.ID == id {
			return info.State
		}
	}
	return "gone"
}

// gate blocks the first call of a kind until open is called.
func (w *world) gate(op fake.Op, afterEffect bool) (open func()) {
	wait := make(chan struct{})
	w.cloud.Inject(fake.Fault{Op: op, Times: 1, Wait: wait, AfterEffect: afterEffect})
	return func() {
		close(wait)
		synctest.Wait()
	}
}

// background starts a call, lets it run until it blocks, and returns a function that waits for its error.
func (w *world) background(call func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return func() error { return <-done }
}

func (n *node) acquire(key binding.Key, opts ...lifecycle.AcquireOption) *lifecycle.Lease {
	n.w.Helper()
	return Must(n.Acquire(n.w.ctx, key, opts...))(n.w)
}

// turn is one turn that leaves a file behind. It returns its lease, released and with the hold dropped.
func (n *node) turn(key binding.Key, opts ...lifecycle.AcquireOption) *lifecycle.Lease {
	n.w.Helper()
	lease := n.acquire(key, opts...)
	OK(n.w, lease.WriteFile(n.w.ctx, "work", []byte(lease.Token()), 0o644))
	lease.Release()
	n.w.pass(2 * time.Second)
	return lease
}

// wantWork checks that the session still has the sandbox of an earlier turn, with its file.
func (n *node) wantWork(earlier *lifecycle.Lease) *lifecycle.Lease {
	n.w.Helper()
	lease := n.acquire(earlier.Key())
	defer n.w.pass(2 * time.Second)
	defer lease.Release()
	Equal(n.w, "sandbox", lease.ID(), earlier.ID())
	Equal(n.w, "file", string(Must(lease.ReadFile(n.w.ctx, "work"))(n.w)), string(earlier.Token()))
	return lease
}

func (n *node) tryAcquire(key binding.Key, opts ...lifecycle.AcquireOption) error {
	lease, err := n.Acquire(n.w.ctx, key, opts...)
	lease.Release()
	return err
}

func (n *node) sweep() lifecycle.SweepReport {
	n.w.Helper()
	return Must(n.Sweep(n.w.ctx, nil))(n.w)
}

// sweepFor sweeps at 60 even steps through d.
func (n *node) sweepFor(d time.Duration) {
	n.w.Helper()
	for range 60 {
		n.w.pass(d / 60)
		n.sweep()
	}
}
