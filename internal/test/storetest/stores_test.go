//go:build unix

package storetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/internal/test/teststores"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/storecopy"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"race": race})
	os.Exit(m.Run())
}

var servers = map[string]func(testing.TB) *testservers.Server{
	"postgres": testservers.Postgres, "redis": func(t testing.TB) *testservers.Server { return testservers.Redis(t) },
}

func session(i int) binding.Key { return binding.Key{Tenant: "acme", Session: fmt.Sprint(i)} }

func open(t testing.TB, location string) binding.Store {
	store, closeStore, err := teststores.Open(t.Context(), location)
	OK(t, err)
	t.Cleanup(func() { OK(t, closeStore()) })
	return store
}

func manage(ctx context.Context, store binding.Store, dir string) (*lifecycle.Manager, error) {
	p, err := local.New(ctx, local.Config{Dir: dir, Unconfined: true})
	if err != nil {
		return nil, err
	}
	return lifecycle.New(ctx, store, lifecycle.Config{
		Namespace:    "test",
		Logger:       slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "main", Provider: p}},
	})
}

const sessions = 10

// acquireAll returns the ID of each session's sandbox.
func acquireAll(ctx context.Context, store binding.Store, dir string) (string, error) {
	m, err := manage(ctx, store, dir)
	if err != nil {
		return "", err
	}
	ids, errs := make([]string, sessions), make([]error, sessions)
	var callers sync.WaitGroup
	for i := range sessions {
		callers.Go(func() {
			var lease *lifecycle.Lease
			lease, errs[i] = m.Acquire(ctx, session(i))
			ids[i] = lease.ID()
		})
	}
	callers.Wait()
	return strings.Join(ids, " "), errors.Join(append(errs, m.Close(ctx))...)
}

func race(args []string) error {
	store, _, err := teststores.Open(context.Background(), args[0])
	if err != nil {
		return err
	}
	ids, err := acquireAll(context.Background(), store, args[1])
	fmt.Print(ids)
	return err
}

func sandboxes(t testing.TB, dir string) []string { return Must(filepath.Glob(dir + "/local-*"))(t) }

func TestRacingProcessesGetOneSandboxForEachSession(t *testing.T) {
	for name, start := range servers {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			printed := Together(t, 4, "race", start(t).URL, dir)
			for _, ids := range printed {
				Equal(t, "sandboxes", ids, printed[0])
			}
			Equal(t, "sandboxes made", len(sandboxes(t, dir)), sessions)
		})
	}
}

func TestServerKilledUnderLoad(t *testing.T) {
	for name, start := range servers {
		t.Run(name, func(t *testing.T) {
			ctx, server, dir := t.Context(), start(t), t.TempDir()
			store := open(t, server.URL)
			m := Must(manage(ctx, store, dir))(t)
			defer m.Close(ctx)
			busy := Must(m.Acquire(ctx, session(-1)))(t)
			finished := make(chan error)
			go func() { finished <- Err(busy.Run(ctx, "sh", "-c", "until [ -e done ]; do sleep 0.05; done")) }()

			var acknowledged sync.Map
			var next, count atomic.Int64
			var stop atomic.Bool
			var load sync.WaitGroup
			for range 8 {
				load.Go(func() {
					for ; !stop.Load(); time.Sleep(5 * time.Millisecond) {
						if lease, err := m.Acquire(ctx, session(int(next.Add(1)))); err == nil {
							acknowledged.Store(lease.Key(), lease.ID())
							count.Add(1)
							lease.Release()
						}
					}
				})
			}
			for round := range 3 {
				before := count.Load()
				Eventually(t, "more acquires", func() bool { return count.Load() > before+30 })
				if round < 2 {
					server.Kill()
					server.Start()
				}
			}
			stop.Store(true)
			load.Wait()
			OK(t, busy.MkdirAll(ctx, "done"))
			OK(t, <-finished)
			OK(t, m.Close(ctx))

			for key, id := range acknowledged.Range {
				Equal(t, "the sandbox on record", Must(store.Get(ctx, key.(binding.Key)))(t).Current().ID, id.(string))
			}
			// Tries that never made a sandbox stay on record for an hour, so the purge may be pending.
			sweeper := Must(manage(ctx, store, dir))(t)
			defer sweeper.Close(ctx)
			if _, err := sweeper.Purge(
				ctx,
				"acme",
				lifecycle.Consent(),
				lifecycle.Force(),
			); !errors.Is(
				err,
				lifecycle.ErrPending,
			) {
				OK(t, err)
			}
			Equal(t, "sandboxes left", len(sandboxes(t, dir)), 0)
		})
	}
}

func TestBindingsGoThroughEveryStoreAndBack(t *testing.T) {
	ctx, dir, count := t.Context(), t.TempDir(), Scale(1000, 100_000)
	stores := []binding.Store{
		open(
			t,
			dir+"/first.db",
		),
		open(t, servers["postgres"](t).URL+"#moved"),
		open(t, servers["redis"](t).URL+"#moved:"),
		open(t, dir+"/last.db"),
	}
	ids := Must(acquireAll(ctx, stores[0], dir))(t)
	var writers sync.WaitGroup
	for writer := range 50 {
		writers.Go(func() {
			for i := sessions + writer; i < count; i += 50 {
				if err := stores[0].Put(ctx, Record(session(i)), ""); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	original := Must(stores[0].Get(ctx, session(count-1)))(t)
	peak := PeakHeap(func() {
		for i, dst := range stores[1:] {
			Equal(
				t,
				"report",
				Must(storecopy.Copy(ctx, dst, stores[i], nil))(t),
				storecopy.Report{Records: count, Settings: 2},
			)
			Equal(t, "the live sessions' sandboxes", Must(acquireAll(ctx, dst, dir))(t), ids)
		}
	})
	// The live sessions' records have been rewritten along the way, and every other is as it was.
	for b, err := range stores[0].List(ctx, binding.Query{}) {
		OK(t, err)
		if b.Entries[0].Provider.Kind != "local" {
			Equal(
				t,
				"the record",
				string(Must(binding.Encode(Must(stores[3].Get(ctx, b.Key))(t)))(t)),
				string(Must(binding.Encode(b))(t)),
			)
		}
	}
	Equal(t, "the last record", Must(stores[3].Get(ctx, original.Key))(t).Revision, original.Revision)
	t.Logf("%d bindings took %.1f MiB of heap", count, float64(peak)/(1<<20))
	if peak > 64<<20 {
		t.Error("over 64 MiB")
	}
}
