package pool

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

const (
	// maxScanInterval is how soon a keeper sees what other managers have taken.
	maxScanInterval = 5 * time.Second
	// refillAfter lets a session's first command go ahead of the create that replaces its sandbox.
	refillAfter = 250 * time.Millisecond
	// waitForRoom is the pause after finding the environment's cap full, which takes many reads.
	waitForRoom = 30 * time.Second

	// A keeper makes initialFills sandboxes at once. Each success adds one, and a failure leaves only one.
	initialFills = 4
	maxFills     = 32
	// maxUpkeep is how many renewals and discards run at once.
	maxUpkeep = 16
)

// keeper schedules the steps of one pool. Apart from noteUse, only its own goroutine touches it.
type keeper struct {
	pools    *Pools
	name     string
	interval time.Duration
	used     chan struct{}
	results  chan taskResult

	// inCharge means that this manager's settings govern the pool, and so may empty it. A tool that looks
	// environments up, and finds no pool in them, is not in charge.
	inCharge bool
	settings Settings
	wanted   rules.WantedPool

	queue          []task
	busy           map[int]bool // by index
	runningFills   int
	runningUpkeep  int
	fillLimit      int
	failedFills    int // in a row
	fillsNotBefore time.Time

	// These are for operators.
	size      int
	lastError string
	published pools.Note
}

// task is what the record with an index needs.
type task struct {
	index int
	need  rules.PoolNeed
}

type taskResult struct {
	task
	result Result
	err    error
}

func newKeeper(p *Pools, name string, inCharge bool, interval time.Duration) *keeper {
	return &keeper{
		pools:     p,
		name:      name,
		interval:  min(interval, maxScanInterval),
		used:      make(chan struct{}, 1),
		results:   make(chan taskResult, maxFills+maxUpkeep),
		inCharge:  inCharge,
		busy:      map[int]bool{},
		fillLimit: initialFills,
	}
}

// noteUse brings the keeper's next scan forward.
func (k *keeper) noteUse() {
	select {
	case k.used <- struct{}{}:
	default:
	}
}

// run returns when ctx ends, or once there is no pool and nothing left of one.
func (k *keeper) run(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		finished, err := k.scan(ctx)
		if finished {
			return
		}
		interval := k.interval
		if err != nil {
			k.backOff(err)
			interval = max(interval, min(time.Until(k.fillsNotBefore), rules.TermLength))
		}
		if k.size > 0 || !k.published.KeptAt.IsZero() {
			k.publish(ctx)
		}
		// Scans take at most a tenth of the time, however often the pool is used.
		afterUse := max(refillAfter, 9*time.Since(began))
		k.work(ctx, interval, afterUse)
	}
}

// work starts the tasks that are queued, as there is room, until it is time to scan again.
func (k *keeper) work(ctx context.Context, interval, afterUse time.Duration) {
	scanAt := time.Now().Add(interval)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		k.startTasks(ctx)
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			return
		case <-k.used:
			if soon := time.Now().Add(afterUse); soon.Before(scanAt) {
				scanAt = soon
				timer.Reset(afterUse)
			}
		case r := <-k.results:
			k.finish(r)
		}
	}
}

func (k *keeper) startTasks(ctx context.Context) {
	var waiting []task
	for _, t := range k.queue {
		if k.canStart(t) {
			k.start(ctx, t)
		} else {
			waiting = append(waiting, t)
		}
	}
	k.queue = waiting
}

// canStart has separate limits for fills, so that slow ones never keep the rest from being renewed.
func (k *keeper) canStart(t task) bool {
	if k.busy[t.index] {
		return false
	}
	if t.need == rules.PoolNeedsFilling {
		return k.runningFills < k.fillLimit && !time.Now().Before(k.fillsNotBefore)
	}
	return k.runningUpkeep < maxUpkeep
}

func (k *keeper) start(ctx context.Context, t task) {
	if t.need == rules.PoolNeedsFilling {
		k.runningFills++
	} else {
		k.runningUpkeep++
	}
	k.busy[t.index] = true
	s := step{pools: k.pools, settings: k.settings, wanted: k.wanted, index: t.index}
	// This fails only if the manager has closed, and then ctx has ended.
	_ = k.pools.cfg.Tasks.GoWork(func() {
		result, err := s.take(ctx, t.need)
		k.results <- taskResult{task: t, result: result, err: err}
	})
}

func (k *keeper) finish(r taskResult) {
	delete(k.busy, r.index)
	if r.need == rules.PoolNeedsFilling {
		k.finishFill(r)
		return
	}
	k.runningUpkeep--
	if r.need == rules.PoolNeedsDiscarding && r.result == Done {
		k.queue = append(k.queue, task{index: r.index, need: rules.PoolNeedsFilling})
	}
}

func (k *keeper) finishFill(r taskResult) {
	k.runningFills--
	switch r.result {
	case Done:
		k.fillLimit = min(k.fillLimit+1, maxFills)
		k.clearFailure()
	case CapFull:
		k.fillLimit = initialFills
		k.fillsNotBefore = time.Now().Add(wait.Jitter(waitForRoom))
		k.lastError = "the environment's cap is full"
	case Failed:
		// Fills that ran together and failed together count once.
		isBackingOff := time.Now().Before(k.fillsNotBefore)
		if isBackingOff || errors.Is(r.err, records.ErrRetired) {
			return
		}
		halved := max(k.fillLimit/2, 1)
		k.backOff(r.err)
		if remote.Throttled(r.err) {
			k.fillLimit = halved
			retryAt := time.Now().Add(min(providers.RetryAfter(r.err), time.Hour))
			k.fillsNotBefore = rules.Later(k.fillsNotBefore, retryAt)
		}
	}
}

func (k *keeper) backOff(err error) {
	k.failedFills++
	k.fillLimit = 1
	k.fillsNotBefore = time.Now().Add(wait.Jitter(wait.BackOff(time.Second, 5*time.Minute, k.failedFills)))
	k.lastError = k.pools.cfg.Host.Redact(k.name, err)
}

func (k *keeper) clearFailure() {
	k.failedFills = 0
	k.lastError = ""
}
