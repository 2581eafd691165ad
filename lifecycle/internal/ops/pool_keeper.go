package ops

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

const (
	// lookEvery is how soon a keeper sees what other managers have taken.
	lookEvery = 5 * time.Second
	// refillAfter lets a session's first command go ahead of the create that replaces its sandbox.
	refillAfter = 250 * time.Millisecond
	// A keeper makes firstFills sandboxes at once. Each success adds one, and a failure leaves only one.
	firstFills, mostFills = 4, 32
	mostUpkeep            = 16
	// waitForRoom is the pause after finding the environment's cap full, which takes many reads.
	waitForRoom = 30 * time.Second
)

// KeepPools keeps pools full until ctx ends: those of the listed environments and the default one, and of any other
// once this manager has needed it. Each has a goroutine of its own, so that none delays another.
func (o *Ops) KeepPools(ctx context.Context, listed []string, interval time.Duration) {
	var running sync.WaitGroup
	defer running.Wait()
	keepers := map[string]*keeper{}
	ended := make(chan string)
	start := func(name string) {
		k := &keeper{
			o: o, name: name, configured: slices.Contains(listed, name), interval: min(interval, lookEvery), fills: firstFills,
			used: make(chan struct{}, 1), results: make(chan poolResult, mostFills+mostUpkeep), busy: map[int]bool{},
		}
		keepers[name] = k
		running.Go(func() {
			k.run(ctx)
			select {
			case ended <- name:
			case <-ctx.Done():
			}
		})
	}
	for _, name := range append(slices.Clone(listed), o.cfg.DefaultEnvironment) {
		if name != "" && keepers[name] == nil {
			start(name)
		}
	}
	for {
		select {
		case <-ctx.Done():
			return
		case name := <-ended:
			delete(keepers, name)
		case name := <-o.poolUse.used:
			if keepers[name] == nil {
				start(name)
			}
			select {
			case keepers[name].used <- struct{}{}:
			default:
			}
		}
	}
}

// keeper schedules the steps of one pool. Only its own goroutine touches it.
type keeper struct {
	o        *Ops
	name     string
	interval time.Duration
	used     chan struct{}
	results  chan poolResult
	// configured means that this manager has a say on the pool, and may empty it. A tool that looks environments
	// up with no pool has none.
	configured bool

	env             *envs.Env
	wanted          rules.WantedPool
	queue           []poolTask
	busy            map[int]bool
	filling, upkeep int // the steps that are running

	fills, failures int // how many fills may run, and how many have failed in a row
	fillAt          time.Time
	lastError       string
	size            int // as operators are told it
	noted           pools.Note
}

type poolTask struct {
	index int
	need  rules.PoolNeed
}

type poolResult struct {
	poolTask
	result Result
	err    error
}

// run returns when ctx ends, or once there is no pool and nothing left of one.
func (k *keeper) run(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		finished, err := k.look(ctx)
		if finished {
			return
		}
		interval := k.interval
		if err != nil {
			k.fail(err)
			interval = max(interval, min(time.Until(k.fillAt), rules.TermLength))
		}
		if k.size > 0 || !k.noted.KeptAt.IsZero() {
			k.note(ctx)
		}
		// Looks take at most a tenth of the time, however often the pool is used.
		k.work(ctx, interval, max(refillAfter, 9*time.Since(began)))
	}
}

// look finds what the pool's records need.
func (k *keeper) look(ctx context.Context) (finished bool, _ error) {
	k.queue = nil
	env, err := k.o.envs.Get(ctx, k.name)
	if err != nil {
		return errors.Is(err, envs.ErrUnknown), err
	}
	k.configured = k.configured || env.Pool.Size > 0
	if !k.configured {
		return true, nil
	}
	k.size = env.Pool.Size
	byIndex, err := k.read(ctx)
	if err != nil {
		return false, err
	}
	if err := k.learn(ctx, env); err != nil {
		return false, err
	}
	now := k.o.records.Now()
	for index := range k.wanted.Size {
		if _, present := byIndex[index]; !present {
			byIndex[index] = &binding.Binding{}
		}
	}
	for index, b := range byIndex {
		if b != nil && !k.busy[index] {
			if need := k.wanted.Need(b, index, now); need != rules.PoolNeedsNothing {
				k.queue = append(k.queue, poolTask{index, need})
			}
		}
	}
	rand.Shuffle(len(k.queue), func(i, j int) { k.queue[i], k.queue[j] = k.queue[j], k.queue[i] })
	if len(k.queue)+len(k.busy) == 0 {
		// other managers have filled it
		k.failures = 0
		k.lastError = ""
	}
	if env.Pool.Size > 0 || len(k.queue)+len(k.busy) > 0 {
		return false, nil
	}
	err = k.o.records.NotePool(ctx, k.name, func(note *pools.Note) { *note = pools.Note{} })
	return err == nil, err
}

// read returns the pool's records, with nil for one that is unreadable.
func (k *keeper) read(ctx context.Context) (map[int]*binding.Binding, error) {
	byIndex := map[int]*binding.Binding{}
	for b, err := range k.o.records.List(ctx, poolQuery(k.name)) {
		_, unreadable := binding.Unreadable(err)
		if err != nil && !unreadable {
			return nil, err
		}
		if index, err := strconv.Atoi(b.Key.Session); err == nil {
			byIndex[index] = &b
			if unreadable {
				byIndex[index] = nil
			}
		}
	}
	return byIndex, nil
}

// learn settles what the pool should be.
func (k *keeper) learn(ctx context.Context, env *envs.Env) (err error) {
	wanted := rules.WantedPool{Generation: env.Generation}
	if env.Pool.Size > 0 {
		if wanted, err = k.o.remote.WantedPool(ctx, env, k.o.cfg.Hooks.Warm != nil); err == nil {
			err = k.o.records.CheckNotRetired(ctx, k.name)
		}
		if errors.Is(err, records.ErrRetired) {
			wanted.Size = 0
			k.size = 0
			err = nil
		}
	}
	if err != nil {
		return err
	}
	wanted.Since = k.wanted.Since
	if wanted != k.wanted || k.env == nil {
		wanted.Since = k.o.records.Now()
		k.failures = 0
		k.fillAt = time.Time{}
		k.lastError = ""
	}
	k.env = env
	k.wanted = wanted
	return nil
}

// note tells operators of the pool, when there is news and once in a while.
func (k *keeper) note(ctx context.Context) {
	next := pools.Note{Size: k.size, Digest: k.wanted.Digest, KeptAt: k.o.records.Now(), LastError: k.lastError}
	if !k.noted.KeptAt.IsZero() && k.noted.Size == next.Size && k.noted.Digest == next.Digest && k.noted.LastError == next.LastError && next.KeptAt.Sub(k.noted.KeptAt) < pools.NoteEvery {
		return
	}
	err := k.o.records.NotePool(ctx, k.name, func(note *pools.Note) {
		counts := note.Counts
		*note = next
		note.Counts = counts

	})
	if err == nil {
		k.noted = next
	}
}

// work starts the steps that are queued, as there is room, until it is time to look again.
func (k *keeper) work(ctx context.Context, interval, afterUse time.Duration) {
	timer := time.NewTimer(interval)
	lookAt := time.Now().Add(interval)
	defer timer.Stop()
	for {
		k.queue = slices.DeleteFunc(k.queue, func(task poolTask) bool { return k.start(ctx, task) })
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			return
		case <-k.used:
			if soon := time.Now().Add(afterUse); soon.Before(lookAt) {
				lookAt = soon
				timer.Reset(afterUse)
			}
		case r := <-k.results:
			k.finish(r)
		}
	}
}

// start reports whether it has started the task. Slow fills never keep the rest from being renewed.
func (k *keeper) start(ctx context.Context, task poolTask) bool {
	room, limit := &k.upkeep, mostUpkeep
	if task.need == rules.PoolNeedsFilling {
		room, limit = &k.filling, k.fills
	}
	if *room >= limit || k.busy[task.index] || task.need == rules.PoolNeedsFilling && time.Now().Before(k.fillAt) {
		return false
	}
	*room++
	k.busy[task.index] = true
	step := poolStep{k.o, k.env, k.wanted, task.index}
	_ = k.o.tasks.GoWork(func() { // or the manager has closed, and ctx has ended
		result, err := step.take(ctx, task.need)
		k.results <- poolResult{task, result, err}
	})
	return true
}

func (k *keeper) finish(r poolResult) {
	delete(k.busy, r.index)
	if r.need != rules.PoolNeedsFilling {
		k.upkeep--
		if r.need == rules.PoolNeedsDiscarding && r.result == Done {
			k.queue = append(k.queue, poolTask{r.index, rules.PoolNeedsFilling})
		}
		return
	}
	k.filling--
	switch {
	case r.result == Done:
		k.fills = min(k.fills+1, mostFills)
		k.failures = 0
		k.lastError = ""
	case r.result == Waiting:
		k.fills, k.fillAt, k.lastError = firstFills, time.Now().Add(wait.Jitter(waitForRoom)), "the environment's cap is full"
		// those that were made together count once
	case r.result == Failed && !errors.Is(r.err, records.ErrRetired) && !time.Now().Before(k.fillAt):
		fills := k.fills
		k.fail(r.err)
		if remote.Throttled(r.err) {
			k.fills, k.fillAt = max(fills/2, 1), rules.Later(k.fillAt, time.Now().Add(min(providers.RetryAfter(r.err), time.Hour)))
		}
	}
}

func (k *keeper) fail(err error) {
	k.failures++
	k.fills, k.fillAt = 1, time.Now().Add(wait.Jitter(wait.BackOff(time.Second, 5*time.Minute, k.failures)))
	k.lastError = k.o.envs.Redact(k.name, err)
}
