package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
)

var errClaimLost = fmt.Errorf("%w: its claim lapsed or was overridden", errAgain)

// claim is one term of reserving a record. It saves duplicate work; safety never rests on it alone.
type claim struct {
	m   *Manager
	ref sandboxRef // the token is empty for a destroy
	id  string
	// expiresAt is roughly when the claim would lapse. Read it only once keep has stopped.
	expiresAt time.Time
}

func (m *Manager) newClaim(ref sandboxRef) *claim {
	return &claim{m: m, ref: ref, id: random.Hex(8)}
}

// take puts the claim on the record, over any other.
func (c *claim) take(b *binding.Binding, purpose string, now time.Time) {
	b.Claim = &binding.Claim{ID: c.id, Owner: c.m.owner, Purpose: purpose, Token: c.ref.token, ExpiresAt: now.Add(termLength)}
}

func (c *claim) on(b *binding.Binding) bool { return b.Claim != nil && b.Claim.ID == c.id }

func (c *claim) drop(b *binding.Binding) {
	if c.on(b) {
		b.Claim = nil
	}
}

// keep renews the claim until stop is called, for at most the operation timeout. The context that it
// returns ends then, or when the claim turns out lost.
func (c *claim) keep(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := c.m.bounded(ctx)
	ctx, lose := context.WithCancelCause(ctx)
	done := make(chan struct{})
	c.expiresAt = c.m.now().Add(termLength)
	go func() {
		defer close(done)
		for sleep(ctx, renewEvery) == nil {
			if err := c.renew(ctx); errors.Is(err, errClaimLost) {
				lose(err)
			}
		}
	}()
	return ctx, func() {
		lose(nil)
		cancel()
		<-done
	}
}

func (c *claim) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	b, err := c.m.update(ctx, c.ref.key, func(b *binding.Binding, now time.Time) error {
		if !c.on(b) {
			return errClaimLost
		}
		b.Claim.ExpiresAt = now.Add(termLength)
		return nil
	})
	if err == nil && b.Claim != nil {
		c.expiresAt = b.Claim.ExpiresAt
	}
	return err
}

// release takes the claim off the record, even if ctx has ended. If that fails, the claim lapses.
func (c *claim) release(ctx context.Context) (binding.Binding, error) {
	ctx, cancel := afterwards(ctx)
	defer cancel()
	return c.m.update(ctx, c.ref.key, func(b *binding.Binding, _ time.Time) error {
		if !c.on(b) {
			return errUnchanged
		}
		b.Claim = nil
		return nil
	})
}
