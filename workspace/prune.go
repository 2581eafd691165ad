package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// Pruned counts what [Backups.Prune] deleted.
type Pruned struct {
	Backups int
	// Packs hold checkpoints' contents. One is deleted by a prune that comes two hours or more after another
	// found it unused.
	Packs int
}

// Prune applies Keep, KeepLabelled and MaxAge to all of a tenant's sessions, those that have expired too, and
// frees the space that no checkpoint needs. It also erases what was discarded a day ago or more, if no sweep has.
// Run it daily. It is safe beside saves, in any process. It asks m
// which sessions still have a sandbox, and goes on after a session that fails.
func (b Backups) Prune(ctx context.Context, m *lifecycle.Manager, tenant string) (Pruned, error) {
	if err := checkTenant(tenant); err != nil {
		return Pruned{}, err
	}
	return b.pruneUnder(ctx, m, tenant, tenantPrefix(tenant))
}

// PruneAll is [Backups.Prune] for every tenant. The [Storage] must list the empty prefix.
func (b Backups) PruneAll(ctx context.Context, m *lifecycle.Manager) (Pruned, error) {
	return b.pruneUnder(ctx, m, "", "")
}

func (b Backups) pruneUnder(ctx context.Context, m *lifecycle.Manager, tenant, prefix string) (pruned Pruned, err error) {
	if err := b.check(); err != nil {
		return pruned, err
	}
	_, err = perform("prune", &b.Options, func(o Options) (Result, error) {
		names, err := b.Storage.List(ctx, prefix)
		if err != nil {
			return Result{}, err
		}
		live, err := liveSessions(ctx, m, tenant)
		if err != nil {
			return Result{}, err
		}
		var failures []error
		for _, folder := range sessionFolders(names) {
			backups, packs, err := b.pruneSession(ctx, folder, live[folder], o.Limits)
			pruned.Backups = pruned.Backups + backups
			pruned.Packs = pruned.Packs + packs
			if ctx.Err() != nil {
				return Result{}, context.Cause(ctx)
			}
			if err != nil && len(failures) < 10 {
				if status := live[folder]; status != nil {
					folder = fmt.Sprint("session ", status.Key, " in ", folder)
				}
				failures = append(failures, fmt.Errorf("%s: %w", folder, err))
			}
		}
		return Result{}, errors.Join(failures...)
	})
	return pruned, err
}

func sessionFolders(names []string) []string {
	folders := map[string]bool{}
	length := len(sessionPrefix(binding.Key{}))
	for _, name := range names {
		if len(name) > length && name[length-1] == '/' && strings.Count(name[:length], "/") == 2 {
			folders[name[:length]] = true
		}
	}
	return slices.Sorted(maps.Keys(folders))
}

// liveSessions returns, by their folders, the sessions that have a sandbox, or have just had one. Those that
// cannot be read count.
func liveSessions(ctx context.Context, m *lifecycle.Manager, tenant string) (map[string]*lifecycle.Status, error) {
	if m == nil {
		return nil, errNoManager
	}
	live := map[string]*lifecycle.Status{}
	for status, err := range m.List(ctx, binding.Query{Tenant: tenant}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			status.Key = key
		} else if err != nil {
			return nil, err
		}
		live[sessionPrefix(status.Key)] = &status
	}
	return live, nil
}

func (b Backups) pruneSession(ctx context.Context, folder string, live *lifecycle.Status, limits Limits) (backups, packs int, _ error) {
	ctx, cancel := withinDeadline(ctx)
	defer cancel()
	s, err := listSession(ctx, b.Storage, folder)
	if err != nil {
		return 0, 0, err
	}
	erased, _, err := s.eraseDiscarded(ctx)
	if err == nil && erased > 0 {
		s, err = s.listAgain(ctx)
	}
	if err != nil {
		return 0, 0, err
	}
	doomed := b.expired(s.backups)
	if len(doomed) > 0 && (live != nil || !b.tooOld(s.backups[0])) {
		// Newer ones may be damaged, or not yet verified.
		sound, err := s.latest(ctx, currentToken(live), limits, checking(ctx))
		if err != nil && !errors.Is(err, ErrNoBackup) {
			return 0, 0, err
		}
		doomed = slices.DeleteFunc(doomed, func(old Backup) bool {
			return old.Name == sound.Name && (live != nil || !b.tooOld(old))
		})
	}
	if err := s.deleteBackups(ctx, doomed); err != nil {
		return 0, 0, err
	}
	packs, err = s.collectPacks(ctx)
	return erased + len(doomed), packs, err
}

// pruneAfter removes backups of the same sort that are older than a verified one. If the session was destroyed
// while that one was being made, it goes itself.
func (b Backups) pruneAfter(ctx context.Context, before *session, verified Backup, written []packs.Pack, collect bool) error {
	s, err := before.listAgain(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(s.backups, func(backup Backup) bool { return backup.Name == verified.Name })
	if at < 0 {
		return nil
	}
	if s.backups[at].Discarded {
		if err = s.storage.Delete(ctx, verified.Name); err == nil && b.EraseOnEnd {
			s.deletePacks(ctx, written)
		}
		return err
	}
	doomed := slices.DeleteFunc(b.expired(s.backups[at:]), func(old Backup) bool {
		// One that was stored meanwhile may only seem older, by another replica's clock.
		return !before.has(old.Name) || old.Retained != verified.Retained
	})
	if err := s.deleteBackups(ctx, doomed); err != nil || !collect {
		return err
	}
	_, _ = s.collectPacks(ctx) // a damaged manifest stops this, and must not fail every save; Prune tells of it
	return nil
}

// currentToken returns the sandbox whose backups a restore would look at first.
func currentToken(status *lifecycle.Status) binding.Token {
	if status == nil {
		return ""
	}
	if current, ok := status.Current(); ok || status.LastLoss == nil {
		return current.Token
	}
	return status.LastLoss.Token
}

func (b Backups) tooOld(backup Backup) bool {
	return b.MaxAge > 0 && time.Since(backup.SavedAt) > b.MaxAge
}

// expired returns those of the backups, newest first, that are past their number or their age.
func (b Backups) expired(backups []Backup) (doomed []Backup) {
	type sort struct{ labelled, retained bool }
	counts := map[sort]int{}
	for i, backup := range backups {
		kind := sort{retained: backup.Retained}
		keep := cmp.Or(b.Keep, 3)
		if backup.Label != "" && !backup.Discarded {
			kind = sort{labelled: true}
			keep = cmp.Or(b.KeepLabelled, len(backups))
		}
		over := backup.rewinding && slices.ContainsFunc(backups[:i], func(newer Backup) bool {
			return newer.current() && (newer.Token == backup.Token || time.Since(backup.SavedAt) > publishDeadline)
		})
		if !backup.rewinding {
			counts[kind]++
			over = counts[kind] > keep
		}
		if over || b.tooOld(backup) {
			doomed = append(doomed, backup)
		}
	}
	return doomed
}

// deleteBackups first takes any mark off their packs. A save may be building on one of them, and a mark from
// before the pack came into use would let it be deleted at once.
func (s *session) deleteBackups(ctx context.Context, doomed []Backup) error {
	marks := s.unusedMarks()
	for _, backup := range slices.Backward(doomed) {
		if backup.Incremental && !backup.Discarded && len(marks) > 0 {
			_, listed, err := s.readManifest(ctx, backup)
			if err := cmp.Or(unlessDamaged(err), s.unmark(ctx, marks, listed)); err != nil {
				return err
			}
		}
		if err := s.storage.Delete(ctx, backup.Name); err != nil {
			return err
		}
		_ = s.deleteMarks(ctx, backup.Name) // they mark nothing now, and a later prune finds any that stay
	}
	return nil
}

// StoredBytes returns how much a tenant's backups take in the storage, with the packs that have yet to be pruned.
// What encryption adds, about 200 bytes to an object, is not counted.
func (b Backups) StoredBytes(ctx context.Context, tenant string) (total int64, err error) {
	if err := cmp.Or(b.check(), checkTenant(tenant)); err != nil {
		return 0, err
	}
	names, err := b.Storage.List(ctx, tenantPrefix(tenant))
	for i := 0; i < len(names) && err == nil; i++ {
		backup, isBackup := parseBackup(names[i])
		if pack, isPack := packs.Parse(path.Base(names[i])); isPack {
			total += pack.Size
		} else if isBackup && !backup.Incremental {
			backup.size, err = b.measure(ctx, backup.Name)
		}
		total += backup.size
	}
	if err != nil {
		return 0, fmt.Errorf("workspace: counting bytes: %w", err)
	}
	return total, nil
}

// measure is for full backups, whose names lack their size.
func (b Backups) measure(ctx context.Context, name string) (int64, error) {
	object, err := b.Storage.Open(ctx, name)
	if err != nil {
		return 0, ignoreMissing(err)
	}
	defer object.Close()
	if seeker, ok := object.(io.Seeker); ok {
		return seeker.Seek(0, io.SeekEnd)
	}
	return io.Copy(io.Discard, object)
}
