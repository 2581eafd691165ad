//go:build unix

package bench

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/internal/test/teststores"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"write": writeFlatOut})
	os.Exit(m.Run())
}

const slowCall = 20 * time.Millisecond

// table measures one kind of store. fresh returns the location of a new, empty one.
type table struct {
	*testing.B
	fresh func() string
	// base keeps nothing on disk, and durable syncs every write.
	base, durable baseline
	// scale is how many operations a round has, and records the size of the smaller large store.
	scale, records int
}

func BenchmarkTable(b *testing.B) {
	base, durable := newBaseline(b, "--appendonly", "no"), newBaseline(b)
	b.Run("sqlite", func(b *testing.B) {
		table{b, func() string { return b.TempDir() + "/s.db" }, base, durable, 20_000, 100_000}.print()
	})
	b.Run("postgres", func(b *testing.B) {
		url := testservers.Postgres(b).URL
		table{b, func() string {
			return url + "&pool_max_conns=16#s" + random.Hex(4)
		}, base, durable, 4000, 100_000}.print()
	})
	b.Run("redis", func(b *testing.B) {
		url := testservers.Redis(b).URL
		table{b, func() string { return url + "#" + random.Hex(4) }, base, durable, 4000, 100_000}.print()
	})
}

func (t table) print() {
	fmt.Printf("\n| %s | Result |\n|---|---|\n", t.Name())
	for _, part := range []struct {
		name    string
		measure func(table)
	}{
		{"later", table.laterTurn}, {"held", table.heldAcquire}, {"new", table.newSession}, {"writes", table.durableWrites},
		{"large", table.largeStores}, {"heap", table.heldSessions}, {"wait", table.longestWait},
	} {
		t.Run(part.name, func(b *testing.B) {
			t := t
			t.B = b
			part.measure(t)
		})
	}
}

func row(measure, format string, args ...any) {
	fmt.Printf("| %s | %s |\n", measure, fmt.Sprintf(format, args...))
}

func (t table) rig(latency time.Duration) *rig {
	return newRig(t.B, t.fresh(), latency, lifecycle.Policy{})
}

// holdAll keeps every session held, so that their renewals go on beside whatever is measured.
func (r *rig) holdAll() { spread(sessions, 64, func(_, i int) { r.acquire(keys[i]) }) }

func (t table) acquires(r *rig, goroutines int) func() float64 {
	return func() float64 { return spread(t.scale, goroutines, func(int, int) { r.acquire(anyKey()).Release() }) }
}

func (t table) heldAcquire() {
	r := t.rig(0)
	defer r.stop()
	r.holdAll()
	name := "the store's own Get"
	read := func(int, int) { must(Err(r.Get(ctx, anyKey()))) }
	if filepath.IsAbs(r.location) {
		db := Must(sql.Open("sqlite", r.location))(t)
		defer db.Close()
		query := Must(db.Prepare(`SELECT revision, data FROM sandbind_bindings WHERE tenant = ? AND session = ?`))(t)
		name = "a bare prepared read"
		read = func(int, int) {
			var revision string
			var data []byte
			key := anyKey()
			must(query.QueryRow(key.Tenant, key.Session).Scan(&revision, &data))
		}
	}
	// The rounds span more than two renewals of every hold.
	const rounds = 25
	ours, bare, ratio := versus(rounds, t.acquires(r, 1), func() float64 { return spread(t.scale, 1, read) })
	row("Held acquire against "+name, "%.2f times its time (%s, %s)", ratio, show(ours), show(bare))
	for _, n := range []int{1, 64} {
		theirs, ours, ratio := versus(rounds, func() float64 {
			return spread(4000, n, func(int, int) { t.base.message(anyKey(), 0) })
		}, t.acquires(r, n))
		row(
			fmt.Sprint("Held acquire against the baseline, goroutines: ", n),
			"%.1f times its throughput (%.0f/s, %.0f/s)",
			ratio,
			1/ours,
			1/theirs,
		)
	}
}

func (t table) laterTurn() {
	// There are enough that none is used again while its last turn's hold lingers.
	const sessions = 3 * sessions
	r := t.rig(0)
	defer r.stop()
	spread(sessions, 64, func(_, i int) { r.acquire(session(i)).Release() })
	order, calls := rand.Perm(sessions), r.cloud.Calls(fake.OpAny)
	var turns atomic.Int64
	turn := func() { r.acquire(session(order[turns.Add(1)%sessions])).Release() }
	settle := func() { time.Sleep(1500 * time.Millisecond) }
	settle()

	for _, latency := range []time.Duration{0, slowCall} {
		theirs, ours, ratio := versus(5, func() float64 {
			messages := 10
			if latency == 0 {
				messages = 500
			}
			return spread(messages, 1, func(int, int) {
				t.durable.message(anyKey(), latency)
			})
		}, func() float64 {
			defer settle()
			return spread(500, 1, func(int, int) { turn() })
		})
		row(
			fmt.Sprint("A later turn's wait against the durable baseline's, provider calls of ", latency),
			"%.2f times its speed (%s, %s)",
			ratio,
			show(ours),
			show(theirs),
		)
	}

	// A turn's second write comes a second after its first, so this counts writes once both kinds are flowing.
	steadily := func() float64 {
		defer settle()
		var stop atomic.Bool
		var callers sync.WaitGroup
		defer callers.Wait()
		defer stop.Store(true)
		for range 64 {
			callers.Go(func() {
				for !stop.Load() {
					turn()
				}
			})
		}
		time.Sleep(2 * time.Second)
		writes, began := r.writes.Load(), time.Now()
		time.Sleep(2 * time.Second)
		return time.Since(began).Seconds() / (float64(r.writes.Load()-writes) / 2)
	}
	theirs, ours, ratio := versus(5, func() float64 {
		return spread(sessions, 64, func(int, int) { t.durable.message(anyKey(), 0) })
	}, steadily)
	row(
		"Later turns with both writes against the durable baseline, goroutines: 64",
		"%.2f times its throughput (%.0f/s, %.0f/s); %d provider calls",
		ratio,
		1/ours,
		1/theirs,
		r.cloud.Calls(fake.OpAny)-calls,
	)
}

func (t table) newSession() {
	r, next := t.rig(slowCall), 0
	defer r.stop()
	callers := func(n int) func() float64 {
		return func() float64 {
			next++
			return float64(n) * spread(n, n, func(int, int) { r.acquire(session(next)).Release() })
		}
	}
	callers(1)()
	many, one, ratio := versus(7, callers(64), callers(1))
	row(
		"64 callers on one new session, provider calls of 20ms",
		"%.2f times one caller's time (%s, %s)",
		ratio,
		show(many),
		show(one),
	)
}

// durableWrites updates 64 records. With one caller, every write is a transaction of its own.
func (t table) durableWrites() {
	r := t.rig(0)
	defer r.stop()
	records := make([]binding.Binding, 64)
	for i := range records {
		records[i] = Record(session(i))
		must(r.Put(ctx, records[i], ""))
	}
	update := func(g, _ int) {
		b := &records[g]
		prev := b.Revision
		b.Revision, b.DueAt = binding.NewRevision(), b.DueAt.Add(time.Second)
		must(r.Put(ctx, *b, prev))
	}
	oneAtATime := make(chan struct{}, 1)
	each, together, ratio := versus(7, func() float64 {
		return spread(640, 64, func(g, i int) {
			oneAtATime <- struct{}{}
			update(g, i)
			<-oneAtATime
		})
	}, func() float64 { return spread(t.scale, 64, update) })
	row(
		"Durable writes at 64 goroutines, against one transaction each",
		"%.1f times (%.0f/s, %.0f/s)",
		ratio,
		1/together,
		1/each,
	)
}

func (t table) largeStores() {
	var acquires, sweeps [2]func() float64
	for i, size := range []int{10 * t.records, t.records} {
		r := newRig(t.B, t.fresh(), 0, lifecycle.Policy{SuspendAfter: time.Millisecond})
		defer r.stop()
		spread(size-sessions, 256, func(_, i int) {
			key := binding.Key{Tenant: "acme", Session: fmt.Sprint(keys[i%sessions].Session, "+", i)}
			must(r.Put(ctx, Record(key), ""))
		})
		r.holdAll()
		acquires[i] = t.acquires(r, 1)
		sweeps[i] = func() float64 {
			spread(100, 100, func(int, int) {
				r.acquire(binding.Key{Tenant: "acme", Session: anyKey().Session + random.Hex(4)}).Release()
			})
			time.Sleep(1500 * time.Millisecond)
			return spread(1, 1, func(int, int) {
				if report, err := r.m.Sweep(ctx, nil); err != nil || len(report.Outcomes) != 100 {
					panic(fmt.Sprint(len(report.Outcomes), " steps: ", err))
				}
			})
		}
	}
	sizes := fmt.Sprintf(" at %d records against %d", 10*t.records, t.records)
	large, small, ratio := versus(25, acquires[0], acquires[1])
	row("Acquire"+sizes, "%.2f times (%s, %s)", ratio, show(large), show(small))
	large, small, ratio = versus(5, sweeps[0], sweeps[1])
	row("A sweep with 100 due"+sizes, "%.2f times (%s, %s)", ratio, show(large), show(small))
}

func (t table) heldSessions() {
	r := t.rig(0)
	defer r.stop()
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	r.holdAll() // once before measuring, so that the fake provider's own memory does not count
	r.restart(lifecycle.Policy{})
	before := heap()
	r.holdAll()
	row("Heap for each held session, with 10,000 held", "%.1f KiB", (heap()-before)/sessions/1024)
	writes := r.writes.Load()
	time.Sleep(10 * time.Second)
	row("Renewal writes with 10,000 held", "%d/s", (r.writes.Load()-writes)/10)
}

func (t table) longestWait() {
	r := t.rig(0)
	r.stop()
	var longest float64
	for _, printed := range Together(t, 4, "write", r.location) {
		longest = max(longest, Must(strconv.ParseFloat(printed, 64))(t))
	}
	row("Longest wait of a write, four processes of 16 goroutines flat out for 5 s", "%s", show(longest))
}

func writeFlatOut(args []string) error {
	store, _, err := teststores.Open(ctx, args[0])
	if err != nil {
		return err
	}
	var longest atomic.Int64
	end := time.Now().Add(5 * time.Second)
	spread(16, 16, func(int, int) {
		b := Record(binding.Key{Tenant: "acme", Session: random.Hex(8)})
		for prev := binding.Revision(""); time.Now().Before(end); prev, b.Revision = b.Revision, binding.NewRevision() {
			began := time.Now()
			must(store.Put(ctx, b, prev))
			for wait, seen := int64(time.Since(began)), longest.Load(); wait > seen && !longest.CompareAndSwap(seen, wait); {
				seen = longest.Load()
			}
		}
	})
	fmt.Print(time.Duration(longest.Load()).Seconds())
	return nil
}
