package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// current reports whether a backup was of the session's current sandbox.
func (b Backup) current() bool { return !b.Retained && !b.rewinding }

// latest uses the newest sound backup of the session's current sandbox, and returns it. If use meets a damaged pack,
// it gets the next. If the sandbox was lost, its own backups come first, whatever it was when they were taken: a
// rewind may have just made it, or been undone.
func (s *session) latest(ctx context.Context, lost binding.Token, limits Limits, use func(saved) error) (Backup, error) {
	own := slices.DeleteFunc(slices.Clone(s.backups), func(b Backup) bool { return b.Discarded || b.Token != lost })
	others := slices.DeleteFunc(slices.Clone(s.backups), func(b Backup) bool {
		return b.Discarded || b.Token == lost || !b.current()
	})
	var damaged []error
	for _, backup := range slices.Concat(own, others) {
		v, err := s.load(ctx, backup, limits)
		v.Backup = backup.withReport(v.omitted, damaged)
		unsound := errors.Is(err, ErrDamaged)
		if err == nil {
			err = backup.describe(use(v))
			unsound = errors.As(err, new(*packs.DamageError))
		}
		switch {
		case err == nil:
			return v.Backup, nil
		case !unsound:
			return Backup{}, err
		}
		damaged = append(damaged, err)
	}
	switch len(damaged) {
	case 0:
		return Backup{}, ErrNoBackup
	case 1:
		return Backup{}, damaged[0]
	}
	return Backup{}, fmt.Errorf("%w, and the %d before it are damaged too", damaged[0], len(damaged)-1)
}

// wentOnSince reports whether the session's latest backup is another sandbox's, and from after a time at which the
// store says that token was current. The store is then an old copy.
func (s *session) wentOnSince(token binding.Token, at time.Time) bool {
	newest, found := s.newest(Backup.current)
	return found && !at.IsZero() && newest.Token != token && newest.SavedAt.After(at.Add(maxSkew))
}
