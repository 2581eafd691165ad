package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

// Attach connects backups to a manager that is yet to be made. The hooks already in cfg run first.
//
//   - Unsaved work is backed up before the library suspends or deletes it.
//   - A lost sandbox is replaced only if there is a verified backup.
//   - A session's new sandbox gets exactly the tree of its latest backup, whatever its template or the Prepare
//     hook put there, before the AfterFill hook runs. Lease.RestoredAt tells how old those files are, and
//     Lease.Restoration what they lack.
//   - After a Destroy, an End or a Purge, the session starts clean.
func (b Backups) Attach(cfg *lifecycle.Config) {
	own := cfg.Hooks
	cfg.Hooks.Prepare = chain(own.Prepare, b.prepare)
	cfg.Hooks.Discard = chain(own.Discard, b.discard)
	cfg.Hooks.Purge = chain(own.Purge, b.purge)
	cfg.Hooks.Save = chain(own.Save, func(ctx context.Context, s lifecycle.Saving) error {
		_, err := b.save(ctx, s, "", true)
		return err
	})
	cfg.Hooks.BeforeReplace = func(ctx context.Context, key binding.Key, loss binding.Loss) error {
		if own.BeforeReplace != nil {
			if err := own.BeforeReplace(ctx, key, loss); err != nil {
				return err
			}
		}
		_, err := b.latestFor(ctx, key, loss.Token)
		if errors.Is(err, ErrNoBackup) {
			return fmt.Errorf("%w: if this is the right storage, destroy or rebuild the session to start it clean", err)
		}
		return err
	}
}

func chain[T any](first, second func(context.Context, T) error) func(context.Context, T) error {
	if first == nil {
		return second
	}
	return func(ctx context.Context, arg T) error {
		if err := first(ctx, arg); err != nil {
			return err
		}
		return second(ctx, arg)
	}
}

func (b Backups) prepare(ctx context.Context, p *lifecycle.Preparation) error {
	if p.Origin == lifecycle.Moved {
		return nil // it gets its files from the old sandbox or a rewind, or is meant to be clean
	}
	return b.inSession(ctx, "restore", p.Key, func(s *session, o Options) error {
		used, err := s.latest(ctx, p.Replaces, o.Limits, func(v saved) error { return v.fill(ctx, p, o) })
		if errors.Is(err, ErrNoBackup) {
			return nil
		}
		// After a rewind or its undoing the newest may be another sandbox's, which a second loss must not restore.
		if newest, _ := s.newest(Backup.current); err == nil && used.Token == p.Replaces && (!used.current() || newest.Token != used.Token) {
			like := s.next(p.Token)
			like.SavedAt = used.SavedAt
			_, err = s.duplicate(ctx, used, like)
		}
		return err
	})
}

// fill gives a new sandbox exactly the saved tree, and says so in p.
func (v saved) fill(ctx context.Context, p *lifecycle.Preparation, o Options) error {
	o.Mirror, o.newSandbox = true, true
	// The files go back where they came from. An absolute root is of one provider, and an older full backup has none on record.
	if (v.Incremental || v.root != "") && !path.IsAbs(v.root) && !path.IsAbs(o.Root) {
		o.Root = v.root
	}
	restored, err := v.restore(ctx, p.Sandbox, o)
	omitted := restored.Omitted()
	p.RestoredAt, p.Restoration = v.SavedAt, &lifecycle.Restoration{From: v.ID, Omitted: omitted, OmittedCount: len(omitted)}
	for _, damage := range v.Damaged() {
		p.Restoration.Damaged = append(p.Restoration.Damaged, damage.Error())
	}
	return err
}

func (b Backups) discard(ctx context.Context, d lifecycle.Discarding) error {
	const maxSkew = 5 * time.Second
	s, err := b.session(ctx, d.Key)
	if err != nil {
		return err
	}
	givenUp := slices.DeleteFunc(slices.Clone(s.backups), func(backup Backup) bool {
		return !slices.Contains(d.Destroyed, backup.Token) && (slices.Contains(d.Keep, backup.Token) || backup.SavedAt.After(d.At.Add(maxSkew)))
	})
	var marks []string
	for _, token := range d.Destroyed {
		marks = append(marks, s.prefix+string(token))
	}
	for _, backup := range givenUp {
		if !backup.Discarded && !slices.Contains(d.Destroyed, backup.Token) {
			marks = append(marks, backup.Name)
		}
	}
	for _, name := range marks {
		if err := s.mark(ctx, name+discardedSuffix); err != nil {
			return err
		}
	}
	if !d.Final || !b.EraseOnEnd {
		return nil
	}
	if len(givenUp) == len(s.backups) && len(d.Keep) == 0 {
		return b.eraseUnder(ctx, s.prefix)
	}
	// The packs may be shared with what is kept, and are left for a prune.
	for _, backup := range givenUp {
		err = cmp.Or(err, b.Storage.Delete(ctx, backup.Name))
	}
	return err
}

func (b Backups) purge(ctx context.Context, tenant string) error {
	if b.EraseOnEnd || b.Storage == nil {
		return b.EraseTenant(ctx, tenant)
	}
	names, err := b.Storage.List(ctx, tenantPrefix(tenant))
	for _, name := range names {
		if _, isBackup := parseBackup(name); err == nil && isBackup {
			err = b.Storage.Put(ctx, name+discardedSuffix, strings.NewReader(""))
		}
	}
	return err
}
