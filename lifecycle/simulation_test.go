package lifecycle_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

var onlySeed = flag.Int("seed", -1, "run the simulation on this one seed")

// failedSeeds have each failed once. A seed fixes the schedule but not the order of goroutines, so each is
// run several times.
var failedSeeds = []int{3230, 13305, 42597, 45551, 63173, 75746, 85093, 96413}

// everyTransition is what the schedules must reach between them.
var everyTransition = []string{
	"none > creating (requested)",
	"none > creating (replacement)",
	"none > creating (moved)",
	"creating > ready (requested)",
	"creating > ready (replacement)",
	"creating > ready (moved)",
	"creating > none",
	"creating > deleting (abandoned)",
	"creating > deleting (destroyed)",
	"ready > suspended (idle)",
	"suspended > ready (woken)",
	"ready > retained (lost)",
	"ready > retained (turn-failed)",
	"ready > retained (moving)",
	"suspended > retained (moving)",
	"retained > retained (found)",
	"retained > retained (superseded)",
	"retained > ready (reinstated)",
	"ready > deleting (expired)",
	"suspended > deleting (expired)",
	"retained > deleting (expired)",
	"retained > deleting (lost)",
	"retained > deleting (moved)",
	"ready > deleting (destroyed)",
	"suspended > deleting (destroyed)",
	"retained > deleting (destroyed)",
	"ready > suspended (suspended)",
	"retained > retained (rewound)",
	"ready > deleting (ended)",
	"ready > deleting (retired)",
	"deleting > none",
	"none > creating (pooled)",
	"creating > ready (pooled)",
	"ready > retained (handed-over)",
	"retained > none",
	"ready > deleting (unfit)",
	"retained > deleting (unfit)",
	"ready > deleting (displaced)",
}

// sampleErrors is what a bad hook may return.
var sampleErrors []error

func TestSimulation(t *testing.T) {
	Slow(t)
	inWorld(t, func(w *world) { sampleErrors = append(libraryErrors(w), boom) })
	seeds := slices.Repeat(failedSeeds, 5)
	for seed := range Scale(400, 100_000) {
		seeds = append(seeds, seed)
	}
	if *onlySeed >= 0 {
		seeds = []int{*onlySeed}
	}
	var mu sync.Mutex
	reached := map[string]int{}
	t.Run("schedules", func(t *testing.T) {
		for batch := range slices.Chunk(seeds, 100) {
			t.Run(fmt.Sprint(batch[0]), func(t *testing.T) {
				t.Parallel()
				for _, seed := range batch {
					synctest.Test(t, func(t *testing.T) {
						w := newWorld(t, memstore.New())
						defer func() {
							if t.Failed() {
								t.Logf("seed %d", seed)
							}
						}()
						w.run(func(w *world) { simulate(w, uint64(seed)) })
						mu.Lock()
						defer mu.Unlock()
						for transition, count := range w.audit.transitions {
							reached[transition] += count
						}
					})
				}
			})
		}
	})
	for _, transition := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%8d  %s", reached[transition], transition)
	}
	for _, transition := range everyTransition {
		if reached[transition] == 0 && *onlySeed < 0 {
			t.Errorf("no schedule reached %s", transition)
		}
	}
}

// simulation is three managers, two sessions, and whatever the seed makes go wrong.
type simulation struct {
	*world
	random *rand.Rand
	nodes  [3]*node
	// pending has the operations in flight, and late the calls that are yet to land.
	pending, late sync.WaitGroup

	mu        sync.Mutex
	commands  int
	ran       map[string]bool
	busy      []job
	leases    []grantedLease
	doubted   map[string]bool // two lies were to be told
	unsound   map[*node]bool  // it has been frozen, or has met a fault
	lies      map[string]int  // false not-founds still to be told, by sandbox
	liedAbout map[string]bool // so that the lies about one sandbox never add up
	requested map[binding.Key]bool
	ended     map[binding.Key]bool

	// These are fixed by the seed. hookFault is what badHook does on every manager, until hooksMended.
	deleteAfter time.Duration
	poolSize    int
	keeping     context.Context // managers keep their pools until it ends
	idleTimeout time.Duration   // the provider's own, with tenancy
	accounts    []string        // that a restarted manager may have
	badHook     string
	hookFault   func(context.Context) error
	hooksMended atomic.Bool
}

// liar tells the false not-founds. Two in a row would confirm a delete by design, so those stop at one.
type liar struct {
	providers.Provider
	s *simulation
}

func (l liar) Inspect(ctx context.Context, id string) (providers.Info, error) {
	l.s.mu.Lock()
	lie := l.s.lies[id] > 0
	l.s.lies[id]--
	if l.s.audit.isCondemned(id) {
		l.s.lies[id] = 0
	}
	l.s.mu.Unlock()
	if lie {
		return providers.Info{}, providers.ErrNotFound
	}
	return l.Provider.Inspect(ctx, id)
}

func pick[T any](s *simulation, from ...T) T { return from[s.random.IntN(len(from))] }

func (s *simulation) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func simulate(w *world, seed uint64) {
	s := &simulation{
		world:     w,
		random:    rand.New(rand.NewPCG(seed, 1)),
		ran:       map[string]bool{},
		doubted:   map[string]bool{},
		unsound:   map[*node]bool{},
		lies:      map[string]int{},
		liedAbout: map[string]bool{},
		requested: map[binding.Key]bool{},
		ended:     map[binding.Key]bool{},
	}
	w.gaps = seed%5 == 4
	s.deleteAfter = pick(s, 10*time.Minute, 10*time.Minute, day)
	s.accounts = []string{"account", "account", "account", "rotated", pick(s, "account", "stranger")}
	s.badHook = pick(s, "", "", "", "", "Save", "Save", "Prepare", "Discard", "BeforeReplace")
	if seed%12 == 11 {
		s.badHook = pick(s, s.badHook, "Warm")
	}
	s.hookFault = hang
	if s.random.IntN(4) > 0 {
		failure := pick(s, sampleErrors...)
		s.hookFault = func(context.Context) error { return failure }
	}
	w.cloud.Configure(func(c *fake.Config) {
		sleepy(c)
		c.Latency, c.ListDelay = pick(s, 0, 100*time.Millisecond, 2*time.Second), pick(s, 0, 10*time.Minute)
		c.ListStale, c.DeleteDelay = pick(s, 0, time.Minute), pick(s, 0, 0, 40*time.Second)
		run := c.Exec
		c.Exec = func(ctx context.Context, box providers.Sandbox, cmd providers.Command) int {
			s.locked(func() {
				if s.ran[cmd.Args[2]] {
					s.Errorf("P7: command %s ran twice", cmd.Args[2])
				}
				s.ran[cmd.Args[2]] = true
			})
			return run(ctx, box, cmd)
		}
	})
	w.audit.onStop = s.checkStop
	if seed%2 == 1 {
		s.idleTimeout = pick(s, 5*time.Minute, 1000*day)
		newTenancy(w, pick(s, 1, 1, 2))
	}
	var stopKeeping func()
	s.keeping, stopKeeping = context.WithCancel(w.ctx)
	if seed%3 == 2 {
		s.poolSize = pick(s, 1, 2, 3)
		if w.tenancy != nil {
			w.tenancy.mainLimit = w.tenancy.limit + pick(s, 0, 1)
		}
	}
	for i := range s.nodes {
		s.nodes[i] = s.boot("account")
	}
	for range 24 {
		s.step()
		time.Sleep(pick(s, 0, 0, time.Second, 3*time.Second, 12*time.Second, 40*time.Second, 3*time.Minute))
	}
	stopKeeping()
	s.pending.Wait()
	for _, n := range s.nodes {
		n.setInterceptor(nil)
	}
	s.locked(func() { clear(s.lies) })
	s.checkLiveness()
	w.closeAll()
	s.late.Wait()
	w.audit.checkAllOwned()
	s.checkReasons()
	sweepUntilEmpty(w, s.boot("account"), s.boot("rotated"), s.boot("stranger"))
	if calls := w.cloud.Calls(fake.OpAny); calls > mostProviderCalls {
		s.Errorf("the provider was called %d times", calls)
	}
	if w.tenancy != nil {
		w.tenancy.checkRecovered(s.boot("account"))
	}
}

const mostProviderCalls = 2500

// checkLiveness runs once the faults have stopped, all but the bad hook, on the managers that lived through them.
func (s *simulation) checkLiveness() {
	// A manager on a stranger's account can neither stop the others' sandboxes nor use them.
	strangers := slices.Contains(s.accounts, "stranger")
	s.pass(16 * time.Minute) // for a call or a hook that hangs
	sweepUntil(s.world, time.Now().Add(3*time.Hour), s.nodes[:]...)
	if !strangers {
		var doubted []string // two false answers in a row are believed
		s.locked(func() { doubted = slices.Collect(maps.Keys(s.doubted)) })
		s.wantNothingRunning(doubted...)
	}

	s.hooksMended.Store(s.badHook != "Save")
	OK(s, s.nodes[0].Reopen(s.ctx, "main"))
	for _, key := range []binding.Key{chat, other} {
		for _, n := range s.nodes {
			// A new turn waits once for a save that hangs.
			ctx, cancel := context.WithTimeout(s.ctx, 17*time.Minute)
			lease, err := n.Acquire(ctx, key)
			lease.Release()
			cancel()
			isCapped := errors.Is(err, lifecycle.ErrQuota) && s.tenancy != nil
			isEnded := errors.Is(err, lifecycle.ErrEnded) && s.ended[key]
			if err != nil && !errors.Is(err, lifecycle.ErrAccountChanged) && !isCapped && !isEnded {
				s.Errorf("the session cannot be acquired: %v, with %+v", err, s.record(key))
			}
		}
	}
	s.hooksMended.Store(true)
}

// spoil makes a hook fail, if it is the bad one.
func spoil[T any](s *simulation, name string, hook func(context.Context, T) error) func(context.Context, T) error {
	return func(ctx context.Context, arg T) error {
		if name == s.badHook && !s.hooksMended.Load() {
			return s.hookFault(ctx)
		}
		return hook(ctx, arg)
	}
}

func (s *simulation) boot(account string) *node {
	p := s.cloud.Provider(account)
	if account == "rotated" {
		p = s.cloud.Rotated("account", account)
	}
	n := s.start(withAllHooks, func(c *lifecycle.Config) {
		c.OnEvent = nil
		if s.tenancy != nil {
			c.Environments[0].Spec.IdleTimeout = s.idleTimeout
		}
		c.Environments[0].Policy = lifecycle.Policy{
			SuspendAfter: time.Minute,
			DeleteAfter:  s.deleteAfter,
			RetainFailed: 5 * time.Minute,
		}
		c.Hooks.Save, c.Hooks.Prepare = spoil(s, "Save", c.Hooks.Save), spoil(s, "Prepare", c.Hooks.Prepare)
		c.Environments[0].Pool.Size, c.Hooks.Warm = s.poolSize, spoil(s, "Warm", c.Hooks.Warm)
		c.Hooks.Discard = spoil(s, "Discard", c.Hooks.Discard)
		c.Hooks.BeforeReplace = func(ctx context.Context, key binding.Key, _ binding.Loss) error {
			return spoil(s, "BeforeReplace", func(context.Context, binding.Key) error { return nil })(ctx, key)
		}
		c.Environments[1].Policy = lifecycle.Policy{PerTurn: true, DeleteAfter: time.Hour}
		c.Environments[0].Provider = liar{p, s}
		c.Environments[1].Provider = liar{p, s}
	})
	n.SetSkew(time.Duration(s.random.IntN(5001)-2500) * time.Millisecond)
	if s.poolSize > 0 && s.keeping.Err() == nil {
		s.pending.Go(func() { n.KeepPools(s.keeping) })
	}
	return n
}

func (s *simulation) spawn(do func(ctx context.Context)) {
	s.pending.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, 4*time.Minute)
		defer cancel()
		do(ctx)
	})
}

func (s *simulation) step() {
	slot, key := s.random.IntN(len(s.nodes)), pick(s, chat, chat, other)
	n := s.nodes[slot]
	environment := pick(s, "main", "main", "main", "spare")
	var some binding.Entry
	if entries := s.record(key).Entries; len(entries) > 0 {
		some = pick(s, entries...)
	}
	mode := "ordinary"
	if s.tenancy != nil {
		mode = pick(s, "ordinary", "exclusive", "exclusive", "passive")
		s.tenancyStep(n, key)
	}
	if s.poolSize > 0 {
		s.poolStep(n, key)
	}
	switch roll := s.random.IntN(100); {
	case roll < 36:
		length := pick(s, "0s", "5s", "25s", "70s")
		fails := s.random.IntN(8) == 0
		s.spawn(func(ctx context.Context) { s.turn(ctx, n, key, environment, mode, length, fails) })
	case roll < 54:
		s.spawn(func(ctx context.Context) { _ = sweepOnce(ctx, n) })
	case roll < 62:
		s.tearDown(n, key)
	case roll < 66:
		s.spawn(func(ctx context.Context) { _ = n.Move(ctx, key, environment, copyWork) })
	case roll < 67:
		s.spawn(func(ctx context.Context) { _ = n.Rebuild(ctx, key) })
	case roll < 68:
		s.spawn(func(ctx context.Context) { _ = n.Rewind(ctx, key, "", writeWork("earlier")) })
	case roll < 71:
		s.spawn(func(ctx context.Context) { _ = n.Reinstate(ctx, key, some.Token) })
	case roll < 77:
		s.locked(func() { s.unsound[n] = true })
		if s.random.IntN(4) > 0 {
			n.crash()
		} else {
			s.spawn(func(ctx context.Context) { _ = n.Shutdown(ctx) })
		}
		s.nodes[slot] = s.boot(pick(s, s.accounts...))
	case roll < 82:
		s.locked(func() { s.unsound[n] = true })
		n.freeze()
		length := pick(s, 15*time.Second, 50*time.Second, 2*time.Minute)
		s.spawn(func(context.Context) {
			time.Sleep(length)
			n.thaw()
		})
	case roll < 90:
		s.failSomeCalls(n)
	case roll < 93:
		s.cloud.Remove(some.ID)
	case roll < 95:
		s.cloud.SetState(some.ID, providers.Lost)
	default:
		lies := pick(s, 1, 2, 2)
		s.locked(func() {
			if !s.liedAbout[some.ID] {
				s.lies[some.ID] = lies
				s.liedAbout[some.ID] = true
				s.doubted[some.ID] = lies == 2
				if lies == 2 && s.tenancy != nil {
					s.tenancy.doubted.Store(some.ID, true)
				}
			}
		})
	}
}

// poolStep sometimes takes a step that bears on the pool.
func (s *simulation) poolStep(n *node, key binding.Key) {
	pooled := s.record(poolKey(s.random.IntN(s.poolSize))).Current()
	switch s.random.IntN(12) {
	case 0:
		_ = n.Prewarm(s.ctx, key)
	case 1:
		if pooled != nil {
			s.cloud.Remove(pooled.ID)
		}
	case 2, 3: // so that the session soon needs another sandbox
		s.tearDown(n, key)
	}
}

func (s *simulation) failSomeCalls(n *node) {
	skip := s.random.IntN(10)
	count := pick(s, 1, 1, 3, 20)
	timing := pick(s, timings...)
	delay := pick(s, time.Second, 45*time.Second)
	s.locked(func() { s.unsound[n] = true })
	var mu sync.Mutex
	n.setInterceptor(func(ctx context.Context, _ string, effect func(context.Context) error) error {
		mu.Lock()
		skip--
		fails := skip < 0 && skip >= -count
		mu.Unlock()
		if fails {
			return failAs(ctx, timing, effect, &s.late, delay)
		}
		return effect(ctx)
	})
}

func (s *simulation) turn(ctx context.Context, n *node, key binding.Key, environment, mode, length string, fails bool) {
	opts := map[string][]lifecycle.AcquireOption{"exclusive": {exclusive}, "passive": {passive}}[mode]
	if s.tenancy != nil && length == "25s" {
		opts = append(opts, lifecycle.MakeRoom())
	}
	lease, err := n.Acquire(ctx, key, append(opts, lifecycle.InEnvironment(environment))...)
	if err != nil {
		return
	}
	defer lease.Release()
	s.checkAlone(n, lease, mode)
	for _, info := range s.cloud.Sandboxes() {
		if info.ID == lease.ID() && info.Labels["sandbind-pool"] == "" &&
			(info.Labels["sandbind-key"] != key.Hash() || info.Labels["sandbind-token"] != string(lease.Token())) {
			s.Errorf("P2: %v was handed %s", key, info.ID)
		}
	}
	if _, err := lease.Stat(ctx, string(lease.Token())); errors.Is(err, fs.ErrNotExist) {
		s.Errorf("P3: %s was handed out unprepared, or without its files", lease.ID())
	}
	var name string
	s.locked(func() {
		s.commands++
		name = fmt.Sprint(s.commands)
	})
	run := func() { _, _ = lease.Run(ctx, "sleep", length, name) }
	if mode == "passive" && lease.Environment() == "spare" {
		run() // a per-turn sandbox may end under it
	} else {
		s.work(n, lease, run)
	}
	if fails {
		_ = lease.Fail(ctx)
	} else if length == "5s" {
		_ = lease.KeepAwake(ctx, 4*time.Minute)
	}
}

func (s *simulation) work(n *node, lease *lifecycle.Lease, do func()) {
	s.locked(func() { s.busy = append(s.busy, job{n, lease}) })
	do()
	s.locked(func() { s.busy = slices.DeleteFunc(s.busy, func(j job) bool { return j.lease == lease }) })
}

type job struct {
	n     *node
	lease *lifecycle.Lease
}

// checkStop is called as a sandbox is suspended or deleted. Frozen and faulty managers are promised less.
func (s *simulation) checkStop(by *node, id string, drainUntil time.Time) {
	s.locked(func() {
		for _, j := range s.busy {
			suspending := drainUntil.IsZero()
			isAtWork := j.lease.ID() == id && j.lease.Context().Err() == nil && !s.unsound[j.n]
			isTooEarly := suspending && !s.unsound[by] || time.Now().Add(skewAllowance).Before(drainUntil)
			if isAtWork && isTooEarly && s.stateOf(id) == providers.Running {
				s.Errorf("P6: %s was stopped under a running command", id)
			}
		}
	})
}

func (s *simulation) tearDown(n *node, key binding.Key) {
	kind, before := s.random.IntN(8), s.record(key)
	s.locked(func() { s.requested[key], s.ended[key] = true, s.ended[key] || kind == 0 })
	s.spawn(func(ctx context.Context) {
		var err error
		switch kind {
		case 0:
			err = n.End(ctx, key)
		case 1:
			_, _ = n.Retire(ctx, "main", lifecycle.Consent())
			_ = n.Reopen(ctx, "main")
			return
		case 2:
			err = n.Destroy(ctx, key, lifecycle.Force())
		default:
			err = n.Destroy(ctx, key)
		}
		for _, e := range before.Entries {
			if err == nil && e.ID != "" && s.audit.exists(e.ID) {
				s.Errorf("P5: a destroy returned nil, and %s exists", e.ID)
			}
		}
	})
}

// checkReasons holds what the records say against what really happened.
func (s *simulation) checkReasons() {
	defer s.audit.settled()()
	for id, e := range s.audit.condemned {
		for _, key := range []binding.Key{chat, other} {
			asked := e.Reason == binding.ReasonDestroyed || e.Reason == binding.ReasonEnded
			if asked && e.Labels["sandbind-key"] == key.Hash() && !s.requested[key] {
				s.Errorf("P3: %s was destroyed, and nobody asked", id)
			}
		}
	}
	for _, id := range s.audit.lostAlive {
		if !s.doubted[id] {
			s.Errorf("P3: %s was declared lost on less than two answers", id)
		}
	}
}
