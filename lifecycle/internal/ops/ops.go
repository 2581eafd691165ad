// Package ops holds a manager's workflows. Each reads a record, applies a rule, calls the provider or a
// hook, and applies another.
//
// What happened is always a value. An error is only passed on, never examined, once a hook may have made it.
package ops

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/slots"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// Parts are what the workflows are made of.
type Parts struct {
	Records *records.Store
	Envs    *envs.Registry
	Remote  *remote.Client
	Tasks   *tasks.Group
}

// Config is the host's side of the workflows. The durations are as in lifecycle.Config.
type Config struct {
	Hooks Hooks
	// Report hears of each event, and does not block.
	Report func(Event)
	Log    *slog.Logger
	// QuotaError makes the public error for a cap that is full.
	QuotaError func(scope slots.Scope, limit int, filledBy []binding.Key) error

	DefaultEnvironment                          string
	DrainTimeout, MaxLeaseAge, OperationTimeout time.Duration
}

// Ops runs one manager's workflows. It has no state but its parts'.
type Ops struct {
	records   *records.Store
	envs      *envs.Registry
	remote    *remote.Client
	tasks     *tasks.Group
	holds     *holds.Table
	slots     *slots.Table
	reporting sync.Map // the sessions whose runs are being reported in the background
	// from each session that is being prewarmed to a channel that is closed afterwards
	prewarming                   sync.Map
	warming                      sync.Map // the sandboxes on which the Warm hook is running again
	poolUse                      *poolUse
	attempts                     *attempts
	keptAwake                    *keptAwake
	failedSetUps, failedPrewarms *failedSetUps

	cfg Config
	has rules.Hooks
}

// New returns the workflows.
func New(p Parts, cfg Config) *Ops {
	o := &Ops{records: p.Records, envs: p.Envs, remote: p.Remote, tasks: p.Tasks, attempts: newAttempts(p.Tasks), keptAwake: newKeptAwake(), cfg: cfg}
	o.failedSetUps, o.failedPrewarms, o.poolUse = newFailedSetUps(), newFailedSetUps(), newPoolUse()
	o.has = cfg.Hooks.Present()
	o.slots = slots.New(p.Records)
	p.Records.SetAfterWrite(o.afterWrite)
	o.holds = holds.New(holds.Config{
		Records: p.Records, Tasks: p.Tasks, Log: cfg.Log, MaxLeaseAge: cfg.MaxLeaseAge, Released: o.afterLastLease,
	})
	return o
}

// afterWrite starts what follows from the end of a run, whichever rule ended it.
func (o *Ops) afterWrite(before, after binding.Binding) {
	o.releaseSlots(before, after)
	if len(after.Runs) > len(before.Runs) {
		o.reportSoon(after)
	}
}

// Close ends every lease and operation.
func (o *Ops) Close() { o.tasks.Close(o.holds.Close) }

// Holds returns the table of holds, for tests.
func (o *Ops) Holds() *holds.Table { return o.holds }

func (o *Ops) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, o.cfg.OperationTimeout, remote.ErrOperationTimeout)
}

// detached returns a context that outlasts ctx, and ends after limit or when the manager closes.
func (o *Ops) detached(ctx context.Context, limit time.Duration) (context.Context, func()) {
	ctx, stop := wait.EndingWith(context.WithoutCancel(ctx), o.tasks.Context())
	ctx, cancel := context.WithTimeout(ctx, limit)
	return ctx, func() {
		cancel()
		stop()
	}
}
