// Package pool keeps stocks of warm sandboxes, and hands them to sessions.
//
// A pool of N is N ordinary records, so creation, recovery and retirement need nothing new, and several managers
// cannot overfill it. A keeper decides which records to fill, renew or discard. [Offers] takes a sandbox for a
// session. Creating, waking and deleting a sandbox are the manager's work, which this package asks for through [Host].
package pool

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle/internal/caps"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// Config is what [Pools] needs.
type Config struct {
	Records *records.Store
	Remote  *remote.Client
	Tasks   *tasks.Group
	Holds   *holds.Table
	Caps    *caps.Table
	Host    Host
}

// Host is the manager that the pools belong to.
type Host interface {
	// Settings looks up an environment's pool. The error wraps [envs.ErrUnknown] if there is no such environment.
	Settings(ctx context.Context, environment string) (Settings, error)
	// Reconnect opens and keeps a handle on a sandbox that was just seen running, which restarts the provider's
	// timer. lost means that the sandbox is confirmed gone after all.
	Reconnect(
		ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry, seen remote.Observation,
	) (lost bool, err error)
	// Delete deletes a sandbox that is on record as Deleting. It returns nil only once that is confirmed.
	Delete(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) error
	// ReportUnreachable reports that a pooled sandbox could not be connected to.
	ReportUnreachable(key binding.Key, e *binding.Entry, err error)
	// Redact makes an error of the named environment fit to store.
	Redact(environment string, err error) string
}

// Settings is one version of an environment's pool.
type Settings struct {
	Env  *envs.Env
	Size int
	// Wanted describes the pool in full. It may ask the provider for its account.
	Wanted func(ctx context.Context) (rules.WantedPool, error)
	// Fill makes a sandbox for the pool's record b, which has the given index.
	Fill func(ctx context.Context, b binding.Binding, wanted rules.WantedPool, index int) (Result, error)
}

// Result is how a step on one of a pool's records ended.
type Result int

// The results.
const (
	Failed  Result = iota // it comes with an error
	Done                  // the step did its work
	Stale                 // the record no longer needed it
	CapFull               // the environment's cap has no room for the sandbox
)

// Pools is one manager's side of every pool.
type Pools struct {
	cfg     Config
	records *records.Store
	// used names environments whose pools may need filling. If it is full, their keepers find out at their next scan.
	used   chan string
	counts pendingCounts
}

// New returns pools that nothing keeps until [Pools.Keep] is called.
func New(cfg Config) *Pools {
	return &Pools{
		cfg:     cfg,
		records: cfg.Records,
		used:    make(chan string, 256),
		counts:  pendingCounts{byEnvironment: map[string]pools.Counts{}},
	}
}

// Query selects the records of an environment's pool.
func Query(environment string) binding.Query {
	return binding.Query{Tenant: binding.PoolPrefix + environment}
}

func keyOf(environment string, index int) binding.Key {
	return binding.Key{Tenant: Query(environment).Tenant, Session: strconv.Itoa(index)}
}

// noteUse tells this manager's keeper of a pool to look at it soon.
func (p *Pools) noteUse(environment string) {
	select {
	case p.used <- environment:
	default:
	}
}

// Keep keeps pools full until ctx ends: those of the listed environments and the default one, and of any other
// once this manager has needed it. Each has a goroutine of its own, so that none delays another.
func (p *Pools) Keep(ctx context.Context, listed []string, defaultEnvironment string, interval time.Duration) {
	var running sync.WaitGroup
	defer running.Wait()
	keepers := map[string]*keeper{}
	ended := make(chan string)
	ensureKeeper := func(name string) *keeper {
		if k := keepers[name]; k != nil {
			return k
		}
		k := newKeeper(p, name, slices.Contains(listed, name), interval)
		keepers[name] = k
		running.Go(func() {
			k.run(ctx)
			select {
			case ended <- name:
			case <-ctx.Done():
			}
		})
		return k
	}

	for _, name := range listed {
		ensureKeeper(name)
	}
	if defaultEnvironment != "" {
		ensureKeeper(defaultEnvironment)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case name := <-ended:
			delete(keepers, name)
		case name := <-p.used:
			ensureKeeper(name).noteUse()
		}
	}
}

func shuffle[T any](items []T) {
	rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}
