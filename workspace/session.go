package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
)

// publishDeadline bounds whatever makes a checkpoint from packs that another holds, and each prune.
// A pack is deleted only once it has been unused for twice as long.
const (
	publishDeadline = time.Hour
	unusedFor       = 2 * publishDeadline
)

func withinDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, publishDeadline, fmt.Errorf("it took over %v: %w", publishDeadline, context.DeadlineExceeded))
}

// afterwards returns a context for cleaning up after a failure.
func afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
}

// session is one session's folder in the storage, as it was when it was listed.
type session struct {
	storage Storage
	prefix  string
	names   []string // sorted
	backups []Backup // newest first, with the unfinished rewinds
	// discards has the marks of what was given up, by a backup's name, or by the prefix and a token.
	discards map[string][]discardMark
	// sequence is the newest backup's, even if that has been left out.
	sequence int
}

func (b Backups) check() error {
	if b.Storage == nil || b.Keep < 0 || b.KeepLabelled < 0 || b.MaxAge < 0 {
		return errors.New("workspace: Backups has no Storage, or a negative Keep, KeepLabelled or MaxAge")
	}
	return nil
}

func (b Backups) session(ctx context.Context, key binding.Key) (*session, error) {
	if err := cmp.Or(b.check(), key.Validate()); err != nil {
		return nil, err
	}
	return listSession(ctx, b.Storage, sessionPrefix(key))
}

// inSession checks the options and lists the session, and names the operation in any error.
func (b Backups) inSession(ctx context.Context, op string, key binding.Key, do func(*session, Options) error) error {
	s, err := b.session(ctx, key)
	if err == nil {
		_, err = perform(op, &b.Options, func(o Options) (Result, error) { return Result{}, do(s, o) })
	}
	return err
}

func listSession(ctx context.Context, storage Storage, prefix string) (*session, error) {
	names, err := storage.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("workspace: listing backups: %w", err)
	}
	slices.Sort(names)
	s := &session{storage: storage, prefix: prefix, names: names, discards: map[string][]discardMark{}}
	for _, name := range names {
		if subject, mark, ok := parseDiscardMark(name); ok {
			s.discards[subject] = append(s.discards[subject], mark)
		}
	}
	for _, name := range slices.Backward(names) {
		if backup, ok := parseBackup(name); ok && path.Dir(name)+"/" == prefix {
			backup.Discarded = len(s.marksOn(backup)) > 0
			s.backups = append(s.backups, backup)
			s.sequence = max(s.sequence, backup.sequence)
		}
	}
	return s, nil
}

// eachSession lists each session's folder under a prefix, and goes on after one that fails.
func (b Backups) eachSession(ctx context.Context, prefix string, do func(*session) error) error {
	if err := b.check(); err != nil {
		return err
	}
	names, failure := b.Storage.List(ctx, prefix)
	for _, folder := range sessionFolders(names) {
		s, err := listSession(ctx, b.Storage, folder)
		if err == nil {
			err = do(s)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

// without returns the listing with some of its backups left out.
func (s *session) without(leftOut func(Backup) bool) *session {
	rest := *s
	rest.backups = slices.DeleteFunc(slices.Clone(s.backups), leftOut)
	return &rest
}

func (s *session) listAgain(ctx context.Context) (*session, error) {
	return listSession(ctx, s.storage, s.prefix)
}

func (s *session) has(name string) bool {
	_, found := slices.BinarySearch(s.names, name)
	return found
}

func (s *session) owner(tenant, session string) error {
	if sessionPrefix(binding.Key{Tenant: tenant, Session: session}) != s.prefix {
		return fmt.Errorf("%w: it belongs to another session", ErrDamaged)
	}
	return nil
}

// newest returns the first backup that is not discarded and meets a condition.
func (s *session) newest(meets func(Backup) bool) (Backup, bool) {
	if i := slices.IndexFunc(s.backups, func(b Backup) bool { return !b.Discarded && meets(b) }); i >= 0 {
		return s.backups[i], true
	}
	return Backup{}, false
}

// find returns the backup with an ID, or else the newest with that label.
func (s *session) find(checkpoint string) (Backup, error) {
	backup, found := s.newest(func(b Backup) bool { return b.ID == checkpoint })
	if !found && checkpoint != "" {
		backup, found = s.newest(func(b Backup) bool { return b.Label == checkpoint })
	}
	if !found && checkpoint != "" && slices.ContainsFunc(s.backups, func(b Backup) bool {
		return b.ID == checkpoint || b.Label == checkpoint
	}) {
		return backup, fmt.Errorf("%w: %.100q was discarded when the session was destroyed", ErrNoBackup, checkpoint)
	}
	if !found {
		return backup, fmt.Errorf("%w has the label or ID %.100q", ErrNoBackup, checkpoint)
	}
	return backup, nil
}

// next describes a backup that is yet to be named, and is newer than all.
func (s *session) next(token binding.Token) Backup {
	return Backup{Token: token, SavedAt: time.Now().UTC().Truncate(time.Millisecond), sequence: s.sequence + 1}
}

func (s *session) name(backup Backup) Backup { return backup.named(s.prefix, random.Hex(4)) }

// duplicate stores a backup again, as the one that like describes.
func (s *session) duplicate(ctx context.Context, backup, like Backup) (Backup, error) {
	like.Incremental = backup.Incremental
	like.size = backup.size
	like.OmittedCount = backup.OmittedCount
	like = s.name(like)
	object, err := s.open(ctx, backup.Name)
	if err != nil {
		return Backup{}, err
	}
	defer object.Close()
	return like, s.storage.Put(ctx, like.Name, object)
}
