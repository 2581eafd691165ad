package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// reportEvery is how often the Usage hook is told of a run that is still open.
const reportEvery = 15 * time.Minute

// nextReport returns when the Usage hook is next told of an entry's open run, or zero.
func nextReport(e *binding.Entry) time.Time {
	if !IsBilled(e) {
		return time.Time{}
	}
	return Later(e.Meter.Run.Start, e.Meter.Run.ReportedAt).Add(reportEvery)
}

// usageDueAt returns when a sweep should next call the Usage hook, or zero. The manager that ends a run reports it
// at once, so a sweep leaves it a minute for that.
func usageDueAt(b *binding.Binding, now time.Time) time.Time {
	var due time.Time
	if len(b.Usage.Runs) > 0 {
		due = Later(now, b.Usage.Runs[0].End.Add(time.Minute))
	}
	for i := range b.Entries {
		due = earlier(due, nextReport(&b.Entries[i]))
	}
	if due.IsZero() {
		return due
	}
	return Later(due, b.Usage.RetryAt)
}

// Report is a run for the Usage hook. An open one's End is how far it has surely come.
type Report struct {
	binding.Run
	Open bool
}

// DueReports returns what the Usage hook should be told now.
func DueReports(b *binding.Binding, now time.Time) []Report {
	if now.Before(b.Usage.RetryAt) {
		return nil
	}
	var reports []Report
	for _, run := range b.Usage.Runs {
		reports = append(reports, Report{Run: run})
	}
	for i := range b.Entries {
		e := &b.Entries[i]
		if at := nextReport(e); at.IsZero() || now.Before(at) {
			continue
		}
		estimated := e.Meter.Run.Estimated || mayHaveStopped(e, now)
		runs := endedRuns(e, likelyEnd(e, now), estimated)
		// A second part waits until the run ends, since it may then turn out never to have begun.
		reports = append(reports, Report{Run: runs[0], Open: true})
	}
	return reports
}

// RecordReports takes off the record what the Usage hook has taken. If the hook then failed, the rest waits for
// about as long again as it has already.
func RecordReports(taken []Report, failed *Report) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		for _, report := range taken {
			recordReport(b, report, now)
		}
		b.Usage.RetryAt = time.Time{}
		if failed != nil {
			waited := now.Sub(failed.End)
			if failed.Open {
				waited = reportEvery
			}
			b.Usage.RetryAt = now.Add(min(max(waited, TermLength), time.Hour))
		}
		return Done, nil
	}
}

func recordReport(b *binding.Binding, report Report, now time.Time) {
	if !report.Open {
		b.Usage.Runs = slices.DeleteFunc(b.Usage.Runs, func(run binding.Run) bool { return run.ID == report.ID })
		return
	}
	if e := b.Entry(report.Token); e != nil && e.Meter.Run != nil && e.Meter.Run.ID == report.ID {
		e.Meter.Run.ReportedAt = now
	}
}
