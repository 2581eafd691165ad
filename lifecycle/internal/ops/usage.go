package ops

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// reportUsage tells the Usage hook of what is due on b, and records how far it got. It returns the record after that.
func (o *Ops) reportUsage(ctx context.Context, b binding.Binding) (binding.Binding, error) {
	due := rules.DueReports(&b, o.records.Now())
	var failed *rules.Report
	var failure error
	for i, run := range due {
		if failure = o.cfg.Hooks.Usage(ctx, b.Key, run); failure != nil {
			o.reportFailure(rules.StepUsage, b.Key, &binding.Entry{Token: run.Token, Environment: run.Environment}, failure)
			due, failed = due[:i], &run
			break
		}
	}
	if o.tasks.Context().Err() != nil {
		failed = nil // it was only cut short
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	recorded, err := o.records.ApplyTo(ctx, b, rules.RecordReports(due, failed))
	return recorded.Record, cmp.Or(failure, err)
}

// reportSoon reports a record's closed runs in the background. What it leaves, a sweep reports.
func (o *Ops) reportSoon(b binding.Binding) {
	if !o.has.Usage {
		return
	}
	if _, busy := o.reporting.LoadOrStore(b.Key, true); busy {
		return
	}
	done := func() { o.reporting.Delete(b.Key) }
	err := o.tasks.GoWork(func() {
		defer done()
		for err := error(nil); err == nil && len(rules.DueReports(&b, o.records.Now())) > 0; {
			b, err = o.reportUsage(o.tasks.Context(), b)
		}
	})
	if err != nil {
		done()
	}
}
