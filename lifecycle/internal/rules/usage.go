package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// reportEvery is how often the Usage hook hears of a run that is still open.
const reportEvery = 15 * time.Minute

func nextReport(e *binding.Entry) time.Time {
	if !e.GuardUsage || !seen(e.Run) {
		return time.Time{}
	}
	return Later(e.Run.Start, e.Run.ReportedAt).Add(reportEvery)
}

// usageDueAt returns when a sweep should next call the Usage hook, or zero. Whoever closes a run tries at once.
func usageDueAt(b *binding.Binding, now time.Time) (due time.Time) {
	if len(b.Runs) > 0 {
		due = Later(now, b.Runs[0].End.Add(time.Minute))
	}
	for i := range b.Entries {
		due = earlier(due, nextReport(&b.Entries[i]))
	}
	if due.IsZero() {
		return due
	}
	return Later(due, b.UsageRetryAt)
}

// Report is a run that the Usage hook is to hear of. An open one's End is how far it has surely come.
type Report struct {
	binding.Run
	Open bool
}

// DueReports returns what the Usage hook should hear of now.
func DueReports(b *binding.Binding, now time.Time) (reports []Report) {
	if now.Before(b.UsageRetryAt) {
		return nil
	}
	for _, run := range b.Runs {
		reports = append(reports, Report{Run: run})
	}
	for i := range b.Entries {
		e := &b.Entries[i]
		if at := nextReport(e); !at.IsZero() && !now.Before(at) {
			// A second part is left until it closes, since it may then turn out never to have begun.
			reports = append(reports, Report{parts(e, likelyEnd(e, now), e.Run.Estimated || mayHaveStopped(e, now))[0], true})
		}
	}
	return reports
}

// RecordReports takes off the record what the Usage hook has taken. If it then failed, the rest waits for
// about as long again as it has already.
func RecordReports(taken []Report, failed *Report) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		for _, report := range taken {
			if !report.Open {
				b.Runs = slices.DeleteFunc(b.Runs, func(run binding.Run) bool { return run.ID == report.ID })
			} else if e := b.Entry(report.Token); e != nil && e.Run != nil && e.Run.ID == report.ID {
				e.Run.ReportedAt = now
			}
		}
		b.UsageRetryAt = (time.Time{})
		if failed != nil {
			waited := now.Sub(failed.End)
			if failed.Open {
				waited = reportEvery
			}
			b.UsageRetryAt = now.Add(min(max(waited, TermLength), time.Hour))
		}
		if len(b.Runs) == 0 {
			b.Runs = nil
		}
		return Done, nil
	}
}
