package lifecycle

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Run is one stretch of a sandbox's running time, as this library counted it. It is not the provider's invoice.
// One sandbox's runs never overlap.
type Run struct {
	ID          string // unique
	Key         binding.Key
	Token       binding.Token
	Environment string
	Start, End  time.Time
	// Open means that it has not ended, and End is how far it has come.
	Open bool
	// Estimated means that a start or a stop was not seen, as when the provider's own timer stopped the sandbox.
	Estimated bool
	Purpose   RunPurpose
}

// RunPurpose is why a sandbox was running. Later releases may add purposes.
type RunPurpose = binding.RunPurpose

// The purposes.
const (
	// RunForUser is a sandbox that was in use, or idle until it was suspended.
	RunForUser = binding.RunForUser
	// RunForMaintenance is outside the caps: a wake for a save or a move, the filling of a move's or a rewind's new
	// sandbox, and what is left of a sandbox's time once its successor has taken its place.
	RunForMaintenance = binding.RunForMaintenance
	// RunForPool is a sandbox's time in a [Pool]. The run's Key is then no session's: see [binding.Key.Pool].
	RunForPool = binding.RunForPool
)

// deliverRun returns the function that gives a run to the Usage hook, or nil if there is no hook.
func (m *Manager) deliverRun() func(context.Context, binding.Key, rules.Report) error {
	if m.cfg.Hooks.Usage == nil {
		return nil
	}
	return func(ctx context.Context, key binding.Key, report rules.Report) error {
		run := Run{
			ID:          report.ID,
			Key:         key,
			Token:       report.Token,
			Environment: report.Environment,
			Start:       report.Start,
			End:         report.End,
			Open:        report.Open,
			Estimated:   report.Estimated,
			Purpose:     report.Purpose,
		}
		err := m.callHook(ctx, "Usage", func(ctx context.Context) error { return m.cfg.Hooks.Usage(ctx, run) })
		if err != nil {
			m.reportFailure(StepUsage, key, &binding.Entry{Token: run.Token, Environment: run.Environment}, err)
		}
		return err
	}
}
