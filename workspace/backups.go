package workspace

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/repo"
)

// Backups saves and restores sessions' workspaces. Only Storage is required. Give each deployment its own.
type Backups struct {
	Storage Storage
	// Keep is how many backups of a session are kept, besides those with a label. The default is 3.
	Keep int
	// EraseOnEnd erases a session's backups at once when it is ended, or its tenant purged, and not a day later.
	EraseOnEnd bool
	// ReplaceUnsaved lets a lost sandbox that has no backup be replaced by a clean one. Without it that is
	// [lifecycle.ErrLost], since the cause may be a wrong Storage.
	ReplaceUnsaved bool
	// Options says what is backed up, and within what limits. Mirror applies to [Backups.Restore] alone.
	Options Options
	// Incremental makes each backup a checkpoint, which stores only what has changed. Both kinds are always read.
	Incremental bool
	// KeepLabelled is how many labelled checkpoints of a session are kept. By default all are.
	KeepLabelled int
	// MaxAge is how long a backup is kept, by default for ever. The latest of a session that still has a
	// sandbox is kept at any age. Only [Backups.Prune] reaches sessions that are no longer saved.
	MaxAge time.Duration
}

func (b Backups) repository() repo.Repository {
	return repo.Repository{
		Storage:        b.Storage,
		Incremental:    b.Incremental,
		ReplaceUnsaved: b.ReplaceUnsaved,
		Root:           b.Options.Root,
		Copier:         b.Options.copier(),
		Retention: repo.Retention{
			Keep:         b.Keep,
			KeepLabelled: b.KeepLabelled,
			MaxAge:       b.MaxAge,
			EraseOnEnd:   b.EraseOnEnd,
		},
	}
}

// Backup describes one backup, full or incremental.
//
//	ID           string        // a short name; a method that takes a checkpoint takes this, or the Label
//	Label        string        // from Backups.Checkpoint
//	Name         string        // what the Storage knows it by
//	Incremental  bool          // it is a checkpoint, and not a gzipped tar archive
//	Token        binding.Token // the sandbox that it was taken from
//	SavedAt      time.Time
//	Retained     bool          // that sandbox was no longer current, so Restore passes over it
//	Discarded    bool          // the session was destroyed afterwards, so Restore passes over it
//	OmittedCount int           // how much Omitted lists; in the result of List, only a checkpoint has it
//
// Its method Omitted() []Omission lists what it had to leave out. That is empty in the result of [Backups.List],
// which reads no backup: use [Backups.Find].
//
// Its method Damaged() []error tells, in the result of [Backups.Latest] or [Backups.Restore], why each newer backup
// was passed over.
//
// Its method SameSave(Backup) bool reports whether two come from one save, as a [Backups.Mark] and its source do.
type Backup = repo.Backup

// Attach connects backups to a manager that is yet to be made. The host's own hooks, whether they are set before or
// after this, run first.
//
//   - Unsaved work is backed up before the library suspends or deletes it.
//   - A lost sandbox is replaced only if there is a verified backup, or with ReplaceUnsaved none at all.
//   - A session's new sandbox gets exactly the tree of its latest backup, whatever its template or the Prepare
//     hook put there, before the AfterFill hook runs. Lease.RestoredAt tells how old those files are, and
//     Lease.Restoration what they lack. If that undoes what Prepare wrote, the manager's logger is told.
//   - After a Destroy, an End or a Purge, the session starts clean, and a sweep erases its backups a day later.
func (b Backups) Attach(cfg *lifecycle.Config) { cfg.Extend(b.repository().AddHooks) }

// List returns a session's backups, newest first, without verifying them.
func (b Backups) List(ctx context.Context, key binding.Key) ([]Backup, error) {
	return b.repository().List(ctx, key)
}

// Save backs up a lease's workspace now, as after an important turn. It reads back and verifies what it wrote,
// and only then prunes older backups. A file that cannot be saved does not fail it: the result's Omitted lists those.
func (b Backups) Save(ctx context.Context, lease *lifecycle.Lease) (Backup, error) {
	return b.repository().Save(ctx, lease)
}

// Latest verifies and returns the backup that [Backups.Restore] would use: the newest that is not damaged.
// If all are, the error is [ErrDamaged]. A failure of the storage is an error, and no reason to go further back.
func (b Backups) Latest(ctx context.Context, key binding.Key) (Backup, error) {
	return b.repository().Latest(ctx, key, "")
}

// Restore copies the files of [Backups.Latest] into a sandbox, over any of the same names. With
// [Options.Mirror] it also removes what the backup lacks.
func (b Backups) Restore(ctx context.Context, key binding.Key, to providers.Sandbox) (Backup, error) {
	return b.repository().Restore(ctx, key, to)
}
