package repo

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/erasehook"
	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/lifecycle"
)

// eraseAfter is how long discarded backups are kept, so that they can be copied if the destroy was a mistake.
const eraseAfter = 24 * time.Hour

// markPolicy says what an erasure does with the discard marks. They hold nothing, and keep a save that is still under
// way from ever being restored.
type markPolicy int

const (
	keepMarks markPolicy = iota
	eraseMarks
)

// Erase deletes all that the storage has of a session, now.
func (r Repository) Erase(ctx context.Context, key binding.Key) error {
	if err := key.Validate(); err != nil {
		return err
	}
	return r.eraseUnder(ctx, folders.Session(key), eraseMarks)
}

// EraseTenant is Erase for all of a tenant's sessions.
func (r Repository) EraseTenant(ctx context.Context, tenant string) error {
	if err := validateTenant(tenant); err != nil {
		return err
	}
	return r.eraseUnder(ctx, folders.Tenant(tenant), eraseMarks)
}

func (r Repository) eraseUnder(ctx context.Context, prefix string, policy markPolicy) error {
	if r.Storage == nil {
		return errors.New("workspace: Backups has no Storage")
	}
	names, err := r.Storage.List(ctx, prefix)
	if err != nil {
		return err
	}
	for _, name := range erasureOrder(names, policy) {
		if err := r.Storage.Delete(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// erasureOrder returns the names to delete. Packs come after backups, so that any backup which is still listed can be
// restored, and discard marks come last.
func erasureOrder(names []string, policy markPolicy) []string {
	var backupNames, packNames, markNames []string
	for _, name := range names {
		switch _, _, isMark := parseDiscardMark(name); {
		case isMark:
			markNames = append(markNames, name)
		case strings.Contains(name, "/"+packsFolder):
			packNames = append(packNames, name)
		default:
			backupNames = append(backupNames, name)
		}
	}
	if policy == keepMarks {
		markNames = nil
	}
	return slices.Concat(backupNames, packNames, markNames)
}

// eraseDue is the Erase hook, for one session or a whole tenant. It returns how soon to call it again, or zero.
func (r Repository) eraseDue(ctx context.Context, e lifecycle.Erasing) (again time.Duration, _ error) {
	if err := r.validate(); err != nil {
		return 0, err
	}
	erase := func(ctx context.Context, s *session) error {
		if err := r.applyErasure(ctx, s, e); err != nil {
			return err
		}
		sessionAgain, err := s.eraseAndCollect(ctx)
		again = erasehook.Sooner(again, sessionAgain)
		return err
	}
	var err error
	if isWholeTenant(e) {
		err = r.eachSession(ctx, e.Key.Tenant, erase)
	} else {
		err = r.withSession(ctx, folders.Session(e.Key), erase)
	}
	return again, err
}

func isWholeTenant(e lifecycle.Erasing) bool { return e.Key.Session == "" }

// applyErasure discards the backups that an erasure covers and no hook has marked, as after a destroy by a manager that
// has no backups attached. With EraseOnEnd, it deletes a purged tenant's at once instead.
func (r Repository) applyErasure(ctx context.Context, s *session, e lifecycle.Erasing) error {
	isCovered := func(b Backup) bool {
		if isWholeTenant(e) {
			return !b.SavedAt.After(e.At.Add(maxSkew))
		}
		return slices.Contains(e.Destroyed, b.Token)
	}
	if err := s.eraseCalls(ctx, e.At.Add(maxSkew)); err != nil {
		return err
	}
	inUseAgain := s.without(isCovered).hasBackup()
	eraseNow := isWholeTenant(e) && r.Retention.EraseOnEnd && !inUseAgain
	if !eraseNow {
		return s.markBackups(ctx, e.At, isCovered)
	}
	for _, name := range erasureOrder(s.names, keepMarks) {
		if err := s.delete(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// eraseAndCollect erases what is due, with its packs. It returns how soon the rest is due, or zero if none is left.
func (s *session) eraseAndCollect(ctx context.Context) (again time.Duration, err error) {
	s, err = s.listAgainIfStale(ctx)
	if err != nil {
		return 0, err
	}
	erased, again, err := s.eraseDiscarded(ctx)
	if err != nil {
		return 0, err
	}
	s, err = s.listAgainIfStale(ctx)
	if err != nil {
		return 0, err
	}
	if _, err := s.collectListedPacks(ctx); err != nil {
		return 0, err
	}
	s, err = s.listAgainIfStale(ctx)
	if err != nil {
		return 0, err
	}
	// A session that is in use again always has some unused packs, which its own saves collect.
	if len(s.unusedMarks()) > 0 && (erased > 0 || len(s.backups) == 0) {
		again = erasehook.Sooner(again, unusedFor+maxSkew)
	}
	return again, nil
}

// eraseDiscarded deletes the backups that were discarded eraseAfter ago or more, and then their marks. It returns how
// many backups that was, and how soon the next mark is due, or zero.
func (s *session) eraseDiscarded(ctx context.Context) (erased int, again time.Duration, _ error) {
	now := time.Now()
	due := map[string]bool{} // by subject
	for subject := range s.discardMarks {
		discardedAt, err := s.discardTime(ctx, subject, now)
		if err != nil {
			return 0, 0, err
		}
		if left := discardedAt.Add(eraseAfter).Sub(now); left > 0 {
			again = erasehook.Sooner(again, left)
		} else {
			due[subject] = true
		}
	}
	backups := s.filter(func(b Backup) bool { return due[b.Name] || due[s.tokenSubject(b.Token)] })
	if err := s.deleteBackups(ctx, backups); err != nil {
		return 0, 0, err
	}
	for subject := range due {
		if err := s.deleteMarks(ctx, s.discardMarks[subject]); err != nil {
			return 0, 0, err
		}
	}
	return len(backups), again, nil
}

// discardTime returns when a subject was discarded. If none of its marks has a time, it adds one that has now.
func (s *session) discardTime(ctx context.Context, subject string, now time.Time) (time.Time, error) {
	for _, m := range s.discardMarks[subject] {
		if !m.at.IsZero() {
			return m.at, nil
		}
	}
	return now, s.markDiscarded(ctx, subject, now)
}
