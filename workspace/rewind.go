package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

// RewindOptions adjusts [Backups.Rewind]. A nil *RewindOptions is the zero value.
type RewindOptions struct {
	// Environment is where the new sandbox is made. By default that is where the old one is, or else the default one.
	Environment string
}

// Rewind gives a session a new sandbox with exactly a checkpoint's files. The session's sandbox may be asleep,
// lost or long expired. m should have these backups attached.
//
// Release the session's leases first: they are drained, as for a destroy. The old sandbox is saved, stopped and
// retained for [Backups.UndoRewind], and no labelled checkpoint is deleted. After an error or a crash, the session has
// the old tree or the new, never a mix.
func (b Backups) Rewind(ctx context.Context, m *lifecycle.Manager, key binding.Key, checkpoint string, opts *RewindOptions) error {
	ctx, cancel := withinDeadline(ctx)
	defer cancel()
	return b.inSession(ctx, "rewind", key, func(s *session, o Options) error {
		target, err := s.find(checkpoint)
		if err != nil {
			return err
		}
		v, err := s.load(ctx, target, o.Limits)
		if err != nil {
			return err
		}
		if err := v.check(ctx); err != nil { // before any lease is ended for it
			return v.describe(err)
		}
		status, err := statusUnlessDestroyed(ctx, m, key)
		if err != nil {
			return err
		}
		old, _ := status.Current()
		if old.Unsaved {
			old.Token = "" // it is about to get a backup of its own
		}
		var filled Backup
		err = m.Rewind(ctx, key, cmp.Or(opts, &RewindOptions{}).Environment, func(ctx context.Context, p *lifecycle.Preparation) error {
			if err := v.fill(ctx, p, o); err != nil {
				return err
			}
			filled, err = s.recordRewind(ctx, target, old.Token, p.Token)
			return err
		})
		if err == nil {
			s.confirmRewind(ctx, filled)
		}
		return err
	})
}

// statusUnlessDestroyed fails if the session's backups are yet to be marked as discarded.
func statusUnlessDestroyed(ctx context.Context, m *lifecycle.Manager, key binding.Key) (lifecycle.Status, error) {
	if m == nil {
		return lifecycle.Status{}, errNoManager
	}
	status, err := m.Status(ctx, key)
	if status.Discard != nil {
		err = fmt.Errorf("session %v: %w", key, lifecycle.ErrDestroying)
	}
	return status, err
}

var errNoManager = errors.New("the manager is nil")

// recordRewind stores what a loss of either sandbox should restore. The rewind may yet fail, so neither is stored
// as the session's latest.
func (s *session) recordRewind(ctx context.Context, target Backup, old, filled binding.Token) (_ Backup, err error) {
	if s, err = s.listAgain(ctx); err != nil {
		return Backup{}, err
	}
	if _, err := s.find(target.ID); err != nil {
		return Backup{}, err // it has been pruned, or the session destroyed
	}
	// The old sandbox's own would be pruned in favour of the new one's.
	last, ok := s.newest(func(b Backup) bool { return b.Token == old })
	if !ok {
		last, _ = s.newest(Backup.current)
	}
	if old != "" && last.Incremental {
		kept := s.next(old)
		kept.Retained = true
		kept.SavedAt = last.SavedAt
		if _, err := s.duplicate(ctx, last, kept); unlessDamaged(err) != nil {
			return Backup{}, err
		}
	}
	like := s.next(filled)
	like.rewinding = true
	return s.duplicate(ctx, target, like)
}

// confirmRewind makes the rewound tree the session's latest, behind any save that a turn has made since. Until it has,
// a loss finds that tree by its token, and the sandbox is saved before it expires, so a failure is of no harm.
func (s *session) confirmRewind(ctx context.Context, filled Backup) {
	like := filled
	like.rewinding = false
	if _, err := s.duplicate(ctx, filled, like); err == nil {
		_ = s.storage.Delete(ctx, filled.Name)
	}
}

// UndoRewind makes the sandbox from before the session's last rewind current again, and saves it. If none is
// kept, the error is [lifecycle.ErrNoSandbox]: rewind to a later checkpoint instead. If only the save fails, the
// rewind is undone all the same.
func (b Backups) UndoRewind(ctx context.Context, m *lifecycle.Manager, key binding.Key) error {
	status, err := statusUnlessDestroyed(ctx, m, key)
	if err := cmp.Or(b.check(), err); err != nil {
		return err
	}
	i := slices.IndexFunc(status.Sandboxes, func(s lifecycle.SandboxStatus) bool {
		return s.State == binding.Retained && s.Reason == binding.ReasonRewound
	})
	if i < 0 {
		return fmt.Errorf("workspace: there is no rewind to undo: %w", lifecycle.ErrNoSandbox)
	}
	token := status.Sandboxes[i].Token
	if err := m.Reinstate(ctx, key, token); err != nil {
		return err
	}
	lease, err := m.Open(ctx, key, token)
	defer lease.Release()
	if err == nil {
		_, err = b.Save(ctx, lease)
	}
	if err != nil {
		return fmt.Errorf("workspace: the rewind was undone, but the sandbox was not saved: %w", err)
	}
	return nil
}

// Fork copies one session's checkpoint to a new session as its first backup, and starts no sandbox. The new
// session's first Acquire, in any environment, restores it. Nothing that happens to either session later changes
// the other. If the new one has a sandbox or a backup already, the error is [fs.ErrExist], and if its tenant
// is closed, [lifecycle.ErrTenantClosed]. Do not use it until Fork has returned.
func (b Backups) Fork(ctx context.Context, m *lifecycle.Manager, from binding.Key, checkpoint string, to binding.Key) (first Backup, err error) {
	ctx, cancel := withinDeadline(ctx)
	defer cancel()
	err = b.inSession(ctx, "fork", from, func(parent *session, o Options) error {
		if _, err := statusUnlessDestroyed(ctx, m, from); err != nil {
			return err
		}
		child, err := b.freshSession(ctx, m, to)
		if err != nil {
			return err
		}
		v, err := parent.loadNamed(ctx, checkpoint, o.Limits)
		o.LeaveOut = nil
		if err != nil {
			return err
		}
		d := draft{Backup: child.next(binding.NewToken()), key: to, plan: v.plan, src: v.contents}
		d.Label = v.Label
		d.Incremental = b.Incremental || v.Incremental
		stored, written, err := child.store(ctx, d, o)
		if err != nil {
			return v.describe(err)
		}
		// A purge closes the tenant before it lists, so it has either seen this backup, or is seen here.
		if err := m.CheckTenant(ctx, to.Tenant); err != nil {
			ctx, cancel := afterwards(ctx)
			defer cancel()
			removing := b.Storage.Delete(ctx, stored.Name)
			child.deletePacks(ctx, written)
			return errors.Join(err, removing)
		}
		first = stored
		return nil
	})
	return first, err
}

func (b Backups) freshSession(ctx context.Context, m *lifecycle.Manager, key binding.Key) (*session, error) {
	s, err := b.session(ctx, key)
	if err != nil {
		return nil, err
	}
	status, err := statusUnlessDestroyed(ctx, m, key)
	if err == nil {
		err = m.CheckTenant(ctx, key.Tenant)
	}
	_, hasBackup := s.newest(func(Backup) bool { return true })
	switch {
	case err != nil:
		return nil, err
	case !status.EndedUntil.IsZero():
		return nil, fmt.Errorf("session %v: %w", key, lifecycle.ErrEnded)
	case hasBackup || len(status.Sandboxes) > 0:
		return nil, inUseError{key}
	}
	return s, nil
}

type inUseError struct{ key binding.Key }

func (e inUseError) Error() string {
	return fmt.Sprintf("session %v already has a sandbox or a backup", e.key)
}
func (inUseError) Unwrap() error { return fs.ErrExist }
