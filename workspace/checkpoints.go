package workspace

import (
	"context"
	"io"
	"io/fs"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/repo"
)

// Checkpoint is [Backups.Save] with a label of the caller's own, such as a message's ID. It needs Incremental.
// A label is 1 to 80 bytes of UTF-8 without control characters, and one that is used again names the newer checkpoint.
// It is part of a name in the storage, and so is never encrypted.
func (b Backups) Checkpoint(ctx context.Context, lease *lifecycle.Lease, label string) (Backup, error) {
	return b.repository().Checkpoint(ctx, lease, label)
}

// Find returns a session's backup by its label or its ID, with what it left out. If there is none, or the session
// has been destroyed since, the error is [ErrNoBackup]. Every method that takes a checkpoint finds it in the same way,
// and takes a full backup too.
func (b Backups) Find(ctx context.Context, key binding.Key, checkpoint string) (Backup, error) {
	return b.repository().Find(ctx, key, checkpoint)
}

// FS returns a checkpoint's files, which it reads from the storage for as long as ctx lasts. It needs no sandbox.
// It is safe for concurrent use, and is an [fs.ReadLinkFS] whose files are [io.Seeker]s, so net/http can serve it.
// Links are followed only within the tree. A name need not be UTF-8.
//
// The files are not to be trusted: serve them as downloads, or from another origin than the application's.
func (b Backups) FS(ctx context.Context, key binding.Key, checkpoint string) (fs.FS, error) {
	return b.repository().FS(ctx, key, checkpoint)
}

// Export writes a checkpoint to w as a full backup, a .tar.gz with the tree under files/. After an error, what was
// written must be thrown away. Its links are as the sandbox made them, and may lead anywhere.
func (b Backups) Export(ctx context.Context, key binding.Key, checkpoint string, w io.Writer) error {
	return b.repository().Export(ctx, key, checkpoint, w)
}

// Change is a file, folder or link that differs between two checkpoints.
//
//	Path string
//	Kind ChangeKind
//	Mode fs.FileMode // its type and permissions in the later one, or if it was removed, in the earlier
type Change = repo.Change

// ChangeKind is a string that says how a path changed.
type ChangeKind = repo.ChangeKind

// The kinds of change.
const (
	Added    ChangeKind = repo.Added    // "added"
	Removed  ChangeKind = repo.Removed  // "removed"
	Modified ChangeKind = repo.Modified // "modified": in content, mode or type; a new time alone is no change
)

// Changes returns what differs between two of a session's checkpoints, with each folder before what it holds.
// What either had to leave out is not reported.
func (b Backups) Changes(ctx context.Context, key binding.Key, from, to string) ([]Change, error) {
	return b.repository().Changes(ctx, key, from, to)
}

// RewindOptions adjusts [Backups.Rewind]. A nil *RewindOptions is the zero value.
type RewindOptions struct {
	// Environment is where the new sandbox is made. By default that is where the old one is, or else the default one.
	Environment string
}

// Rewind gives a session a new sandbox with exactly a checkpoint's files. The session's sandbox may be suspended,
// lost or long expired. m should have these backups attached.
//
// Release the session's leases first: they are drained, as for a destroy. The old sandbox is saved, suspended and
// retained for [Backups.UndoRewind], and no labelled checkpoint is deleted. After an error or a crash, the session has
// the old tree or the new, never a mix.
func (b Backups) Rewind(
	ctx context.Context, m *lifecycle.Manager, key binding.Key, checkpoint string, opts *RewindOptions,
) error {
	if opts == nil {
		opts = &RewindOptions{}
	}
	return b.repository().Rewind(ctx, m, key, checkpoint, opts.Environment)
}

// UndoRewind makes the sandbox from before the session's last rewind current again, and saves it. If none is
// kept, the error is [lifecycle.ErrNoSandbox]: rewind to a later checkpoint instead. If only the save fails, the
// rewind is undone all the same.
func (b Backups) UndoRewind(ctx context.Context, m *lifecycle.Manager, key binding.Key) error {
	return b.repository().UndoRewind(ctx, m, key)
}

// Fork copies one session's checkpoint to a new session as its first backup, and starts no sandbox. The new
// session's first Acquire, in any environment, restores it. Nothing that happens to either session later changes
// the other. If the new one has a sandbox or a backup already, the error is [fs.ErrExist], and if its tenant
// is closed, [lifecycle.ErrTenantClosed]. Do not use the new session until Fork has returned. A mark of a clean
// sandbox leaves nothing to copy, and first is then zero.
func (b Backups) Fork(
	ctx context.Context, m *lifecycle.Manager, from binding.Key, checkpoint string, to binding.Key,
) (first Backup, err error) {
	return b.repository().Fork(ctx, m, from, checkpoint, to)
}
