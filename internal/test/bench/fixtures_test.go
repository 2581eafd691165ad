//go:build unix

package bench

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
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

var ctx = context.Background()

func session(i int) binding.Key { return binding.Key{Tenant: "acme", Session: fmt.Sprint("chat-", i)} }

// sessions is how many each measure picks from, at random.
const sessions = 10_000

// keys lie evenly among those that fill a large store.
var keys = func() (all []binding.Key) {
	for i := range sessions {
		all = append(all, binding.Key{Tenant: "acme", Session: fmt.Sprintf("chat-%05d", i)})
	}
	return all
}()

func anyKey() binding.Key { return keys[rand.N(sessions)] }

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// rig is a manager on a new store, with its writes counted.
type rig struct {
	binding.Store
	*testing.B
	location   string
	closeStore func() error
	cloud      *fake.Cloud
	m          *lifecycle.Manager
	writes     atomic.Int64
}

func (r *rig) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	defer r.writes.Add(1)
	return r.Store.Put(ctx, b, prev)
}

func newRig(b *testing.B, location string, latency time.Duration, policy lifecycle.Policy) *rig {
	store, closeStore, err := teststores.Open(ctx, location)
	OK(b, err)
	r := &rig{
		Store:      store,
		B:          b,
		location:   location,
		closeStore: closeStore,
		cloud:      fake.New(fake.Config{Latency: latency}),
	}
	r.restart(policy)
	return r
}

func (r *rig) restart(policy lifecycle.Policy) {
	if r.m != nil {
		must(r.m.Close(ctx))
	}
	r.m = Must(lifecycle.New(ctx, r, lifecycle.Config{
		Namespace: "bench", Logger: slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "default", Provider: r.cloud.Provider("account"), Policy: policy}},
	}))(r.B)
}

func (r *rig) stop() {
	must(r.m.Close(ctx))
	must(r.closeStore())
}

func (r *rig) acquire(key binding.Key) *lifecycle.Lease {
	lease, err := r.m.Acquire(ctx, key)
	must(err)
	return lease
}

// baseline is the usual design's work for each message: take a lock, get, two provider calls, unlock.
type baseline struct{ client *redis.Client }

// newBaseline starts a Redis with a binding for each session.
func newBaseline(b *testing.B, settings ...string) baseline {
	client := redis.NewClient(Must(redis.ParseURL(testservers.Redis(b, settings...).URL + "?pool_size=64"))(b))
	b.Cleanup(func() { OK(b, client.Close()) })
	spread(sessions, 64, func(_, i int) {
		must(client.Set(ctx, "binding:"+keys[i].Session, Must(binding.Encode(Record(keys[i])))(b), 0).Err())
	})
	return baseline{client}
}

var unlock = redis.NewScript(
	`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0`,
)

func (l baseline) message(key binding.Key, latency time.Duration) {
	lock, owner := []string{"lock:" + key.Session}, random.Hex(8)
	must(l.client.SetNX(ctx, lock[0], owner, time.Minute).Err())
	must(l.client.Get(ctx, "binding:"+key.Session).Err())
	time.Sleep(2 * latency)
	must(unlock.Run(ctx, l.client, lock, owner).Err())
}

// spread calls do for each of n items on the given number of goroutines, and returns the seconds for each.
func spread(n, goroutines int, do func(goroutine, i int)) float64 {
	began := time.Now()
	var workers sync.WaitGroup
	for g := range goroutines {
		workers.Go(func() {
			for i := g; i < n; i += goroutines {
				do(g, i)
			}
		})
	}
	workers.Wait()
	return time.Since(began).Seconds() / float64(n)
}

// versus runs two measures in interleaved rounds, and returns their medians and the median of their ratios.
func versus(rounds int, a, b func() float64) (medianA, medianB, ratio float64) {
	var as, bs, ratios []float64
	for round := range rounds {
		as, bs = append(as, a()), append(bs, b())
		ratios = append(ratios, as[round]/bs[round])
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	return median(as), median(bs), median(ratios)
}

func show(seconds float64) string {
	if seconds < 1e-3 {
		return fmt.Sprintf("%.1f µs", seconds*1e6)
	}
	return fmt.Sprintf("%.1f ms", seconds*1e3)
}
