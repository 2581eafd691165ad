package repo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/lifecycle"
)

// discard is the Discard hook. It marks a destroyed session's backups, so that none is restored.
func (r Repository) discard(ctx context.Context, d lifecycle.Discarding) error {
	if err := r.validate(); err != nil {
		return err
	}
	// The sandboxes are marked before the listing, which covers a save that is still under way.
	unlisted := newSession(r.Storage, folders.Session(d.Key))
	for _, token := range d.Destroyed {
		if err := unlisted.markDiscarded(ctx, unlisted.tokenSubject(token), d.At); err != nil {
			return err
		}
	}
	s, err := unlisted.listAgain(ctx)
	if err != nil {
		return err
	}

	if err := s.eraseCalls(ctx, d.At.Add(maxSkew)); err != nil {
		return err
	}
	isDestroyed := func(b Backup) bool {
		isSpared := slices.Contains(d.Keep, b.Token) || b.SavedAt.After(d.At.Add(maxSkew))
		return !isSpared || slices.Contains(d.Destroyed, b.Token)
	}
	if !d.Final || !r.Retention.EraseOnEnd {
		return s.discardBackups(ctx, d.At, isDestroyed)
	}
	destroyed := s.filter(isDestroyed)
	if len(destroyed) == len(s.backups) && len(d.Keep) == 0 {
		return r.eraseUnder(ctx, s.prefix, keepMarks)
	}
	// The packs may be shared with what is kept, so they are left for the Erase hook.
	return s.deleteBackups(ctx, destroyed)
}

// purge is the Purge hook. It discards all of a tenant's backups.
func (r Repository) purge(ctx context.Context, tenant string) error {
	if r.Retention.EraseOnEnd {
		return r.eraseUnder(ctx, folders.Tenant(tenant), keepMarks)
	}
	if err := r.validate(); err != nil {
		return err
	}
	now := time.Now()
	return r.eachSession(ctx, tenant, func(ctx context.Context, s *session) error {
		return s.discardBackups(ctx, now, func(b Backup) bool { return !b.Discarded })
	})
}

// discardBackups is markBackups that also marks their packs as unused, so that those can be erased with them.
func (s *session) discardBackups(ctx context.Context, at time.Time, match func(Backup) bool) error {
	if err := s.markBackups(ctx, at, match); err != nil {
		return err
	}
	if slices.ContainsFunc(s.backups, func(b Backup) bool { return b.Incremental && match(b) }) {
		_, _ = s.collectPacks(ctx) // best effort: otherwise the erasure marks them, and they go a little later
	}
	return nil
}

// markBackups marks the backups that match as discarded, unless they are already.
func (s *session) markBackups(ctx context.Context, at time.Time, match func(Backup) bool) error {
	for _, backup := range s.backups {
		if backup.Discarded || !match(backup) {
			continue
		}
		if err := s.markDiscarded(ctx, backup.Name, at); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) markDiscarded(ctx context.Context, subject string, at time.Time) error {
	return s.putMark(ctx, fmt.Sprintf("%s%s-%d", subject, discardedSuffix, at.UnixMilli()))
}
