package repo

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

const (
	// maxWatchedFiles bounds the reading that a watch adds. It takes the smallest files, since credentials are small.
	maxWatchedFiles = 256
	// maxLoggedPaths bounds the names in a warning.
	maxLoggedPaths = 10
	// forgetWatchAfter drops the watch on a sandbox whose creation failed.
	forgetWatchAfter = time.Hour
)

// prepareWatch warns the host when a restore, a rewind or a move undoes what its Prepare hook wrote. It only
// advises, so its own failures are ignored.
type prepareWatch struct {
	repo    Repository
	log     *slog.Logger
	written sync.Map // from a token to its *preparedFiles
}

// preparedFiles is what a Prepare hook wrote.
type preparedFiles struct {
	files  tree.Items
	sums   map[string]tree.Checksum
	forget *time.Timer
}

// wrap returns a hook that runs prepare, and records what it wrote if the sandbox is then to be filled.
func (w *prepareWatch) wrap(prepare prepareHook) prepareHook {
	return func(ctx context.Context, p *lifecycle.Preparation) error {
		if !w.willBeFilled(ctx, p) {
			return prepare(ctx, p)
		}
		_, before, listErr := w.list(ctx, p)
		if err := prepare(ctx, p); err != nil {
			return err
		}
		if listErr == nil {
			w.recordWrites(ctx, p, before)
		}
		return nil
	}
}

func (w *prepareWatch) willBeFilled(ctx context.Context, p *lifecycle.Preparation) bool {
	if p.Origin == lifecycle.Moved {
		return true
	}
	s, err := w.repo.listSession(ctx, p.Key)
	return err == nil && s.hasBackup()
}

func (w *prepareWatch) list(ctx context.Context, p *lifecycle.Preparation) (tree.SandboxFolder, tree.Items, error) {
	c, err := w.repo.Copier.WithDefaults()
	if err != nil {
		return nil, nil, err
	}
	folder := w.repo.rootIn(p.Sandbox).Folder()
	inventory, err := tree.Inventory(ctx, folder, c.Limits)
	if err != nil {
		return nil, nil, err
	}
	return folder, inventory.Items, nil
}

// recordWrites keeps the checksums of the files that differ from the listing before.
func (w *prepareWatch) recordWrites(ctx context.Context, p *lifecycle.Preparation, before tree.Items) {
	folder, after, err := w.list(ctx, p)
	if err != nil {
		return
	}
	files := after.Filter(func(it tree.Item) bool { return it.Mode.IsRegular() && wasWrittenSince(before, it) })
	if len(files) == 0 {
		return
	}
	slices.SortStableFunc(files, func(a, b tree.Item) int { return cmp.Compare(a.Size, b.Size) })
	files = files[:min(len(files), maxWatchedFiles)]
	files.Sort()
	sums, err := folder.Checksums(ctx, files)
	if err != nil {
		return
	}
	token := p.Token
	forget := time.AfterFunc(forgetWatchAfter, func() { w.written.Delete(token) })
	w.written.Store(token, &preparedFiles{files: files, sums: sums, forget: forget})
}

func wasWrittenSince(before tree.Items, it tree.Item) bool {
	was := before.Find(it.Name)
	return was == nil || was.Size != it.Size || was.Stamp != it.Stamp || !was.ModTime.Equal(it.ModTime)
}

// report is an AfterFill hook.
func (w *prepareWatch) report(ctx context.Context, p *lifecycle.Preparation) error {
	value, watched := w.written.LoadAndDelete(p.Token)
	if !watched {
		return nil
	}
	prepared := value.(*preparedFiles)
	prepared.forget.Stop()
	undone := w.undone(ctx, p, prepared)
	if len(undone) == 0 {
		return nil
	}
	const message = "sandbind: the session's own files replaced or removed what the Prepare hook wrote: " +
		"write it in Hooks.AfterFill"
	w.log.Warn(message, "tenant", p.Key.Tenant, "session", p.Key.Session,
		"count", len(undone), "paths", undone[:min(len(undone), maxLoggedPaths)])
	return nil
}

// undone names the files that are no longer as Prepare left them.
func (w *prepareWatch) undone(ctx context.Context, p *lifecycle.Preparation, prepared *preparedFiles) []string {
	folder, now, err := w.list(ctx, p)
	if err != nil {
		return nil
	}
	sameSize := prepared.files.Filter(func(was tree.Item) bool {
		it := now.Find(was.Name)
		return it != nil && it.Mode.IsRegular() && it.Size == was.Size
	})
	sums, err := folder.Checksums(ctx, sameSize)
	if err != nil {
		return nil
	}
	var names []string
	for _, was := range prepared.files {
		if sum, found := sums[was.Name]; !found || sum != prepared.sums[was.Name] {
			names = append(names, was.Name)
		}
	}
	return names
}
