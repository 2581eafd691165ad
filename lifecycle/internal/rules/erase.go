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

// addErasure never puts off one that is on record.
func addErasure(b *binding.Binding, tokens []binding.Token, at, dueAt time.Time) {
	if b.Erasure == nil {
		b.Erasure = &binding.Erasure{}
	}
	b.Erasure.Tokens = latestTokens(b.Erasure.Tokens, tokens)
	b.Erasure.At = Later(b.Erasure.At, at)
	b.Erasure.DueAt = earlier(b.Erasure.DueAt, dueAt)
}

// EraseTenant puts a tenant's erasure on the record at [TenantKey]. Unless the Purge hook has heard of the purge,
// the Erase hook hears at once too.
func EraseTenant(at time.Time, heard bool) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		dueAt := at
		if heard {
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

// FinishErase records a success of the Erase hook, which was called at began for the erasure on before, and asked
// to be called again after a time, unless that is zero.
func FinishErase(before binding.Binding, began time.Time, again time.Duration) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		switch {
		case b.Erasure == nil:
			return Unneeded, nil
		case again > 0:
			b.Erasure.DueAt = earlier(now.Add(min(again, longestUnseen)), stillToCome(b.Erasure, began))
		case !stillToCome(b.Erasure, began).IsZero():
			b.Erasure.DueAt = stillToCome(b.Erasure, began)
		case !leavesMore(&before):
			b.Erasure = nil
		}
		return Done, nil
	}
}

// stillToCome returns the time of an erasure for which a call at began was too early, or zero.
func stillToCome(erasure *binding.Erasure, began time.Time) time.Time {
	if due := erasureDue(erasure.At); began.Before(due) {
		return due
	}
	return time.Time{}
}

// leavesMore reports whether the destroyed sandboxes may yet give the host's hooks something to keep.
func leavesMore(b *binding.Binding) bool {
	destroyed := func(token binding.Token) bool { return slices.Contains(b.Erasure.Tokens, token) }
	return slices.ContainsFunc(b.Entries, func(e binding.Entry) bool { return destroyed(e.Token) }) ||
		slices.ContainsFunc(b.Runs, func(r binding.Run) bool { return r.Start.Before(b.Erasure.At) })
}
