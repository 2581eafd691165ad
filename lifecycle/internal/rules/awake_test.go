package rules

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

func awake(left time.Duration, keptAliveAt time.Time) edit {
	return on("a", func(e *binding.Entry) {
		e.KeepAwake = &binding.KeepAwake{Until: in(left), KeptAliveAt: keptAliveAt}
	})
}

func TestKeepAwakeRules(t *testing.T) {
	earlier, notAwake := in(-time.Minute), on("a", func(e *binding.Entry) { e.KeepAwake = nil })
	check(t, []transition{
		{"keep awake", KeepAwake("a", in(time.Hour), now), edits{ready}, Done, edits{awake(time.Hour, now)}},
		{
			"shorten it",
			KeepAwake("a", in(time.Minute), now),
			edits{ready, awake(time.Hour, earlier)},
			Done,
			edits{awake(time.Minute, now)},
		},
		{"end it", KeepAwake("a", time.Time{}, now), edits{ready, awake(time.Hour, earlier)}, Done, edits{notAwake}},
		{"not a suspended one", KeepAwake("a", in(time.Hour), now), edits{suspended}, ErrNoSandbox, nil},
		{
			"not one that is being suspended",
			KeepAwake("a", in(time.Hour), now),
			edits{ready, claimed(theirs, binding.ClaimSuspend)},
			ErrNoSandbox,
			nil,
		},
		{
			"timer restarted",
			RecordKeepAlive("a", true, now),
			edits{ready, awake(time.Hour, earlier), failedOnce},
			Done,
			edits{awake(time.Hour, now), noFailure},
		},
		{
			"found stopped",
			RecordKeepAlive("a", false, now),
			edits{ready, awake(time.Hour, earlier)},
			Done,
			edits{notAwake},
		},
		{
			"found stopped before a later call",
			RecordKeepAlive("a", false, earlier),
			edits{ready, awake(time.Hour, now)},
			Done,
			nil,
		},
		{"no longer kept awake", RecordKeepAlive("a", true, now), edits{ready}, Unneeded, nil},
	})
}
