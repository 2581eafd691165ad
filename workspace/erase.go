package workspace

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/erasehook"
	"github.com/sandbind/sandbind/lifecycle"
)

// eraseAfter is how long discarded backups are kept, to be copied if the destroy was a mistake.
const eraseAfter = 24 * time.Hour

// Erase deletes all that the storage has of a session, now.
func (b Backups) Erase(ctx context.Context, key binding.Key) error {
	if err := key.Validate(); err != nil {
		return err
	}
	return b.eraseUnder(ctx, sessionPrefix(key), eraseMarks)
}

// EraseTenant is [Backups.Erase] for all of a tenant's sessions, even those that have long had no sandbox.
func (b Backups) EraseTenant(ctx context.Context, tenant string) error {
	if err := checkTenant(tenant); err != nil {
		return err
	}
	return b.eraseUnder(ctx, tenantPrefix(tenant), eraseMarks)
}

func checkTenant(tenant string) error { return binding.Key{Tenant: tenant, Session: "-"}.Validate() }

// Marks hold nothing, and keep a save that is still under way from ever being restored.
const keepMarks, eraseMarks = false, true

// eraseUnder deletes packs after backups, so that whatever is listed can be restored, and marks last of all.
func (b Backups) eraseUnder(ctx context.Context, prefix string, withMarks bool) error {
	if b.Storage == nil {
		return errors.New("workspace: Backups has no Storage")
	}
	names, err := b.Storage.List(ctx, prefix)
	if err != nil {
		return err
	}
	var backups, packs, marks []string
	for _, name := range names {
		switch _, _, isMark := parseDiscardMark(name); {
		case isMark && withMarks:
			marks = append(marks, name)
		case isMark:
		case strings.Contains(name, "/"+packsFolder):
			packs = append(packs, name)
		default:
			backups = append(backups, name)
		}
	}
	for _, name := range slices.Concat(backups, packs, marks) {
		if err := b.Storage.Delete(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// erase is the Erase hook.
func (b Backups) erase(ctx context.Context, e lifecycle.Erasing) (again time.Duration, _ error) {
	prefix := sessionPrefix(e.Key)
	givenUp := func(backup Backup) bool { return !backup.Discarded && slices.Contains(e.Destroyed, backup.Token) }
	if e.Key.Session == "" {
		prefix = tenantPrefix(e.Key.Tenant)
		givenUp = func(backup Backup) bool { return !backup.Discarded && !backup.SavedAt.After(e.At.Add(maxSkew)) }
	}
	err := b.eachSession(ctx, prefix, func(s *session) error {
		inUse := slices.ContainsFunc(s.backups, func(backup Backup) bool {
			return !backup.Discarded && !givenUp(backup)
		})
		if e.Key.Session == "" && b.EraseOnEnd && !inUse {
			if err := b.eraseUnder(ctx, s.prefix, keepMarks); err != nil {
				return err
			}
			s = s.without(func(Backup) bool { return true })
		}
		if err := s.giveUp(ctx, e.At, givenUp); err != nil {
			return err
		}
		wait, err := s.eraseAndCollect(ctx)
		again = erasehook.Sooner(again, wait)
		return err
	})
	return again, err
}

// eraseAndCollect erases what is due, with its packs, and returns how soon the rest will be, or zero if none is left.
func (s *session) eraseAndCollect(ctx context.Context) (again time.Duration, err error) {
	ctx, cancel := withinDeadline(ctx)
	defer cancel()
	if s, err = s.listAgain(ctx); err != nil {
		return 0, err
	}
	erased, again, err := s.eraseDiscarded(ctx)
	if err != nil {
		return 0, err
	}
	if _, err := s.collectPacks(ctx); err != nil {
		return 0, err
	}
	if s, err = s.listAgain(ctx); err != nil {
		return 0, err
	}
	// A session that is in use again always has some unused packs, which its own saves collect.
	if len(s.unusedMarks()) > 0 && (erased > 0 || len(s.backups) == 0) {
		again = erasehook.Sooner(again, unusedFor+maxSkew)
	}
	return again, nil
}

// eraseDiscarded deletes the backups that were given up long enough ago, and then their marks. It returns how many
// backups that was, and how soon the next mark is due, or zero. A mark with no time counts from its first sight.
func (s *session) eraseDiscarded(ctx context.Context) (erased int, again time.Duration, _ error) {
	now := time.Now()
	due := map[string]bool{}
	for subject, marks := range s.discards {
		timed := slices.IndexFunc(marks, func(m discardMark) bool { return !m.at.IsZero() })
		left := eraseAfter
		if timed >= 0 {
			left = marks[timed].at.Add(eraseAfter).Sub(now)
		} else if err := s.markDiscarded(ctx, subject, now); err != nil {
			return 0, 0, err
		}
		due[subject] = left <= 0
		again = erasehook.Sooner(again, max(left, 0))
	}
	doomed := s.without(func(b Backup) bool { return !due[b.Name] && !due[s.prefix+string(b.Token)] }).backups
	if err := s.deleteBackups(ctx, doomed); err != nil {
		return 0, 0, err
	}
	for subject, isDue := range due {
		if !isDue {
			continue
		}
		if err := s.deleteMarks(ctx, subject); err != nil {
			return 0, 0, err
		}
	}
	return len(doomed), again, nil
}

func (s *session) deleteMarks(ctx context.Context, subject string) error {
	for _, mark := range s.discards[subject] {
		if err := s.storage.Delete(ctx, mark.name); err != nil {
			return err
		}
	}
	return nil
}
