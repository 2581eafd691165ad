package repo

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Rewind gives a session a new sandbox with exactly a backup's files. environment may be empty.
func (r Repository) Rewind(
	ctx context.Context, m *lifecycle.Manager, key binding.Key, idOrLabel, environment string,
) error {
	ctx, cancel := withPublishDeadline(ctx)
	defer cancel()
	return r.inSession(ctx, "rewind", key, func(s *session, c tree.Copier) error {
		target, err := s.loadNamed(ctx, idOrLabel, c.Limits)
		if err != nil {
			return err
		}
		// Damage must be found before any lease is ended for the rewind.
		if err := target.reader.check(ctx); err != nil {
			return target.wrapError(err)
		}
		status, err := statusUnlessDestroyed(ctx, m, key)
		if err != nil {
			return err
		}
		// A sandbox with unsaved work is about to get a backup of its own, and needs no copy of an older one.
		old := savedCurrentSandbox(status)

		var provisional Backup
		fill := func(ctx context.Context, p *lifecycle.Preparation) (err error) {
			if target.isClean() { // The sandbox stays as it was prepared, and the AfterFill hook saves that.
				_, err = s.prepareRewind(ctx, target.Backup, old)
				return err
			}
			if err := r.fill(ctx, c, target, p); err != nil {
				return err
			}
			provisional, err = s.recordRewind(ctx, target.Backup, old, p.Token)
			return err
		}
		if err := m.Rewind(ctx, key, environment, fill); err != nil {
			return err
		}
		if !target.isClean() {
			s.confirmRewind(ctx, provisional)
		}
		return nil
	})
}

// recordRewind stores what a loss of either sandbox should restore, and returns the new sandbox's backup. The rewind
// may still fail, so neither is stored as the session's latest. old may be empty.
func (s *session) recordRewind(ctx context.Context, target Backup, old, filled binding.Token) (Backup, error) {
	now, err := s.prepareRewind(ctx, target, old)
	if err != nil {
		return Backup{}, err
	}
	provisional := now.next(filled)
	provisional.provisional = true
	return now.duplicate(ctx, target, provisional)
}

// prepareRewind checks that the target is still there, and keeps the old sandbox's files. It returns a new listing.
func (s *session) prepareRewind(ctx context.Context, target Backup, old binding.Token) (*session, error) {
	now, err := s.listAgain(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := now.find(target.ID); err != nil {
		return nil, err // it has been pruned, or the session destroyed
	}
	if old == "" {
		return now, nil
	}
	return now, now.retainLastCheckpoint(ctx, old)
}

// retainLastCheckpoint stores a sandbox's last checkpoint again as a retained one. Otherwise the next sandbox's saves
// would prune it.
func (s *session) retainLastCheckpoint(ctx context.Context, token binding.Token) error {
	last, found := s.newestOf(token)
	if !found {
		last, _ = s.newest(Backup.wasCurrent)
	}
	if !last.Incremental {
		return nil
	}
	retained := s.next(token)
	retained.Retained = true
	retained.SavedAt = last.SavedAt
	_, err := s.duplicate(ctx, last, retained)
	return ignore(err, tree.ErrDamaged)
}

// confirmRewind replaces a provisional backup with an ordinary one of the same sequence number, so that any save since
// then stays newer. A failure does no harm: a loss finds the provisional one by its token, and the sandbox is saved
// before it expires.
func (s *session) confirmRewind(ctx context.Context, provisional Backup) {
	confirmed := provisional
	confirmed.provisional = false
	if _, err := s.duplicate(ctx, provisional, confirmed); err == nil {
		_ = s.delete(ctx, provisional.Name)
	}
}

// UndoRewind makes the sandbox from before the session's last rewind current again, and saves it.
func (r Repository) UndoRewind(ctx context.Context, m *lifecycle.Manager, key binding.Key) error {
	if err := r.validate(); err != nil {
		return err
	}
	status, err := statusUnlessDestroyed(ctx, m, key)
	if err != nil {
		return err
	}
	token, found := rewoundSandbox(status)
	if !found {
		return fmt.Errorf("workspace: there is no rewind to undo: %w", lifecycle.ErrNoSandbox)
	}
	if err := m.Reinstate(ctx, key, token); err != nil {
		return err
	}
	if err := r.openAndSave(ctx, m, key, token); err != nil {
		return fmt.Errorf("workspace: the rewind was undone, but the sandbox was not saved: %w", err)
	}
	return nil
}

func (r Repository) openAndSave(ctx context.Context, m *lifecycle.Manager, key binding.Key, token binding.Token) error {
	lease, err := m.Open(ctx, key, token)
	if err != nil {
		return err
	}
	defer lease.Release()
	_, err = r.Save(ctx, lease)
	return err
}
