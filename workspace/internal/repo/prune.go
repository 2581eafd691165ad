package repo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// maxReportedFailures bounds how many sessions' errors a prune returns.
const maxReportedFailures = 10

// Pruned counts what a prune deleted.
type Pruned struct {
	Backups int
	// Packs hold checkpoints' contents. One is deleted by a prune that comes two hours or more after another
	// found it unused.
	Packs int
}

// Prune applies the retention to all of a tenant's sessions, erases what is due, and deletes unused packs.
func (r Repository) Prune(ctx context.Context, m *lifecycle.Manager, tenant string) (Pruned, error) {
	if err := validateTenant(tenant); err != nil {
		return Pruned{}, err
	}
	return r.pruneUnder(ctx, m, tenant, folders.Tenant(tenant))
}

// PruneAll is Prune for every tenant.
func (r Repository) PruneAll(ctx context.Context, m *lifecycle.Manager) (Pruned, error) {
	return r.pruneUnder(ctx, m, "", "")
}

func (r Repository) pruneUnder(ctx context.Context, m *lifecycle.Manager, tenant, prefix string) (Pruned, error) {
	if err := r.validate(); err != nil {
		return Pruned{}, err
	}
	var total Pruned
	err := r.withCopier("prune", func(c tree.Copier) error {
		names, err := r.Storage.List(ctx, prefix)
		if err != nil {
			return err
		}
		live, err := liveSessions(ctx, m, tenant)
		if err != nil {
			return err
		}
		var failures []error
		for _, folder := range sessionFolders(names) {
			pruned, err := r.pruneSession(ctx, folder, live[folder], c.Limits)
			total.Backups += pruned.Backups
			total.Packs += pruned.Packs
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err != nil && len(failures) < maxReportedFailures {
				failures = append(failures, pruneError(folder, live[folder], err))
			}
		}
		return errors.Join(failures...)
	})
	return total, err
}

func pruneError(folder string, live *liveSession, err error) error {
	if live == nil {
		return fmt.Errorf("%s: %w", folder, err)
	}
	return fmt.Errorf("session %v in %s: %w", live.key, folder, err)
}

// pruneSession prunes one session's folder. live is nil if the session has no sandbox.
func (r Repository) pruneSession(
	ctx context.Context, folder string, live *liveSession, limits tree.Limits,
) (Pruned, error) {
	ctx, cancel := withPublishDeadline(ctx)
	defer cancel()
	s, err := listFolder(ctx, r.Storage, folder)
	if err != nil {
		return Pruned{}, err
	}
	erased, _, err := s.eraseDiscarded(ctx)
	if err != nil {
		return Pruned{}, err
	}
	if erased > 0 {
		s, err = s.listAgain(ctx)
		if err != nil {
			return Pruned{}, err
		}
	}
	if r.Retention.MaxAge > 0 {
		if err := s.eraseCalls(ctx, time.Now().Add(-r.Retention.MaxAge)); err != nil {
			return Pruned{}, err
		}
	}
	expired, err := r.planPrune(ctx, s, live, limits)
	if err != nil {
		return Pruned{}, err
	}
	if err := s.deleteBackups(ctx, expired); err != nil {
		return Pruned{}, err
	}
	deletedPacks, err := s.collectPacks(ctx)
	return Pruned{Backups: erased + len(expired), Packs: deletedPacks}, err
}

// planPrune returns the backups to delete. It spares the one that a restore would use, since newer ones may be damaged
// or not yet verified, unless that one is too old and the session has no sandbox.
func (r Repository) planPrune(
	ctx context.Context, s *session, live *liveSession, limits tree.Limits,
) ([]Backup, error) {
	maySpare := func(b Backup) bool { return live != nil || !r.Retention.isTooOld(b) }
	expired := r.Retention.expired(s.backups)
	if len(expired) == 0 {
		return nil, nil
	}
	if newest := s.backups[0]; !maySpare(newest) {
		return expired, nil // The others are older still, so none needs to be verified.
	}
	var preferred binding.Token
	if live != nil {
		preferred = live.token
	}
	latest, err := s.verifyLatest(ctx, preferred, limits)
	if err != nil && !errors.Is(err, ErrNoBackup) {
		return nil, err
	}
	return slices.DeleteFunc(expired, func(b Backup) bool { return b.Name == latest.Name && maySpare(b) }), nil
}

// pruneAfterSave deletes the expired backups that are older than one which has just been verified, and like it are
// retained or not. before is the listing that the save began with, and s one from after it. If collect is set, it looks
// for unused packs too.
//
// If the session was destroyed during the save, it deletes the new backup instead.
func (r Repository) pruneAfterSave(
	ctx context.Context, before, s *session, saved Backup, newPacks []packs.Pack, collect bool,
) (err error) {
	at := slices.IndexFunc(s.backups, func(b Backup) bool { return b.Name == saved.Name })
	if at < 0 {
		return nil
	}
	if s.backups[at].Discarded {
		if err := s.delete(ctx, saved.Name); err != nil {
			return err
		}
		if r.Retention.EraseOnEnd {
			s.deleteNewPacks(ctx, newPacks)
		}
		return nil
	}

	expired := slices.DeleteFunc(r.Retention.expired(s.backups[at:]), func(b Backup) bool {
		// One that was stored during the save may only seem older, by another replica's clock.
		return !before.has(b.Name) || b.Retained != saved.Retained
	})
	if err := s.deleteBackups(ctx, expired); err != nil {
		return err
	}
	if collect {
		_, err = s.collectPacks(ctx)
	}
	return err
}

// deleteBackups deletes backups, oldest first. It first takes any unused mark off a checkpoint's packs: a save may be
// building on that checkpoint, and a mark from before a pack came into use would let the pack be deleted at once.
func (s *session) deleteBackups(ctx context.Context, backups []Backup) error {
	marks := s.unusedMarks()
	for _, backup := range slices.Backward(backups) {
		if backup.Incremental && !backup.Discarded && len(marks) > 0 {
			_, listed, err := s.readManifest(ctx, backup)
			if err != nil && !errors.Is(err, tree.ErrDamaged) {
				return err
			}
			if err := s.unmarkPacks(ctx, marks, listed); err != nil {
				return err
			}
		}
		if err := s.delete(ctx, backup.Name); err != nil {
			return err
		}
		_ = s.deleteMarks(ctx, s.discardMarks[backup.Name]) // best effort: a later prune finds any that stay
	}
	return nil
}
