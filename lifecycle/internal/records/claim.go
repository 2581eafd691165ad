package records

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

var errClaimLost = fmt.Errorf("%w: its claim lapsed or was overridden", rules.ErrChanged)

// Claim is this manager's side of a [binding.Claim]. A rule puts it on the record.
type Claim struct {
	rules.Term
	s   *Store
	key binding.Key

	mu        sync.Mutex
	keptSince uint64 // the order of writes when Keep was called
	cancel    context.CancelCauseFunc
	expiresAt time.Time
	lostAt    time.Time
}

// NewClaim returns a claim that is not yet on record.
func (s *Store) NewClaim(ref rules.Ref) *Claim {
	return &Claim{Term: s.NewTerm(ref.Token), s: s, key: ref.Key, cancel: func(error) {}}
}

// Keep renews the claim, which is on b, until stop is called, even if ctx ends. The context that it returns
// also ends once the claim is known to be off the record: at once if this manager took it off, and
// otherwise within checkEvery.
func (c *Claim) Keep(
	ctx context.Context,
	b binding.Binding,
	checkEvery time.Duration,
) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	c.keptSince = c.s.Order()
	c.cancel = cancel
	c.update(b)
	c.s.mu.Lock()
	c.s.claims[c.key] = append(c.s.claims[c.key], c)
	c.s.mu.Unlock()

	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.renewUntilDone(renewing, checkEvery)
	}()
	return ctx, func() {
		cancel(nil)
		stopRenewing()
		<-done
		c.s.removeClaim(c)
	}
}

func (s *Store) removeClaim(c *Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims[c.key] = slices.DeleteFunc(s.claims[c.key], func(other *Claim) bool { return other == c })
	if len(s.claims[c.key]) == 0 {
		delete(s.claims, c.key)
	}
}

// renewUntilDone checks the claim at each tick, and renews it at the tick nearest to when that is due.
func (c *Claim) renewUntilDone(ctx context.Context, checkEvery time.Duration) {
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	renewedAt := time.Now()
	for !c.Gone() {
		select {
		case <-ctx.Done():
			return
		case tick := <-ticker.C:
			if tick.Sub(renewedAt) < rules.RenewEvery-checkEvery/2 {
				_ = c.Check(ctx) // It marks the claim if that is lost.
				continue
			}
			if _, err := c.Apply(ctx, rules.RenewClaim(c.Term)); err == nil {
				renewedAt = tick
			}
		}
	}
}

func (s *Store) updateClaims(w Write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims[w.Record.Key] {
		if w.Order > c.keptSince {
			c.update(w.Record)
		}
	}
}

// update learns from a record that is no older than the claim.
func (c *Claim) update(b binding.Binding) {
	if !rules.HasClaim(&b, c.Term) {
		_ = c.MarkLost()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expiresAt = rules.Later(c.expiresAt, b.Claim.ExpiresAt)
}

// MarkLost notes that the claim is off the record, and returns an error that says so.
func (c *Claim) MarkLost() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lostAt.IsZero() {
		c.lostAt = c.s.Now()
	}
	c.cancel(errClaimLost)
	return errClaimLost
}

// Gone reports whether the claim is known to be off the record, even if its own last rule took it off.
func (c *Claim) Gone() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.lostAt.IsZero()
}

// Overridden reports whether the claim was lost while it could not have lapsed on any manager's clock.
func (c *Claim) Overridden() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.lostAt.IsZero() && c.lostAt.Add(rules.MaxSkew).Before(c.expiresAt)
}

// Check reads the record, and fails unless the claim is still on it.
func (c *Claim) Check(ctx context.Context) error {
	b, err := c.s.Read(ctx, c.key)
	if err == nil && !rules.HasClaim(&b, c.Term) {
		return c.MarkLost()
	}
	return err
}

// Apply applies a rule that is Stale without the claim. That is an error here, and the claim is then lost.
func (c *Claim) Apply(ctx context.Context, rule rules.Rule) (binding.Binding, error) {
	result, err := c.s.Apply(ctx, c.key, rule)
	if result.Outcome == rules.Stale {
		err = c.MarkLost()
	}
	return result.Record, err
}

// Release takes the claim off the record, even if ctx has ended. If that fails, the claim lapses.
func (c *Claim) Release(ctx context.Context) (binding.Binding, error) {
	ctx, cancel := CleanupContext(ctx)
	defer cancel()
	return c.Apply(ctx, rules.ReleaseClaim(c.Term))
}
