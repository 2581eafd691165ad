// Package session is the set-up that both examples share.
package session

import (
	"context"
	"os"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/toolkit"
)

// Turn runs one turn in a sandbox on this machine, which is deleted afterwards. A real backend keeps one manager, on a
// lasting store, and takes a lease for each turn.
func Turn(ctx context.Context, do func(*toolkit.Kit, *lifecycle.Lease) error) error {
	dir, err := os.MkdirTemp("", "agents")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	provider, err := local.New(ctx, local.Config{Dir: dir})
	if err != nil {
		return err
	}
	m, err := lifecycle.New(ctx, memstore.New(), lifecycle.Config{
		Namespace:    "example",
		Environments: []lifecycle.Environment{{Name: "local", Provider: provider}},
	})
	if err != nil {
		return err
	}
	defer m.Close(context.Background())
	key := binding.Key{Tenant: "acme", Session: "chat-42"}
	defer m.Destroy(context.Background(), key) //nolint:errcheck // its folder is removed anyway
	lease, err := m.Acquire(ctx, key, lifecycle.Exclusive())
	if err != nil {
		return err
	}
	defer lease.Release()
	kit, err := toolkit.New(toolkit.Config{})
	if err != nil {
		return err
	}
	kit, err = kit.Examine(ctx, lease)
	if err != nil {
		return err
	}
	return do(kit, lease)
}
