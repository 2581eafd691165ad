package repo

import (
	"cmp"
	"slices"
	"time"
)

// defaultKeep is how many backups with no label are kept by default.
const defaultKeep = 3

// Retention says how long a session's backups are kept. A zero field takes its default.
type Retention struct {
	// Keep is how many with no label are kept, and as many again from retained sandboxes.
	Keep int
	// KeepLabelled is how many with a label are kept. By default all are.
	KeepLabelled int
	// MaxAge is for ever by default.
	MaxAge time.Duration
	// EraseOnEnd erases an ended session's backups at once, and not after eraseAfter.
	EraseOnEnd bool
}

func (r Retention) hasNegative() bool { return r.Keep < 0 || r.KeepLabelled < 0 || r.MaxAge < 0 }

func (r Retention) isTooOld(backup Backup) bool {
	return r.MaxAge > 0 && time.Since(backup.SavedAt) > r.MaxAge
}

// expired returns those of the backups that are past their number or their age. Both lists are newest first.
func (r Retention) expired(backups []Backup) []Backup {
	keep := cmp.Or(r.Keep, defaultKeep)
	keepLabelled := cmp.Or(r.KeepLabelled, len(backups))
	var labelled, retained, ordinary int
	var expired []Backup
	for i, backup := range backups {
		var isSurplus bool
		switch {
		case backup.provisional:
			isSurplus = isSuperseded(backup, backups[:i])
		case backup.Label != "" && !backup.Discarded:
			labelled++
			isSurplus = labelled > keepLabelled
		case backup.Retained:
			retained++
			isSurplus = retained > keep
		default:
			ordinary++
			isSurplus = ordinary > keep
		}
		if isSurplus || r.isTooOld(backup) {
			expired = append(expired, backup)
		}
	}
	return expired
}

// isSuperseded reports whether a provisional backup is no longer needed: its sandbox has a newer, ordinary one, or
// another sandbox has, and whatever made it must have ended by now.
func isSuperseded(provisional Backup, newer []Backup) bool {
	isAbandoned := time.Since(provisional.SavedAt) > publishDeadline
	return slices.ContainsFunc(newer, func(b Backup) bool {
		return b.wasCurrent() && (b.Token == provisional.Token || isAbandoned)
	})
}
