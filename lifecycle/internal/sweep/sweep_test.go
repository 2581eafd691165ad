package sweep_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// backlog has records due in several lanes, and lists each twice. An environment's name says how its tasks go.
type backlog struct {
	mu                           sync.Mutex
	due                          []sweep.Task
	finished                     map[string]bool
	done, busy, busiest, skipped map[string]int
	stalls                       []string
}

func newBacklog(n int, lanes ...sweep.Lane) *backlog {
	b := &backlog{
		finished: map[string]bool{},
		done:     map[string]int{},
		busy:     map[string]int{},
		busiest:  map[string]int{},
		skipped:  map[string]int{},
	}
	for _, lane := range lanes {
		for i := range n {
			key := binding.Key{Tenant: lane.Environment, Session: fmt.Sprint(i)}
			b.due = append(b.due, sweep.Task{
				Lane: lane, Key: key, DueAt: time.Now(), Skip: func(error) { b.skipped[key.Tenant]++ },
				Reserve: func() time.Duration { return map[string]time.Duration{"paused": time.Hour}[key.Tenant] },
				Run:     func(ctx context.Context) (sweep.Verdict, error) { return b.run(ctx, lane, key) },
			})
		}
	}
	return b
}

func (b *backlog) run(ctx context.Context, lane sweep.Lane, key binding.Key) (sweep.Verdict, error) {
	name, verdict, takes := lane.Environment, sweep.Done, time.Second
	switch name {
	case "stale":
		verdict = sweep.Stale
	case "hung":
		verdict, takes = sweep.Unanswered, time.Minute
	case "endless":
		takes = 24 * time.Hour
	}
	b.mu.Lock()
	b.busy[name]++
	b.busiest[name] = max(b.busiest[name], b.busy[name])
	b.mu.Unlock()
	err := wait.Sleep(ctx, takes)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy[name]--
	b.done[name]++
	b.finished[fmt.Sprint(lane, key)] = true
	return verdict, errors.Join(err, context.DeadlineExceeded)
}

func (b *backlog) Due(context.Context) iter.Seq2[sweep.Task, error] {
	return func(yield func(sweep.Task, error) bool) {
		for _, task := range b.due {
			b.mu.Lock()
			finished := b.finished[fmt.Sprint(task.Lane, task.Key)]
			b.mu.Unlock()
			for range 2 {
				if !finished && !yield(task, nil) {
					return
				}
			}
		}
	}
}

func (b *backlog) Open(_ context.Context, environment string) error {
	return map[string]error{"unknown": errors.New("unknown")}[environment]
}

func (b *backlog) config(workers int) sweep.Config {
	return sweep.Config{Source: b, Environments: b, Workers: workers, Saves: 6, Stalled: func(name string, _ error) {
		b.stalls = append(b.stalls, name)
	}}
}

func lane(environment string) sweep.Lane { return sweep.Lane{Environment: environment} }

func TestPassIsBounded(t *testing.T) {
	for batch, want := range map[int]string{10: "true 10 4", 50: "false 50 4"} {
		synctest.Test(t, func(t *testing.T) {
			b := newBacklog(50, lane("good"))
			more := Must(sweep.Pass(t.Context(), t.Context(), b.config(4), batch))(t)
			Equal(t, "more, done and busiest", fmt.Sprint(more, b.done["good"], b.busiest["good"]), want)
		})
	}
}

func TestPassSpendsItsBatchOnWhatCanBeDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBacklog(100, lane("stale"), lane("unknown"), lane("paused"), lane("hung"), lane("good"))
		Equal(t, "more", Must(sweep.Pass(t.Context(), t.Context(), b.config(8), 120))(t), false)
		Equal(
			t,
			"done and skipped",
			fmt.Sprint(b.done["good"], b.skipped["unknown"], b.skipped["paused"], b.done["hung"]+b.skipped["hung"]),
			"100 100 100 100",
		)
		Equal(t, "stalls", len(b.stalls), 3)
	})
}

func TestPassFinishesWhatItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		admitting, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		b := newBacklog(50, lane("good"))
		Is(t, Err(sweep.Pass(t.Context(), admitting, b.config(4), 500)), context.DeadlineExceeded)
		Equal(t, "done", b.done["good"], 8)
	})
}

func TestTasksOfOneRecordTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBacklog(1, lane("good"), sweep.Lane{Environment: "good", Kind: sweep.Save})
		Must(sweep.Pass(t.Context(), t.Context(), b.config(8), 500))(t)
		Equal(t, "done and busiest", fmt.Sprint(b.done["good"], b.busiest["good"]), "2 1")
	})
}

func TestNoLaneTakesAllTheWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
		defer cancel()
		b := newBacklog(
			5000,
			lane("endless"),
			lane("hung"),
			lane("good"),
			sweep.Lane{Environment: "saving", Kind: sweep.Save},
		)
		sweep.Run(ctx, ctx, b.config(100), 30*time.Second)
		Equal(t, "done, and saves at once", fmt.Sprint(b.done["good"], b.busiest["saving"]), "5000 3")
		Equal(
			t,
			"it grew, to half at most",
			b.busiest["good"] > 20 && b.busiest["good"] <= 50 && b.busiest["endless"] <= 50,
			true,
		)
		Equal(t, "stalls", fmt.Sprint(b.stalls), "[hung]")
	})
}

func TestPassStartsAtItsConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBacklog(200, lane("good"))
		Must(sweep.Pass(t.Context(), t.Context(), b.config(200), 500))(t)
		Equal(t, "busiest", b.busiest["good"], 200)
	})
}

func TestStallStandsWhileItsStepsBackOff(t *testing.T) {
	for runFor, want := range map[time.Duration]int{time.Hour: 1, 2 * time.Hour: 2} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), runFor)
			defer cancel()
			b := newBacklog(5, lane("hung"))
			cfg, stalledLooks := b.config(100), 0
			cfg.Scanned = func(_ sweep.Backlog, stalled []string, _ error) { stalledLooks += len(stalled) }
			sweep.Run(ctx, ctx, cfg, 30*time.Second)
			Equal(t, "stalls and their ends", len(b.stalls), want)
			Equal(t, "it showed for most of an hour", stalledLooks > 110, true)
		})
	}
}
