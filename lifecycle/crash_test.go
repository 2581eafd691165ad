package lifecycle_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/sqlitestore"
)

// workUntilKilled binds sessions and destroys some, and says what has been acknowledged and asked for.
func workUntilKilled(args []string) error {
	ctx := context.Background()
	m, _, err := openReal(ctx, args[0], lifecycle.Config{})
	for i := 0; err == nil; i++ {
		key := binding.Key{Tenant: "acme", Session: fmt.Sprint(args[1], "-", i)}
		var lease *lifecycle.Lease
		if lease, err = m.Acquire(ctx, key); err == nil {
			err = lease.WriteFile(ctx, "work", []byte(key.Session), 0o644)
		}
		lease.Release()
		if err == nil {
			fmt.Println(key.Session, lease.ID())
		}
		if i%2 == 1 && err == nil {
			fmt.Println(key.Session, "destroying")
			err = m.Destroy(ctx, key)
		}
	}
	return err
}

func TestKilledProcessesLoseAndLeakNothing(t *testing.T) {
	Slow(t)
	ctx, dir, kills := t.Context(), t.TempDir(), Scale(8, 200)
	var mu sync.Mutex
	acknowledged := map[string]string{}
	var slots sync.WaitGroup
	for slot := range 4 {
		slots.Go(func() {
			for n := slot; n < kills; n += 4 {
				child := Child(t, "work", dir, fmt.Sprint(n))
				child.Stderr = os.Stderr
				stdout, err := child.StdoutPipe()
				if err := errors.Join(err, child.Start()); err != nil {
					t.Error(err)
					return
				}
				lines := bufio.NewReader(stdout)
				_, _ = lines.Peek(1)
				time.Sleep(rand.N(60 * time.Millisecond))
				_ = child.Process.Kill()
				printed, _ := io.ReadAll(lines)
				if err := child.Wait(); !strings.Contains(fmt.Sprint(err), "killed") {
					t.Errorf("child %d ended by itself: %v", n, err)
				}
				mu.Lock()
				for line := range strings.Lines(string(printed)) {
					acknowledged[strings.Fields(line)[0]] = strings.Fields(line)[1]
				}
				mu.Unlock()
			}
		})
	}
	slots.Wait()

	store := Must(sqlitestore.Open(ctx, filepath.Join(dir, "s.db"), nil))(t)
	defer store.Close()
	Equal(t, "integrity problems", fmt.Sprint(Must(store.Check(ctx))(t)), "[]")
	m, closeAll, err := openReal(ctx, dir, lifecycle.Config{})
	OK(t, err)
	defer closeAll() //nolint:errcheck // the test is over
	for name, id := range acknowledged {
		if id != "destroying" {
			lease := Must(m.Acquire(ctx, binding.Key{Tenant: "acme", Session: name}, lifecycle.ExistingOnly()))(t)
			Equal(t, "the sandbox and its file", lease.ID()+string(Must(lease.ReadFile(ctx, "work"))(t)), id+name)
			lease.Release()
		}
	}
	// Only what is on record can be purged. Tries that made no sandbox stay pending for an hour.
	impact, err := m.Purge(ctx, "acme", lifecycle.Consent(), lifecycle.Force())
	if !errors.Is(err, lifecycle.ErrPending) {
		OK(t, err)
	}
	Equal(t, "sandboxes leaked", len(Must(filepath.Glob(dir+"/sandboxes/local-*"))(t)), 0)
	t.Logf("%d kills, %d sessions acknowledged, entries at the end %v", kills, len(acknowledged), impact.ByState)
}

func BenchmarkAcquire(b *testing.B) {
	m, closeAll, err := openReal(b.Context(), b.TempDir(), lifecycle.Config{})
	OK(b, err)
	defer closeAll() //nolint:errcheck // the benchmark is over
	Must(m.Acquire(b.Context(), chat))(b).Release()
	b.ReportAllocs()
	for b.Loop() {
		lease, err := m.Acquire(b.Context(), chat)
		if err != nil {
			b.Fatal(err)
		}
		lease.Release()
	}
}
