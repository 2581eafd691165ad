package rules

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// A pool of N is N records, each with at most one sandbox on offer. That is an ordinary sandbox
// which is never suspended, and which expires soon unless a manager that still wants it renews it.

// Pool is lifecycle.Pool.
type Pool struct {
	Size   int
	MaxAge time.Duration
}

const maxPoolSize = 1000

// Validate names the field that makes the pool unworkable, if one does.
func (p Pool) Validate() error {
	if p.Size < 0 || p.Size > maxPoolSize {
		return fmt.Errorf("Pool.Size is %d: it must be from 1 to %d, or zero for no pool", p.Size, maxPoolSize)
	}
	if p.MaxAge > 0 && p.MaxAge < time.Second {
		return fmt.Errorf("Pool.MaxAge is %v, which is under a second", p.MaxAge)
	}
	return CheckDuration("Pool.MaxAge", p.MaxAge)
}

// CheckSession refuses a key that is invalid, or is reserved.
func CheckSession(key binding.Key) error {
	if _, pool := key.Pool(); pool {
		return fmt.Errorf("%w: tenants that start with %q are reserved for warm pools", binding.ErrInvalidKey, binding.PoolPrefix)
	}
	if key.Session == wholeTenant {
		return fmt.Errorf("%w: the session %q is reserved", binding.ErrInvalidKey, wholeTenant)
	}
	return key.Validate()
}

// WantedPool is a pool as one manager would have it.
type WantedPool struct {
	Pool
	// Digest stands for all that its sandboxes are made from.
	Digest     string
	Generation int
	// Since is when the manager began to want it. Of two managers that differ, the later one's will stands.
	Since time.Time
}

// endOf spreads the ends of sandboxes over the last quarter of MaxAge, so that a pool is not replaced all at once.
func (p WantedPool) endOf(e *binding.Entry) time.Time {
	age := cmp.Or(p.MaxAge, 30*time.Minute)
	share := crc32.ChecksumIEEE([]byte(e.Token)) % 1000
	return e.ChangedAt.Add(age - age/4000*time.Duration(share)).Truncate(time.Millisecond)
}

// renewPooledEvery is how often a pooled sandbox is kept alive. It expires after three times that, which is
// before the provider's timer can stop it.
func renewPooledEvery(e *binding.Entry) time.Duration { return min(e.IdleTimeout/4, 5*time.Minute) }

func (p WantedPool) renew(e *binding.Entry, keptAliveAt time.Time) {
	e.UsedAt = keptAliveAt
	e.RetryAt = time.Time{}
	e.DeleteAfter = max(min(3*renewPooledEvery(e), p.endOf(e).Sub(keptAliveAt)), time.Millisecond)
}

// Pooled returns a pool record's sandbox, if it is ready and has not expired.
func Pooled(b *binding.Binding, now time.Time) *binding.Entry {
	if e := b.Current(); e != nil && e.State == binding.Ready && now.Before(e.UsedAt.Add(e.DeleteAfter)) {
		return e
	}
	return nil
}

// Offered returns the sandbox that a pool record has for a session now, if any.
func (p WantedPool) Offered(b *binding.Binding, now time.Time) *binding.Entry {
	e := Pooled(b, now)
	if e == nil || e.Seal == "" {
		return nil
	}
	if e.Pool != p.Digest || !now.Before(p.endOf(e)) || wakeInFlight(e, now) || len(e.Holds) > 0 || LiveClaim(b, now) != nil {
		return nil
	}
	return e
}

// PoolNeed is what one of a pool's records needs of the manager that keeps it.
type PoolNeed int

// The needs. The last two concern the record's current sandbox.
const (
	PoolNeedsNothing PoolNeed = iota
	PoolNeedsFilling
	PoolNeedsRenewing
	PoolNeedsDiscarding
)

// Need tells what the record with the given index needs. What another manager's settings have made since this
// one's began is left to that manager, until it misses a renewal.
func (p WantedPool) Need(b *binding.Binding, index int, now time.Time) PoolNeed {
	e := b.Current()
	switch {
	case LiveClaim(b, now) != nil:
		return PoolNeedsNothing
	case e == nil || e.State == binding.Creating:
		if index < p.Size && !crowded(b, now) {
			return PoolNeedsFilling
		}
	case e.Pool != p.Digest || index >= p.Size:
		if e.Generation <= p.Generation && !e.CreatedAt.After(p.Since) || now.Sub(e.UsedAt) > renewPooledEvery(e)+2*TermLength {
			return PoolNeedsDiscarding
		}
	case now.Before(e.RetryAt):
	case p.Offered(b, now) == nil:
		return PoolNeedsDiscarding
	case !now.Before(e.UsedAt.Add(renewPooledEvery(e))):
		return PoolNeedsRenewing
	}
	return PoolNeedsNothing
}

// crowded reports whether a pool record must first be rid of sandboxes that it is done with, so that deletes
// which fail cannot make a pool grow.
func crowded(b *binding.Binding, now time.Time) bool {
	left := 0
	for _, e := range b.Entries {
		if e.ID != "" {
			left++
			if left > 1 || e.State == binding.Deleting && now.Sub(e.ChangedAt) < TermLength {
				return true
			}
		}
	}
	return false
}

// BeginPooled puts a try at making a pooled sandbox on record, with its claim.
func BeginPooled(claim Term, entry binding.Entry, p WantedPool, index int) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if b.Entry(claim.Token) != nil {
			return Done, nil
		}
		if p.Need(b, index, now) != PoolNeedsFilling {
			return Stale, nil
		}
		if err := checkRoom(b, now); err != nil {
			return Refused, err
		}
		e := entry
		e.Pool = p.Digest
		e.SuspendAfter = 0
		e.FailOnLoss = false
		addCreating(b, e, binding.ReasonPooled, ForPool, now)
		takeClaim(b, claim, purposeCreate, now)
		return Done, nil
	}
}

// FinishPooled puts a warm sandbox on offer. It has no work to save, so no hook runs on it.
func FinishPooled(claim Term, p WantedPool, keptAliveAt time.Time) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := creating(b, claim)
		if e == nil {
			return outcomeOfEndedTry(b, claim), nil
		}
		enter(e, binding.Ready, binding.ReasonPooled, now)
		p.renew(e, keptAliveAt)
		noteRunning(e, now)
		b.Claim = nil
		return Done, nil
	}
}

// ReserveRenewal has other managers leave a pooled sandbox's keep-alive to the caller.
func ReserveRenewal(token binding.Token, p WantedPool, index int) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		if p.Need(b, index, now) != PoolNeedsRenewing || b.Current().Token != token {
			return Stale, nil
		}
		e := b.Current()
		e.RetryAt = now.Add(min(TermLength, renewPooledEvery(e)))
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

// DiscardPooled marks a pool's sandbox as Deleting, whether it is on offer or still being made. One that was handed
// over is for its taker alone to discard, who names the session's try.
func DiscardPooled(token, handedTo binding.Token, reason binding.Reason) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		e := b.Entry(token)
		if e == nil || e.State == binding.Deleting || e.HandedTo != handedTo {
			return Stale, nil
		}
		dropClaimOn(b, token)
		markDeleting(e, reason, now, now)
		e.RetryAt = now.Add(TermLength) // the caller deletes it next, so sweeps can leave it
		return Done, nil
	}
}

// tidyPooled has a pool's try that never told its ID count as maintenance, once a create would have landed. It is
// still looked for, but a pool's tries in an outage must not fill the cap for the hour that this takes.
func tidyPooled(e *binding.Entry, now time.Time) {
	if e.State == binding.Deleting && e.ID == "" && e.EnvironmentSlot != "" && now.Sub(e.ChangedAt) >= TermLength {
		e.EnvironmentSlot = ""
		if e.Run != nil {
			e.Run.Purpose = ForMaintenance
		}
	}
}

// Displaceable returns the sandbox of a pool record that may be deleted to make room under a cap, if any. soon
// means that one has left, is leaving, or can be made to in a moment.
func Displaceable(b *binding.Binding, now time.Time) (_ *binding.Entry, soon bool) {
	soon = findEntry(b, func(e binding.Entry) bool { return e.EnvironmentSlot != "" }) == nil
	for i := range b.Entries {
		switch e := &b.Entries[i]; {
		case e.EnvironmentSlot == "":
		case e.State.Current() && e.ID != "":
			return e, true
		case e.State == binding.Creating, e.Attempts == 0 && now.Sub(e.ChangedAt) < TermLength:
			soon = true
		}
	}
	return nil, soon
}
