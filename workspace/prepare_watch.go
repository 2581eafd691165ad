package workspace

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
)

const (
	// maxWatchedFiles bounds the reading that a watch adds. It takes the smallest files, as credentials are.
	maxWatchedFiles = 256
	// forgetWatchAfter drops the watch on a sandbox whose making failed.
	forgetWatchAfter = time.Hour
)

// prepareWatch tells the host when a restore, a rewind or a move undoes what its Prepare hook wrote. It only
// advises, so none of its own failures fails the sandbox.
type prepareWatch struct {
	backups Backups
	log     *slog.Logger
	written sync.Map // from a token to its *preparedFiles
}

type preparedFiles struct {
	files  tree
	sums   map[string]checksum
	forget *time.Timer
}

// around returns a hook that runs prepare, and notes what it wrote if the sandbox is then to be filled.
func (w *prepareWatch) around(prepare func(context.Context, *lifecycle.Preparation) error) func(context.Context, *lifecycle.Preparation) error {
	return func(ctx context.Context, p *lifecycle.Preparation) error {
		if !w.willBeFilled(ctx, p) {
			return prepare(ctx, p)
		}
		_, before, listErr := w.list(ctx, p)
		if err := prepare(ctx, p); err != nil {
			return err
		}
		if listErr == nil {
			w.note(ctx, p, before)
		}
		return nil
	}
}

func (w *prepareWatch) willBeFilled(ctx context.Context, p *lifecycle.Preparation) bool {
	if p.Origin == lifecycle.Moved {
		return true
	}
	s, err := w.backups.session(ctx, p.Key)
	return err == nil && slices.ContainsFunc(s.backups, func(b Backup) bool { return !b.Discarded })
}

func (w *prepareWatch) list(ctx context.Context, p *lifecycle.Preparation) (sandboxFolder, tree, error) {
	o, err := w.backups.Options.complete()
	if err != nil {
		return nil, nil, err
	}
	folder := inSandbox(p.Sandbox, o, ".")
	listed, err := inventoryOf(ctx, folder, o.Limits)
	if err != nil {
		return nil, nil, err
	}
	return folder, listed.items, nil
}

func (w *prepareWatch) note(ctx context.Context, p *lifecycle.Preparation, before tree) {
	folder, after, err := w.list(ctx, p)
	if err != nil {
		return
	}
	files := slices.DeleteFunc(after, func(it item) bool {
		was := before.find(it.name)
		unchanged := was != nil && was.size == it.size && was.modTime.Equal(it.modTime) && was.stamp == it.stamp
		return unchanged || !it.mode.IsRegular()
	})
	if len(files) == 0 {
		return
	}
	slices.SortStableFunc(files, func(a, b item) int { return cmp.Compare(a.size, b.size) })
	files = files[:min(len(files), maxWatchedFiles)]
	files.sort()
	sums, err := folder.checksums(ctx, files)
	if err != nil {
		return
	}
	token := p.Token
	forget := time.AfterFunc(forgetWatchAfter, func() { w.written.Delete(token) })
	w.written.Store(token, &preparedFiles{files, sums, forget})
}

// report is an AfterFill hook.
func (w *prepareWatch) report(ctx context.Context, p *lifecycle.Preparation) error {
	value, _ := w.written.LoadAndDelete(p.Token)
	prepared, watched := value.(*preparedFiles)
	if !watched {
		return nil
	}
	prepared.forget.Stop()
	if undone := w.undone(ctx, p, prepared); len(undone) > 0 {
		w.log.Warn("sandbind: the session's own files replaced or removed what the Prepare hook wrote: write it in Hooks.AfterFill",
			"tenant", p.Key.Tenant, "session", p.Key.Session, "count", len(undone), "paths", undone[:min(len(undone), 10)])
	}
	return nil
}

// undone names the files that are no longer as Prepare left them.
func (w *prepareWatch) undone(ctx context.Context, p *lifecycle.Preparation, prepared *preparedFiles) (names []string) {
	folder, now, err := w.list(ctx, p)
	if err != nil {
		return nil
	}
	var alike tree
	for _, was := range prepared.files {
		if it := now.find(was.name); it != nil && it.mode.IsRegular() && it.size == was.size {
			alike = append(alike, *it)
		}
	}
	sums, err := folder.checksums(ctx, alike)
	if err != nil {
		return nil
	}
	for _, was := range prepared.files {
		if sum, found := sums[was.name]; !found || sum != prepared.sums[was.name] {
			names = append(names, was.name)
		}
	}
	return names
}
