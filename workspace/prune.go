package workspace

import (
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/repo"
)

// Pruned counts what [Backups.Prune] deleted.
//
//	Backups int
//	Packs   int
//
// Packs hold checkpoints' contents. One is deleted by a prune that comes two hours or more after another found it
// unused.
type Pruned = repo.Pruned

// Prune applies Keep, KeepLabelled and MaxAge to all of a tenant's sessions, those that have expired too, and
// frees the space that no checkpoint needs. It also erases what was discarded a day ago or more, if no sweep has.
// It asks m which sessions still have a sandbox, and goes on after a session that fails.
//
// Run it daily. It is safe beside saves, in any process.
func (b Backups) Prune(ctx context.Context, m *lifecycle.Manager, tenant string) (Pruned, error) {
	return b.repository().Prune(ctx, m, tenant)
}

// PruneAll is [Backups.Prune] for every tenant. The [Storage] must list the empty prefix.
func (b Backups) PruneAll(ctx context.Context, m *lifecycle.Manager) (Pruned, error) {
	return b.repository().PruneAll(ctx, m)
}

// Erase deletes all that the storage has of a session, now.
func (b Backups) Erase(ctx context.Context, key binding.Key) error {
	return b.repository().Erase(ctx, key)
}

// EraseTenant is [Backups.Erase] for all of a tenant's sessions, even those that have long had no sandbox.
func (b Backups) EraseTenant(ctx context.Context, tenant string) error {
	return b.repository().EraseTenant(ctx, tenant)
}

// StoredBytes returns how much a tenant's backups take in the storage, with the packs that have yet to be pruned.
// What encryption adds, about 200 bytes to an object, is not counted.
func (b Backups) StoredBytes(ctx context.Context, tenant string) (int64, error) {
	return b.repository().StoredBytes(ctx, tenant)
}
