//go:build unix

package bench

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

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
	base  baseline
	// scale is how many operations a round has, and records the size of the smaller large store.
	scale, records int
}

func BenchmarkTable(b *testing.B) {
	client := redis.NewClient(Must(redis.ParseURL(testservers.Redis(b, "--appendonly", "no").URL + "?pool_size=64"))(b))
	defer client.Close()
	OK(b, client.Set(ctx, "binding", Must(binding.Encode(Record(session(0))))(b), 0).Err())
	base := baseline{client}
	b.Run("sqlite", func(b *testing.B) {
		table{b, func() string { return b.TempDir() + "/s.db" }, base, 10_000, 100_000}.print()
	})
	b.Run("postgres", func(b *testing.B) {
		url := testservers.Postgres(b).URL
		table{b, func() string { return url + "&pool_max_conns=16#s" + random.Hex(4) }, base, 2000, 10_000}.print()
	})
	b.Run("redis", func(b *testing.B) {
		url := testservers.Redis(b).URL
		table{b, func() string { return url + "#" + random.Hex(4) }, base, 2000, 10_000}.print()
	})
}

func (t table) print() {
	fmt.Printf("\n| %s | Result |\n|---|---|\n", t.Name())
	t.repeatedAcquire()
	t.afterTheHoldHasGone()
	t.newSession()
	t.durableWrites()
	t.largeStores()
	t.heldSessions()
	t.longestWait()
}

func row(measure, format string, args ...any) {
	fmt.Printf("| %s | %s |\n", measure, fmt.Sprintf(format, args...))
}

func (t table) rig(latency time.Duration) *rig {
	return newRig(t.B, t.fresh(), latency, lifecycle.Policy{})
}

// hold keeps the first n sessions held, and returns a measure of repeated acquires of them.
func (t table) hold(r *rig, n int) func() float64 {
	keys := make([]binding.Key, n)
	for i := range keys {
		keys[i] = r.acquire(session(i)).Key()
	}
	return func() float64 { return spread(t.scale, n, func(g, _ int) { r.acquire(keys[g]).Release() }) }
}

func (t table) repeatedAcquire() {
	r := t.rig(0)
	defer r.stop()
	key := session(0)
	name, read := "the store's own Get", func(int, int) { must(Err(r.Get(ctx, key))) }
	if filepath.IsAbs(r.location) {
		db := Must(sql.Open("sqlite", r.location))(t)
		defer db.Close()
		query := Must(db.Prepare(`SELECT revision, data FROM sandbind_bindings WHERE tenant = ? AND session = ?`))(t)
		name, read = "a bare prepared read", func(int, int) {
			var revision string
			var data []byte
			must(query.QueryRow(key.Tenant, key.Session).Scan(&revision, &data))
		}
	}
	ours, bare, ratio := versus(7, t.hold(r, 1), func() float64 { return spread(t.scale, 1, read) })
	row("Repeated acquire against "+name, "%.2f times its time (%s, %s)", ratio, show(ours), show(bare))
	for _, n := range []int{1, 64} {
		theirs, ours, ratio := versus(7, func() float64 {
			return spread(3000, n, func(g, _ int) { t.base.message(session(g), 0) })
		}, t.hold(r, n))
		row(fmt.Sprint("Repeated acquire against the baseline, goroutines: ", n), "%.1f times its throughput (%.0f/s, %.0f/s)", ratio, 1/ours, 1/theirs)
	}
}

func (t table) afterTheHoldHasGone() {
	const sessions = 100
	for _, latency := range []time.Duration{0, slowCall} {
		r := t.rig(latency)
		turns := func(goroutines int) float64 {
			defer time.Sleep(1200 * time.Millisecond) // for the holds to be dropped
			return spread(sessions, goroutines, func(_, i int) { r.acquire(session(i)).Release() })
		}
		turns(sessions)
		writes, calls := r.writes.Load(), r.cloud.Calls(fake.OpAny)
		theirs, ours, ratio := versus(3, func() float64 {
			return spread(map[bool]int{true: 500, false: 5}[latency == 0], 1, func(_, i int) { t.base.message(session(i), latency) })
		}, func() float64 { return turns(1) })
		row(fmt.Sprint("A turn after its hold has gone, provider calls of ", latency), "%.2f times the baseline's speed (%s, %s); %.1f writes, %.1f provider calls",
			ratio, show(ours), show(theirs), float64(r.writes.Load()-writes)/3/sessions, float64(r.cloud.Calls(fake.OpAny)-calls)/3/sessions)
		r.stop()
	}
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
	row("64 callers on one new session, provider calls of 20ms", "%.2f times one caller's time (%s, %s)", ratio, show(many), show(one))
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
	row("Durable writes at 64 goroutines, against one transaction each", "%.1f times (%.0f/s, %.0f/s)", ratio, 1/together, 1/each)
}

func (t table) largeStores() {
	var acquires, sweeps [2]func() float64
	for i, size := range []int{10 * t.records, t.records} {
		r := newRig(t.B, t.fresh(), 0, lifecycle.Policy{SuspendAfter: time.Millisecond})
		defer r.stop()
		spread(size, 256, func(_, i int) {
			must(r.Put(ctx, Record(binding.Key{Tenant: "acme", Session: fmt.Sprintf("chat-%07d+", i)}), ""))
		})
		acquires[i] = t.hold(r, 1)
		sweeps[i] = func() float64 {
			spread(100, 100, func(_, i int) {
				r.acquire(binding.Key{Tenant: "acme", Session: fmt.Sprintf("chat-%07d", i*size/100)}).Release()
			})
			time.Sleep(1200 * time.Millisecond)
			return spread(1, 1, func(int, int) {
				if report, err := r.m.Sweep(ctx, nil); err != nil || len(report.Outcomes) != 100 {
					panic(fmt.Sprint(len(report.Outcomes), " steps: ", err))
				}
			})
		}
	}
	sizes := fmt.Sprintf(" at %d records against %d", 10*t.records, t.records)
	large, small, ratio := versus(7, acquires[0], acquires[1])
	row("Acquire"+sizes, "%.2f times (%s, %s)", ratio, show(large), show(small))
	large, small, ratio = versus(5, sweeps[0], sweeps[1])
	row("A sweep with 100 due"+sizes, "%.2f times (%s, %s)", ratio, show(large), show(small))
}

func (t table) heldSessions() {
	const sessions = 10_000
	r := t.rig(0)
	defer r.stop()
	holdAll := func() { spread(sessions, 64, func(_, i int) { r.acquire(session(i)) }) }
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	holdAll() // once before measuring, so that the fake provider's own memory does not count
	r.restart(lifecycle.Policy{})
	before := heap()
	holdAll()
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
