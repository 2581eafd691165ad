package rules

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

func TestAdmit(t *testing.T) {
	for name, c := range map[string]struct {
		given edits
		req   Request
		want  any
	}{
		"new session":               {nil, Request{}, NeedCreate},
		"existing only":             {nil, Request{ExistingOnly: true}, ErrNoSandbox},
		"existing only, lost":       {edits{lost, lossOfA("")}, Request{ExistingOnly: true}, ErrLost},
		"ready":                     {edits{ready}, Request{}, NeedUse},
		"being created":             {edits{inCreate, claimed(theirs, binding.ClaimCreate)}, Request{}, NeedWait},
		"being saved":               {edits{ready, claimed(theirs, binding.ClaimSave)}, Request{}, NeedUse},
		"being suspended":           {edits{ready, claimed(theirs, binding.ClaimSuspend)}, Request{}, NeedWait},
		"being destroyed":           {edits{deleting, claimed(Term{ID: "x"}, binding.ClaimDestroy)}, Request{}, ErrDestroying},
		"delete pending":            {edits{deleting}, Request{}, NeedCreate},
		"ended":                     {edits{ended}, Request{}, ErrEnded},
		"retained, by token":        {edits{lost}, Request{Token: "a", ExistingOnly: true}, NeedUse},
		"deleting, by token":        {edits{deleting}, Request{Token: "a", ExistingOnly: true}, ErrNoSandbox},
		"moving, by token":          {edits{moving}, Request{Token: "a", ExistingOnly: true}, NeedWait},
		"turn over":                 {edits{ready, perTurn}, Request{}, NeedEndTurn},
		"turn in progress":          {edits{ready, perTurn, held(time.Second, theirs)}, Request{}, NeedUse},
		"turn being saved":          {edits{ready, perTurn, unsaved, claimed(theirs, binding.ClaimSave)}, Request{}, NeedWait},
		"turn's save being retried": {edits{ready, perTurn, saveFailed, claimed(theirs, binding.ClaimSave)}, Request{}, NeedUse},
		"turn's save just begun":    {edits{ready, perTurn, saveFailed, used, claimed(theirs, binding.ClaimSave)}, Request{}, NeedWait},
		"turn's end being retried":  {edits{ready, perTurn, unsaved, failedOnce, claimed(theirs, binding.ClaimSave)}, Request{}, NeedWait},
	} {
		need, e, err := Admit(new(record(c.given...)), c.req, now)
		refusal, _ := c.want.(error)
		if !errors.Is(err, refusal) || refusal == nil && need != c.want || (e != nil) != (need >= NeedEndTurn) {
			t.Errorf("%s: got need %d, entry %v and error %v, want %v", name, need, e != nil, err, c.want)
		}
	}
}

func TestWatch(t *testing.T) {
	overdue := on("a", func(e *binding.Entry) { e.Policy.DeleteAfter = time.Minute })
	for name, c := range map[string]struct {
		reads     []edits
		destroyed bool
	}{
		"vanished":                    {[]edits{{ready}, {}}, true},
		"delete pending":              {[]edits{{inCreate}, {deleting}}, true},
		"lost, and then destroyed":    {[]edits{{ready}, {lost}, {}}, true},
		"destroyed, with a successor": {[]edits{{ready}, {deleting, entry("b", binding.Ready, "x")}}, false},
		"never seen":                  {[]edits{{deleting}, {}}, false},
		"a try that failed":           {[]edits{{inCreate}, {}}, false},
		"a turn that ended":           {[]edits{{ready, perTurn}, {}}, false},
		"expired":                     {[]edits{{ready, overdue}, {}}, false},
		"set aside":                   {[]edits{{ready}, {entry("a", binding.Retained, binding.ReasonTurnFailed)}, {}}, false},
	} {
		var w Watch
		var err error
		for _, read := range c.reads {
			w, err = w.Next(new(record(read...)), now)
		}
		if errors.Is(err, ErrDestroying) != c.destroyed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestHoldRules(t *testing.T) {
	holding := edits{held(TermLength, ours), used, turned}
	var crowd []Term
	for i := range binding.MaxHolds {
		crowd = append(crowd, Term{ID: fmt.Sprint(i)})
	}
	stamped := on("a", func(e *binding.Entry) {
		e.Policy.SuspendAfter = time.Minute
		e.Policy.DeleteAfter = 0
		e.Turns.Single = false
		e.Guards.Save = true
	})
	noGrace := on("a", func(e *binding.Entry) { e.Delays.GraceUntil = time.Time{} })
	check(t, []transition{
		{
			"add",
			AddHold(ours, Use{}),
			edits{ready, failedOnce, stopConfirmed(true)},
			Done,
			append(holding, noFailure, stopConfirmed(false)),
		},
		{"add on a suspended one", AddHold(ours, Use{}), edits{suspended}, Done, holding},
		{"add stamps", AddHold(ours, Use{Policy: &binding.Policy{SuspendAfter: time.Minute}, Hooks: Hooks{Save: true}}),
			edits{ready, perTurn, held(time.Second, ours)}, Done, append(holding, stamped)},
		{
			"add overrides a save",
			AddHold(ours, Use{}),
			edits{ready, claimed(theirs, binding.ClaimSave)},
			Done,
			append(holding, unclaimed),
		},
		{
			"add waits for a suspend",
			AddHold(ours, Use{}),
			edits{ready, claimed(theirs, binding.ClaimSuspend)},
			Stale,
			nil,
		},
		{"add on a replaced one", AddHold(oursB, Use{}), edits{ready}, Stale, nil},
		{"add after a turn", AddHold(ours, Use{}), edits{ready, perTurn}, Stale, nil},
		{
			"add after a turn's failed save",
			AddHold(ours, Use{AfterFailedSave: true}),
			edits{ready, perTurn},
			Done,
			append(holding, saveFailed),
		},
		{"add remembers a recent lapse", AddHold(ours, Use{}), edits{ready, graceFor(-time.Minute)}, Done, holding},
		{
			"add forgets an old lapse",
			AddHold(ours, Use{}),
			edits{ready, graceFor(-time.Hour)},
			Done,
			append(holding, noGrace),
		},
		{"add when ended", AddHold(ours, Use{}), edits{ready, ended}, ErrEnded, nil},
		{"add to a crowd", AddHold(ours, Use{}), edits{ready, held(time.Second, crowd...)}, ErrBusy, nil},

		{
			"renew",
			RenewHold(ours, Term{}, binding.Slots{}),
			edits{ready, held(time.Second, ours), graceFor(time.Second)},
			Done,
			holding,
		},
		{
			"renew while draining",
			RenewHold(ours, Term{}, binding.Slots{}),
			edits{deleting, drainIn("a", time.Second), held(time.Second, ours)},
			Done,
			holding,
		},
		{
			"renew once drained",
			RenewHold(ours, Term{}, binding.Slots{}),
			edits{deleting, drainIn("a", 0), held(time.Second, ours)},
			ErrDestroying,
			nil,
		},
		{"renew on nothing", RenewHold(ours, Term{}, binding.Slots{}), nil, ErrDestroying, nil},
		{
			"put back",
			RenewHold(ours, Term{}, binding.Slots{}),
			edits{ready, graceFor(time.Second)},
			Done,
			append(holding, noGrace),
		},
		{
			"put back during a move",
			RenewHold(ours, Term{}, binding.Slots{}),
			edits{moving, drainIn("a", time.Second)},
			errMoving,
			nil,
		},
		{"put back once stopped", RenewHold(ours, Term{}, binding.Slots{}), edits{suspended}, ErrLeaseExpired, nil},
		{
			"put back once its slot has gone",
			RenewHold(ours, Term{}, binding.Slots{Tenant: slotOne}),
			edits{ready},
			ErrLeaseExpired,
			nil,
		},
		{
			"put back on a slot that is pending",
			RenewHold(ours, Term{}, binding.Slots{Tenant: slotOne}),
			edits{ready, held(time.Second, theirs), placed(pending(slotTwo))},
			ErrLeaseExpired,
			nil,
		},
		{
			"put back on another slot",
			RenewHold(ours, Term{}, binding.Slots{Tenant: slotOne}),
			edits{ready, placed(slotTwo)},
			Done,
			holding,
		},
		{
			"put back during a suspend",
			RenewHold(ours, Term{}, binding.Slots{}),
			edits{ready, claimed(theirs, binding.ClaimSuspend)},
			ErrLeaseExpired,
			nil,
		},
	})
}

func TestTurnRules(t *testing.T) {
	check(t, []transition{
		{"start", StartTurn(ours), edits{ready}, Done, edits{held(TermLength, ours), used, turned, perTurn}},
		{"start on a retained one", StartTurn(ours), edits{lost}, Stale, nil},
		{
			"claim",
			ClaimFinishedTurn(ours, Hooks{}),
			edits{ready, perTurn, failedOnce},
			Done,
			edits{claimed(ours, binding.ClaimSave)},
		},
		{
			"claim while held",
			ClaimFinishedTurn(ours, Hooks{}),
			edits{ready, perTurn, held(time.Second, theirs)},
			Stale,
			nil,
		},
		{
			"claim just after a lapse",
			ClaimFinishedTurn(ours, Hooks{}),
			edits{ready, perTurn, graceFor(time.Second)},
			Stale,
			nil,
		},
		{
			"fail",
			FailTurn("a", day),
			edits{ready},
			Done,
			edits{
				followsA(binding.ReasonTurnFailed),
				becomes("a", binding.Retained, binding.ReasonTurnFailed),
				keptFor("a", day),
			},
		},
		{"fail for ever", FailTurn("a", 0), edits{ready}, Done,
			edits{followsA(binding.ReasonTurnFailed), becomes("a", binding.Retained, binding.ReasonTurnFailed)}},
		{"fail too late", FailTurn("a", day), edits{deleting}, Unneeded, nil},
	})
}

func TestClaimRules(t *testing.T) {
	nearlyOver := func(b *binding.Binding) { b.Claim.ExpiresAt = in(time.Second) }
	check(t, []transition{
		{
			"renew",
			RenewClaim(ours),
			edits{claimed(ours, binding.ClaimSave), nearlyOver},
			Done,
			edits{claimed(ours, binding.ClaimSave)},
		},
		{"renew another's", RenewClaim(ours), edits{claimed(theirs, binding.ClaimSave), nearlyOver}, Stale, nil},
		{"release", ReleaseClaim(ours), edits{claimed(ours, binding.ClaimSave)}, Done, edits{unclaimed}},
		{"release another's", ReleaseClaim(ours), edits{claimed(theirs, binding.ClaimSave)}, Unneeded, nil},
	})
}

func TestWakeRules(t *testing.T) {
	woken := edits{becomes("a", binding.Ready, binding.ReasonWoken), stopConfirmed(false)}
	before := record(suspended).Entries[0]
	var crowd []string
	for i := range maxNamedWakes {
		crowd = append(crowd, fmt.Sprint(i))
	}
	check(t, []transition{
		{
			"begin",
			BeginWake("a", "x", binding.Slots{}),
			edits{suspended, waking(-time.Second, "old")},
			Done,
			edits{waking(WakeWindow, "x"), stopConfirmed(false)},
		},
		{
			"begin beside another",
			BeginWake("a", "x", binding.Slots{}),
			edits{ready, waking(time.Second, "y")},
			Done,
			edits{waking(WakeWindow, "y", "x")},
		},
		{
			"begin beside too many",
			BeginWake("a", "x", binding.Slots{}),
			edits{ready, waking(time.Second, crowd...)},
			Done,
			edits{waking(WakeWindow, unnamedWake, "x")},
		},
		{"begin too late", BeginWake("a", "x", binding.Slots{}), edits{deleting}, Stale, nil},

		{
			"finish",
			FinishWake("a", "x"),
			edits{suspended, failedOnce, waking(time.Second, "x")},
			Done,
			append(woken, waking(0)),
		},
		{
			"finish beside another",
			FinishWake("a", "x"),
			edits{suspended, waking(time.Second, "y", "x")},
			Done,
			append(woken, waking(time.Second, "y")),
		},
		{
			"finish on a lost one",
			FinishWake("a", ""),
			edits{lost},
			Found,
			edits{becomes("a", binding.Retained, binding.ReasonFound), keptFor("a", 7*day)},
		},
		{"finish on nothing", FinishWake("a", "x"), nil, Unneeded, nil},

		{
			"doubt",
			RecordUncertainWake("a"),
			edits{suspended, waking(time.Second, "x")},
			Done,
			append(woken, waking(WakeWindow, "x", unnamedWake)),
		},
		{"doubt too late", RecordUncertainWake("a"), edits{deleting}, Unneeded, nil},
		{
			"cancel",
			CancelWake(before, "x"),
			edits{suspended, stopConfirmed(false), waking(time.Second, "x")},
			Done,
			edits{waking(0), stopConfirmed(true)},
		},
		{
			"cancel beside another",
			CancelWake(before, "x"),
			edits{suspended, stopConfirmed(false), waking(time.Second, "x", "y")},
			Done,
			edits{waking(time.Second, "y")},
		},
	})
}
