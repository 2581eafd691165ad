package workspace

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// ErrNoBackup means that a session has no such backup, or none since it was last destroyed.
var ErrNoBackup = errors.New("no backup")

// Backups saves and restores sessions' workspaces. Only Storage is required. Give each deployment its own.
type Backups struct {
	Storage Storage
	// Keep is how many backups of a session are kept, besides those with a label. The default is 3.
	Keep int
	// EraseOnEnd erases a session's backups at once when it is ended, or its tenant purged, and not a day later.
	EraseOnEnd bool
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

// Backup describes one backup, full or incremental.
type Backup struct {
	// Name is what the [Storage] knows it by. Unless it is Incremental, that is a gzipped tar archive.
	Name    string
	Token   binding.Token // the sandbox that it was taken from
	SavedAt time.Time
	// Retained means that it was taken from a sandbox that was no longer current, and Discarded that the
	// session was destroyed afterwards. Restore passes over both.
	Retained, Discarded bool
	// ID is a short name for it. A method that takes a checkpoint takes that, or its Label.
	ID, Label   string
	Incremental bool
	// OmittedCount is how much [Backup.Omitted] lists. In the result of [Backups.List], only a checkpoint has it.
	OmittedCount int

	sequence int
	// rewinding marks the first tree of a sandbox that a rewind, a rebuild or a move may never have made current.
	rewinding bool
	size      int64 // of a checkpoint's manifest
	report    *report
}

// report is behind a pointer so that backups can be compared.
type report struct {
	omitted []Omission
	damaged []error
}

func (b Backup) withReport(omitted []Omission, damaged []error) Backup {
	b.report = nil
	b.OmittedCount = len(omitted)
	if len(omitted)+len(damaged) > 0 {
		b.report = &report{omitted, damaged}
	}
	return b
}

// Omitted lists what the backup had to leave out. It is empty in the result of [Backups.List], which reads no
// backup: use [Backups.Find].
func (b Backup) Omitted() []Omission { return slices.Clone(cmp.Or(b.report, &report{}).omitted) }

// Damaged tells, in the result of [Backups.Latest] or [Backups.Restore], why each newer backup was passed over.
func (b Backup) Damaged() []error { return slices.Clone(cmp.Or(b.report, &report{}).damaged) }

// List returns a session's backups, newest first, without verifying them.
func (b Backups) List(ctx context.Context, key binding.Key) ([]Backup, error) {
	s, err := b.session(ctx, key)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(s.backups, func(backup Backup) bool { return backup.rewinding }), nil
}

// Save backs up a lease's workspace now, as after an important turn. It reads back and verifies what it wrote,
// and only then prunes older backups. A file that cannot be saved does not fail it: see [Backup.Omitted].
func (b Backups) Save(ctx context.Context, lease *lifecycle.Lease) (Backup, error) {
	return b.saveLease(ctx, lease, "")
}

// Latest verifies and returns the backup that [Backups.Restore] would use: the newest that is not damaged.
// If all are, the error is [ErrDamaged]. A failure of the storage is an error, and no reason to go further back.
func (b Backups) Latest(ctx context.Context, key binding.Key) (Backup, error) {
	return b.latestFor(ctx, key, "")
}

func (b Backups) latestFor(ctx context.Context, key binding.Key, lost binding.Token) (latest Backup, err error) {
	err = b.inSession(ctx, "verify", key, func(s *session, o Options) (err error) {
		latest, err = s.latest(ctx, lost, o.Limits, checking(ctx))
		return err
	})
	return latest, err
}

// Restore copies the files of [Backups.Latest] into a sandbox, over any of the same names. With
// [Options.Mirror] it also removes what the backup lacks.
func (b Backups) Restore(ctx context.Context, key binding.Key, to providers.Sandbox) (restored Backup, err error) {
	err = b.inSession(ctx, "restore", key, func(s *session, o Options) error {
		_, err := s.latest(ctx, "", o.Limits, func(v saved) (err error) {
			restored, err = v.restore(ctx, to, o)
			return err
		})
		return err
	})
	return restored, err
}
