package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/erasehook"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/lifecycle"
)

// prepareHook is the type of the Prepare and AfterFill hooks.
type prepareHook = func(context.Context, *lifecycle.Preparation) error

// AddHooks makes a manager save, restore, discard and erase backups. The host's own hooks run first, except for its
// AfterFill, which runs last.
func (r Repository) AddHooks(cfg *lifecycle.Config) {
	host := cfg.Hooks
	log := cmp.Or(cfg.Logger, slog.Default())
	if host.Prepare != nil {
		watch := &prepareWatch{repo: r, log: log}
		host.Prepare = watch.wrap(host.Prepare)
		host.AfterFill = chain(watch.report, host.AfterFill)
	}
	cfg.Hooks.Prepare = chain(host.Prepare, r.restoreNewSandbox)
	cfg.Hooks.AfterFill = chain(r.firstTreeHook(log), host.AfterFill)
	cfg.Hooks.Save = chain(host.Save, r.saveUnsavedWork)
	cfg.Hooks.Discard = chain(host.Discard, r.discard)
	cfg.Hooks.Purge = chain(host.Purge, r.purge)
	cfg.Hooks.Erase = erasehook.Join(host.Erase, r.eraseDue)
	cfg.Hooks.BeforeReplace = func(ctx context.Context, key binding.Key, loss binding.Loss) error {
		if host.BeforeReplace != nil {
			if err := host.BeforeReplace(ctx, key, loss); err != nil {
				return err
			}
		}
		return r.requireBackup(ctx, key, loss.Token)
	}
}

// chain returns a hook that runs first, and then second unless first fails. Either may be nil.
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

// saveUnsavedWork is the Save hook.
func (r Repository) saveUnsavedWork(ctx context.Context, saving lifecycle.Saving) error {
	_, err := r.save(ctx, saveRequest{Saving: saving, thorough: true})
	return err
}

// requireBackup fails unless there is a verified backup to fill the replacement of a lost sandbox.
func (r Repository) requireBackup(ctx context.Context, key binding.Key, lost binding.Token) error {
	_, err := r.Latest(ctx, key, lost)
	if r.ReplaceUnsaved {
		return ignore(err, ErrNoBackup)
	}
	if errors.Is(err, ErrNoBackup) {
		return fmt.Errorf("%w: if this is the right storage, rebuild the session to start it clean", err)
	}
	return err
}

// firstTreeHook returns the AfterFill hook that saves the tree which a rebuilt or moved sandbox begins with. Without
// that, a loss before its first save would bring back the files from before a rebuild.
func (r Repository) firstTreeHook(log *slog.Logger) prepareHook {
	return func(ctx context.Context, p *lifecycle.Preparation) error {
		if p.Origin != lifecycle.Moved {
			return nil
		}
		err := r.saveFirstTree(ctx, p)
		isMove := p.Predecessor != nil && p.Predecessor.Reason == binding.ReasonMoved
		if err != nil && isMove {
			// A move is also how a session leaves a failing provider, so it does not wait for the storage.
			log.Warn("sandbind: a moved sandbox was not saved, and will be when it is next idle",
				"tenant", p.Key.Tenant, "session", p.Key.Session, "error", redact.Text(err.Error()))
			return nil
		}
		return err
	}
}

func (r Repository) saveFirstTree(ctx context.Context, p *lifecycle.Preparation) error {
	s, err := r.listSession(ctx, p.Key)
	if err != nil {
		return err
	}
	if _, savedByRewind := s.newestOf(p.Token); savedByRewind {
		return nil
	}
	saving := lifecycle.Saving{Key: p.Key, Token: p.Token, Sandbox: p.Sandbox}
	_, err = r.save(ctx, saveRequest{Saving: saving, provisional: true})
	return err
}
