package workspace

import (
	"context"
	"io/fs"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/repo"
)

// Current returns the session's current backup, which is the one that a loss would restore, without verifying it.
// Unlike [Backups.Latest], it knows of a rewind or a rebuild that has not been saved since.
func (b Backups) Current(ctx context.Context, m *lifecycle.Manager, key binding.Key) (Backup, error) {
	return b.repository().Current(ctx, m, key)
}

// Mark gives a label to the session's current backup, and needs no sandbox. The mark is a labelled checkpoint with the
// same files, Token and SavedAt. It is Retained, and is kept as KeepLabelled says. A label that exists is left as it
// is, and isNew is then false.
//
// If the session has no files yet, the mark stands for a clean sandbox. If it has a sandbox that was used and never
// backed up, there is nothing to mark, and the error is [ErrNoBackup].
func (b Backups) Mark(
	ctx context.Context, m *lifecycle.Manager, key binding.Key, label string,
) (mark Backup, isNew bool, err error) {
	return b.repository().Mark(ctx, m, key, label)
}

// MarkBackup makes a mark of one of the session's backups, in place of any other mark with that label.
func (b Backups) MarkBackup(
	ctx context.Context, m *lifecycle.Manager, key binding.Key, backup Backup, label string,
) error {
	return b.repository().MarkBackup(ctx, m, key, backup, label)
}

// Unmark deletes the session's marks with a label, if there are any.
func (b Backups) Unmark(ctx context.Context, key binding.Key, label string) error {
	return b.repository().Unmark(ctx, key, label)
}

// SaveChanges is [Backups.Save], unless the files' sizes and times show no change since this sandbox's last
// checkpoint. It then returns that one, and has cost one command.
func (b Backups) SaveChanges(ctx context.Context, lease *lifecycle.Lease) (Backup, error) {
	return b.repository().SaveChanges(ctx, lease)
}

// Files is [Backups.FS] for the session's current backup, without the toolkit's own folder. It is empty if the session
// has no backup.
func (b Backups) Files(ctx context.Context, m *lifecycle.Manager, key binding.Key) (fs.FS, error) {
	return b.repository().Files(ctx, m, key)
}

// Session is one that has backups.
//
//	Key     binding.Key
//	SavedAt time.Time // of the latest, or zero if it has only marks of a clean sandbox
type Session = repo.Session

// Sessions returns a tenant's sessions that have backups, in no order. It reads one backup of each.
func (b Backups) Sessions(ctx context.Context, tenant string) ([]Session, error) {
	return b.repository().Sessions(ctx, tenant)
}
