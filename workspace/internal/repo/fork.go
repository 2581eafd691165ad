package repo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Fork copies one session's backup to an unused session, as its first.
func (r Repository) Fork(
	ctx context.Context, m *lifecycle.Manager, from binding.Key, idOrLabel string, to binding.Key,
) (first Backup, err error) {
	ctx, cancel := withPublishDeadline(ctx)
	defer cancel()
	err = r.inSession(ctx, "fork", from, func(parent *session, c tree.Copier) error {
		if _, err := statusUnlessDestroyed(ctx, m, from); err != nil {
			return err
		}
		child, err := r.listUnusedSession(ctx, m, to)
		if err != nil {
			return err
		}
		original, err := parent.loadNamed(ctx, idOrLabel, c.Limits)
		if err != nil {
			return err
		}

		if original.isClean() {
			return nil
		}

		d := original.asDraft(to, c)
		d.Backup = child.next(binding.NewToken())
		d.Label = original.Label
		d.Incremental = r.Incremental || original.Incremental
		stored, newPacks, err := child.store(ctx, d)
		if err != nil {
			return original.wrapError(err)
		}
		// A purge closes the tenant before it lists the storage, so either it sees this backup or this check fails.
		if err := m.CheckTenant(ctx, to.Tenant); err != nil {
			return errors.Join(err, child.deleteFork(ctx, stored, newPacks))
		}
		first = stored
		return nil
	})
	return first, err
}

// listUnusedSession lists a session that may be used, and has neither a sandbox nor a backup.
func (r Repository) listUnusedSession(ctx context.Context, m *lifecycle.Manager, key binding.Key) (*session, error) {
	s, err := r.listSession(ctx, key)
	if err != nil {
		return nil, err
	}
	status, err := statusUnlessDestroyed(ctx, m, key)
	if err != nil {
		return nil, err
	}
	if err := m.CheckTenant(ctx, key.Tenant); err != nil {
		return nil, err
	}
	if isEnded(status) {
		return nil, fmt.Errorf("session %v: %w", key, lifecycle.ErrEnded)
	}
	if s.hasBackup() || hasSandbox(status) {
		return nil, inUseError{key}
	}
	return s, nil
}

// deleteFork deletes what a fork has just stored, even if ctx has ended.
func (s *session) deleteFork(ctx context.Context, backup Backup, newPacks []packs.Pack) error {
	ctx, cancel := wait.CleanupContext(ctx, cleanupTimeout)
	defer cancel()
	err := s.delete(ctx, backup.Name)
	s.deleteNewPacks(ctx, newPacks)
	return err
}

// inUseError matches [fs.ErrExist].
type inUseError struct{ key binding.Key }

func (e inUseError) Error() string {
	return fmt.Sprintf("session %v already has a sandbox or a backup", e.key)
}

func (inUseError) Unwrap() error { return fs.ErrExist }
