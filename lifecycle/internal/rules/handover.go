package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A session's try takes a pooled sandbox in three writes: HandOver on the pool's record, ReceivePooled on the
// session's, and FinishHandOver on the pool's. The sandbox is on one record or both throughout, and each would
// delete it after a crash. The session gets it only once the pool's record no longer can.

// handOverWithin is how long a pool's record keeps a sandbox for its taker.
const handOverWithin = 2 * time.Minute

// HandOver takes a sandbox off offer for good, for one try. It is Stale if it was not on offer.
func HandOver(token, try binding.Token, p WantedPool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		switch {
		case handedTo(e, try):
			return Done, nil
		case e == nil || p.Offered(b, now) != e:
			return Stale, nil
		}
		retain(e, binding.ReasonHandedOver, handOverWithin, now)
		e.HandedTo = try
		e.Parked = true
		if e.Run != nil { // parked, so that no sweep stops it
			e.Run.End = Later(now, e.Run.Start)
		}
		return Done, nil
	}
}

func handedTo(e *binding.Entry, try binding.Token) bool {
	return e != nil && e.State == binding.Retained && e.HandedTo == try
}

// ReceivePooled is RecordID for a try that takes a sandbox that was handed to it, and has found it running. The try
// also gets its labels and its place under the environment's cap, and its run begins where the pool's ends.
func ReceivePooled(claim Term, pooled binding.Entry) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil {
			return Stale, nil
		}
		e.ID = pooled.ID
		e.Labels = pooled.Labels
		e.EnvironmentSlot = pooled.EnvironmentSlot
		openRun(e, ForUser, now)
		if e.Run != nil && pooled.Run != nil {
			e.Run.Start = pooled.Run.End
		}
		noteRunning(e, now)
		return Done, nil
	}
}

// FinishHandOver takes a sandbox off the pool's record. It is Stale if that has, or may have, begun to delete it.
func FinishHandOver(token, try binding.Token, wasRunning bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if !handedTo(e, try) || !now.Add(MaxSkew).Before(e.RetainUntil) {
			return Stale, nil
		}
		if r := e.Run; r != nil {
			end := r.End
			r.End = time.Time{}
			r.Estimated = r.Estimated || !wasRunning
			closeRun(b, e, end, true)
		}
		removeEntry(b, token)
		return Done, nil
	}
}

// NameSlots gives a try that got no pooled sandbox the pending slots that it needs for one of its own.
func NameSlots(claim Term, slots Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil || !nameSlots(e, slots) {
			return Stale, nil
		}
		openRun(e, ForUser, now)
		return Done, nil
	}
}
