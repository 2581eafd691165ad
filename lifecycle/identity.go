package lifecycle

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Identify returns a random name that the session keeps, whatever becomes of its sandboxes, until it is destroyed or
// has been without one for a year. Put it in whatever grants access to the session, such as a link, and compare it
// with [Lease.Identity]: the grant then ends with the session, even if its key is used again. It makes no sandbox.
func (m *Manager) Identify(ctx context.Context, key binding.Key) (id string, err error) {
	err = m.operateOn(ctx, "identify", key, func(ctx context.Context) error {
		if err := m.records.CheckNotClosed(ctx, key.Tenant); err != nil {
			return err
		}
		identified, err := m.records.Apply(ctx, key, rules.Identify(random.Hex(16)))
		if err != nil {
			return err
		}
		id = identified.Record.Identity.ID
		return nil
	})
	return id, err
}

// SigningKey returns 32 bytes that every manager of the store gets for the same purpose, now and after a restart.
// They come from a random secret in the store's settings, so whoever can read the store, or a copy of it, can sign.
func (m *Manager) SigningKey(ctx context.Context, purpose string) (key []byte, err error) {
	err = m.query(ctx, "signing key", binding.Key{}, func(ctx context.Context) error {
		secret, err := m.records.Secret(ctx)
		if err != nil {
			return err
		}
		key, err = hkdf.Key(sha256.New, []byte(secret), nil, purpose, sha256.Size)
		return err
	})
	return key, err
}

// CheckTenant returns [ErrTenantClosed] if the tenant was purged with [KeepClosed], and has not been reopened.
func (m *Manager) CheckTenant(ctx context.Context, tenant string) error {
	return m.query(ctx, "check tenant", binding.Key{}, func(ctx context.Context) error {
		return m.records.CheckNotClosed(ctx, tenant)
	})
}
