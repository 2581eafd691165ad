package rules

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

func TestIdleRules(t *testing.T) {
	guarded := on("a", func(e *binding.Entry) { e.Guards.Save = true })
	saved := on("a", func(e *binding.Entry) { e.Save.Needed = false })
	saving := edits{ready, unsaved, claimed(ours, binding.ClaimSave)}
	suspending := edits{ready, claimed(ours, binding.ClaimSuspend)}
	stopped := edits{becomes("a", binding.Suspended, binding.ReasonIdle), unclaimed}
	saveIn := func(d time.Duration) edit { return on("a", func(e *binding.Entry) { e.Save.RetryAt = in(d) }) }
	failedOften := on("a", func(e *binding.Entry) { e.Retry.Attempts = 20 })
	check(t, []transition{
		{
			"claim",
			ClaimIdle(ours, StepSuspend, Hooks{}),
			edits{ready, guarded},
			Done,
			edits{claimed(ours, binding.ClaimSave)},
		},
		{"claim early", ClaimIdle(ours, StepExpire, Hooks{}), edits{ready}, Stale, nil},
		{
			"claim while held",
			ClaimIdle(ours, StepSuspend, Hooks{}),
			edits{ready, held(time.Second, theirs)},
			Stale,
			nil,
		},
		{
			"claim second",
			ClaimIdle(ours, StepSuspend, Hooks{}),
			edits{ready, claimed(theirs, binding.ClaimSave)},
			Stale,
			nil,
		},
		{
			"claim without the hook",
			ClaimIdle(ours, StepSuspend, Hooks{}),
			edits{ready, guarded, unsaved},
			ErrGuarded,
			nil,
		},

		{
			"expire",
			Expire(ours, Saved),
			saving,
			Done,
			edits{
				becomes(
					"a",
					binding.Deleting,
					binding.ReasonExpired,
				),
				drainIn("a", 0),
				reservedFor(TermLength),
				saved,
				unclaimed,
				followsA(binding.ReasonExpired),
			},
		},
		{"expire a turn that may be at work", Expire(ours, Saved), append(saving, perTurn, graceFor(0)), Done, edits{
			becomes("a", binding.Retained, binding.ReasonSuperseded), keptFor("a", 15*time.Minute), saved, unclaimed,
			followsA(binding.ReasonTurnEnded),
		}},
		{"expire after a user's return", Expire(ours, Saved), edits{ready, unsaved}, Stale, nil},

		{
			"begin a suspend",
			BeginSuspend(ours, Saved, Failure{}),
			saving,
			Done,
			edits{saved, newEpoch, claimed(ours, binding.ClaimSuspend)},
		},
		{
			"begin a suspend unsaved",
			BeginSuspend(ours, SavePostponed, Failure{}),
			append(saving, saveIn(day)),
			Done,
			edits{newEpoch, claimed(ours, binding.ClaimSuspend)},
		},
		{
			"begin after the hook failed",
			BeginSuspend(ours, SaveHookFailed, Failure{Text: "boom"}),
			append(saving, failedOften),
			Done,
			edits{
				newEpoch,
				claimed(ours, binding.ClaimSuspend),
				saveFailed,
				saveIn(shortened(day)),
				on("a", func(e *binding.Entry) {
					e.Retry.Attempts, e.Retry.LastError = 21, "boom"
				}),
			},
		},
		{
			"begin without reaching it",
			BeginSuspend(ours, SaveUnreached, Failure{}),
			saving,
			Done,
			edits{
				newEpoch,
				claimed(ours, binding.ClaimSuspend),
				saveIn(30 * time.Second),
				on("a", func(e *binding.Entry) { e.Retry.Attempts = 1 }),
			},
		},
		{
			"begin once a save works again",
			BeginSuspend(ours, Saved, Failure{}),
			append(saving, saveFailed, saveIn(0)),
			Done,
			edits{
				saved, newEpoch, claimed(ours, binding.ClaimSuspend), on("a", func(e *binding.Entry) {
					e.Save.Failed, e.Save.RetryAt = false, time.Time{}
				}),
			},
		},
		{
			"begin a suspend while held",
			BeginSuspend(ours, Saved, Failure{}),
			append(saving, held(time.Second, theirs)),
			Stale,
			nil,
		},

		{
			"finish",
			FinishSuspend(ours, now, true, binding.ReasonIdle),
			append(suspending, failedOnce),
			Done,
			append(stopped, stopConfirmed(true), noFailure),
		},
		{
			"finish unsupported",
			FinishSuspend(ours, now, false, binding.ReasonIdle),
			suspending,
			Done,
			edits{stopConfirmed(true), unclaimed},
		},
		{
			"finish during a wake",
			FinishSuspend(ours, now, true, binding.ReasonIdle),
			append(suspending, waking(time.Minute)),
			Done,
			append(stopped, retryIn(time.Minute+MaxSkew)),
		},
		{
			"finish after a failed save",
			FinishSuspend(ours, now, true, binding.ReasonIdle),
			append(suspending, failedOften, saveIn(day)),
			Done,
			append(stopped, retryIn(day)),
		},
		{
			"skip",
			SkipSuspend(ours, "gone"),
			saving,
			Done,
			edits{
				stopConfirmed(true),
				newEpoch,
				unclaimed,
				on("a", func(e *binding.Entry) { e.Retry.LastError = "gone" }),
			},
		},
	})
}

func TestLossRules(t *testing.T) {
	lostNow := edits{becomes("a", binding.Retained, binding.ReasonLost), keptFor("a", day), newEpoch, unclaimed}
	reinstated := edits{
		becomes("a", binding.Ready, binding.ReasonReinstated),
		newEpoch,
		on("a", func(e *binding.Entry) { e.UsedAt = now }),
	}
	check(t, []transition{
		{
			"lose",
			LoseCurrent("a", "gone", false),
			edits{ready, claimed(theirs, binding.ClaimSave)},
			Done,
			append(lostNow, lossOfA(""), followsA(binding.ReasonLost)),
		},
		{"lose a destroyed one", LoseCurrent("a", "gone", false), edits{deleting}, Unneeded, nil},
		{
			"lose at its end",
			LoseExpiring(ours, "gone"),
			edits{ready, claimed(ours, binding.ClaimSave)},
			Done,
			append(lostNow, lossOfA(""), followsA(binding.ReasonLost)),
		},
		{
			"lose a retained one",
			LoseExpiring(ours, "gone"),
			edits{entry("a", binding.Retained, "x"), claimed(ours, binding.ClaimSave)},
			Done,
			lostNow,
		},

		{
			"recheck",
			RecordRecheck("a", false),
			edits{lost, keptFor("a", time.Hour), failedOnce},
			Done,
			edits{rechecked, noFailure},
		},
		{
			"recheck at its end",
			RecordRecheck("a", false),
			edits{lost},
			Done,
			edits{becomes("a", binding.Deleting, binding.ReasonLost), drainIn("a", 0)},
		},
		{
			"recheck finds it",
			RecordRecheck("a", true),
			edits{lost},
			Found,
			edits{becomes("a", binding.Retained, binding.ReasonFound), keptFor("a", 7*day)},
		},
		{
			"recheck finds it second",
			RecordRecheck("a", true),
			edits{entry("a", binding.Retained, binding.ReasonFound)},
			Unneeded,
			nil,
		},

		{"reinstate", Reinstate("a"), edits{lost, entry("b", binding.Ready, "x"), lossOfA("b")}, Done,
			append(reinstated, noLoss, becomes("b", binding.Retained, binding.ReasonSuperseded), keptFor("b", 7*day),
				func(b *binding.Binding) { notePredecessor(b, b.Entry("b"), binding.ReasonSuperseded, now) })},
		{"reinstate the current one", Reinstate("a"), edits{ready}, Unneeded, nil},
		{"reinstate a deleting one", Reinstate("a"), edits{deleting}, ErrNoSandbox, nil},
		{"reinstate during a create", Reinstate("a"), edits{lost, claimed(oursB, binding.ClaimCreate)}, ErrBusy, nil},
	})
}

func TestDeleteRules(t *testing.T) {
	seen := record(deleting).Entries[0]
	try := record(deleting, noID).Entries[0]
	seeking := func(d time.Duration) edit { return on("a", func(e *binding.Entry) { e.Removal.SeekUntil = in(d) }) }
	named := func(token binding.Token, id string) edit { return on(token, func(e *binding.Entry) { e.ID = id }) }
	check(t, []transition{
		{"discovered", RecordDiscovered(try, []Discovered{{"one", "x"}, {"two", "y"}}), edits{deleting, noID}, Done,
			edits{named("a", "one"), entry("y", binding.Deleting, binding.ReasonDestroyed), named("y", "two")}},
		{
			"discovered twice, on the try's slot",
			RecordDiscovered(try, []Discovered{{"two", "y"}}),
			edits{deleting, placed(slotOne)},
			Done,
			edits{
				entry("y", binding.Deleting, binding.ReasonDestroyed),
				named("y", "two"),
				on("y", func(e *binding.Entry) {
					e.Slots.Tenant = slotOne
				}),
			},
		},
		{
			"discovered once the try and its slot have gone",
			RecordDiscovered(record(deleting, noID, placed(slotOne)).Entries[0], []Discovered{{"one", "x"}}),
			nil,
			Done,
			edits{entry("x", binding.Deleting, binding.ReasonDestroyed), named("x", "one")},
		},
		{"remove", RemoveIfGone(seen, now, true), edits{deleting}, Done, edits{removed("a")}},
		{"remove second", RemoveIfGone(seen, now, true), nil, Unneeded, nil},
		{
			"remove during a wake",
			RemoveIfGone(seen, in(-time.Minute), true),
			edits{deleting, waking(-time.Second)},
			Waking,
			edits{retryIn(WakeWindow)},
		},
		{
			"remove a try early",
			RemoveIfGone(try, now, true),
			edits{deleting, noID, seeking(time.Minute)},
			Seeking,
			edits{retryIn(time.Minute + MaxSkew)},
		},
		{"remove a try that got its ID", RemoveIfGone(try, now, true), edits{deleting}, Seeking, nil},
		{
			"remove a try",
			RemoveIfGone(try, now, true),
			edits{deleting, noID, seeking(-time.Minute)},
			Done,
			edits{removed("a")},
		},
		{
			"forget one",
			Forget([]binding.Token{"a"}, false),
			edits{ready, claimed(theirs, binding.ClaimSave), ended},
			Done,
			edits{removed("a"), unclaimed, followsA(binding.ReasonLost)},
		},
		{"forget all", Forget([]binding.Token{"a"}, true), edits{ready, ended}, Done, edits{func(b *binding.Binding) {
			*b = binding.Binding{}
		}}},
	})
}

func TestTeardownRules(t *testing.T) {
	destroyer := Term{ID: "destroyer"}
	mark := func(t Teardown, discardAt time.Time, first ...edit) Rule {
		t.DrainTimeout = time.Minute
		if t.Reason == "" {
			t.Reason = binding.ReasonDestroyed
		}
		return MarkTeardown(destroyer, t, record(first...), Listeners{Discard: !discardAt.IsZero(), At: discardAt})
	}
	var never time.Time
	marked := func(reason binding.Reason) edits {
		return edits{
			becomes("a", binding.Deleting, reason),
			drainIn("a", time.Minute),
			claimed(destroyer, binding.ClaimDestroy),
		}
	}
	destroyed := marked(binding.ReasonDestroyed)
	newer := entry("b", binding.Ready, "x")
	check(t, []transition{
		{
			"destroy",
			mark(Teardown{}, never, ready),
			edits{ready, lossOfA("a"), held(time.Second, theirs)},
			Done,
			append(destroyed, noLoss),
		},
		{
			"force",
			mark(Teardown{Force: true}, never, ready),
			edits{ready, held(time.Second, theirs)},
			Done,
			append(destroyed, drainIn("a", 0), held(0)),
		},
		{
			"interrupt",
			mark(Teardown{}, never, inCreate),
			edits{inCreate, claimed(theirs, binding.ClaimCreate)},
			Interrupted,
			destroyed,
		},
		{"spare a newer one", mark(Teardown{}, never, ready), edits{newer}, Done, nil},
		{
			"only a retained one",
			mark(Teardown{Only: "a"}, never, lost, newer),
			edits{lost, newer},
			Done,
			append(destroyed, unclaimed),
		},
		{"retire keeps the notice", mark(Teardown{Environment: "main"}, never, ready), edits{ready, lossOfA("a")}, Done,
			append(destroyed, followsA(binding.ReasonRetired))},
		{"retire elsewhere", mark(Teardown{Environment: "spare"}, never, ready), edits{ready}, Done, nil},
		{
			"end",
			mark(Teardown{Reason: binding.ReasonEnded, Everything: true, End: true}, now),
			edits{ready, discarding(false, "x")},
			Done,
			append(marked(binding.ReasonEnded), ended, discarding(true, "x", "a")),
		},
		{
			"discard heard",
			ClearDiscard(*record(discarding(false, "a")).Discard),
			edits{discarding(false, "a")},
			Done,
			edits{func(b *binding.Binding) { b.Discard = nil }},
		},
		{
			"discard joined by another",
			ClearDiscard(*record(discarding(false, "a")).Discard),
			edits{discarding(true, "a")},
			Unneeded,
			nil,
		},
	})
}

func TestSparedNewer(t *testing.T) {
	newer := entry("b", binding.Ready, "x")
	failed := entry("a", binding.Retained, binding.ReasonTurnFailed)
	for name, c := range map[string]struct {
		t            Teardown
		first, after edits
		want         bool
	}{
		"nothing newer":       {Teardown{}, edits{ready}, edits{deleting}, false},
		"a newer one":         {Teardown{}, edits{ready}, edits{newer}, true},
		"everything":          {Teardown{Everything: true}, edits{ready}, edits{newer}, false},
		"a replaced token":    {Teardown{Only: "a"}, edits{lost, newer}, edits{newer}, true},
		"a token set aside":   {Teardown{Only: "a"}, edits{failed, newer}, edits{newer}, false},
		"a token that's gone": {Teardown{Only: "a"}, edits{newer}, edits{newer}, true},
	} {
		if got := c.t.SparedNewer(new(record(c.first...)), new(record(c.after...))); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
