// Package sweep decides when the work on records that are due is done, and how much of it at once. It knows
// nothing of what the work is.
//
// A scan reads what is due into a bounded queue for each lane, and one dispatcher serves the lanes in turn.
// Managers need no leader: each shuffles its queues, and skips what another has done.
package sweep

import (
	"context"
	"iter"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Source finds the tasks that are due, soonest first. It calls no provider, and looks nothing up.
type Source interface {
	Due(ctx context.Context) iter.Seq2[Task, error]
}

// Environments makes lanes ready to start tasks.
type Environments interface {
	// Open looks an environment up. It returns within a bounded time.
	Open(ctx context.Context, environment string) error
}

// MaxPause is the most that work waits for a rate limit. After a longer pause its environment is stalled.
const MaxPause = 30 * time.Second

// Lane is a kind of work in one environment. No lane's trouble holds up another.
type Lane struct {
	Environment string // empty for work that needs none
	Kind        Kind
}

// Kind separates an environment's work.
type Kind int

// The kinds.
const (
	Plain     Kind = iota
	Save           // it runs the Save hook, and so also counts against [Config.Saves]
	KeepAlive      // it keeps a sandbox running that waits in the Save lane
)

// Task is what one record needs in one lane. The tasks of one record never run at the same time.
type Task struct {
	Lane
	Key   binding.Key
	DueAt time.Time
	// Reserve, if set, lets the task start and returns zero, or returns how long to wait before asking again.
	Reserve func() time.Duration
	Run     func(ctx context.Context) (Verdict, error)
	// Skip is called instead of Run if the lane is given up on for now.
	Skip func(why error)
}

// Verdict is what a task shows of its lane.
type Verdict int

// The verdicts. The last two make the lane run less at once.
const (
	Stale Verdict = iota // the record needed nothing after all
	Done
	Failed
	Refused    // by a rate limit
	Unanswered // a call reached its deadline
)

// Config sets up a sweep.
type Config struct {
	Source       Source
	Environments Environments
	// Workers bounds the tasks that run at once. A lane takes no more than it leaves for the others.
	Workers int
	// Saves bounds those of them that are of the kind Save.
	Saves int
	// Listed names the environments whose Open does no I/O, and so never waits for others' lookups.
	Listed []string
	// Stalled is called when an environment's work has stopped, and with a nil error when it goes on again.
	Stalled func(environment string, why error)
	// Scanned, if set, is called after each of [Run]'s regular scans, with the environments that are stalled.
	Scanned func(backlog Backlog, stalled []string, err error)
}

// Backlog is the work that a scan found.
type Backlog struct {
	Due  int
	Late time.Duration // of the task that has been due for longest
}

// Run scans at every interval and works on what it finds, until admitting ends. It returns once its tasks
// have, whose context is ctx.
func Run(ctx, admitting context.Context, cfg Config, interval time.Duration) {
	d := newDispatcher(ctx, admitting, cfg)
	d.interval = interval
	d.initialLimit = initialLimit
	d.run()
}

// Pass works on up to batch tasks that are due now, not counting stale ones, and returns when they are done.
// It starts no more once admitting has ended. more means that tasks were left.
func Pass(ctx, admitting context.Context, cfg Config, batch int) (more bool, err error) {
	d := newDispatcher(ctx, admitting, cfg)
	d.budget = batch
	d.queueLimit = batch
	d.initialLimit = cfg.Workers
	d.run()
	return d.waiting(), d.err
}
