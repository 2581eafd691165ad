package rules

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

var (
	slotOne = Slot{Index: 1, Limit: 3, Nonce: "one"}
	slotTwo = Slot{Index: 2, Limit: 3, Nonce: "two"}
	metered = on("a", func(e *binding.Entry) { e.GuardUsage, e.IdleTimeout = true, 20*time.Minute })
)

func pending(s Slot) Slot {
	s.Pending = true
	return s
}

func placed(s Slot) edit { return on("a", func(e *binding.Entry) { e.TenantSlot = s.String() }) }

// running gives "a" a run that began an hour ago, and was last seen so long ago.
func running(seenAgo time.Duration) edit {
	return on("a", func(e *binding.Entry) {
		e.Run = &binding.Run{ID: "r", Start: in(-time.Hour), SeenAt: in(-seenAgo)}
	})
}

func closed(end time.Duration, estimated bool) edit {
	return func(b *binding.Binding) {
		b.Runs = append(b.Runs, binding.Run{ID: "r", Token: "a", Environment: "main", Start: in(-time.Hour), End: in(end), Estimated: estimated})
		if e := b.Entry("a"); e != nil {
			e.Run, e.RunEndedAt, e.TenantSlot = nil, in(end), ""
		}
	}
}

func TestSlotRules(t *testing.T) {
	opened := on("a", func(e *binding.Entry) { e.Run = &binding.Run{ID: "a-first", Start: now} })
	check(t, []transition{
		{"rename", RenameSlot("a", TenantCap, pending(slotOne), pending(slotTwo)), edits{suspended, placed(pending(slotOne))}, Done, edits{placed(pending(slotTwo))}},
		{"rename after another has", RenameSlot("a", TenantCap, pending(slotOne), pending(slotOne)), edits{suspended, placed(slotTwo)}, Done, nil},
		{"rename a dropped one", RenameSlot("a", TenantCap, pending(slotOne), pending(slotTwo)), edits{suspended}, Stale, nil},
		{"confirm", ConfirmSlots("a", Slots{slotOne}), edits{suspended, placed(pending(slotOne))}, Done, edits{placed(slotOne), opened}},
		{"confirm another", ConfirmSlots("a", Slots{slotOne}), edits{suspended, placed(pending(slotTwo))}, Stale, nil},
		{"confirm too late", ConfirmSlots("a", Slots{slotOne}), edits{deleting, placed(pending(slotOne))}, Stale, nil},
		{"wake on a slot that is gone", BeginWake("a", "x", Slots{slotOne}), edits{suspended}, Stale, nil},
		{"hold on a slot that is gone", AddHold(ours, Use{Slots: Slots{slotOne}}), edits{ready}, Stale, nil},
		{"create on a slot that is gone", BeginCreate(oursB, binding.Entry{Token: "b", TenantSlot: slotOne.String()}, Request{}, Hooks{}, false), edits{deleting}, Stale, nil},
		{"move on a slot that is gone", BeginMove(oursB, Move{Source: "a", Entry: binding.Entry{Token: "b", TenantSlot: slotOne.String()}}), edits{ready}, Stale, nil},
	})
}

func TestRunRules(t *testing.T) {
	idle := edits{ready, metered, placed(slotOne), running(30 * time.Minute)}
	before := record(idle...).Entries[0]
	suspending := edits{ready, metered, placed(slotOne), running(time.Minute), claimed(ours, purposeSuspend)}
	stopped := edits{becomes("a", binding.Suspended, binding.ReasonIdle), unclaimed}
	doubted := on("a", func(e *binding.Entry) { e.Run.Estimated = true })
	gone := binding.Entry{Token: "a", ID: "id-a"}
	tidy := func(b *binding.Binding, now time.Time) (Outcome, error) {
		Tidy(b, now, func(Term) bool { return false })
		return Done, nil
	}
	check(t, []transition{
		{"suspend", FinishSuspend(ours, now, true, binding.ReasonIdle), suspending, Done, append(stopped, parked(true), closed(0, false))},
		{"suspend during a wake", FinishSuspend(ours, now, true, binding.ReasonIdle), append(suspending, waking(time.Minute)), Done,
			append(stopped, doubted, retryIn(time.Minute+MaxSkew))},
		{"delete", RemoveIfGone(gone, now, true), edits{deleting, metered, running(time.Minute)}, Done, edits{removed("a"), closed(0, false)}},
		{"delete one long unseen", RemoveIfGone(gone, now, true), edits{deleting, metered, running(30 * time.Minute)}, Done, edits{removed("a"), closed(-10*time.Minute, true)}},
		{"forget", Forget([]binding.Token{"a"}, true), edits{ready, metered, running(time.Minute)}, Done, edits{removed("a"), closed(0, true)}},
		{"check finds it stopped", RecordCheck(before, false), idle, Done, edits{closed(-10*time.Minute, true), newEpoch}},
		{"check finds it running", RecordCheck(before, true), idle, Done, edits{running(0)}},
		{"check after a user's return", RecordCheck(before, false), append(idle, used), Unneeded, nil},
		{"a waker died before it had its slot", tidy, edits{suspended, placed(pending(slotOne))}, Done, edits{placed(Slot{})}},
		{"reports that were taken", RecordReports([]Report{{Run: binding.Run{ID: "r"}}}, nil), edits{closed(0, false)}, Done, edits{func(b *binding.Binding) { b.Runs = nil }}},
		{"a report that failed", RecordReports(nil, &Report{Run: binding.Run{End: in(-5 * time.Minute)}}), edits{closed(0, false)}, Done,
			edits{func(b *binding.Binding) { b.UsageRetryAt = in(5 * time.Minute) }}},
	})
}

func TestExclusiveRules(t *testing.T) {
	turn := Term{ID: "turn", Owner: "me", Token: "a"}
	hold := Term{ID: "ours", Owner: "me", Token: "a", Mode: Exclusive}
	kind := func(kind string) edit { return on("a", func(e *binding.Entry) { e.Holds[len(e.Holds)-1].Kind = kind }) }
	take := AddHold(hold, Use{Request: Request{Mode: Exclusive, Turn: turn}})
	inTurn := edits{held(TermLength, ours), kind(kindTurn), claimed(turn, purposeTurn), used, turned}
	draining := edits{claimed(ours, purposeDrain), func(b *binding.Binding) { b.Claim.DrainUntil = in(time.Minute) }}
	check(t, []transition{
		{"take", take, edits{ready}, Done, inTurn},
		{"take behind a hold", take, edits{ready, held(time.Second, theirs)}, Waiting, edits{claimed(turn, purposeTurn)}},
		{"take behind a turn", take, edits{ready, claimed(theirs, purposeTurn)}, Stale, nil},
		{"take the claim back", RenewHold(hold, turn, Slots{}), edits{ready, held(time.Second, ours), kind(kindTurn)}, Done, inTurn},
		{"come back after a lapse", RenewHold(hold, turn, Slots{}), edits{ready}, ErrLeaseExpired, nil},
		{"create beside a turn on a lost sandbox", BeginCreate(oursB, newB, Request{Mode: Exclusive, Turn: turn}, Hooks{}, false),
			edits{lost, held(time.Second, theirs), kind(kindTurn), claimed(turn, purposeTurn)}, Stale, nil},
		{"interrupt", Interrupt(record(ready, held(time.Second, theirs))), edits{ready, held(time.Second, theirs)}, Done,
			edits{on("a", func(e *binding.Entry) { e.Interrupts = 1 })}},
		{"interrupt the next", Interrupt(record(ready, held(time.Second, theirs))), edits{ready, held(time.Second, ours)}, Unneeded, nil},
		{"drain over a turn", BeginDrain(ours, time.Minute), edits{ready, claimed(theirs, purposeTurn)}, Done, draining},
		{"drain during a suspend", BeginDrain(ours, time.Minute), edits{ready, claimed(theirs, purposeSuspend)}, Stale, nil},
		{"drain a stopped one", BeginDrain(ours, time.Minute), edits{suspended}, Unneeded, nil},
	})
}
