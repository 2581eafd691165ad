package rules

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

var (
	slotOne = binding.Slot{Index: 1, Limit: 3, Nonce: "one"}
	slotTwo = binding.Slot{Index: 2, Limit: 3, Nonce: "two"}
	metered = on("a", func(e *binding.Entry) { e.Guards.Usage, e.Power.IdleTimeout = true, 20*time.Minute })
)

func pending(s binding.Slot) binding.Slot {
	s.Pending = true
	return s
}

func placed(s binding.Slot) edit { return on("a", func(e *binding.Entry) { e.Slots.Tenant = s }) }

// running gives "a" a run that began an hour ago, and was last seen so long ago.
func running(seenAgo time.Duration) edit {
	return on("a", func(e *binding.Entry) {
		e.Meter.Run = &binding.OpenRun{
			ID:      "r",
			Purpose: binding.RunForUser,
			Start:   in(-time.Hour),
			SeenAt:  in(-seenAgo),
		}
	})
}

func closed(end time.Duration, estimated bool) edit {
	return func(b *binding.Binding) {
		b.Usage.Runs = append(
			b.Usage.Runs,
			binding.Run{
				ID:          "r",
				Token:       "a",
				Environment: "main",
				Purpose:     binding.RunForUser,
				Start:       in(-time.Hour),
				End:         in(end),
				Estimated:   estimated,
			},
		)
		if e := b.Entry("a"); e != nil {
			e.Meter.Run, e.Meter.LastEnd, e.Slots.Tenant = nil, in(end), binding.Slot{}
		}
	}
}

func TestSlotRules(t *testing.T) {
	opened := on("a", func(e *binding.Entry) {
		e.Meter.Run = &binding.OpenRun{ID: "a-first", Purpose: binding.RunForUser, Start: now}
	})
	check(t, []transition{
		{
			"rename",
			ReplaceSlot("a", TenantCap, pending(slotOne), pending(slotTwo)),
			edits{suspended, placed(pending(slotOne))},
			Done,
			edits{placed(pending(slotTwo))},
		},
		{
			"rename after another has",
			ReplaceSlot("a", TenantCap, pending(slotOne), pending(slotOne)),
			edits{suspended, placed(slotTwo)},
			Done,
			nil,
		},
		{
			"rename a dropped one",
			ReplaceSlot("a", TenantCap, pending(slotOne), pending(slotTwo)),
			edits{suspended},
			Stale,
			nil,
		},
		{
			"confirm",
			ConfirmSlots("a", binding.Slots{Tenant: slotOne}),
			edits{suspended, placed(pending(slotOne))},
			Done,
			edits{placed(slotOne), opened},
		},
		{
			"confirm another",
			ConfirmSlots("a", binding.Slots{Tenant: slotOne}),
			edits{suspended, placed(pending(slotTwo))},
			Stale,
			nil,
		},
		{
			"confirm too late",
			ConfirmSlots("a", binding.Slots{Tenant: slotOne}),
			edits{deleting, placed(pending(slotOne))},
			Stale,
			nil,
		},
		{
			"wake on a slot that is gone",
			BeginWake("a", "x", binding.Slots{Tenant: slotOne}),
			edits{suspended},
			Stale,
			nil,
		},
		{
			"hold on a slot that is gone",
			AddHold(ours, Use{Slots: binding.Slots{Tenant: slotOne}}),
			edits{ready},
			Stale,
			nil,
		},
		{
			"create on a slot that is gone",
			BeginCreate(
				oursB,
				binding.Entry{Token: "b", Slots: binding.Slots{Tenant: slotOne}},
				Request{},
				Hooks{},
				false,
			),
			edits{deleting},
			Stale,
			nil,
		},
		{
			"move on a slot that is gone",
			BeginMove(
				oursB,
				Move{Source: "a", Entry: binding.Entry{Token: "b", Slots: binding.Slots{Tenant: slotOne}}},
			),
			edits{ready},
			Stale,
			nil,
		},
	})
}

func TestRunRules(t *testing.T) {
	idle := edits{ready, metered, placed(slotOne), running(30 * time.Minute)}
	before := record(idle...).Entries[0]
	suspending := edits{ready, metered, placed(slotOne), running(time.Minute), claimed(ours, binding.ClaimSuspend)}
	stopped := edits{becomes("a", binding.Suspended, binding.ReasonIdle), unclaimed}
	doubted := on("a", func(e *binding.Entry) { e.Meter.Run.Estimated = true })
	gone := binding.Entry{Token: "a", ID: "id-a"}
	tidy := func(b *binding.Binding, now time.Time) (Outcome, error) {
		Tidy(b, now, func(Term) bool { return false })
		return Done, nil
	}
	check(t, []transition{
		{
			"suspend",
			FinishSuspend(ours, now, true, binding.ReasonIdle),
			suspending,
			Done,
			append(stopped, stopConfirmed(true), closed(0, false)),
		},
		{
			"suspend during a wake",
			FinishSuspend(ours, now, true, binding.ReasonIdle),
			append(suspending, waking(time.Minute)),
			Done,
			append(stopped, doubted, retryIn(time.Minute+MaxSkew)),
		},
		{
			"delete",
			RemoveIfGone(gone, now, true),
			edits{deleting, metered, running(time.Minute)},
			Done,
			edits{removed("a"), closed(0, false)},
		},
		{
			"delete one long unseen",
			RemoveIfGone(gone, now, true),
			edits{deleting, metered, running(30 * time.Minute)},
			Done,
			edits{removed("a"), closed(-10*time.Minute, true)},
		},
		{
			"forget",
			Forget([]binding.Token{"a"}, true),
			edits{ready, metered, running(time.Minute)},
			Done,
			edits{removed("a"), closed(0, true)},
		},
		{
			"check finds it stopped",
			RecordMeter(before, false),
			idle,
			Done,
			edits{closed(-10*time.Minute, true), newEpoch},
		},
		{"check finds it running", RecordMeter(before, true), idle, Done, edits{running(0)}},
		{"check after a user's return", RecordMeter(before, false), append(idle, used), Unneeded, nil},
		{
			"a waker died before it had its slot",
			tidy,
			edits{suspended, placed(pending(slotOne))},
			Done,
			edits{placed(binding.Slot{})},
		},
		{
			"reports that were taken",
			RecordReports([]Report{{Run: binding.Run{ID: "r"}}}, nil),
			edits{closed(0, false)},
			Done,
			edits{func(b *binding.Binding) { b.Usage.Runs = nil }},
		},
		{
			"a report that failed",
			RecordReports(nil, &Report{Run: binding.Run{End: in(-5 * time.Minute)}}),
			edits{closed(0, false)},
			Done,
			edits{func(b *binding.Binding) { b.Usage.RetryAt = in(5 * time.Minute) }},
		},
	})
}

func TestExclusiveRules(t *testing.T) {
	turn := Term{ID: "turn", Owner: "me", Token: "a"}
	hold := Term{ID: "ours", Owner: "me", Token: "a", Mode: Exclusive}
	kind := func(kind binding.HoldKind) edit {
		return on("a", func(e *binding.Entry) { e.Holds[len(e.Holds)-1].Kind = kind })
	}
	take := AddHold(hold, Use{Request: Request{Mode: Exclusive, Turn: turn}})
	inTurn := edits{held(TermLength, ours), kind(binding.HoldExclusive), claimed(turn, binding.ClaimTurn), used, turned}
	draining := edits{
		claimed(ours, binding.ClaimDrain),
		func(b *binding.Binding) { b.Claim.DrainUntil = in(time.Minute) },
	}
	check(t, []transition{
		{"take", take, edits{ready}, Done, inTurn},
		{
			"take behind a hold",
			take,
			edits{ready, held(time.Second, theirs)},
			Waiting,
			edits{claimed(turn, binding.ClaimTurn)},
		},
		{"take behind a turn", take, edits{ready, claimed(theirs, binding.ClaimTurn)}, Stale, nil},
		{
			"take the claim back",
			RenewHold(hold, turn, binding.Slots{}),
			edits{ready, held(time.Second, ours), kind(binding.HoldExclusive)},
			Done,
			inTurn,
		},
		{"come back after a lapse", RenewHold(hold, turn, binding.Slots{}), edits{ready}, ErrLeaseExpired, nil},
		{
			"create beside a turn on a lost sandbox",
			BeginCreate(oursB, newB, Request{Mode: Exclusive, Turn: turn}, Hooks{}, false),
			edits{
				lost,
				held(time.Second, theirs),
				kind(binding.HoldExclusive),
				claimed(turn, binding.ClaimTurn),
			},
			Stale,
			nil,
		},
		{
			"interrupt",
			Interrupt(record(ready, held(time.Second, theirs))),
			edits{ready, held(time.Second, theirs)},
			Done,
			edits{on("a", func(e *binding.Entry) { e.Turns.Interrupts = 1 })},
		},
		{
			"interrupt the next",
			Interrupt(record(ready, held(time.Second, theirs))),
			edits{ready, held(time.Second, ours)},
			Unneeded,
			nil,
		},
		{
			"drain over a turn",
			BeginDrain(ours, time.Minute),
			edits{ready, claimed(theirs, binding.ClaimTurn)},
			Done,
			draining,
		},
		{
			"drain during a suspend",
			BeginDrain(ours, time.Minute),
			edits{ready, claimed(theirs, binding.ClaimSuspend)},
			Stale,
			nil,
		},
		{"drain a stopped one", BeginDrain(ours, time.Minute), edits{suspended}, Unneeded, nil},
	})
}
