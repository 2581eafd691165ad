package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// ErrNoBackup means that a session has no backup to restore, or none since it was last destroyed.
var ErrNoBackup = errors.New("no backup")

// Backups saves and restores sessions' workspaces. Only Storage is required. Give each deployment its own.
type Backups struct {
	Storage Storage
	// Keep is how many backups of a session are kept. The default is 3.
	Keep int
	// EraseOnEnd deletes a session's backups when it is ended, or its tenant purged.
	EraseOnEnd bool
	// Options says what is backed up, and within what limits.
	Options Options
}

// Backup describes one backup.
type Backup struct {
	// Name is what the [Storage] knows it by. It is a gzipped tar archive.
	Name    string
	Token   binding.Token // the sandbox that it was taken from
	SavedAt time.Time
	// Retained means that it was taken from a sandbox that was no longer current, and Discarded that the
	// session was destroyed afterwards. Restore passes over both.
	Retained, Discarded bool

	sequence int
}

// Backups are ordered by a sequence number, since clocks differ. An empty object beside a backup, or named
// for a token, marks that backup, or all from that sandbox, as discarded.
var backupName = regexp.MustCompile(`^(\d{10})-(\d+)-([0-9a-f]{32})(\.retained)?\.tar\.gz$`)

const discardedSuffix = ".discarded"

func tenantPrefix(tenant string) string    { return binding.Key{Tenant: tenant}.Hash() + "/" }
func sessionPrefix(key binding.Key) string { return tenantPrefix(key.Tenant) + key.Hash() + "/" }

// List returns a session's backups, newest first, without verifying them.
func (b Backups) List(ctx context.Context, key binding.Key) ([]Backup, error) {
	if b.Storage == nil || b.Keep < 0 {
		return nil, errors.New("workspace: Backups has no Storage, or a negative Keep")
	}
	if err := key.Validate(); err != nil {
		return nil, err
	}
	prefix := sessionPrefix(key)
	names, err := b.Storage.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("workspace: listing backups: %w", err)
	}
	slices.Sort(names)
	marked := func(name string) bool {
		_, found := slices.BinarySearch(names, name+discardedSuffix)
		return found
	}
	var backups []Backup
	for _, name := range slices.Backward(names) {
		if parts := backupName.FindStringSubmatch(strings.TrimPrefix(name, prefix)); parts != nil {
			sequence, _ := strconv.Atoi(parts[1])
			milliseconds, _ := strconv.ParseInt(parts[2], 10, 64)
			backups = append(backups, Backup{
				Name: name, Token: binding.Token(parts[3]), SavedAt: time.UnixMilli(milliseconds).UTC(),
				Retained: parts[4] != "", Discarded: marked(name) || marked(prefix+parts[3]), sequence: sequence,
			})
		}
	}
	return backups, nil
}

// Save backs up a lease's workspace now, as after an important turn. It reads the backup back and verifies
// it, and only then prunes older ones.
func (b Backups) Save(ctx context.Context, lease *lifecycle.Lease) (Backup, error) {
	if err := context.Cause(lease.Context()); err != nil {
		return Backup{}, err
	}
	return b.save(ctx, lifecycle.Saving{Key: lease.Key(), Token: lease.Token(), Sandbox: lease, Retained: lease.Retained()})
}

func (b Backups) save(ctx context.Context, s lifecycle.Saving) (Backup, error) {
	earlier, err := b.List(ctx, s.Key)
	if err != nil {
		return Backup{}, err
	}
	backup := Backup{Token: s.Token, SavedAt: time.Now().UTC().Truncate(time.Millisecond), Retained: s.Retained, sequence: 1}
	if len(earlier) > 0 {
		backup.sequence = earlier[0].sequence + 1
	}
	backup.Name = fmt.Sprintf("%s%010d-%d-%s%s.tar.gz", sessionPrefix(s.Key), backup.sequence, backup.SavedAt.UnixMilli(), s.Token,
		map[bool]string{true: ".retained"}[s.Retained])
	_, err = perform("save", &b.Options, func(o Options) (Result, error) {
		src := newRemote(s.Sandbox, o, ".")
		p, _, err := src.survey(ctx, o)
		if err != nil && (o.Root == "" || !errors.Is(err, fs.ErrNotExist)) { // a Root that is yet to be made is empty
			return Result{}, err
		}
		head := manifest{backupFormat, s.Key.Tenant, s.Key.Session, s.Token, backup.SavedAt, len(p.items)}
		err = pipeline(ctx, func(ctx context.Context, w io.Writer) error {
			_, err := synchronise(ctx, p, src, backupWriter{archive{w}, head}, o)
			return err
		}, func(ctx context.Context, r io.Reader) error { return b.Storage.Put(ctx, backup.Name, r) })
		if err == nil {
			_, err = (&backupReader{storage: b.Storage, name: backup.Name, key: s.Key}).verify(ctx, o.Limits)
		}
		if err != nil {
			cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
			defer cancel()
			_ = b.Storage.Delete(cleaning, backup.Name) // if it stays, a restore verifies it first
			return Result{}, err
		}
		return Result{}, b.prune(ctx, s.Key, backup)
	})
	if err != nil {
		return Backup{}, err
	}
	return backup, nil
}

// prune removes backups of the same sort that are older than a verified one. If the session was destroyed
// while that one was being made, it goes itself.
func (b Backups) prune(ctx context.Context, key binding.Key, verified Backup) error {
	backups, err := b.List(ctx, key)
	at := slices.IndexFunc(backups, func(backup Backup) bool { return backup.Name == verified.Name })
	if err != nil || at < 0 {
		return err
	}
	if backups[at].Discarded {
		return b.Storage.Delete(ctx, verified.Name)
	}
	same := slices.DeleteFunc(backups[at:], func(backup Backup) bool { return backup.Retained != verified.Retained })
	for _, old := range same[min(len(same), cmp.Or(b.Keep, 3)):] {
		if err := b.Storage.Delete(ctx, old.Name); err != nil {
			return err
		}
		if old.Discarded {
			_ = b.Storage.Delete(ctx, old.Name+discardedSuffix) // it marks nothing now
		}
	}
	return nil
}

// Latest verifies and returns the backup that [Backups.Restore] would use: the newest that is not damaged.
// If all are, the error is [ErrDamaged]. A failure of the storage is an error, and no reason to go further back.
func (b Backups) Latest(ctx context.Context, key binding.Key) (Backup, error) {
	return b.withLatest(ctx, "verify", key, func(*plan, source, Options) error { return nil })
}

// Restore copies the files of [Backups.Latest] into a sandbox, over any of the same names.
func (b Backups) Restore(ctx context.Context, key binding.Key, to providers.Sandbox) (Backup, error) {
	return b.withLatest(ctx, "restore", key, func(p *plan, src source, o Options) error {
		_, err := synchronise(ctx, p, src, newRemote(to, o, "."), o)
		return err
	})
}

func (b Backups) withLatest(ctx context.Context, op string, key binding.Key, use func(*plan, source, Options) error) (latest Backup, err error) {
	backups, err := b.List(ctx, key)
	if err != nil {
		return Backup{}, err
	}
	_, err = perform(op, &b.Options, func(o Options) (Result, error) {
		failure := ErrNoBackup
		for _, backup := range backups {
			if backup.Retained || backup.Discarded {
				continue
			}
			src := &backupReader{storage: b.Storage, name: backup.Name, key: key}
			p, err := src.verify(ctx, o.Limits)
			if err == nil {
				latest = backup
				return Result{}, use(p, src, o)
			}
			if failure = fmt.Errorf("backup %s: %w", backup.Name, err); !errors.Is(err, ErrDamaged) {
				break
			}
		}
		return Result{}, failure
	})
	return latest, err
}

// Erase deletes all of a session's backups.
func (b Backups) Erase(ctx context.Context, key binding.Key) error {
	if err := key.Validate(); err != nil {
		return err
	}
	return b.eraseUnder(ctx, sessionPrefix(key))
}

// EraseTenant deletes the backups of all of a tenant's sessions, even those that have long had no sandbox.
func (b Backups) EraseTenant(ctx context.Context, tenant string) error {
	if err := (binding.Key{Tenant: tenant, Session: "-"}).Validate(); err != nil {
		return err
	}
	return b.eraseUnder(ctx, tenantPrefix(tenant))
}

// eraseUnder leaves the marks, which hold nothing, so that a save that is still under way is never restored.
func (b Backups) eraseUnder(ctx context.Context, prefix string) error {
	if b.Storage == nil {
		return errors.New("workspace: Backups has no Storage")
	}
	names, err := b.Storage.List(ctx, prefix)
	for _, name := range names {
		if err == nil && !strings.HasSuffix(name, discardedSuffix) {
			err = b.Storage.Delete(ctx, name)
		}
	}
	return err
}
