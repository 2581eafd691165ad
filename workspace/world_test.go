package workspace_test

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/workspace"
)

const day = 24 * time.Hour

var child = binding.Key{Tenant: "acme", Session: "child"}

// world is an application with checkpoints, on the fake provider and fake time.
type world struct {
	*testing.T
	ctx     context.Context
	cloud   *fake.Cloud
	store   binding.Store
	storage workspace.Storage
	backups workspace.Backups
	m       *lifecycle.Manager
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			T:       t,
			ctx:     t.Context(),
			cloud:   fake.New(fake.Config{}),
			store:   memstore.New(),
			storage: workspace.Memory(),
		}
		w.backups = workspace.Backups{Storage: w.storage, Incremental: true}
		w.restart()
		test(w)
	})
}

// restart has the world use a new manager, with its present backups.
func (w *world) restart() { w.m = w.start(w.store, w.backups) }

func (w *world) start(store binding.Store, backups workspace.Backups) *lifecycle.Manager {
	cfg := lifecycle.Config{
		Namespace: "test",
		Logger:    slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{
			{Name: "first", Provider: w.cloud.Provider("a")}, {Name: "second", Provider: w.cloud.Provider("b")},
		},
	}
	backups.Attach(&cfg)
	m := Must(lifecycle.New(w.ctx, SweptAllAlong(store), cfg))(w)
	w.Cleanup(func() { _ = m.Close(context.Background()) })
	return m
}

// turn makes the session's files these, each "name=content", and takes a checkpoint, or with no label saves.
func (w *world) turn(label, files string) workspace.Backup {
	w.Helper()
	lease := w.write(chat, files)
	defer time.Sleep(2 * time.Second)
	defer lease.Release()
	if label == "" {
		return Must(w.backups.Save(w.ctx, lease))(w)
	}
	return Must(w.backups.Checkpoint(w.ctx, lease, label))(w)
}

func (w *world) write(key binding.Key, files string) *lifecycle.Lease {
	w.Helper()
	tree := fstest.MapFS{}
	for file := range strings.FieldsSeq(files) {
		name, content, _ := strings.Cut(file, "=")
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	lease := Must(w.m.Acquire(w.ctx, key))(w)
	Must(workspace.PushFS(w.ctx, lease, tree, ".", &workspace.Options{Mirror: true}))(w)
	return lease
}

// files returns a session's files as turn takes them, and the lease that read them.
func (w *world) files(key binding.Key, opts ...lifecycle.AcquireOption) (string, *lifecycle.Lease) {
	w.Helper()
	lease := Must(w.m.Acquire(w.ctx, key, opts...))(w)
	defer time.Sleep(2 * time.Second)
	defer lease.Release()
	var files []string
	for _, entry := range Must(lease.ReadDir(w.ctx, "."))(w) {
		files = append(files, entry.Name+"="+string(Must(lease.ReadFile(w.ctx, entry.Name))(w)))
	}
	return strings.Join(files, " "), lease
}

func (w *world) wantFiles(when, want string) *lifecycle.Lease {
	w.Helper()
	got, lease := w.files(chat)
	Equal(w, "the files "+when, got, want)
	return lease
}

func (w *world) filesIn(key binding.Key, checkpoint string) string {
	w.Helper()
	fsys := Must(w.backups.FS(w.ctx, key, checkpoint))(w)
	var files []string
	for _, entry := range Must(fs.ReadDir(fsys, "."))(w) {
		files = append(files, entry.Name()+"="+string(Must(fs.ReadFile(fsys, entry.Name()))(w)))
	}
	return strings.Join(files, " ")
}

// lose removes the session's sandbox, and restarts so that no handle hides it.
func (w *world) lose() {
	current, _ := Must(w.m.Status(w.ctx, chat))(w).Current()
	w.cloud.Remove(current.ID)
	w.restart()
}

func (w *world) sweepAfter(d time.Duration) {
	time.Sleep(d)
	for range 3 {
		Must(w.m.Sweep(w.ctx, nil))(w)
	}
}

func (w *world) labels(key binding.Key) string {
	var labels []string
	for _, backup := range Must(w.backups.List(w.ctx, key))(w) {
		labels = append(labels, cmp.Or(backup.Label, "-"))
	}
	return strings.Join(labels, " ")
}

// objects returns the names in the storage that end in a suffix, sorted.
func (w *world) objects(suffix string) []string {
	return slices.Sorted(slices.Values(slices.DeleteFunc(Must(w.storage.List(w.ctx, ""))(w), func(name string) bool {
		return !strings.HasSuffix(name, suffix)
	})))
}

// newPack returns the pack that do stores.
func (w *world) newPack(do func()) string {
	before := w.objects(".pack")
	do()
	added := slices.DeleteFunc(w.objects(".pack"), func(name string) bool { return slices.Contains(before, name) })
	Equal(w, "new packs", len(added), 1)
	return added[0]
}

func damage(t testing.TB, storage workspace.Storage, name string) {
	data := Must(io.ReadAll(Must(storage.Open(t.Context(), name))(t)))(t)
	data[len(data)-9]++
	OK(t, storage.Put(t.Context(), name, bytes.NewReader(data)))
}

// pruneFully prunes until the packs that are unused now are gone.
func (w *world) pruneFully() {
	w.Helper()
	for range 2 {
		Must(w.backups.PruneAll(w.ctx, w.m))(w)
		time.Sleep(2 * time.Hour)
	}
}

// gate is asked before each call of a storage or a store, and may block or fail it.
type gate func(call, name string) error

type gatedStorage struct {
	workspace.Storage
	gate
}

func (s gatedStorage) Put(ctx context.Context, name string, r io.Reader) error {
	if err := s.gate("put", name); err != nil {
		return err
	}
	return s.Storage.Put(ctx, name, r)
}

func (s gatedStorage) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	if err := s.gate("open", name); err != nil {
		return nil, err
	}
	return s.Storage.Open(ctx, name)
}

func (s gatedStorage) List(ctx context.Context, prefix string) ([]string, error) {
	if err := s.gate("list", prefix); err != nil {
		return nil, err
	}
	return s.Storage.List(ctx, prefix)
}

func (s gatedStorage) Delete(ctx context.Context, name string) error {
	if err := s.gate("delete", name); err != nil {
		return err
	}
	return s.Storage.Delete(ctx, name)
}

func (w *world) gated(g gate) workspace.Backups {
	backups := w.backups
	backups.Storage = gatedStorage{w.storage, g}
	return backups
}
