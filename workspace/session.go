package workspace

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/workspace/internal/packs"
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

// open gives [ErrDamaged] for an object that is missing, which Storage has no error for.
func (s *session) open(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := s.storage.Open(ctx, name)
	if err != nil {
		if now, listing := s.listAgain(ctx); listing == nil && !now.has(name) {
			return nil, errMissing
		}
		return nil, err
	}
	// This is no damage, which would have an older backup restored.
	buffered := bufio.NewReaderSize(providerkit.Reader(ctx, object), 64)
	if start, err := buffered.Peek(len(encryptedStart)); string(start) == encryptedStart || err != nil && err != io.EOF {
		_ = object.Close()
		return nil, cmp.Or(err, errors.New("it is encrypted, and this storage has no key"))
	}
	return struct {
		io.Reader
		io.Closer
	}{buffered, object}, nil
}

const encryptedStart = "age-encryption.org/"

var errMissing = fmt.Errorf("%w: it is missing", ErrDamaged)

// get returns up to limit bytes of an object, which should be about that long.
func (s *session) get(ctx context.Context, name string, limit int64) ([]byte, error) {
	object, err := s.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	data := bytes.NewBuffer(make([]byte, 0, min(limit, 16<<20)+bytes.MinRead))
	_, err = data.ReadFrom(io.LimitReader(object, limit))
	return data.Bytes(), err
}

func (s *session) mark(ctx context.Context, name string) error {
	return s.storage.Put(ctx, name, strings.NewReader(""))
}

func (s *session) packName(pack packs.Pack) string { return s.prefix + packsFolder + pack.Name() }

// hasSound reports whether a pack was there, and not known to be damaged.
func (s *session) hasSound(pack packs.Pack) bool {
	return s.has(s.packName(pack)) && !s.has(s.packName(pack)+damagedSuffix)
}

// noteDamage marks the pack that an error names, if any, so that no later save builds on it. It returns the error.
func (s *session) noteDamage(ctx context.Context, err error) error {
	if damage, ok := errors.AsType[*packs.DamageError](err); ok && !errors.Is(err, errMissing) {
		_ = s.mark(ctx, s.packName(damage.Pack)+damagedSuffix) // the storage may be read-only
	}
	return err
}

// packObjects is a session's folder of packs.
type packObjects struct{ *session }

func (p packObjects) Put(ctx context.Context, name string, data []byte) error {
	return p.storage.Put(ctx, p.prefix+packsFolder+name, bytes.NewReader(data))
}

func (p packObjects) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	return p.get(ctx, p.prefix+packsFolder+name, limit)
}
