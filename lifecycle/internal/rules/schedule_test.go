package rules

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

func TestNextStep(t *testing.T) {
	const idle = -time.Hour // when the entry was last used, and last changed
	for name, c := range map[string]struct {
		given edits
		step  Step
		in    time.Duration
	}{
		"idle":                 {edits{ready}, StepSuspend, idle + 15*time.Minute},
		"held":                 {edits{ready, held(time.Second, theirs)}, "", 0},
		"claimed":              {edits{ready, claimed(theirs, binding.ClaimSave)}, StepSuspend, TermLength},
		"after a lapse":        {edits{ready, graceFor(time.Second)}, StepSuspend, time.Second},
		"backing off":          {edits{ready, failedOnce}, StepSuspend, 30 * time.Second},
		"suspended":            {edits{suspended}, StepExpire, idle + 7*day},
		"suspended, maybe not": {edits{suspended, stopConfirmed(false)}, StepSuspend, idle + 15*time.Minute},
		"past its end": {edits{ready, on("a", func(e *binding.Entry) {
			e.Policy.DeleteAfter = time.Hour
		})}, StepExpire, 0},
		"kept for ever":         {edits{suspended, on("a", func(e *binding.Entry) { e.Policy.DeleteAfter = 0 })}, "", 0},
		"turn over":             {edits{ready, perTurn}, StepExpire, idle},
		"turn with a lapse":     {edits{ready, perTurn, graceFor(0)}, StepExpire, 15 * time.Minute},
		"retained":              {edits{entry("a", binding.Retained, "x"), keptFor("a", day)}, StepSuspend, idle},
		"lost":                  {edits{lost}, StepRecheck, idle + recheckLostAfter},
		"lost and rechecked":    {edits{lost, rechecked, keptFor("a", day)}, StepRecheck, day},
		"being handed over":     {edits{pooled, handedOver}, StepExpire, 2 * time.Minute},
		"pooled":                {edits{pooled}, StepExpire, 6 * time.Minute},
		"kept awake":            {edits{ready, awake(time.Hour, now), on("a", func(e *binding.Entry) { e.Power.IdleTimeout = 8 * time.Minute })}, StepKeepAlive, 2 * time.Minute},
		"moving":                {edits{moving}, "", 0},
		"deleting":              {edits{deleting, claimed(oursB, binding.ClaimCreate)}, StepDelete, idle},
		"deleting, held":        {edits{deleting, drainIn("a", time.Second), held(time.Second, theirs)}, StepDelete, time.Second + MaxSkew},
		"deleting by a destroy": {edits{deleting, claimed(Term{ID: "x"}, binding.ClaimDestroy)}, StepDelete, TermLength},
	} {
		b := record(c.given...)
		if step, at := NextStep(&b, &b.Entries[0], now); step != c.step || step != "" && !at.Equal(in(c.in)) {
			t.Errorf("%s: got %q in %v, want %q in %v", name, step, at.Sub(now), c.step, c.in)
		}
	}
}

func TestScheduleRules(t *testing.T) {
	attempts := func(n int) edit { return on("a", func(e *binding.Entry) { e.Retry.Attempts = n }) }
	dueIn := func(d time.Duration) edit { return func(b *binding.Binding) { b.DueAt = after(now, d) } }
	check(t, []transition{
		{"reserve", ReserveStep("a", StepDelete), edits{deleting}, Done, edits{reservedFor(TermLength)}},
		{"reserve second", ReserveStep("a", StepDelete), edits{deleting, retryIn(time.Second)}, Stale, nil},
		{
			"reserve one that is reserved",
			ReserveStep("a", StepDelete),
			edits{deleting, reservedFor(time.Second)},
			Stale,
			nil,
		},
		{
			"postpone a reserved step",
			Postpone("a", StepDelete, time.Second),
			edits{deleting, reservedFor(TermLength)},
			Done,
			edits{noFailure, retryIn(time.Second)},
		},
		{
			"a failure backs off",
			RecordFailure("a", StepSuspend, Failure{Text: "boom"}),
			edits{ready},
			Done,
			edits{failedOnce},
		},
		{
			"it backs off to an hour",
			RecordFailure("a", StepSuspend, Failure{}),
			edits{ready, attempts(20)},
			Done,
			edits{attempts(21), retryIn(shortened(time.Hour))},
		},
		{"postpone", Postpone("a", StepDelete, time.Minute), edits{deleting}, Done, edits{retryIn(time.Minute)}},
		{"postpone an old step", Postpone("a", StepSuspend, time.Minute), edits{deleting}, Unneeded, nil},
		{
			"it backs off as asked",
			RecordFailure("a", StepDelete, Failure{RetryAfter: time.Minute}),
			edits{deleting},
			Done,
			edits{attempts(1), retryIn(time.Minute)},
		},
		{"an old step's failure", RecordFailure("a", StepSuspend, Failure{}), edits{deleting}, Unneeded, nil},
		{"reschedule", Reschedule, edits{dueIn(-time.Second)}, Done, edits{dueIn(0)}},
		{"reschedule second", Reschedule, edits{dueIn(time.Second)}, Unneeded, nil},
		{"only tidy", OnlyTidy, edits{ready}, Done, nil},
	})
}

func TestTidy(t *testing.T) {
	tidy := func(b *binding.Binding, now time.Time) (Outcome, error) {
		if NeedsTidy(b) {
			Tidy(b, now, func(hold Term) bool { return hold == ours })
		}
		return Done, nil
	}
	lapsedClaim := func(b *binding.Binding) { b.Claim.ExpiresAt = now }
	idleNow := on("a", func(e *binding.Entry) { e.UsedAt = now })
	check(t, []transition{
		{"nothing", tidy, edits{ready, held(-time.Second, theirs), claimed(theirs, binding.ClaimSave)}, Done, nil},
		{"a released hold", tidy, edits{ready, held(-time.Hour, ours)}, Done, edits{held(0), idleNow}},
		{
			"a lapsed hold",
			tidy,
			edits{ready, held(-MaxSkew, theirs)},
			Done,
			edits{held(0), idleNow, graceFor(lapseGrace)},
		},
		{"an interrupted creation", tidy, edits{inCreate, claimed(theirs, binding.ClaimCreate), lapsedClaim}, Done,
			edits{unclaimed, becomes("a", binding.Deleting, binding.ReasonAbandoned), drainIn("a", 0)}},
		{
			"an interrupted move",
			tidy,
			edits{moving},
			Done,
			edits{becomes("a", binding.Ready, binding.ReasonReinstated), idleNow, newEpoch},
		},
	})
}

func TestFinalize(t *testing.T) {
	for name, c := range map[string]struct {
		given edits
		keep  bool
		dueIn time.Duration
	}{
		"empty":              {nil, false, maxSweepGap},
		"a finished destroy": {edits{claimed(Term{ID: "x"}, binding.ClaimDestroy)}, false, maxSweepGap},
		"ended":              {edits{ended}, true, day},
		"a discard":          {edits{discarding(false)}, true, time.Minute},
		"an untold loss":     {edits{lossOfA("")}, true, keepLossFor},
		"a replaced loss":    {edits{lossOfA("b")}, false, maxSweepGap},
		"held":               {edits{ready, held(time.Second, theirs)}, true, time.Second + MaxSkew},
		"claimed":            {edits{inCreate, claimed(theirs, binding.ClaimCreate)}, true, TermLength},
	} {
		b := record(c.given...)
		if keep := Finalize(&b, now); keep != c.keep || !b.DueAt.Equal(in(c.dueIn)) {
			t.Errorf("%s: got %v, due in %v", name, keep, b.DueAt.Sub(now))
		}
	}
}

// shortened is the 21st pause of sandbox "a", whose jitter is 5.02%.
func shortened(d time.Duration) time.Duration { return d - d/10_000*502 }

func TestLongBackOffsSpreadOut(t *testing.T) {
	times := map[time.Time]bool{}
	for _, e := range record(many(50, binding.Ready, "x")...).Entries {
		e.Retry.Attempts = 20
		at := backOff(&e, Failure{}, time.Hour, now)
		times[at] = true
		if at.Before(in(54*time.Minute)) || at.After(in(time.Hour)) {
			t.Errorf("the next try is in %v", at.Sub(now))
		}
	}
	if len(times) < 40 {
		t.Errorf("50 sandboxes share %d times", len(times))
	}
}

func TestWhatTheRecordProvesOfASandbox(t *testing.T) {
	timer := func(d time.Duration) edit { // it was last used an hour ago
		return on("a", func(e *binding.Entry) { e.Power.IdleTimeout, e.Save.Needed = d, true })
	}
	for name, c := range map[string]struct {
		given              edits
		running, keepAwake bool
	}{
		"used lately":           {edits{ready, timer(3 * time.Hour)}, true, false},
		"near the timer's end":  {edits{ready, timer(80 * time.Minute)}, false, true},
		"near it, just now due": {edits{ready, timer(80 * time.Minute), retryIn(0)}, false, false},
		"past the timer":        {edits{ready, timer(time.Minute)}, false, false},
		"suspended":             {edits{suspended, timer(3 * time.Hour)}, false, false},
	} {
		b := record(c.given...)
		e := &b.Entries[0]
		if MustBeRunning(e, now) != c.running || NeedsKeepAliveForSave(&b, e, time.Time{}, now) != c.keepAwake {
			t.Errorf("%s: want %+v", name, c)
		}
	}
}
