package workspace

import (
	"github.com/sandbind/sandbind/workspace/internal/repo"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

var (
	// ErrLimit means that a transfer is over one of its [Limits].
	ErrLimit = tree.ErrLimit
	// ErrOutside means that a path, once its links are followed, is not under [Options.Root].
	ErrOutside = tree.ErrOutside
	// ErrDamaged means that what arrived is cut short, altered, or not what was asked for.
	ErrDamaged = tree.ErrDamaged
	// ErrIncomplete means that a transfer would have to leave something out, and [Options.LeaveOut] did not agree.
	ErrIncomplete = tree.ErrIncomplete
	// ErrNoBackup means that a session has no such backup, or none since it was last destroyed.
	ErrNoBackup = repo.ErrNoBackup
)
