// Package meter delivers sandboxes' running time to the host's Usage hook, and finds the runs that a provider's own
// timer has ended. The runs themselves are opened and closed by package rules, in the writes that start and stop
// sandboxes.
package meter

import (
	"cmp"
	"context"
	"sync"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// Config is what a [Meter] needs.
type Config struct {
	Records *records.Store
	Remote  *remote.Client
	Tasks   *tasks.Group
	// Deliver gives a run to the Usage hook. It is nil if the host has none.
	Deliver func(ctx context.Context, key binding.Key, run rules.Report) error
}

// Meter is one manager's metering.
type Meter struct {
	cfg Config
	// reporting has the key of each session whose runs are being reported in the background.
	reporting sync.Map
}

// New returns a meter.
func New(cfg Config) *Meter { return &Meter{cfg: cfg} }

// Report delivers the runs that are due on b, in order, and records how far it got.
func (m *Meter) Report(ctx context.Context, b binding.Binding) error {
	_, err := m.report(ctx, b)
	return err
}

// report also returns the record afterwards.
func (m *Meter) report(ctx context.Context, b binding.Binding) (binding.Binding, error) {
	var taken []rules.Report
	var failed *rules.Report
	var failure error
	for _, run := range rules.DueReports(&b, m.cfg.Records.Now()) {
		failure = m.cfg.Deliver(ctx, b.Key, run)
		if failure != nil {
			failed = &run
			break
		}
		taken = append(taken, run)
	}
	if m.cfg.Tasks.Context().Err() != nil {
		failed = nil // The manager is closing, so there is no reason to back off.
	}
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	recorded, err := m.cfg.Records.ApplyTo(ctx, b, rules.RecordReports(taken, failed))
	return recorded.Record, cmp.Or(failure, err)
}

// AfterWrite reports, in the background, any runs that a write has ended. What it leaves, a sweep reports.
func (m *Meter) AfterWrite(before, after binding.Binding) {
	if m.cfg.Deliver == nil || len(after.Usage.Runs) <= len(before.Usage.Runs) {
		return
	}
	if _, busy := m.reporting.LoadOrStore(after.Key, true); busy {
		return
	}
	err := m.cfg.Tasks.GoWork(func() {
		defer m.reporting.Delete(after.Key)
		m.reportAll(after)
	})
	if err != nil {
		m.reporting.Delete(after.Key)
	}
}

// reportAll reports until nothing is due, or something fails.
func (m *Meter) reportAll(b binding.Binding) {
	for len(rules.DueReports(&b, m.cfg.Records.Now())) > 0 {
		next, err := m.report(m.cfg.Tasks.Context(), b)
		if err != nil {
			return
		}
		b = next
	}
}

// Check asks whether the provider's own timer has stopped a sandbox, and if so ends its run and frees its slots.
func (m *Meter) Check(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) error {
	seen, err := m.cfg.Remote.Observe(ctx, env, &e)
	if err != nil {
		return err
	}
	_, err = m.cfg.Records.Apply(ctx, key, rules.RecordMeter(e, !seen.NeedsWake()))
	return err
}
