package rules

import (
	"hash/crc32"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A pool of N is N records, each with at most one sandbox on offer. That sandbox is never suspended, and
// expires soon unless a manager that still wants it renews it.

// IsPool reports whether a key names one of a pool's records.
func IsPool(key binding.Key) bool {
	_, ok := key.Pool()
	return ok
}

// WantedPool is a pool as one manager's settings describe it.
type WantedPool struct {
	Size int
	// MaxAge is the longest that a sandbox is on offer.
	MaxAge time.Duration
	// Digest stands for everything that its sandboxes are made from.
	Digest     string
	Generation int
	// Since is when the manager got these settings. If two managers' settings differ, the later ones win.
	Since time.Time
}

// offerEnd returns when a sandbox is too old to offer. These times are spread over the last quarter of MaxAge, so
// that a pool is not replaced all at once.
func (p WantedPool) offerEnd(e *binding.Entry) time.Time {
	thousandths := crc32.ChecksumIEEE([]byte(e.Token)) % 1000
	age := p.MaxAge - p.MaxAge/4000*time.Duration(thousandths)
	return e.ChangedAt.Add(age).Truncate(time.Millisecond)
}

// renewalInterval is how often a pooled sandbox is kept alive. It expires after three times that, which is
// before the provider's timer can stop it.
func renewalInterval(e *binding.Entry) time.Duration {
	return min(e.Power.IdleTimeout/4, 5*time.Minute)
}

func (p WantedPool) renew(e *binding.Entry, keptAliveAt time.Time) {
	lifetime := min(3*renewalInterval(e), p.offerEnd(e).Sub(keptAliveAt))
	e.Pool.RenewedAt = keptAliveAt
	e.Pool.ExpiresAt = keptAliveAt.Add(max(lifetime, time.Millisecond))
	retryAt(e, time.Time{})
}

// Offered returns the sandbox that a pool record has for a session now, if any.
func (p WantedPool) Offered(b *binding.Binding, now time.Time) *binding.Entry {
	e := b.Current()
	if e == nil || e.State != binding.Ready || !p.matches(e) || e.Pool.Seal == "" {
		return nil
	}
	isFresh := now.Before(e.Pool.ExpiresAt) && now.Before(p.offerEnd(e))
	isBusy := wakeInFlight(e, now) || IsHeld(e) || LiveClaim(b, now) != nil
	if !isFresh || isBusy {
		return nil
	}
	return e
}

// matches reports whether a sandbox was made from these settings.
func (p WantedPool) matches(e *binding.Entry) bool { return e.Pool != nil && e.Pool.Digest == p.Digest }

// PoolNeed is what one of a pool's records needs of the manager that keeps it.
type PoolNeed int

// The needs. The last two concern the record's current sandbox.
const (
	PoolNeedsNothing PoolNeed = iota
	PoolNeedsFilling
	PoolNeedsRenewing
	PoolNeedsDiscarding
)

// Need returns what the record with the given index needs.
func (p WantedPool) Need(b *binding.Binding, index int, now time.Time) PoolNeed {
	e := b.Current()
	switch {
	case LiveClaim(b, now) != nil:
		return PoolNeedsNothing
	case e == nil || e.State == binding.Creating:
		if index < p.Size && !hasLeftovers(b, now) {
			return PoolNeedsFilling
		}
	case !p.matches(e) || index >= p.Size:
		if !p.isKeptByNewerSettings(e, now) {
			return PoolNeedsDiscarding
		}
	case now.Before(stepNotBefore(e)):
		return PoolNeedsNothing
	case p.Offered(b, now) == nil:
		return PoolNeedsDiscarding
	case !now.Before(e.Pool.RenewedAt.Add(renewalInterval(e))):
		return PoolNeedsRenewing
	}
	return PoolNeedsNothing
}

// isKeptByNewerSettings reports whether a sandbox belongs to a manager with later settings than these, and that
// manager has not missed a renewal.
func (p WantedPool) isKeptByNewerSettings(e *binding.Entry, now time.Time) bool {
	isNewer := e.Spec.Generation > p.Generation || e.CreatedAt.After(p.Since)
	isRenewed := e.Pool != nil && now.Sub(e.Pool.RenewedAt) <= renewalInterval(e)+2*TermLength
	return isNewer && isRenewed
}

// hasLeftovers reports whether a pool record must first be rid of sandboxes that it is done with, so that deletes
// which fail cannot make a pool grow.
func hasLeftovers(b *binding.Binding, now time.Time) bool {
	sandboxes := 0
	for i := range b.Entries {
		e := &b.Entries[i]
		if e.ID == "" {
			continue
		}
		sandboxes++
		isBeingDeleted := e.State == binding.Deleting && now.Sub(e.ChangedAt) < TermLength
		if sandboxes > 1 || isBeingDeleted {
			return true
		}
	}
	return false
}

// BeginPooled puts the creation of a pooled sandbox on record, with its claim and the seal that it is to get.
func BeginPooled(claim Term, entry binding.Entry, seal string, p WantedPool, index int) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if b.Entry(claim.Token) != nil {
			return Done, nil
		}
		if p.Need(b, index, now) != PoolNeedsFilling {
			return Stale, nil
		}
		if err := checkCanCreate(b, now); err != nil {
			return Refused, err
		}
		e := entry
		e.Pool = &binding.Pool{Digest: p.Digest, Seal: seal}
		e.Policy = binding.Policy{}
		addCreating(b, e, binding.ReasonPooled, binding.RunForPool, now)
		takeClaim(b, claim, binding.ClaimCreate, now)
		return Done, nil
	}
}

// FinishPooled puts a warm sandbox on offer. It has no work to save, so it gets no guard.
func FinishPooled(claim Term, p WantedPool, keptAliveAt time.Time) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil {
			return outcomeOfEndedCreation(b, claim), nil
		}
		setState(e, binding.Ready, binding.ReasonPooled, now)
		p.renew(e, keptAliveAt)
		noteRunning(e, now)
		b.Claim = nil
		return Done, nil
	}
}

// ReserveRenewal makes other managers leave a pooled sandbox's renewal to the caller.
func ReserveRenewal(token binding.Token, p WantedPool, index int) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Current()
		if p.Need(b, index, now) != PoolNeedsRenewing || e.Token != token {
			return Stale, nil
		}
		e.Delays.ReservedUntil = now.Add(min(TermLength, renewalInterval(e)))
		return Done, nil
	}
}

// RenewPooled records that the provider's timer on a pooled sandbox was restarted.
func RenewPooled(token binding.Token, p WantedPool, keptAliveAt time.Time) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State != binding.Ready {
			return Unneeded, nil
		}
		p.renew(e, keptAliveAt)
		noteRunning(e, now)
		return Done, nil
	}
}

// DiscardPooled marks a pool's sandbox as Deleting, whether it is on offer or still being made. Only its taker may
// discard one that was handed over. Any other caller passes an empty taker.
func DiscardPooled(token, taker binding.Token, reason binding.Reason) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting || handedTo(e) != taker {
			return Stale, nil
		}
		dropClaimOn(b, token)
		markDeleting(e, reason, now, now)
		e.Delays.ReservedUntil = now.Add(TermLength) // The caller deletes it next.
		return Done, nil
	}
}

// tidyPooled takes the slot from a pool's creation that never got an ID, once a create would have landed. The
// sandbox is still looked for, but an outage's failed creations must not fill the cap for the hour that this takes.
func tidyPooled(e *binding.Entry, now time.Time) {
	isBeingSought := e.State == binding.Deleting && e.ID == ""
	if !isBeingSought || !IsSlot(e.Slots.Environment) || now.Sub(e.ChangedAt) < TermLength {
		return
	}
	e.Slots.Environment = binding.Slot{}
	if run := e.Meter.Run; run != nil {
		run.Purpose = binding.RunForMaintenance
	}
}

// Displaceable returns the sandbox of a pool record that may be deleted to make room under a cap, if any. Otherwise
// roomSoon means that the record has given up its slot, is doing so, or can be made to in a moment.
func Displaceable(b *binding.Binding, now time.Time) (_ *binding.Entry, roomSoon bool) {
	hasAnySlot := false
	for i := range b.Entries {
		e := &b.Entries[i]
		if !IsSlot(e.Slots.Environment) {
			continue
		}
		if e.State.Current() && e.ID != "" {
			return e, false
		}
		hasAnySlot = true
		isLeaving := e.Retry.Attempts == 0 && now.Sub(e.ChangedAt) < TermLength
		if isLeaving || e.State == binding.Creating {
			roomSoon = true
		}
	}
	return nil, roomSoon || !hasAnySlot
}
