package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

const (
	// eraseAfter leaves an operator time to undo a destroy that was a mistake.
	eraseAfter = day
	// retryEraseAfter follows a failure, or an erasure that came before the last of the sandboxes had gone.
	retryEraseAfter = 10 * time.Minute
)

// wholeTenant is the session of the record that holds a purged tenant's erasure. It is part of the stored format.
const wholeTenant = "sandbind-tenant/"

// TenantKey names the record that holds a purged tenant's erasure.
func TenantKey(tenant string) binding.Key { return binding.Key{Tenant: tenant, Session: wholeTenant} }

// erasureDue returns when a day has passed since a destroy on every manager's clock.
func erasureDue(destroyedAt time.Time) time.Time { return destroyedAt.Add(eraseAfter + MaxSkew) }

// addErasure puts an erasure on record, or adds to the one that is there. It never makes that one due later.
func addErasure(b *binding.Binding, tokens []binding.Token, at, dueAt time.Time) {
	if b.Erasure == nil {
		b.Erasure = &binding.Erasure{}
	}
	b.Erasure.Tokens = latestTokens(b.Erasure.Tokens, tokens)
	b.Erasure.At = Later(b.Erasure.At, at)
	b.Erasure.DueAt = earlier(b.Erasure.DueAt, dueAt)
}

// EraseTenant puts a tenant's erasure on the record at [TenantKey]. If the purge ran no Purge hook, the Erase hook
// is due at once as well as after a day.
func EraseTenant(at time.Time, hasPurgeHook bool) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		dueAt := at
		if hasPurgeHook {
			dueAt = erasureDue(at)
		}
		addErasure(b, nil, at, dueAt)
		return Done, nil
	}
}

// EraseDue reports whether the Erase hook should run. The Discard hook goes first.
func EraseDue(b *binding.Binding, now time.Time) bool {
	return b.Erasure != nil && b.Discard == nil && !now.Before(b.Erasure.DueAt)
}

// ReserveErase puts off an erasure that is due, so that other sweeps leave it, and a failure is tried again.
func ReserveErase(b *binding.Binding, now time.Time) (Outcome, error) {
	if !EraseDue(b, now) {
		return Stale, nil
	}
	b.Erasure.DueAt = now.Add(retryEraseAfter)
	return Done, nil
}

// FinishErase records a success of the Erase hook, which was called at began for the erasure on before. If again is
// not zero, the hook asked to be called once more after that long.
func FinishErase(before binding.Binding, began time.Time, again time.Duration) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if b.Erasure == nil {
			return Unneeded, nil
		}
		// A call from before the day was over, as for a purge or an earlier destroy, must be followed by another.
		var nextCall time.Time
		if due := erasureDue(b.Erasure.At); began.Before(due) {
			nextCall = due
		}
		if again > 0 {
			nextCall = earlier(nextCall, now.Add(min(again, maxSweepGap)))
		}
		if !nextCall.IsZero() {
			b.Erasure.DueAt = nextCall
		} else if !hasMoreToErase(&before) {
			b.Erasure = nil
		}
		return Done, nil
	}
}

// hasMoreToErase reports whether the destroyed sandboxes may yet give the host's hooks something to keep.
func hasMoreToErase(b *binding.Binding) bool {
	isDestroyed := func(e *binding.Entry) bool { return slices.Contains(b.Erasure.Tokens, e.Token) }
	isFromBefore := func(r binding.Run) bool { return r.Start.Before(b.Erasure.At) }
	return anyEntry(b, isDestroyed) || slices.ContainsFunc(b.Usage.Runs, isFromBefore)
}
