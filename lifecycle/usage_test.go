package lifecycle_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// ledger keeps runs as the Usage hook's contract asks.
type ledger struct {
	down atomic.Bool
	mu   sync.Mutex
	runs map[string]lifecycle.Run
}

func newLedger() *ledger { return &ledger{runs: map[string]lifecycle.Run{}} }

func (l *ledger) hook(c *lifecycle.Config) { c.Hooks.Usage = l.record }

func (l *ledger) record(_ context.Context, run lifecycle.Run) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch was, known := l.runs[run.ID]; {
	case l.down.Load():
		return boom
	case !known || was.Open:
		l.runs[run.ID] = run
	}
	return nil
}

func (l *ledger) sorted() []lifecycle.Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.runs), func(a, b lifecycle.Run) int {
		return cmp.Or(a.Start.Compare(b.Start), a.End.Compare(b.End))
	})
}

// String gives each run's length, with ~ if it is estimated, + if it is open, m for maintenance and p for a pool.
func (l *ledger) String() string {
	var texts []string
	for _, run := range l.sorted() {
		mark := func(is bool, text string) string {
			if is {
				return text
			}
			return ""
		}
		texts = append(
			texts,
			fmt.Sprint(
				mark(run.Estimated, "~"),
				run.End.Sub(run.Start),
				mark(run.Open, "+"),
				mark(run.Purpose == lifecycle.RunForMaintenance, " m"),
				mark(run.Purpose == lifecycle.RunForPool, " p"),
			),
		)
	}
	return strings.Join(texts, ", ")
}

// check holds the ledger against the provider's own clock, once every sandbox is gone. Each end of a run may be
// out by slack.
func (l *ledger) check(w *world, slack time.Duration, excused *sync.Map) {
	w.Helper()
	byToken := map[binding.Token][]lifecycle.Run{}
	for _, run := range l.sorted() {
		earlier := byToken[run.Token]
		if run.Open || len(earlier) > 0 && run.Start.Before(earlier[len(earlier)-1].End) {
			w.Errorf("P10: %+v is open, or overlaps %+v", run, earlier)
		}
		byToken[run.Token] = append(earlier, run)
	}
	defer w.audit.settled()()
	for id := range w.audit.condemned {
		var runs []lifecycle.Run
		var counted time.Duration
		for _, token := range w.audit.tokensOf[id] { // a pool's comes first
			if own := byToken[token]; len(runs) > 0 && len(own) > 0 &&
				own[0].Start.Add(slack).Before(runs[len(runs)-1].End) {
				w.Errorf("P10: %+v overlaps %+v", own[0], runs)
			}
			runs = append(runs, byToken[token]...)
		}
		for _, run := range runs {
			counted += run.End.Sub(run.Start)
		}
		real := w.cloud.RunningTime(id)
		if _, skip := excused.Load(
			id,
		); id != "" && !skip && !slices.ContainsFunc(runs, func(r lifecycle.Run) bool { return r.Estimated }) &&
			(real-counted).Abs() > 2*slack*time.Duration(len(runs)+1) {
			w.Errorf("P10: %s ran for %v, and %v was counted: %+v", id, real, counted, runs)
		}
	}
}

func TestRunsAddUpToTheProvidersClock(t *testing.T) {
	onBothStores(t, func(w *world) {
		l := newLedger()
		n, tool := w.start(l.hook), w.start()
		lease := n.acquire(chat)
		w.pass(20 * time.Minute)
		n.sweep()
		Equal(w, "while it runs", l.String(), "20m0s+")
		lease.Release()
		w.pass(15*time.Minute + time.Second)
		n.sweep()
		w.pass(3 * time.Hour)
		Equal(w, "once it is suspended", l.String(), "35m1s")

		tool.turn(chat) // a manager without the hook leaves its runs on record
		OK(w, tool.Suspend(w.ctx, chat))
		w.pass(time.Hour)
		tool.turn(chat)
		OK(w, tool.Destroy(w.ctx, chat))
		w.pass(time.Minute)
		Is(w, tool.sweep().Outcomes[0].Err, lifecycle.ErrGuarded)
		n.sweep()
		Equal(w, "in the end", l.String()+" "+string(w.record(chat).Revision), "35m1s, 2s, 2s ")
		l.check(w, 0, new(sync.Map))
	})
}

func TestEndsThatWereNotSeenAreEstimated(t *testing.T) {
	for name, c := range map[string]struct {
		do   func(w *world, n *node, first *lifecycle.Lease)
		want string
	}{
		"the provider's timer, and then a user": {func(w *world, n *node, _ *lifecycle.Lease) {
			w.pass(3 * time.Hour)
			n.turn(chat)
		}, "~30m0s, 2.001s"},
		"the provider's timer, and then a sweep": {func(w *world, n *node, _ *lifecycle.Lease) {
			w.pass(3 * time.Hour)
			n.sweep()
		}, "~30m0s"},
		"a stop from outside": {func(w *world, n *node, first *lifecycle.Lease) {
			w.cloud.SetState(first.ID(), providers.Suspended)
			w.pass(time.Minute)
			n.turn(chat)
		}, "~1m2s, 2s"},
		"a stop from outside, which another manager's connect would hide": {func(w *world, _ *node, first *lifecycle.Lease) {
			w.cloud.SetState(first.ID(), providers.Suspended)
			w.pass(time.Minute)
			far := w.start()
			far.before("provider.Inspect", func() { time.Sleep(time.Second) })
			far.turn(chat)
		}, "~1m3s, 2s"},
		"a loss": {func(w *world, _ *node, first *lifecycle.Lease) { w.cloud.Remove(first.ID()) }, "~2s"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				l := newLedger()
				n := w.start(l.hook)
				c.do(w, n, n.turn(chat))
				began := time.Now()
				OK(w, n.Destroy(w.ctx, chat))
				w.pass(time.Second)
				Equal(w, fmt.Sprint("runs, after a destroy of ", time.Since(began)), l.String(), c.want)
			})
		})
	}
}

func TestMaintenanceIsMarked(t *testing.T) {
	inWorld(t, func(w *world) {
		l := newLedger()
		n := w.start(l.hook, func(c *lifecycle.Config) {
			c.Hooks.Save = func(context.Context, lifecycle.Saving) error {
				time.Sleep(7 * time.Second)
				return nil
			}
		})
		n.turn(chat)
		OK(w, w.start().Suspend(w.ctx, chat))
		w.pass(time.Hour)
		n.sweep()
		w.pass(time.Hour)
		OK(w, n.Move(w.ctx, chat, "spare", func(context.Context, providers.Sandbox, providers.Sandbox) error {
			time.Sleep(9 * time.Second)
			return nil
		}))
		w.pass(4 * time.Second)
		OK(w, n.Destroy(w.ctx, chat))
		w.pass(time.Second)
		Equal(w, "runs", l.String(), "2s, 7s m, 9s m, 9s m, 4s")
		l.check(w, 0, new(sync.Map))
	})
}

func TestNoRunIsDroppedWhileTheHookIsDown(t *testing.T) {
	inWorld(t, func(w *world) {
		l := newLedger()
		l.down.Store(true)
		n := w.start(l.hook)
		for range 100 {
			n.turn(chat)
			OK(w, n.Suspend(w.ctx, chat))
		}
		Mentions(w, n.tryAcquire(chat), "100 of its runs are waiting")
		OK(w, n.Destroy(w.ctx, chat))
		n.sweepFor(day)
		l.down.Store(false)
		sweepUntilEmpty(w, n)
		Equal(w, "runs", len(l.sorted()), 100)
		l.check(w, 0, new(sync.Map))
	})
}

func TestAWakeThatWasRefusedIsNoRun(t *testing.T) {
	inWorld(t, func(w *world) {
		l := newLedger()
		n := w.start(l.hook, tenantCap(1))
		n.turn(chat)
		OK(w, n.Suspend(w.ctx, chat))
		n.setInterceptor(func(ctx context.Context, call string, effect func(context.Context) error) error {
			if call == "provider.Connect" {
				time.Sleep(time.Second)
				return &providers.Error{Kind: providers.ErrUnauthorized, NoEffect: true}
			}
			return effect(ctx)
		})
		Is(w, n.tryAcquire(chat), providers.ErrUnauthorized)
		n.setInterceptor(nil)
		w.pass(2 * time.Second)
		Equal(w, "runs", l.String(), "2s")

		w.cloud.Configure(func(c *fake.Config) { c.NoSuspend = true })
		n.turn(other)
		n.sweepFor(5 * time.Hour)
		Is(w, n.tryAcquire(chat), lifecycle.ErrQuota)
		OK(w, n.Destroy(w.ctx, other))
		w.pass(time.Second)
		Equal(w, "where nothing can be suspended", l.String(), "2s, 5h0m2s")
	})
}
