package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A session's creation takes a pooled sandbox in three writes: HandOver on the pool's record, ReceivePooled on the
// session's, and FinishHandOver on the pool's. The sandbox is on one record or both throughout, and each would
// delete it after a crash. The session gets it only once the pool's record can no longer delete it.

// handOverWithin is how long a pool's record keeps a sandbox for its taker.
const handOverWithin = 2 * time.Minute

// HandOver takes a sandbox off offer for good, for the creation with the token taker. It is Stale if the sandbox
// was not on offer.
func HandOver(token, taker binding.Token, p WantedPool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if isHandedTo(e, taker) {
			return Done, nil
		}
		if e == nil || p.Offered(b, now) != e {
			return Stale, nil
		}
		retain(e, binding.ReasonHandedOver, handOverWithin, now)
		e.Pool.HandedTo = taker
		if run := e.Meter.Run; run != nil {
			run.HandedOverAt = Later(now, run.Start)
		}
		return Done, nil
	}
}

// handedTo returns the creation that is taking a pooled sandbox, or nothing.
func handedTo(e *binding.Entry) binding.Token {
	if e.Pool == nil {
		return ""
	}
	return e.Pool.HandedTo
}

func isHandedTo(e *binding.Entry, taker binding.Token) bool {
	return e != nil && e.State == binding.Retained && handedTo(e) == taker
}

// ReceivePooled is RecordID for a creation that was handed a sandbox, and has found it running. The creation
// also gets its labels and its place under the environment's cap, and its run begins where the pool's ends.
func ReceivePooled(claim Term, pooled binding.Entry) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil {
			return Stale, nil
		}
		e.ID = pooled.ID
		e.Labels = pooled.Labels
		e.Slots.Environment = pooled.Slots.Environment
		openRun(e, binding.RunForUser, now)
		if e.Meter.Run != nil && pooled.Meter.Run != nil {
			e.Meter.Run.Start = pooled.Meter.Run.HandedOverAt
		}
		noteRunning(e, now)
		return Done, nil
	}
}

// FinishHandOver takes a sandbox off the pool's record. It is Stale if that has, or may have, begun to delete it.
func FinishHandOver(token, taker binding.Token, wasRunning bool) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if !isHandedTo(e, taker) || !now.Add(MaxSkew).Before(e.Retention.Until) {
			return Stale, nil
		}
		if run := e.Meter.Run; run != nil {
			end := run.HandedOverAt
			run.HandedOverAt = time.Time{} // The hand-over finished, so that end is exact.
			if !wasRunning {
				run.Estimated = true
			}
			closeRun(b, e, end, true)
		}
		removeEntry(b, token)
		return Done, nil
	}
}

// AddSlots gives a creation that got no pooled sandbox the pending slots that it needs to make its own.
func AddSlots(claim Term, slots binding.Slots) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil || hasLostAny(e, slots) {
			return Stale, nil
		}
		addSlots(e, slots)
		openRun(e, binding.RunForUser, now)
		return Done, nil
	}
}
