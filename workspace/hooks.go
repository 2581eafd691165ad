package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/erasehook"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/lifecycle"
)

// Attach connects backups to a manager that is yet to be made. The host's own hooks, whether they are set before or
// after this, run first.
//
//   - Unsaved work is backed up before the library suspends or deletes it.
//   - A lost sandbox is replaced only if there is a verified backup.
//   - A session's new sandbox gets exactly the tree of its latest backup, whatever its template or the Prepare
//     hook put there, before the AfterFill hook runs. Lease.RestoredAt tells how old those files are, and
//     Lease.Restoration what they lack. If that undoes what Prepare wrote, the manager's logger is told.
//   - After a Destroy, an End or a Purge, the session starts clean, and a sweep erases its backups a day later.
func (b Backups) Attach(cfg *lifecycle.Config) { cfg.Extend(b.addHooks) }

func (b Backups) addHooks(cfg *lifecycle.Config) {
	own := cfg.Hooks
	log := cmp.Or(cfg.Logger, slog.Default())
	if own.Prepare != nil {
		watch := &prepareWatch{backups: b, log: log}
		own.Prepare = watch.around(own.Prepare)
		own.AfterFill = chain(watch.report, own.AfterFill)
	}
	cfg.Hooks.Prepare = chain(own.Prepare, b.prepare)
	cfg.Hooks.AfterFill = chain(b.baselineHook(log), own.AfterFill)
	cfg.Hooks.Discard = chain(own.Discard, b.discard)
	cfg.Hooks.Erase = erasehook.Join(own.Erase, b.erase)
	cfg.Hooks.Purge = chain(own.Purge, b.purge)
	cfg.Hooks.Save = chain(own.Save, func(ctx context.Context, s lifecycle.Saving) error {
		_, err := b.save(ctx, s, saveKind{thorough: true})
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
			return fmt.Errorf("%w: if this is the right storage, rebuild the session to start it clean", err)
		}
		return err
	}
}

func chain[T any](first, second func(context.Context, T) error) func(context.Context, T) error {
	if first == nil {
		return second
	}
	if second == nil {
		return first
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
		last := p.Replaces
		if p.Predecessor != nil {
			last = p.Predecessor.Token
			if s.wentOnSince(last, p.Predecessor.Since) {
				last = ""
			}
			if p.Predecessor.Reason == binding.ReasonTurnFailed { // what it saved afterwards is set apart
				s = s.without(func(b Backup) bool { return b.Retained })
			}
		}
		used, err := s.latest(ctx, last, o.Limits, func(v saved) error { return v.fill(ctx, p, o) })
		if err != nil {
			return ignoreNoBackup(err)
		}
		// After a rewind or its undoing the newest may be another sandbox's, which a second loss must not restore.
		newest, _ := s.newest(Backup.current)
		if used.Token == last && (!used.current() || newest.Token != used.Token) {
			like := s.next(p.Token)
			like.SavedAt = used.SavedAt
			_, err = s.duplicate(ctx, used, like)
		}
		return err
	})
}

func ignoreNoBackup(err error) error {
	if errors.Is(err, ErrNoBackup) {
		return nil
	}
	return err
}

// baselineHook returns the hook that saves the tree which a rebuilt or moved sandbox begins with. Without that, a
// loss before its first save would bring back the files from before a rebuild.
func (b Backups) baselineHook(log *slog.Logger) func(context.Context, *lifecycle.Preparation) error {
	return func(ctx context.Context, p *lifecycle.Preparation) error {
		if p.Origin != lifecycle.Moved {
			return nil
		}
		err := b.saveBaseline(ctx, p)
		if err != nil && p.Predecessor != nil && p.Predecessor.Reason == binding.ReasonMoved {
			// A move is also how a session leaves a failing provider, so it does not wait for the storage.
			log.Warn("sandbind: a moved sandbox was not saved, and will be when it is next idle",
				"tenant", p.Key.Tenant, "session", p.Key.Session, "error", redact.Text(err.Error()))
			return nil
		}
		return err
	}
}

func (b Backups) saveBaseline(ctx context.Context, p *lifecycle.Preparation) error {
	s, err := b.session(ctx, p.Key)
	if err != nil {
		return err
	}
	if _, recorded := s.newest(func(b Backup) bool { return b.Token == p.Token }); recorded { // by a rewind
		return nil
	}
	_, err = b.save(ctx, lifecycle.Saving{Key: p.Key, Token: p.Token, Sandbox: p.Sandbox}, saveKind{baseline: true})
	return err
}

// fill gives a new sandbox exactly the saved tree, and says so in p.
func (v saved) fill(ctx context.Context, p *lifecycle.Preparation, o Options) error {
	o.Mirror = true
	o.newSandbox = true
	// The files go back where they came from. An absolute root is of one provider, and an older full backup
	// has none on record.
	if (v.Incremental || v.root != "") && !path.IsAbs(v.root) && !path.IsAbs(o.Root) {
		o.Root = v.root
	}
	restored, err := v.restore(ctx, p.Sandbox, o)
	omitted := restored.Omitted()
	p.RestoredAt = v.SavedAt
	p.Restoration = &lifecycle.Restoration{From: v.ID, Omitted: omitted, OmittedCount: len(omitted)}
	for _, damage := range v.Damaged() {
		p.Restoration.Damaged = append(p.Restoration.Damaged, damage.Error())
	}
	return err
}
