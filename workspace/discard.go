package workspace

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
)

// maxSkew is how far apart two managers' clocks may be.
const maxSkew = 5 * time.Second

// discardMark is an empty object which says that a backup, or all of a sandbox's, were given up.
type discardMark struct {
	name string
	at   time.Time // zero if release 0.2 or earlier made it
}

// parseDiscardMark also returns what the mark is for: a backup's name, or a session's folder and a token.
func parseDiscardMark(name string) (subject string, mark discardMark, ok bool) {
	subject, rest, ok := strings.Cut(name, discardedSuffix)
	if !ok || rest == "" {
		return subject, discardMark{name: name}, ok
	}
	milliseconds, err := strconv.ParseInt(strings.TrimPrefix(rest, "-"), 10, 64)
	return subject, discardMark{name, time.UnixMilli(milliseconds)}, err == nil
}

func (s *session) markDiscarded(ctx context.Context, subject string, at time.Time) error {
	return s.mark(ctx, fmt.Sprint(subject, discardedSuffix, "-", at.UnixMilli()))
}

// marksOn returns the marks that give up a backup.
func (s *session) marksOn(backup Backup) []discardMark {
	return slices.Concat(s.discards[backup.Name], s.discards[s.prefix+string(backup.Token)])
}

// giveUp marks the backups that match and have no mark. It also starts the wait of their packs, so that those can
// be erased with them.
func (s *session) giveUp(ctx context.Context, at time.Time, matches func(Backup) bool) error {
	for _, backup := range s.backups {
		if backup.Discarded || !matches(backup) {
			continue
		}
		if err := s.markDiscarded(ctx, backup.Name, at); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(s.backups, func(b Backup) bool { return b.Incremental && matches(b) }) {
		_, _ = s.collectPacks(ctx) // or the erasure starts that wait
	}
	return nil
}

// discard is the Discard hook.
func (b Backups) discard(ctx context.Context, d lifecycle.Discarding) error {
	if err := b.check(); err != nil {
		return err
	}
	s := &session{storage: b.Storage, prefix: sessionPrefix(d.Key)}
	for _, token := range d.Destroyed {
		if err := s.markDiscarded(ctx, s.prefix+string(token), d.At); err != nil {
			return err
		}
	}
	s, err := s.listAgain(ctx)
	if err != nil {
		return err
	}
	givenUp := func(backup Backup) bool {
		spared := slices.Contains(d.Keep, backup.Token) || backup.SavedAt.After(d.At.Add(maxSkew))
		return !spared || slices.Contains(d.Destroyed, backup.Token)
	}
	if !d.Final || !b.EraseOnEnd {
		return s.giveUp(ctx, d.At, givenUp)
	}
	kept := s.without(givenUp).backups
	if len(kept) == 0 && len(d.Keep) == 0 {
		return b.eraseUnder(ctx, s.prefix, keepMarks)
	}
	// The packs may be shared with what is kept, and are left for the Erase hook.
	return s.deleteBackups(ctx, s.without(func(b Backup) bool { return !givenUp(b) }).backups)
}

// purge is the Purge hook.
func (b Backups) purge(ctx context.Context, tenant string) error {
	if b.EraseOnEnd {
		return b.eraseUnder(ctx, tenantPrefix(tenant), keepMarks)
	}
	now := time.Now()
	return b.eachSession(ctx, tenantPrefix(tenant), func(s *session) error {
		return s.giveUp(ctx, now, func(backup Backup) bool { return !backup.Discarded })
	})
}
