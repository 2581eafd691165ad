package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// LiveClaim returns the record's claim, unless it has lapsed.
func LiveClaim(b *binding.Binding, now time.Time) *binding.Claim {
	if b.Claim != nil && now.Before(b.Claim.ExpiresAt) {
		return b.Claim
	}
	return nil
}

// HasClaim reports whether this claim is on the record.
func HasClaim(b *binding.Binding, claim Term) bool { return b.Claim != nil && b.Claim.ID == claim.ID }

// claimIs reports whether the record has a claim with one of the given purposes.
func claimIs(b *binding.Binding, purposes ...binding.ClaimPurpose) bool {
	return b.Claim != nil && slices.Contains(purposes, b.Claim.Purpose)
}

// claimedFor reports whether the record has a claim with the given purpose on the given sandbox.
func claimedFor(b *binding.Binding, purpose binding.ClaimPurpose, token binding.Token) bool {
	return claimIs(b, purpose) && b.Claim.Token == token
}

// takeClaim puts a claim on the record, over any other.
func takeClaim(b *binding.Binding, claim Term, purpose binding.ClaimPurpose, now time.Time) {
	b.Claim = &binding.Claim{
		ID:        claim.ID,
		Owner:     claim.Owner,
		Purpose:   purpose,
		Token:     claim.Token,
		ExpiresAt: now.Add(TermLength),
	}
}

// dropClaimOn removes the claim, whoever has it, if it is on the given sandbox.
func dropClaimOn(b *binding.Binding, token binding.Token) {
	if b.Claim != nil && b.Claim.Token == token {
		b.Claim = nil
	}
}

// RenewClaim extends a claim. It is Stale if the claim lapsed or was overridden.
func RenewClaim(claim Term) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if !HasClaim(b, claim) {
			return Stale, nil
		}
		b.Claim.ExpiresAt = now.Add(TermLength)
		return Done, nil
	}
}

// RequireClaim changes nothing, and is Stale without the claim or its sandbox.
func RequireClaim(claim Term) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		e := b.Entry(claim.Token)
		if !HasClaim(b, claim) || e == nil || !e.State.Current() {
			return Stale, nil
		}
		return Done, nil
	}
}

// ReleaseClaim takes a claim off the record, if it is still there.
func ReleaseClaim(claim Term) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if !HasClaim(b, claim) {
			return Unneeded, nil
		}
		b.Claim = nil
		return Done, nil
	}
}
