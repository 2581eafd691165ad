package repo

import (
	"context"
	"path"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Restore copies the files of the latest backup that is not damaged into a sandbox.
func (r Repository) Restore(ctx context.Context, key binding.Key, to providers.Sandbox) (restored Backup, err error) {
	err = r.inSession(ctx, "restore", key, func(s *session, c tree.Copier) error {
		_, err := s.useLatest(ctx, "", c.Limits, func(loaded loadedBackup) (err error) {
			restored, err = loaded.restore(ctx, c, r.rootIn(to))
			return err
		})
		return err
	})
	return restored, err
}

// restoreNewSandbox is the Prepare hook. It fills a session's new sandbox from the latest backup, if there is one.
func (r Repository) restoreNewSandbox(ctx context.Context, p *lifecycle.Preparation) error {
	if p.Origin == lifecycle.Moved {
		return nil // it gets its files from the old sandbox or a rewind, or is meant to be clean
	}
	return r.inSession(ctx, "restore", p.Key, func(s *session, c tree.Copier) error {
		previous := s.previousSandbox(p)
		if p.Predecessor != nil && p.Predecessor.Reason == binding.ReasonTurnFailed {
			// What was saved after the turn failed is never restored on its own.
			s = s.without(func(b Backup) bool { return b.Retained })
		}
		used, err := s.useLatest(ctx, previous, c.Limits, func(loaded loadedBackup) error {
			return r.fill(ctx, c, loaded, p)
		})
		if err != nil {
			return ignore(err, ErrNoBackup)
		}

		// After a rewind or its undoing, the session's latest backup may be another sandbox's. A second loss must
		// not restore that, so the backup that was used is stored again as the new sandbox's.
		latest, _ := s.newest(Backup.wasCurrent)
		isLatest := used.wasCurrent() && latest.Token == used.Token
		mustStoreAgain := used.Token == previous && !isLatest
		if !mustStoreAgain {
			return nil
		}
		first := s.next(p.Token)
		first.SavedAt = used.SavedAt
		_, err = s.duplicate(ctx, used, first)
		return err
	})
}

// previousSandbox returns the sandbox whose backups a new one should get first, or "" if there is none.
func (s *session) previousSandbox(p *lifecycle.Preparation) binding.Token {
	switch {
	case p.Predecessor == nil:
		return p.Replaces
	case s.supersededSince(p.Predecessor.Token, p.Predecessor.Since):
		return ""
	default:
		return p.Predecessor.Token
	}
}

// fill gives a new sandbox exactly a backup's tree, and records that in p.
func (r Repository) fill(ctx context.Context, c tree.Copier, loaded loadedBackup, p *lifecycle.Preparation) error {
	c.Mirror = true
	c.NewSandbox = true
	to := r.rootIn(p.Sandbox)
	// The files go back to the root that they came from. But an older archive has none on record, and an absolute
	// root makes sense on only one provider.
	rootIsRecorded := loaded.Incremental || loaded.root != ""
	if rootIsRecorded && !path.IsAbs(loaded.root) && !path.IsAbs(r.Root) {
		to.Root = loaded.root
	}
	restored, err := loaded.restore(ctx, c, to)

	omitted := restored.Omitted()
	p.RestoredAt = loaded.SavedAt
	p.Restoration = &lifecycle.Restoration{From: loaded.ID, Omitted: omitted, OmittedCount: len(omitted)}
	for _, damage := range loaded.Damaged() {
		p.Restoration.Damaged = append(p.Restoration.Damaged, damage.Error())
	}
	return err
}

// restore copies the backup's tree into a sandbox. It returns the backup with all that the sandbox now lacks.
func (b loadedBackup) restore(ctx context.Context, c tree.Copier, to tree.Location) (Backup, error) {
	c.LeaveOut = allowOmissions // they were left out when it was saved, or the sandbox cannot take them
	c.Scope = c.Scope.WithState()
	files, state := b.splitState()
	omitted, err := restoreTree(ctx, c, files, b.reader, to)
	if err != nil || state == nil {
		return b.withReport(omitted, b.Damaged()), err
	}

	c = c.ForState()
	if b.plan.Scope.ExcludesState() {
		c.Mirror = false // or it would remove what was excluded from the backup
	}
	src := renamedSource{source: b.reader, rename: outOfGraft}
	stateOmitted, err := restoreTree(ctx, c, state, src, tree.StateLocation(to.Sandbox))
	omitted = append(omitted, intoGraft.omissions(stateOmitted)...)
	return b.withReport(omitted, b.Damaged()), err
}

// restoreTree copies a plan into a sandbox, and returns what the copy lacks.
func restoreTree(
	ctx context.Context, c tree.Copier, p *tree.Plan, src tree.Source, to tree.Location,
) ([]tree.Omission, error) {
	err := c.PushPlan(ctx, p, src, to)
	return slices.Concat(p.Omitted, tree.Omissions(tree.OmitRefused, p.Skipped)), err
}

func allowOmissions([]tree.Omission) error { return nil }
