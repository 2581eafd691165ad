package workspace

import (
	"context"
	"errors"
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
//   - A session's new sandbox gets its latest backup before anybody gets the sandbox, and
//     Lease.RestoredAt tells how old those files are.
//   - After a Destroy, an End or a Purge, the session starts clean.
func (b Backups) Attach(cfg *lifecycle.Config) {
	own := cfg.Hooks
	cfg.Hooks.Prepare = chain(own.Prepare, b.prepare)
	cfg.Hooks.Discard = chain(own.Discard, b.discard)
	cfg.Hooks.Purge = chain(own.Purge, b.purge)
	cfg.Hooks.Save = chain(own.Save, func(ctx context.Context, s lifecycle.Saving) error {
		_, err := b.save(ctx, s)
		return err
	})
	cfg.Hooks.BeforeReplace = func(ctx context.Context, key binding.Key, loss binding.Loss) error {
		if own.BeforeReplace != nil {
			if err := own.BeforeReplace(ctx, key, loss); err != nil {
				return err
			}
		}
		_, err := b.Latest(ctx, key)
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
		return nil // it gets its files from the old sandbox, or is meant to be clean
	}
	backup, err := b.Restore(ctx, p.Key, p.Sandbox)
	if errors.Is(err, ErrNoBackup) {
		return nil
	}
	p.RestoredAt = backup.SavedAt
	return err
}

func (b Backups) discard(ctx context.Context, d lifecycle.Discarding) error {
	const maxSkew = 5 * time.Second
	backups, err := b.List(ctx, d.Key)
	if err != nil {
		return err
	}
	backups = slices.DeleteFunc(backups, func(backup Backup) bool {
		return !slices.Contains(d.Destroyed, backup.Token) && (slices.Contains(d.Keep, backup.Token) || backup.SavedAt.After(d.At.Add(maxSkew)))
	})
	var marks []string
	for _, token := range d.Destroyed {
		marks = append(marks, sessionPrefix(d.Key)+string(token))
	}
	for _, backup := range backups {
		if !backup.Discarded && !slices.Contains(d.Destroyed, backup.Token) {
			marks = append(marks, backup.Name)
		}
	}
	for _, name := range marks {
		if err := b.Storage.Put(ctx, name+discardedSuffix, strings.NewReader("")); err != nil {
			return err
		}
	}
	for _, backup := range backups {
		if d.Final && b.EraseOnEnd && err == nil {
			err = b.Storage.Delete(ctx, backup.Name)
		}
	}
	return err
}

func (b Backups) purge(ctx context.Context, tenant string) error {
	if b.EraseOnEnd || b.Storage == nil {
		return b.EraseTenant(ctx, tenant)
	}
	names, err := b.Storage.List(ctx, tenantPrefix(tenant))
	for _, name := range names {
		if err == nil && !strings.HasSuffix(name, discardedSuffix) {
			err = b.Storage.Put(ctx, name+discardedSuffix, strings.NewReader(""))
		}
	}
	return err
}
