package repo

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Backup describes one backup, full or incremental. Users see it as workspace.Backup.
type Backup struct {
	// Name is what the [Storage] knows it by. Unless it is Incremental, that is a gzipped tar archive.
	Name    string
	Token   binding.Token // the sandbox that it was taken from
	SavedAt time.Time
	// Retained means that it was taken from a sandbox that was no longer current, and Discarded that the
	// session was destroyed afterwards. A restore passes over both.
	Retained, Discarded bool
	// ID is a short name for it. A method that takes a checkpoint takes that, or its Label.
	ID, Label   string
	Incremental bool
	// OmittedCount is how much [Backup.Omitted] lists. In the result of List, only a checkpoint has it.
	OmittedCount int

	sequence int
	// provisional marks the first tree of a sandbox that a rewind, a rebuild or a move may never have made current.
	provisional  bool
	manifestSize int64 // of a checkpoint
	report       *report
}

// report is behind a pointer so that backups can be compared with ==.
type report struct {
	omitted []tree.Omission
	damaged []error
}

// Omitted lists what the backup had to leave out. It is empty in the result of List, which reads no backup:
// use Find.
func (b Backup) Omitted() []lifecycle.Omission {
	if b.report == nil {
		return nil
	}
	return slices.Clone(b.report.omitted)
}

// Damaged tells, in the result of Latest or Restore, why each newer backup was passed over.
func (b Backup) Damaged() []error {
	if b.report == nil {
		return nil
	}
	return slices.Clone(b.report.damaged)
}

func (b Backup) withReport(omitted []tree.Omission, damaged []error) Backup {
	b.OmittedCount = len(omitted)
	b.report = nil
	if len(omitted)+len(damaged) > 0 {
		b.report = &report{omitted: omitted, damaged: damaged}
	}
	return b
}

// SameSave reports whether two backups come from one save, as a mark and its source do.
func (b Backup) SameSave(other Backup) bool {
	return b.Token == other.Token && b.sequence == other.sequence && b.SavedAt.Equal(other.SavedAt)
}

// wasCurrent reports whether a backup was taken from the session's current sandbox.
func (b Backup) wasCurrent() bool { return !b.Retained && !b.provisional }

// wrapError names the backup in an error, which may be nil.
func (b Backup) wrapError(err error) error {
	switch {
	case err == nil:
		return nil
	case b.Label != "":
		return fmt.Errorf("backup %s (%q): %w", b.ID, b.Label, err)
	default:
		return fmt.Errorf("backup %s: %w", b.ID, err)
	}
}
