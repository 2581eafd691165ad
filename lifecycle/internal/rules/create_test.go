package rules

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

var newB = binding.Entry{Token: "b"}

func creatingB(reason binding.Reason) edit {
	return func(b *binding.Binding) {
		b.Entries = append(
			b.Entries,
			binding.Entry{Token: "b", State: binding.Creating, Reason: reason, CreatedAt: now, ChangedAt: now},
		)
	}
}

func TestCreateRules(t *testing.T) {
	begin := func(hooks Hooks, replacing bool) Rule { return BeginCreate(oursB, newB, Request{}, hooks, replacing) }
	justFailed := append(
		many(2, binding.Deleting, binding.ReasonAbandoned),
		on("1", func(e *binding.Entry) { e.ChangedAt = now }),
	)
	trying := edits{inCreate, claimed(ours, binding.ClaimCreate)}
	hold := Term{ID: "hold", Token: "a"}
	finish := FinishCreate(
		ours,
		Prepared{Hooks: Hooks{BeforeReplace: true}, Restored: binding.Restored{SavedAt: in(-day)}},
		hold,
		Term{},
		true,
	)
	finished := edits{
		becomes("a", binding.Ready, binding.ReasonRequested), unclaimed, used, turned, perTurn, held(TermLength, hold),
		on("a", func(e *binding.Entry) { e.Guards.Replace, e.Restored.SavedAt = true, in(-day) }),
	}
	made := record(inCreate).Entries[0]
	abandoned := edits{becomes("a", binding.Deleting, binding.ReasonAbandoned), drainIn("a", 0), unclaimed}
	gotID := on("a", func(e *binding.Entry) { e.ID = "id-a" })
	check(t, []transition{
		{
			"begin",
			begin(Hooks{}, false),
			nil,
			Done,
			edits{creatingB(binding.ReasonRequested), claimed(oursB, binding.ClaimCreate)},
		},
		{
			"begin a replacement",
			begin(Hooks{}, true),
			edits{lost, lossOfA("")},
			Done,
			edits{creatingB(binding.ReasonReplacement), claimed(oursB, binding.ClaimCreate)},
		},
		{"begin second", begin(Hooks{}, false), edits{ready}, Stale, nil},
		{"begin unaware of a loss", begin(Hooks{}, false), edits{lossOfA("")}, Stale, nil},
		{"begin before a discard", begin(Hooks{Discard: true}, false), edits{discarding(false)}, Stale, nil},
		{"begin when ended", begin(Hooks{}, false), edits{ended}, ErrEnded, nil},
		{"begin when full", begin(Hooks{}, false), many(maxEntriesToCreate, binding.Retained, "x"), ErrBusy, nil},
		{"begin after two failures", begin(Hooks{}, false), justFailed, ErrBusy, nil},

		{"record the ID", RecordID(ours, "id-a"), append(trying, noID), Done, edits{gotID}},
		{"record the ID too late", RecordID(ours, "id-a"), edits{inCreate, noID}, Stale, nil},

		{"finish", finish, trying, Done, finished},
		{"finish a replacement", finish, append(trying, lossOfA("")), Done, append(finished, lossOfA("a"))},
		{"finish too late", finish, edits{deleting}, Stale, nil},

		{
			"abandon unsent",
			AbandonCreate(ours, made, NotSent),
			append(trying, noID),
			Done,
			edits{removed("a"), unclaimed},
		},
		{
			"abandon one that got a pooled sandbox unawares",
			AbandonCreate(ours, binding.Entry{}, NotSent),
			trying,
			Done,
			abandoned,
		},
		{"abandon", AbandonCreate(ours, made, Sent), append(trying, noID), Done, append(abandoned, gotID)},
		{"abandon without an ID", AbandonCreate(ours, binding.Entry{}, Sent), append(trying, noID), Done,
			append(abandoned, on("a", func(e *binding.Entry) { e.Removal.SeekUntil = in(seekFor) }))},
		{
			"abandon a destroyed one",
			AbandonCreate(ours, made, Sent),
			edits{deleting, noID, drainIn("a", 0)},
			TornDown,
			edits{gotID},
		},
		{
			"abandon a forgotten one",
			AbandonCreate(ours, made, Sent),
			nil,
			Vanished,
			append(edits{inCreate}, abandoned...),
		},
		{"abandon a deleted one", AbandonCreate(ours, made, Recorded), nil, Vanished, nil},
		{"abandon a ready one", AbandonCreate(ours, made, Recorded), edits{ready}, Unneeded, nil},
	})
}

func TestMoveRules(t *testing.T) {
	begin := BeginMove(oursB, Move{Source: "a", Entry: newB, InheritPolicy: true, DrainTimeout: time.Second})
	beginAlone := BeginMove(oursB, Move{Entry: newB, Hooks: Hooks{Discard: true}})
	guarded := func(token binding.Token) edit { return on(token, func(e *binding.Entry) { e.Guards.Save = true }) }
	underWay := edits{
		moving,
		drainIn("a", -time.Second),
		creatingB(binding.ReasonMoved),
		claimed(oursB, binding.ClaimMove),
	}
	finished := edits{becomes("b", binding.Ready, binding.ReasonMoved), on("b", func(e *binding.Entry) {
		e.UsedAt, e.Save.Needed = now, true
	}), unclaimed}
	check(t, []transition{
		{
			"begin",
			begin,
			edits{ready, guarded("a")},
			Done,
			edits{
				becomes(
					"a",
					binding.Retained,
					binding.ReasonMoving,
				),
				drainIn("a", RenewEvery),
				creatingB(binding.ReasonMoved),
				guarded("b"),
				on("b", func(e *binding.Entry) {
					e.Policy.SuspendAfter, e.Policy.DeleteAfter = 15*time.Minute, 7*day
				}),
				claimed(oursB, binding.ClaimMove),
			},
		},
		{"begin from another", begin, edits{entry("c", binding.Ready, "x")}, ErrBindingChanged, nil},
		{"begin from nothing", begin, nil, ErrNoSandbox, nil},
		{"begin during a suspend", begin, edits{ready, claimed(theirs, binding.ClaimSuspend)}, Stale, nil},
		{"finish", FinishMove(oursB, Prepared{}, true), underWay, Done,
			append(finished, followsA(binding.ReasonMoved), becomes("a", binding.Deleting, binding.ReasonMoved))},
		{
			"finish a rebuild",
			FinishMove(oursB, Prepared{}, false),
			underWay,
			Done,
			append(
				finished,
				followsA(binding.ReasonRebuilt),
				becomes(
					"a",
					binding.Retained,
					binding.ReasonSuperseded,
				),
				keptFor("a", 7*day),
				on("a", func(e *binding.Entry) {
					e.Removal.DrainUntil = time.Time{}
				}),
			),
		},
		{
			"begin a rewind from nothing",
			beginAlone,
			nil,
			Done,
			edits{creatingB(binding.ReasonMoved), claimed(oursB, binding.ClaimMove)},
		},
		{"begin a rewind from nothing, after a user", beginAlone, edits{ready}, ErrBindingChanged, nil},
		{"begin a rewind before a discard", beginAlone, edits{func(b *binding.Binding) {
			b.Discard = &binding.Discard{At: now}
		}}, Stale, nil},
		{
			"finish a rewind",
			FinishRewind(oursB, Prepared{}),
			append(underWay, entry("c", binding.Retained, binding.ReasonUndone)),
			Done,
			append(
				finished,
				followsA(binding.ReasonRewound),
				becomes(
					"a",
					binding.Retained,
					binding.ReasonRewound,
				),
				keptFor("a", 7*day),
				on("a", func(e *binding.Entry) {
					e.Removal.DrainUntil = time.Time{}
				}),
				becomes("c", binding.Retained, binding.ReasonSuperseded),
				keptFor("c", 0),
			),
		},
		{"finish a rewind too late", FinishRewind(oursB, Prepared{}), append(underWay, unclaimed), Stale, nil},
		{"finish too late", FinishMove(oursB, Prepared{}, true), append(underWay, unclaimed), Stale, nil},
	})
}

func TestAdoptRules(t *testing.T) {
	x := Existing{
		Entry: binding.Entry{Token: "b", ID: "found", Policy: binding.Policy{DeleteAfter: day}},
		Spare: "spare",
	}
	added := func(token binding.Token, state binding.State, reason binding.Reason, change func(*binding.Entry)) edit {
		return func(b *binding.Binding) {
			e := binding.Entry{
				Token:     token,
				ID:        "found",
				Policy:    binding.Policy{DeleteAfter: day},
				State:     state,
				Reason:    reason,
				ChangedAt: now,
				UsedAt:    now,
			}
			change(&e)
			b.Entries = append(b.Entries, e)
		}
	}
	current := func(e *binding.Entry) { e.Save.Needed, e.Power.Epoch = true, 1 }
	kept := func(e *binding.Entry) { e.Save.Needed, e.Retention.Until = true, in(day) }
	check(t, []transition{
		{
			"adopt",
			Adopt(x, Hooks{}),
			edits{lossOfA("")},
			Done,
			edits{added("b", binding.Ready, binding.ReasonAdopted, current), lossOfA("b")},
		},
		{
			"adopt beside another",
			Adopt(x, Hooks{}),
			edits{ready},
			Done,
			edits{added("b", binding.Retained, binding.ReasonAdopted, kept)},
		},
		{
			"adopt a twin",
			Adopt(x, Hooks{}),
			edits{entry("b", binding.Ready, "x")},
			Done,
			edits{added("spare", binding.Retained, binding.ReasonAdopted, kept)},
		},
		{"adopt one being created", Adopt(x, Hooks{}), edits{creatingB("x")}, ErrOnRecord, nil},
		{"adopt when ended", Adopt(x, Hooks{}), edits{ended}, ErrEnded, nil},
		{"import", Import(x, Hooks{}), nil, Done, edits{added("b", binding.Ready, binding.ReasonImported, current)}},
		{"import beside another", Import(x, Hooks{}), edits{ready}, ErrOnRecord, nil},
		{
			"stray",
			MarkStray(x),
			edits{ended},
			Done,
			edits{
				added(
					"b",
					binding.Deleting,
					binding.ReasonStray,
					func(e *binding.Entry) { e.Removal.DrainUntil = now },
				),
			},
		},
	})
}
