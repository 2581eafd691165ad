//go:build unix

package storetest

import (
	"context"
	"io/fs"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/sqlitestore"
)

func TestARestoredPoolOnRealSandboxes(t *testing.T) {
	testproviders.On(t, testproviders.Real, func(t *testing.T, p providers.Provider) {
		ctx, dir := t.Context(), t.TempDir()
		cfg := lifecycle.Config{
			Namespace:    "test-" + random.Hex(4),
			Logger:       slog.New(slog.DiscardHandler),
			Environments: []lifecycle.Environment{{Name: "default", Provider: p, Pool: lifecycle.Pool{Size: 1}}},
		}
		start := func(name string) (*lifecycle.Manager, *sqlitestore.Store) {
			store := Must(sqlitestore.Open(ctx, filepath.Join(dir, name), nil))(t)
			m := Must(lifecycle.New(ctx, store, cfg))(t)
			t.Cleanup(func() {
				OK(t, m.Close(context.Background()))
				OK(t, store.Close())
			})
			return m, store
		}

		keeper, store := start("live.db")
		go keeper.Run(ctx)
		Eventually(t, "a full pool", func() bool {
			pools := Must(keeper.Pools(ctx))(t)
			return len(pools) == 1 && pools[0].Ready == 1
		})
		OK(t, keeper.Close(ctx))
		OK(t, store.Backup(ctx, filepath.Join(dir, "restored.db")))

		live, _ := start("live.db")
		owner := Must(live.Acquire(ctx, binding.Key{Tenant: "acme", Session: "chat"}))(t)
		defer owner.Release()
		OK(t, owner.WriteFile(ctx, "private", []byte("acme's"), 0o600))
		Is(t, Err(owner.Stat(ctx, ".sandbind-seal")), fs.ErrNotExist)

		restored, _ := start("restored.db")
		Equal(t, "on offer in the copy", Must(restored.Pools(ctx))(t)[0].Ready, 1)
		stranger := Must(restored.Acquire(ctx, binding.Key{Tenant: "other", Session: "chat"}))(t)
		defer stranger.Release()
		Is(t, Err(stranger.Stat(ctx, "private")), fs.ErrNotExist)
		Eventually(t, "the stray", func() bool {
			findings := Must(restored.Reconcile(ctx, "default"))(t)
			return len(findings) == 1 && findings[0].ID == owner.ID()
		})
		Equal(t, "the owner's file", string(Must(owner.ReadFile(ctx, "private"))(t)), "acme's")
	})
}
