package rules

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Tidy runs before every rule. It takes off the record the holds that their owner has released, and
// recovers it from managers that died or froze.
func Tidy(b *binding.Binding, now time.Time, released func(Term) bool) {
	b.Claim = LiveClaim(b, now)
	if c := b.Claim; c != nil && c.Purpose == purposeTurn && released(Term{ID: c.ID, Owner: c.Owner}) {
		b.Claim = nil
	}
	for i := range b.Entries {
		e := &b.Entries[i]
		noteHolds(e)
		if until := AwakeUntil(e); !until.IsZero() && (!now.Before(until) || e.State != binding.Ready) {
			dropAwake(e) // which, unlike the end of a lease, does not restart the idle time
		}
		e.TurnCut = e.TurnCut || slices.ContainsFunc(e.Holds, func(h binding.Hold) bool {
			return h.Kind == kindTurn && HoldLapsed(h, now)
		})
		removeHolds(e, now, func(h binding.Hold) bool {
			return released(Term{ID: h.ID, Owner: h.Owner, Token: e.Token})
		})
		if removeHolds(e, now, func(h binding.Hold) bool { return HoldLapsed(h, now) }) {
			e.GraceUntil = now.Add(lapseGrace)
		}
		// Nobody knows how far an interrupted try got, so it is never adopted.
		if e.State == binding.Creating && (b.Claim == nil || b.Claim.Token != e.Token) {
			markDeleting(e, binding.ReasonAbandoned, now, now)
		}
		if e.Pool != "" {
			tidyPooled(e, now)
		}
		if countsRuns(e) || e.Run != nil {
			tidyRun(b, e, now)
		}
	}
	restoreMoveSource(b, now)
}

// NeedsTidy reports whether [Tidy] could find anything to do.
func NeedsTidy(b *binding.Binding) bool {
	return b.Claim != nil || slices.ContainsFunc(b.Entries, func(e binding.Entry) bool {
		return len(e.Holds) > 0 || e.State == binding.Creating || e.Reason == binding.ReasonMoving || e.Parked && e.Run != nil ||
			strings.HasSuffix(e.TenantSlot, pendingSuffix)
	})
}

// Settle runs after every rule that changed the record, and draws the consequences. It reports whether
// the record still has anything to say.
func Settle(b *binding.Binding, now time.Time) (keep bool) {
	restoreMoveSource(b, now)
	deleting := findEntry(b, func(e binding.Entry) bool { return e.State == binding.Deleting })
	if b.Claim != nil && b.Claim.Purpose == purposeDestroy && deleting == nil {
		b.Claim = nil
	}
	if !now.Before(b.EndedUntil) {
		b.EndedUntil = time.Time{}
	}
	if len(b.Entries) == 0 && b.LastLoss != nil && !now.Before(b.LastLoss.At.Add(keepNoticeFor)) {
		b.LastLoss = nil
	}
	b.DueAt = dueAt(b, now)
	return !Dormant(b) || b.Erasure != nil || now.Before(notesEnd(b))
}

// Equal reports whether a record is the same as another, which it is a clone of.
func Equal(a, b *binding.Binding) bool {
	// Most writes add or drop a hold, which is quick to see.
	sameHolds := func(a, b binding.Entry) bool { return slices.Equal(a.Holds, b.Holds) }
	return slices.EqualFunc(a.Entries, b.Entries, sameHolds) && reflect.DeepEqual(a, b)
}

// OnlyTidy is the rule that changes nothing, so that the record is written only if [Tidy] changed it.
func OnlyTidy(*binding.Binding, time.Time) (Outcome, error) { return Done, nil }

// Reschedule has a record that is due written in any case, which moves its due time or removes it.
func Reschedule(b *binding.Binding, now time.Time) (Outcome, error) {
	if b.DueAt.After(now) {
		return Unneeded, nil
	}
	b.DueAt = time.Time{}
	return Done, nil
}
