package workspace_test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/workspace"
)

func TestCheckpointsAreListedFoundAndCompared(t *testing.T) {
	inWorld(t, func(w *world) {
		const odd = "méssage /../ 🙂"
		w.backups.Incremental = false
		full := w.turn("", "a=1 b=1 c=1")
		lease := w.write(chat, "a=1")
		Mentions(w, Err(w.backups.Checkpoint(w.ctx, lease, "x")), "Incremental")
		w.backups.Incremental = true
		for _, label := range []string{"", strings.Repeat("x", 81), "a\nb", "\xff"} {
			Mentions(w, Err(w.backups.Checkpoint(w.ctx, lease, label)), "label")
		}
		first := w.turn("one", "a=1 b=1 c=1")
		w.turn(odd, "a=1 b=2 d/e=1")
		Equal(w, "labels", w.labels(chat), odd+" one -")
		Equal(w, "by its ID", Must(w.backups.Find(w.ctx, chat, first.ID))(w), first)
		for _, from := range []string{"one", full.ID} {
			Equal(w, "changes", fmt.Sprint(Must(w.backups.Changes(w.ctx, chat, from, odd))(w)),
				"[{b modified -rw-r--r--} {c removed -rw-r--r--} {d added dr-xr-xr-x} {d/e added -rw-r--r--}]")
		}
		w.turn("one", "again=1")
		Equal(w, "a label used again", w.filesIn(chat, "one"), "again=1")
		for _, missing := range []string{"", "two"} {
			Is(w, Err(w.backups.Find(w.ctx, chat, missing)), workspace.ErrNoBackup)
		}
		Is(w, Err(w.backups.Find(w.ctx, child, first.ID)), workspace.ErrNoBackup)
	})
}

func TestACheckpointIsAFileSystemThatNeedsNoSandbox(t *testing.T) {
	inBothFormats(t, func(h *host, p providers.Provider) {
		ctx := h.Context()
		saved := h.work(
			"mkdir -p d/e d-; seq 300000 >d/big; ln d/big hard; touch empty; echo f >d/e/f; ln -s e/f d/near; ln -s ../d/e d-/up",
		)
		escaping := h.work("ln -s /etc/passwd abs; ln -s ../d/big out; ln -s loop loop")
		h.lose(p)
		fsys := Must(h.backups.FS(ctx, chat, saved.ID))(h)
		OK(h, fstest.TestFS(Must(fs.Sub(fsys, "d/e"))(h), "f"))
		OK(h, fstest.TestFS(Must(fs.Sub(fsys, "d-"))(h), "up"))
		Equal(
			h,
			"through links",
			string(Must(fs.ReadFile(fsys, "d-/up/f"))(h))+string(Must(fs.ReadFile(fsys, "d/near"))(h)),
			"f\nf\n",
		)

		request := httptest.NewRequest(http.MethodGet, "/hard", nil)
		response := httptest.NewRecorder()
		request.Header.Set("Range", "bytes=-7")
		http.FileServerFS(fsys).ServeHTTP(response, request)
		Equal(h, "a range", response.Body.String(), "300000\n")

		fsys = Must(h.backups.FS(ctx, chat, escaping.ID))(h)
		for _, name := range []string{"abs", "out", "empty/x"} {
			Is(h, Err(fsys.Open(name)), fs.ErrNotExist)
		}
		Mentions(h, Err(fsys.Open("loop")), "links")
		Is(h, Err(fsys.Open("../d")), fs.ErrInvalid)
	})
}

func TestAnExportIsAFullBackup(t *testing.T) {
	inWorld(t, func(w *world) {
		saved := w.turn("one", "a=1 b=2")
		var archive bytes.Buffer
		OK(w, w.backups.Export(w.ctx, chat, "one", &archive))
		OK(w, w.backups.Erase(w.ctx, chat))
		Equal(w, "objects after an erase", len(w.objects("")), 0)
		OK(w, w.storage.Put(w.ctx, saved.Name[:strings.Index(saved.Name, ".")]+".tar.gz", &archive))
		w.lose()
		w.wantFiles("restored from it", "a=1 b=2")
	})
}

func TestALossRestoresWhatARewindOrItsUndoingLeft(t *testing.T) {
	undo := func(w *world, _ binding.Token) { OK(w, w.backups.UndoRewind(w.ctx, w.m, chat)) }
	reinstate := func(w *world, old binding.Token) { OK(w, w.m.Reinstate(w.ctx, chat, old)) }
	for name, c := range map[string]struct {
		after func(*world, binding.Token)
		want  string
	}{
		"straight after": {func(*world, binding.Token) {}, "a=1"},
		"after a move": {func(w *world, _ binding.Token) {
			OK(w, w.m.Move(w.ctx, chat, "second", workspace.Transfer))
		}, "a=1"},
		"after an undo": {undo, "a=2 unsaved=1"},
		"after an undo and a move": {func(w *world, old binding.Token) {
			undo(w, old)
			OK(w, w.m.Move(w.ctx, chat, "second", workspace.Transfer))
		}, "a=2 unsaved=1"},
		"after Reinstate": {reinstate, "a=2 unsaved=1"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.turn("one", "a=1")
				w.turn("two", "a=2 b=2")
				old := w.write(chat, "a=2 unsaved=1")
				old.Release()
				OK(w, w.backups.Rewind(w.ctx, w.m, chat, "one", nil))
				c.after(w, old.Token())
				for _, when := range []string{"after a loss", "after another"} {
					w.lose()
					w.wantFiles(when, c.want)
				}
				Equal(w, "a later checkpoint", w.filesIn(chat, "two"), "a=2 b=2")
			})
		})
	}
}

func TestTheTreeFromBeforeARewindOutlastsLaterSaves(t *testing.T) {
	inWorld(t, func(w *world) {
		w.turn("one", "a=1")
		old := w.turn("", "a=2")
		w.sweepAfter(time.Hour)
		OK(w, w.backups.Rewind(w.ctx, w.m, chat, "one", nil))
		for range 5 {
			w.turn("", "a=3")
		}
		OK(w, w.m.Reinstate(w.ctx, chat, old.Token))
		w.lose()
		w.wantFiles("after a loss", "a=2")
	})
}

func TestRewindOfAnExpiredSessionButNotADestroyedOne(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.turn("one", "a=1")
		w.turn("two", "a=2")
		w.sweepAfter(30 * day)
		Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 0)
		OK(w, w.backups.Rewind(w.ctx, w.m, chat, "one", &workspace.RewindOptions{Environment: "second"}))
		lease := w.wantFiles("after the rewind", "a=1")
		told, _ := lease.Restoration()
		Equal(
			w,
			"the lease",
			fmt.Sprint(lease.Environment(), lease.RestoredAt().Equal(first.SavedAt), told.From == first.ID),
			"secondtrue true",
		)
		Is(w, w.backups.UndoRewind(w.ctx, w.m, chat), lifecycle.ErrNoSandbox)

		// The destroy lands between the finding of the checkpoint and the manager's rewind.
		destroy := sync.OnceFunc(func() { OK(w, w.m.Destroy(w.ctx, chat)) })
		Is(w, w.gated(func(call, _ string) error {
			if call == "open" {
				destroy()
			}
			return nil
		}).Rewind(w.ctx, w.m, chat, "two", nil), workspace.ErrNoBackup)
		Is(w, Err(w.backups.Fork(w.ctx, w.m, chat, "two", child)), workspace.ErrNoBackup)
		w.wantFiles("after the destroy", "")
	})
}

func TestAForkStartsNoSandboxAndOutlivesItsParent(t *testing.T) {
	inWorld(t, func(w *world) {
		w.backups.EraseOnEnd = true
		w.restart()
		w.turn("one", "a=1")
		w.turn("two", "a=2")
		Equal(w, "its label", Must(w.backups.Fork(w.ctx, w.m, chat, "one", child))(w).Label, "one")
		Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 1)
		for _, taken := range []binding.Key{child, chat} {
			Is(w, Err(w.backups.Fork(w.ctx, w.m, chat, "two", taken)), fs.ErrExist)
		}
		unsaved := binding.Key{Tenant: "acme", Session: "unsaved"}
		w.write(unsaved, "x=1").Release()
		Is(w, Err(w.backups.Fork(w.ctx, w.m, chat, "two", unsaved)), fs.ErrExist)

		OK(w, w.m.End(w.ctx, chat))
		Equal(w, "packs once the parent is erased", len(w.objects(".pack")), 1)
		Is(w, Err(w.backups.Fork(w.ctx, w.m, child, "one", chat)), lifecycle.ErrEnded)
		files, lease := w.files(child, lifecycle.InEnvironment("second"))
		Equal(w, "the child", files+" "+lease.Environment(), "a=1 second")
	})
}

func TestCheckpointsAreKeptByCountAndAge(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range 5 {
			w.turn(fmt.Sprint(i), fmt.Sprint("a=", i))
			w.turn("", fmt.Sprint("b=", i))
		}
		Equal(w, "by default", w.labels(chat), "- 4 - 3 - 2 1 0")
		w.backups.Keep, w.backups.KeepLabelled = 1, 2
		w.turn("5", "a=5")
		Equal(w, "by count", w.labels(chat), "5 - 4")

		before := Must(w.backups.StoredBytes(w.ctx, "acme"))(w)
		Equal(w, "at first", Must(w.backups.Prune(w.ctx, w.m, "acme"))(w), workspace.Pruned{})
		time.Sleep(2*time.Hour - time.Second)
		Equal(w, "too soon", Must(w.backups.Prune(w.ctx, w.m, "acme"))(w), workspace.Pruned{})
		time.Sleep(time.Second)
		Equal(w, "later", Must(w.backups.Prune(w.ctx, w.m, "acme"))(w), workspace.Pruned{Packs: 8})
		w.backups.Incremental = false
		w.turn("", "a=full")
		var stored int64
		for _, name := range w.objects("") {
			stored += Must(io.Copy(io.Discard, Must(w.storage.Open(w.ctx, name))(w)))(w)
		}
		Equal(w, "bytes", Must(w.backups.StoredBytes(w.ctx, "acme"))(w), stored)
		Equal(w, "space was freed", stored < before, true)
		Equal(w, "another tenant's", Must(w.backups.StoredBytes(w.ctx, "other"))(w), 0)

		w.backups.MaxAge = day
		time.Sleep(2 * day)
		w.pruneFully()
		Equal(w, "while it has a sandbox", w.labels(chat), "-")
		w.sweepAfter(30 * day)
		Must(w.backups.Prune(w.ctx, w.m, "other"))(w)
		w.pruneFully()
		Equal(w, "just after it has expired", w.labels(chat), "-")
		time.Sleep(2 * day)
		w.pruneFully()
		Equal(w, "objects in the end", fmt.Sprint(w.objects("")), "[]")
	})
}

func TestOnlyWhatChangedIsFetchedAndStored(t *testing.T) {
	t.Parallel()
	onLocalAndContainers(t, func(t *testing.T, p providers.Provider) {
		var commands atomic.Int32
		var fetched []string
		h := newHost(t, lifecycle.Policy{}, meddling{p, func(s providers.Sandbox) providers.Sandbox {
			return meddler{s, func(*providers.Command) { commands.Add(1) }}
		}})
		h.backups.Incremental = true
		h.backups.Options.Progress = func(p workspace.Progress) { fetched = append(fetched, p.Path) }
		ctx := t.Context()
		lease := Must(h.manager().Acquire(t.Context(), chat))(t)
		save := func(label, line string) (stored int64) {
			shell(t, lease, line+"; sleep 0.1")
			before := Must(h.backups.StoredBytes(ctx, chat.Tenant))(t)
			fetched = nil
			commands.Store(0)
			Must(h.backups.Checkpoint(ctx, lease, label))(t)
			return Must(h.backups.StoredBytes(ctx, chat.Tenant))(t) - before
		}
		save("first", "for i in $(seq 100); do echo $i >$i; done; head -c 30000000 /dev/urandom >big")
		save("hidden", "touch -r 7 .; echo 8 >7; touch -r . 7") // the same size, time and inode
		Equal(t, "fetched, and commands", fmt.Sprint(slices.Compact(fetched), commands.Load()), "[7] 3")
		Equal(
			t,
			"changes",
			fmt.Sprint(Must(h.backups.Changes(ctx, chat, "first", "hidden"))(t)),
			"[{7 modified -rw-r--r--}]",
		)
		for label, line := range map[string]string{"inserted": "{ echo x; cat big; } >new; mv new big", "renamed": "cp big copy"} {
			if stored := save(label, line); stored > 10<<20 {
				t.Errorf("%s: %d bytes were stored", label, stored)
			}
		}
	})
}
