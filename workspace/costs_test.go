package workspace_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/workspace"
)

// countingStorage counts the bytes that are read from it.
type countingStorage struct {
	workspace.Storage
	read atomic.Int64
}

func (s *countingStorage) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := s.Storage.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	counted := providerkit.ReaderFunc(func(p []byte) (int, error) {
		n, err := object.Read(p)
		s.read.Add(int64(n))
		return n, err
	})
	return struct {
		io.Reader
		io.Closer
	}{counted, object}, nil
}

// metered is a session with one checkpoint kept, whose files are random bytes.
type metered struct {
	testing.TB
	provider providers.Provider
	storage  *countingStorage
	backups  workspace.Backups
	m        *lifecycle.Manager
	lease    *lifecycle.Lease
	random   *rand.ChaCha8
	sizes    map[string]int
}

func newMetered(t testing.TB, p providers.Provider) *metered {
	s := &metered{TB: t, provider: p, random: rand.NewChaCha8([32]byte{}), sizes: map[string]int{}}
	s.storage = &countingStorage{Storage: workspace.Memory()}
	s.backups = workspace.Backups{Storage: s.storage, Incremental: true, Keep: 1}
	cfg := lifecycle.Config{Namespace: "test", Environments: []lifecycle.Environment{{Name: "first", Provider: p}}}
	s.backups.Attach(&cfg)
	s.m = Must(lifecycle.New(t.Context(), memstore.New(), cfg))(t)
	t.Cleanup(func() {
		OK(t, s.m.Destroy(context.Background(), chat, lifecycle.Force()))
		OK(t, s.m.Close(context.Background()))
	})
	s.lease = Must(s.m.Acquire(t.Context(), chat))(t)
	return s
}

func onFake() providers.Provider { return fake.New(fake.Config{}).Provider("a") }

// write makes files of one size.
func (s *metered) write(size int, names ...string) {
	tree := fstest.MapFS{}
	for _, name := range names {
		tree[name] = &fstest.MapFile{Data: make([]byte, size), Mode: 0o644}
		Must(s.random.Read(tree[name].Data))(s)
		s.sizes[name] = size
	}
	Must(workspace.PushFS(s.Context(), s.lease, tree, ".", nil))(s)
}

// hashedNames returns new names, which fall all over the order of paths.
func (s *metered) hashedNames(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, len(s.sizes)+i)))[:40])
	}
	return names
}

func (s *metered) remove(name string) {
	OK(s, s.lease.RemoveAll(s.Context(), name))
	delete(s.sizes, name)
}

func (s *metered) save() workspace.Backup { return Must(s.backups.Save(s.Context(), s.lease))(s) }

func (s *metered) sizeOf(object string) int64 {
	return Must(io.Copy(io.Discard, Must(s.storage.Open(s.Context(), object))(s)))(s)
}

func (s *metered) timesTheTree(bytes int64) float64 {
	total := 0
	for _, size := range s.sizes {
		total += size
	}
	return float64(bytes) / float64(total)
}

func (s *metered) bytesRead(do func()) int64 {
	before := s.storage.read.Load()
	do()
	return s.storage.read.Load() - before
}

// churn takes turns that each rewrite one large file, and add small ones.
func (s *metered) churn(turns int) *metered {
	for range turns {
		s.write(3<<20, "large")
		s.write(200, s.hashedNames(25)...)
		s.save()
	}
	return s
}

// restoreCost is what a loss reads, against the tree: it verifies the latest checkpoint, and then restores it.
func (s *metered) restoreCost() (verifying, restoring float64) {
	to := newSandbox(s, s.provider)
	verified := s.bytesRead(func() { Must(s.backups.Latest(s.Context(), chat))(s) })
	restored := s.bytesRead(func() { Must(s.backups.Restore(s.Context(), chat, to))(s) })
	Equal(s, "files that differ", Must(workspace.Copy(s.Context(), s.lease, to, nil))(s).Files, 0)
	return s.timesTheTree(verified), s.timesTheTree(restored)
}

// storageCost is what is stored after pruning, against the tree. It backdates the marks in place of waiting.
func (s *metered) storageCost() float64 {
	ctx := s.Context()
	Must(s.backups.PruneAll(ctx, s.m))(s)
	for _, name := range Must(s.storage.List(ctx, ""))(s) {
		if pack, _, marked := strings.Cut(name, ".unused-"); marked {
			OK(s, s.storage.Put(ctx, pack+".unused-1", strings.NewReader("")))
		}
	}
	Must(s.backups.PruneAll(ctx, s.m))(s)
	return s.timesTheTree(Must(s.backups.StoredBytes(ctx, chat.Tenant))(s))
}

// fill writes a tree of which a fifth is in files of 2 KB.
func (s *metered) fill(megabytes int) *metered {
	for i := range megabytes / 10 {
		s.write(8_000_000, fmt.Sprint("large", i))
	}
	s.write(2000, s.hashedNames(megabytes*100)...)
	return s
}

// idleCost is the MiB that a checkpoint with no change reads, on average.
func (s *metered) idleCost(saves int) float64 {
	s.save()
	read := s.bytesRead(func() {
		for range saves {
			s.save()
		}
	})
	return float64(read) / float64(saves) / (1 << 20)
}

func atMost(t testing.TB, what string, got, most float64) {
	t.Helper()
	t.Logf("%s: %.2f", what, got)
	if got > most {
		t.Errorf("that is over %v", most)
	}
}

func BenchmarkBytesReadToRestore(b *testing.B) {
	for b.Loop() {
		verifying, restoring := newMetered(b, newBackend(b, "local")).churn(40).restoreCost()
		b.ReportMetric(restoring, "restore/tree")
		b.ReportMetric(verifying+restoring, "loss/tree")
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkBytesStoredAfterPruning(b *testing.B) {
	for b.Loop() {
		b.ReportMetric(newMetered(b, newBackend(b, "local")).churn(40).storageCost(), "stored/tree")
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkBytesReadWithNoChange(b *testing.B) {
	for b.Loop() {
		b.ReportMetric(newMetered(b, newBackend(b, "local")).fill(200).idleCost(100), "MiB/checkpoint")
	}
	b.ReportMetric(0, "ns/op")
}

func TestReadsAndStorageFollowTheTreeAndNotItsHistory(t *testing.T) {
	s := newMetered(t, onFake()).churn(Scale(8, 40))
	verifying, restoring := s.restoreCost()
	atMost(t, "read after a loss, against the tree", verifying+restoring, 3)
	atMost(t, "stored, against the tree", s.storageCost(), 3)
}

func TestACheckpointWithNoChangeReadsLittle(t *testing.T) {
	s := newMetered(t, newBackend(t, "local")).fill(Scale(10, 200))
	atMost(t, "MiB read", s.idleCost(Scale(10, 100)), 1)
}

func TestACheckpointWithNoChangeDoesNotReadTheListing(t *testing.T) {
	Slow(t)
	s := newMetered(t, onFake())
	for folder := range 120 {
		names := s.hashedNames(100)
		for i := range names {
			names[i] = fmt.Sprint(folder, "/", names[i], s.random.Uint64())
		}
		s.write(10, names...)
	}
	atMost(t, "MiB read", s.idleCost(4), 1)
}

// thinOut saves many small files, and then removes all but every tenth.
func (s *metered) thinOut() {
	names := s.hashedNames(200)
	s.write(5000, names...)
	s.save()
	for i, name := range names {
		if i%10 != 0 {
			s.remove(name)
		}
	}
}

func TestAPackThatIsMostlyDeadIsLetGo(t *testing.T) {
	s := newMetered(t, onFake())
	s.thinOut()
	s.save()
	_, restoring := s.restoreCost()
	atMost(t, "read, against the tree", restoring, 2)
	atMost(t, "stored, against the tree", s.storageCost(), 2)
}

func TestDamageThatASaveMeetsIsNotBuiltOn(t *testing.T) {
	for name, sizes := range map[string][2]int64{
		"in a pack to copy from": {1_000_000, 1_001_000},
		"in the listing":         {5000, 50_000},
	} {
		t.Run(name, func(t *testing.T) {
			s := newMetered(t, onFake())
			s.write(4<<20, "large") // so that most saves check no pack
			s.thinOut()
			damaged := 0
			for _, object := range Must(s.storage.List(t.Context(), ""))(t) {
				if size := s.sizeOf(object); size > sizes[0] && size < sizes[1] {
					damage(t, s.storage, object)
					damaged++
				}
			}
			Equal(t, "packs that were damaged", damaged, 1)
			saved := s.save()
			Equal(t, "the latest undamaged one", Must(s.backups.Latest(t.Context(), chat))(t).ID, saved.ID)
			s.restoreCost()
		})
	}
}

// In the order of paths, more packs are in use at once than a reader keeps in memory.
func TestFilesThatAreScatteredOverPacksAreReadByPack(t *testing.T) {
	Slow(t)
	s := newMetered(t, onFake())
	var saved workspace.Backup
	for range 12 {
		s.write(100_000, s.hashedNames(Scale(40, 160))...)
		saved = s.save()
	}
	_, restoring := s.restoreCost()
	atMost(t, "read by a restore, against the tree", restoring, 1.2)
	forking := s.bytesRead(func() { Must(s.backups.Fork(t.Context(), s.m, chat, saved.ID, child))(t) })
	atMost(t, "by a fork, which reads back what it writes", s.timesTheTree(forking), 2.2)
	exporting := s.bytesRead(func() { OK(t, s.backups.Export(t.Context(), chat, saved.ID, io.Discard)) })
	atMost(t, "by an export, which goes by path", s.timesTheTree(exporting), 3)
}

func TestSavesAfterTurnsComeRoundToEveryPack(t *testing.T) {
	s := newMetered(t, onFake())
	s.write(9<<20, "large")
	s.save()
	names := Must(s.storage.List(t.Context(), ""))(t)
	damage(t, s.storage, names[slices.IndexFunc(names, func(name string) bool { return s.sizeOf(name) > 4<<20 })])
	var saved workspace.Backup
	for range 20 {
		saved = s.save()
	}
	fsys := Must(s.backups.FS(t.Context(), chat, saved.ID))(t)
	Equal(t, "the size", len(Must(fs.ReadFile(fsys, "large"))(t)), 9<<20)
}

func TestAPruneThatFailsDoesNotFailTheSave(t *testing.T) {
	for _, incremental := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.backups.Keep, w.backups.Incremental = 1, incremental
			w.turn("", "a=1")
			undeletable := w.gated(func(call, _ string) error {
				if call == "delete" {
					return errDown
				}
				return nil
			})
			saved := Must(undeletable.Save(w.ctx, w.write(chat, "a=2")))(w)
			Equal(w, "the files", w.filesIn(chat, saved.ID), "a=2")
			Is(w, Err(undeletable.PruneAll(w.ctx, w.m)), errDown)
			w.turn("", "a=3")
			Equal(w, "after the next save", w.labels(chat), "-")
		})
	}
}
