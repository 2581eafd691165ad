package repo

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// session is one session's folder in the storage, as it was when it was listed.
type session struct {
	storage Storage
	prefix  string
	names   []string // sorted
	backups []Backup // newest first, with the provisional ones
	// discardMarks are by their subject: a backup's name, or the prefix and a token.
	discardMarks map[string][]mark
	// lastSequence is the newest backup's, even if [session.without] has left that out.
	lastSequence int
	// stale is set once the folder is known to differ from this listing, as after a put or a delete through it.
	// Erasure relies on it, so write to the folder only through [session.put] and [session.delete].
	stale *atomic.Bool
}

// newSession returns a session that has not been listed, and so seems empty.
func newSession(storage Storage, prefix string) *session {
	return &session{storage: storage, prefix: prefix, discardMarks: map[string][]mark{}, stale: new(atomic.Bool)}
}

func listFolder(ctx context.Context, storage Storage, prefix string) (*session, error) {
	names, err := storage.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("workspace: listing backups: %w", err)
	}
	slices.Sort(names)
	s := newSession(storage, prefix)
	s.names = names
	for _, name := range names {
		if subject, m, ok := parseDiscardMark(name); ok {
			s.discardMarks[subject] = append(s.discardMarks[subject], m)
		}
	}
	for _, name := range slices.Backward(names) {
		backup, ok := parseBackup(name)
		if !ok || path.Dir(name)+"/" != prefix {
			continue
		}
		backup.Discarded = len(s.discardMarks[name])+len(s.discardMarks[s.tokenSubject(backup.Token)]) > 0
		s.backups = append(s.backups, backup)
		s.lastSequence = max(s.lastSequence, backup.sequence)
	}
	return s, nil
}

func (s *session) listAgain(ctx context.Context) (*session, error) {
	return listFolder(ctx, s.storage, s.prefix)
}

// listAgainIfStale returns s itself, unless that is known to be out of date.
func (s *session) listAgainIfStale(ctx context.Context) (*session, error) {
	if !s.stale.Load() {
		return s, nil
	}
	return s.listAgain(ctx)
}

// tokenSubject returns the subject of a mark that discards all of a sandbox's backups.
func (s *session) tokenSubject(token binding.Token) string { return s.prefix + string(token) }

func (s *session) has(name string) bool {
	_, found := slices.BinarySearch(s.names, name)
	return found
}

// filter returns the backups that match, newest first.
func (s *session) filter(match func(Backup) bool) []Backup {
	return slices.DeleteFunc(slices.Clone(s.backups), func(b Backup) bool { return !match(b) })
}

// without returns the listing with the backups that match left out.
func (s *session) without(match func(Backup) bool) *session {
	rest := *s
	rest.backups = slices.DeleteFunc(slices.Clone(s.backups), match)
	return &rest
}

// newest returns the newest backup that matches and is not discarded.
func (s *session) newest(match func(Backup) bool) (_ Backup, found bool) {
	for _, backup := range s.backups {
		if !backup.Discarded && match(backup) {
			return backup, true
		}
	}
	return Backup{}, false
}

// newestOf is newest for the backups of one sandbox.
func (s *session) newestOf(token binding.Token) (_ Backup, found bool) {
	return s.newest(func(b Backup) bool { return b.Token == token })
}

// hasBackup reports whether there is a backup that is not discarded.
func (s *session) hasBackup() bool {
	return slices.ContainsFunc(s.backups, func(b Backup) bool { return !b.Discarded })
}

// find returns the backup with an ID, or else the newest with that label.
func (s *session) find(idOrLabel string) (Backup, error) {
	hasID := func(b Backup) bool { return b.ID == idOrLabel }
	hasLabel := func(b Backup) bool { return b.Label != "" && b.Label == idOrLabel }
	if backup, found := s.newest(hasID); found {
		return backup, nil
	}
	if backup, found := s.newest(hasLabel); found {
		return backup, nil
	}
	if slices.ContainsFunc(s.backups, hasID) || slices.ContainsFunc(s.backups, hasLabel) {
		return Backup{}, fmt.Errorf("%w: %.100q was discarded when the session was destroyed", ErrNoBackup, idOrLabel)
	}
	return Backup{}, fmt.Errorf("%w has the label or ID %.100q", ErrNoBackup, idOrLabel)
}

// supersededSince reports whether the session's latest backup is another sandbox's, and was saved after a time at
// which the store says that token was current. If so, the store is an old copy.
func (s *session) supersededSince(token binding.Token, at time.Time) bool {
	latest, found := s.newest(Backup.wasCurrent)
	if !found || at.IsZero() {
		return false
	}
	return latest.Token != token && latest.SavedAt.After(at.Add(maxSkew))
}

// checkOwner returns ErrDamaged unless a manifest that names this key belongs in the folder.
func (s *session) checkOwner(tenant, session string) error {
	if folders.Session(binding.Key{Tenant: tenant, Session: session}) != s.prefix {
		return fmt.Errorf("%w: it belongs to another session", tree.ErrDamaged)
	}
	return nil
}

// next describes a backup that is newer than all, and has no name yet.
func (s *session) next(token binding.Token) Backup {
	return Backup{Token: token, SavedAt: time.Now().UTC().Truncate(time.Millisecond), sequence: s.lastSequence + 1}
}
