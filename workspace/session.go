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
const publishDeadline = time.Hour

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
	s := &session{storage: storage, prefix: prefix, names: names}
	for _, name := range slices.Backward(names) {
		if backup, ok := parseBackup(name); ok && path.Dir(name)+"/" == prefix {
			backup.Discarded = s.has(name+discardedSuffix) || s.has(prefix+string(backup.Token)+discardedSuffix)
			s.backups = append(s.backups, backup)
		}
	}
	return s, nil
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
	if !found && checkpoint != "" && slices.ContainsFunc(s.backups, func(b Backup) bool { return b.ID == checkpoint || b.Label == checkpoint }) {
		return backup, fmt.Errorf("%w: %.100q was discarded when the session was destroyed", ErrNoBackup, checkpoint)
	}
	if !found {
		return backup, fmt.Errorf("%w has the label or ID %.100q", ErrNoBackup, checkpoint)
	}
	return backup, nil
}

// next describes a backup that is yet to be named, and is newer than all.
func (s *session) next(token binding.Token) Backup {
	backup := Backup{Token: token, SavedAt: time.Now().UTC().Truncate(time.Millisecond), sequence: 1}
	if len(s.backups) > 0 {
		backup.sequence = s.backups[0].sequence + 1
	}
	return backup
}

func (s *session) name(backup Backup) Backup { return backup.named(s.prefix, random.Hex(4)) }

// duplicate stores a backup again, as the one that like describes.
func (s *session) duplicate(ctx context.Context, backup, like Backup) (Backup, error) {
	like.Incremental, like.size, like.OmittedCount = backup.Incremental, backup.size, backup.OmittedCount
	like = s.name(like)
	object, err := s.open(ctx, backup.Name)
	if err != nil {
		return Backup{}, err
	}
	defer object.Close()
	return like, s.storage.Put(ctx, like.Name, object)
}
