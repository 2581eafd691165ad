package docker_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/sqlitestore"
)

// managePool returns a manager that takes from the pool of "pooled", which another keeps. "plain" has none.
func managePool(t testing.TB, warm string) (m *lifecycle.Manager, awaitFull func()) {
	p := testdocker.Need(t).Provider()
	store := Must(sqlitestore.Open(t.Context(), t.TempDir()+"/s.db", nil))(t)
	t.Cleanup(func() { OK(t, store.Close()) })
	namespace := "test-" + random.Hex(4)
	start := func() *lifecycle.Manager {
		m := Must(lifecycle.New(t.Context(), store, lifecycle.Config{
			Namespace:     namespace,
			Logger:        slog.New(slog.DiscardHandler),
			SweepInterval: time.Second,
			Environments: []lifecycle.Environment{
				{Name: "pooled", Provider: p, Pool: lifecycle.Pool{Size: 1}},
				{Name: "plain", Provider: p},
			},
			Hooks: lifecycle.Hooks{Warm: func(ctx context.Context, w lifecycle.Warming) error {
				return Err(w.Sandbox.Exec(ctx, providers.Command{Shell: warm}))
			}},
		}))(t)
		t.Cleanup(func() { OK(t, m.Close(context.Background())) })
		return m
	}
	go start().Run(t.Context())
	m = start()
	return m, func() {
		Eventually(t, "a full pool", func() bool {
			all := Must(m.Pools(t.Context()))(t)
			return len(all) == 1 && all[0].Ready == 1
		})
	}
}

func TestAPooledContainerGoesToOneSession(t *testing.T) {
	t.Parallel()
	m, awaitFull := managePool(t, "echo warm >~/.note")
	awaitFull()
	lease := Must(m.Acquire(t.Context(), chat))(t)
	Equal(t, "what Warm left", shell(t, lease, "cat ~/.note"), "warm")
	lease.Release()
	awaitFull()
	Equal(t, "hits", Must(m.Pools(t.Context()))(t)[0].Hits, 1)
	Equal(t, "findings", len(Must(m.Reconcile(t.Context(), "pooled"))(t)), 0)
	Equal(t, "retired", Must(m.Retire(t.Context(), "pooled", lifecycle.Consent()))(t).Sandboxes, 2)
}

func BenchmarkFirstMessage(b *testing.B) {
	m, awaitFull := managePool(b, "sleep 2")
	times := map[string][]float64{}
	timeTurn := func(name, environment string, key binding.Key) {
		awaitFull()
		time.Sleep(1200 * time.Millisecond) // a later turn finds no hold
		began := time.Now()
		lease := Must(m.Acquire(b.Context(), key, lifecycle.InEnvironment(environment)))(b)
		shell(b, lease, "echo hello")
		times[name] = append(times[name], time.Since(began).Seconds()*1000)
		lease.Release()
	}
	for round := 0; b.Loop(); round++ {
		key := binding.Key{Tenant: "acme", Session: fmt.Sprint(round)}
		timeTurn("plain", "plain", key)
		OK(b, m.Destroy(b.Context(), key))
		timeTurn("pooled", "pooled", key)
		timeTurn("later", "pooled", key)
		OK(b, m.Destroy(b.Context(), key))
	}
	median := func(name string) float64 { return slices.Sorted(slices.Values(times[name]))[len(times[name])/2] }
	for name := range times {
		b.ReportMetric(median(name), "ms/"+name)
	}
	b.ReportMetric(median("plain")/median("pooled"), "plain/pooled")
	b.ReportMetric(median("pooled")/median("later"), "pooled/later")
	b.ReportMetric(0, "ns/op")
}
