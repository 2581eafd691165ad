package rules

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

var (
	wanted = WantedPool{Size: 2, MaxAge: 10 * time.Hour, Digest: "d", Generation: 1, Since: in(-time.Minute)}
	pooled = func(b *binding.Binding) {
		entry("a", binding.Ready, binding.ReasonPooled)(b)
		e := b.Entry("a")
		e.Pool = &binding.Pool{Digest: "d", Seal: "seal", RenewedAt: now, ExpiresAt: in(6 * time.Minute)}
		e.Spec.Generation = 1
		e.CreatedAt = in(-time.Hour)
		e.UsedAt = time.Time{}
		e.Power.IdleTimeout = 8 * time.Minute
		e.Policy = binding.Policy{}
	}
	handedOver = func(b *binding.Binding) {
		becomes("a", binding.Retained, binding.ReasonHandedOver)(b)
		e := b.Entry("a")
		e.Pool.HandedTo = "b"
		e.Retention.Until = in(2 * time.Minute)
	}
)

func keptAlive(ago time.Duration) edit {
	return on("a", func(e *binding.Entry) {
		e.Pool.RenewedAt = in(-ago)
		e.Pool.ExpiresAt = in(6*time.Minute - ago)
	})
}

func TestWhatAPoolRecordNeeds(t *testing.T) {
	madeOtherwise := func(generation int, ago time.Duration) edit {
		return on(
			"a",
			func(e *binding.Entry) { e.Pool.Digest, e.Spec.Generation, e.CreatedAt = "other", generation, in(-ago) },
		)
	}
	for name, c := range map[string]struct {
		given edits
		index int
		want  PoolNeed
	}{
		"empty":                      {nil, 1, PoolNeedsFilling},
		"empty, and past the size":   {nil, 2, PoolNeedsNothing},
		"being filled":               {edits{inCreate, claimed(theirs, binding.ClaimCreate)}, 0, PoolNeedsNothing},
		"its filler died":            {edits{inCreate}, 0, PoolNeedsFilling},
		"being handed over":          {edits{pooled, handedOver}, 0, PoolNeedsFilling},
		"being deleted":              {edits{pooled, becomes("a", binding.Deleting, binding.ReasonUnfit)}, 0, PoolNeedsNothing},
		"deletes keep failing":       {many(2, binding.Deleting, binding.ReasonUnfit), 0, PoolNeedsNothing},
		"fresh":                      {edits{pooled}, 0, PoolNeedsNothing},
		"due":                        {edits{pooled, keptAlive(2 * time.Minute)}, 0, PoolNeedsRenewing},
		"being renewed":              {edits{pooled, keptAlive(2 * time.Minute), reservedFor(time.Second), waking(time.Minute, "x")}, 0, PoolNeedsNothing},
		"a connect may yet land":     {edits{pooled, waking(time.Minute, "x")}, 0, PoolNeedsDiscarding},
		"it has no seal":             {edits{pooled, on("a", func(e *binding.Entry) { e.Pool.Seal = "" })}, 0, PoolNeedsDiscarding},
		"neglected":                  {edits{pooled, keptAlive(6 * time.Minute)}, 0, PoolNeedsDiscarding},
		"past the size":              {edits{pooled}, 2, PoolNeedsDiscarding},
		"of earlier settings":        {edits{pooled, madeOtherwise(1, time.Hour)}, 0, PoolNeedsDiscarding},
		"of a manager that differs":  {edits{pooled, madeOtherwise(1, time.Second)}, 0, PoolNeedsNothing},
		"of a manager that has gone": {edits{pooled, madeOtherwise(2, time.Second), keptAlive(4 * time.Minute)}, 0, PoolNeedsDiscarding},
		"of a later generation":      {edits{pooled, madeOtherwise(2, time.Hour)}, 0, PoolNeedsNothing},
		"of an earlier one, and new": {edits{pooled, madeOtherwise(0, time.Second)}, 0, PoolNeedsNothing},
	} {
		if b := record(c.given...); wanted.Need(&b, c.index, now) != c.want {
			t.Errorf("%s: got need %d, want %d", name, wanted.Need(&b, c.index, now), c.want)
		}
	}
}

func TestPoolRules(t *testing.T) {
	due := keptAlive(3 * time.Minute)
	discarded := edits{becomes("a", binding.Deleting, binding.ReasonUnfit), drainIn("a", 0), reservedFor(TermLength)}
	check(t, []transition{
		{
			"begin",
			BeginPooled(
				ours,
				binding.Entry{Token: "a", Policy: binding.Policy{SuspendAfter: time.Hour}},
				"seal",
				wanted,
				0,
			),
			nil,
			Done,
			edits{claimed(ours, binding.ClaimCreate), func(b *binding.Binding) {
				b.Entries = []binding.Entry{
					{
						Token:     "a",
						Pool:      &binding.Pool{Digest: "d", Seal: "seal"},
						State:     binding.Creating,
						Reason:    binding.ReasonPooled,
						CreatedAt: now,
						ChangedAt: now,
					},
				}
			}},
		},
		{
			"begin on a full record",
			BeginPooled(oursB, binding.Entry{Token: "b"}, "seal", wanted, 0),
			edits{pooled},
			Stale,
			nil,
		},
		{
			"finish",
			FinishPooled(ours, wanted, in(-time.Second)),
			edits{pooled, becomes("a", binding.Creating, binding.ReasonPooled), claimed(ours, binding.ClaimCreate)},
			Done,
			edits{becomes("a", binding.Ready, binding.ReasonPooled), keptAlive(time.Second), unclaimed},
		},
		{"finish too late", FinishPooled(ours, wanted, now), edits{deleting}, Stale, nil},
		{"reserve", ReserveRenewal("a", wanted, 0), edits{pooled, due}, Done, edits{reservedFor(TermLength)}},
		{
			"reserve after another",
			ReserveRenewal("a", wanted, 0),
			edits{pooled, due, reservedFor(time.Second)},
			Stale,
			nil,
		},
		{
			"renew",
			RenewPooled("a", wanted, now),
			edits{pooled, due, reservedFor(time.Second)},
			Done,
			edits{keptAlive(0), noFailure},
		},
		{"renew one that was taken", RenewPooled("a", wanted, now), edits{pooled, due, handedOver}, Unneeded, nil},
		{"discard", DiscardPooled("a", "", binding.ReasonUnfit), edits{pooled}, Done, discarded},
		{"discard another's", DiscardPooled("a", "", binding.ReasonUnfit), edits{pooled, handedOver}, Stale, nil},
	})
}

func TestHandOverRules(t *testing.T) {
	check(t, []transition{
		{"hand over", HandOver("a", "b", wanted), edits{pooled}, Done, edits{handedOver}},
		{"to a second taker", HandOver("a", "c", wanted), edits{pooled, handedOver}, Stale, nil},
		{
			"one that is being expired",
			HandOver("a", "b", wanted),
			edits{pooled, claimed(theirs, binding.ClaimSave)},
			Stale,
			nil,
		},
		{
			"one that is being connected to",
			HandOver("a", "b", wanted),
			edits{pooled, waking(time.Minute, "x")},
			Stale,
			nil,
		},
		{
			"one of other settings",
			HandOver("a", "b", WantedPool{Digest: "other", MaxAge: wanted.MaxAge}),
			edits{pooled},
			Stale,
			nil,
		},
		{
			"one that is too old",
			HandOver("a", "b", WantedPool{Digest: "d", MaxAge: 30 * time.Minute}),
			edits{pooled},
			Stale,
			nil,
		},
		{
			"receive",
			ReceivePooled(ours, binding.Entry{ID: "warm"}),
			edits{inCreate, noID, claimed(ours, binding.ClaimCreate)},
			Done,
			edits{on("a", func(e *binding.Entry) { e.ID = "warm" })},
		},
		{
			"receive without the claim",
			ReceivePooled(ours, binding.Entry{ID: "warm"}),
			edits{inCreate, noID},
			Stale,
			nil,
		},
		{"finish", FinishHandOver("a", "b", true), edits{pooled, handedOver}, Done, edits{removed("a")}},
		{"finish another's", FinishHandOver("a", "c", true), edits{pooled, handedOver}, Stale, nil},
		{
			"finish as it expires",
			FinishHandOver("a", "b", true),
			edits{pooled, handedOver, keptFor("a", MaxSkew)},
			Stale,
			nil,
		},
		{
			"finish once it is being deleted",
			FinishHandOver("a", "b", true),
			edits{pooled, handedOver, becomes("a", binding.Deleting, binding.ReasonRetired)},
			Stale,
			nil,
		},
		{
			"name slots without the claim",
			AddSlots(ours, binding.Slots{Environment: pending(slotOne)}),
			edits{inCreate},
			Stale,
			nil,
		},
	})
}

func TestPrewarmRules(t *testing.T) {
	prewarmed := func(origin binding.Origin) edit {
		return on("a", func(e *binding.Entry) { e.Turns.PendingOrigin = origin })
	}
	check(t, []transition{
		{"note", NotePendingWake("a"), edits{ready}, Done, edits{prewarmed("woken")}},
		{"note during a turn", NotePendingWake("a"), edits{ready, held(time.Second, theirs)}, Done, nil},
		{"note on a new one", NotePendingWake("a"), edits{ready, prewarmed("created")}, Done, nil},
		{"clear", ClearPendingOrigin("a"), edits{ready, prewarmed("created")}, Done, edits{prewarmed("")}},
		{"clear after another", ClearPendingOrigin("a"), edits{ready}, Unneeded, nil},
	})
}
