package repo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// cleanToken is in the name of a mark that stands for a clean sandbox. Its tree is empty, and is never restored.
var cleanToken = binding.Token(strings.Repeat("0", 32))

func (b Backup) isClean() bool { return b.Token == cleanToken }

// markAttempts bounds how often a mark starts again because its backup was pruned or discarded meanwhile.
const markAttempts = 3

// Mark labels the session's current backup.
func (r Repository) Mark(
	ctx context.Context, m *lifecycle.Manager, key binding.Key, label string,
) (mark Backup, isNew bool, err error) {
	if err := checkLabel(label); err != nil {
		return Backup{}, false, err
	}
	ctx, cancel := withPublishDeadline(ctx)
	defer cancel()
	for range markAttempts {
		err = r.inSession(ctx, "mark", key, func(s *session, c tree.Copier) (err error) {
			existing, found := s.newest(func(b Backup) bool { return b.Label == label })
			mark, isNew = existing, !found
			if isNew {
				mark, err = s.mark(ctx, m, c, key, label)
			}
			return err
		})
		if !errors.Is(err, errMissing) {
			break
		}
	}
	return mark, isNew && err == nil, err
}

func (s *session) mark(
	ctx context.Context, m *lifecycle.Manager, c tree.Copier, key binding.Key, label string,
) (Backup, error) {
	status, err := statusIfOpen(ctx, m, key)
	if err != nil {
		return Backup{}, err
	}
	source, found := s.current(status)
	if !found {
		source, found = s.newest(Backup.isClean)
	}
	if sandbox, _ := status.Current(); !found && !sandbox.TurnAt.IsZero() {
		return Backup{}, fmt.Errorf("%w of the session's sandbox has been taken", ErrNoBackup)
	}
	return s.markOf(ctx, m, c, key, source, label)
}

// MarkBackup labels a backup, and deletes the other marks with that label.
func (r Repository) MarkBackup(
	ctx context.Context, m *lifecycle.Manager, key binding.Key, source Backup, label string,
) error {
	if err := checkLabel(label); err != nil {
		return err
	}
	ctx, cancel := withPublishDeadline(ctx)
	defer cancel()
	return r.inSession(ctx, "mark", key, func(s *session, c tree.Copier) error {
		source, err := s.find(source.ID)
		if err != nil {
			return err
		}
		if _, err := s.markOf(ctx, m, c, key, source, label); err != nil {
			return err
		}
		return s.deleteMarksLabelled(ctx, label)
	})
}

// markOf stores a mark. A zero source stands for a clean sandbox.
func (s *session) markOf(
	ctx context.Context, m *lifecycle.Manager, c tree.Copier, key binding.Key, source Backup, label string,
) (_ Backup, err error) {
	// With its source's sequence number, it is never newer than that.
	mark := Backup{Token: source.Token, SavedAt: source.SavedAt, sequence: source.sequence}
	mark.Label = label
	mark.Retained = true
	switch {
	case source.Name == "":
		mark, err = s.storeClean(ctx, c, key, label)
	case source.Incremental:
		mark, err = s.duplicate(ctx, source, mark)
	default:
		mark, err = s.storeAsCheckpoint(ctx, c, key, source, mark)
	}
	if err != nil {
		return Backup{}, err
	}
	if err := s.confirmMark(ctx, m, key, source); err != nil {
		ctx, cancel := wait.CleanupContext(ctx, cleanupTimeout)
		defer cancel()
		return Backup{}, errors.Join(err, s.delete(ctx, mark.Name))
	}
	return mark, nil
}

func (s *session) storeClean(ctx context.Context, c tree.Copier, key binding.Key, label string) (Backup, error) {
	mark := s.next(cleanToken)
	mark.sequence = 0
	mark.Label = label
	mark.Retained = true
	mark.Incremental = true
	stored, _, err := s.store(ctx, draft{Backup: mark, key: key, plan: c.NewPlan(), src: emptySource{}, copier: c})
	return stored, err
}

// storeAsCheckpoint is for an archive, whose name has no room for a label.
func (s *session) storeAsCheckpoint(
	ctx context.Context, c tree.Copier, key binding.Key, archive, mark Backup,
) (Backup, error) {
	loaded, err := s.load(ctx, archive, c.Limits)
	if err != nil {
		return Backup{}, err
	}
	d := loaded.asDraft(key, c)
	d.Backup = mark
	d.Incremental = true
	stored, _, err := s.store(ctx, d)
	return stored, err
}

// confirmMark fails if a destroy may have missed a mark that has just been stored. A destroy is on record before it
// lists the storage, and leaves the record only once it has dealt with the source.
func (s *session) confirmMark(ctx context.Context, m *lifecycle.Manager, key binding.Key, source Backup) error {
	if _, err := statusIfOpen(ctx, m, key); err != nil || source.Name == "" {
		return err
	}
	now, err := s.listAgain(ctx)
	if err != nil {
		return err
	}
	if _, found := now.newest(func(b Backup) bool { return b.Name == source.Name }); !found {
		return errMissing
	}
	return nil
}

// Unmark deletes the marks with a label.
func (r Repository) Unmark(ctx context.Context, key binding.Key, label string) error {
	if err := checkLabel(label); err != nil {
		return err
	}
	return r.inSession(ctx, "unmark", key, func(s *session, _ tree.Copier) error {
		return s.deleteMarksLabelled(ctx, label)
	})
}

func (s *session) deleteMarksLabelled(ctx context.Context, label string) error {
	return s.deleteBackups(ctx, s.filter(func(b Backup) bool { return b.Label == label && b.Retained }))
}

// Current returns the session's current backup.
func (r Repository) Current(ctx context.Context, m *lifecycle.Manager, key binding.Key) (current Backup, err error) {
	err = r.inSession(ctx, "find", key, func(s *session, _ tree.Copier) error {
		status, err := statusIfOpen(ctx, m, key)
		if err != nil {
			return err
		}
		var found bool
		current, found = s.current(status)
		if !found {
			return ErrNoBackup
		}
		return nil
	})
	return current, err
}

// current returns the backup that the session's next sandbox would try first.
func (s *session) current(status lifecycle.Status) (_ Backup, found bool) {
	candidates := s.restoreCandidates(s.currentToken(status))
	if len(candidates) == 0 {
		return Backup{}, false
	}
	// A mark may be deleted at any time, so its source is preferred.
	isSource := func(b Backup) bool { return !b.Retained && b.SameSave(candidates[0]) }
	return candidates[max(0, slices.IndexFunc(candidates, isSource))], true
}

// currentToken returns the sandbox whose backups count first, or "".
func (s *session) currentToken(status lifecycle.Status) binding.Token {
	if current, ok := status.Current(); ok {
		return current.Token
	}
	if p := status.Predecessor; p != nil && p.Reason == binding.ReasonTurnFailed {
		return ""
	}
	return s.previousSandbox(&lifecycle.Preparation{
		Predecessor: status.Predecessor,
		Replaces:    currentOrLostSandbox(status),
	})
}

// emptySource is that of a tree with no files.
type emptySource struct{}

func (emptySource) Checksums(context.Context, tree.Items) (map[string]tree.Checksum, error) {
	return nil, nil
}

func (emptySource) Read(context.Context, tree.Items, tree.Visitor) ([]tree.Omission, error) {
	return nil, nil
}
