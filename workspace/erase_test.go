package workspace_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

// tool returns a manager with no hooks, as the CLI has on an application's store.
func (w *world) tool() *lifecycle.Manager {
	m := Must(lifecycle.New(w.ctx, w.store, lifecycle.Config{
		Namespace: "test", Logger: slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "first", Provider: w.cloud.Provider("a")}},
	}))(w)
	w.Cleanup(func() { _ = m.Close(context.Background()) })
	return m
}

func (w *world) wantNothingKept() {
	w.Helper()
	Equal(w, "what the storage has", fmt.Sprint(w.objects("")), "[]")
	// A session's erasure and its tenant's run side by side. One that sees the other's work half done stays on record,
	// to look again.
	w.sweepAfter(3 * time.Hour)
	for b := range w.store.List(w.ctx, binding.Query{}) {
		w.Errorf("the store still has %+v", b)
	}
}

func TestWhatIsDeletedIsErasedADayLater(t *testing.T) {
	purge := func(m *lifecycle.Manager, w *world) error { return Err(m.Purge(w.ctx, "acme", lifecycle.Consent())) }
	for name, remove := range map[string]func(*lifecycle.Manager, *world) error{
		"destroy": func(m *lifecycle.Manager, w *world) error { return m.Destroy(w.ctx, chat) },
		"end":     func(m *lifecycle.Manager, w *world) error { return m.End(w.ctx, chat) },
		"purge":   purge,
		"purge after an expiry": func(m *lifecycle.Manager, w *world) error {
			w.sweepAfter(8 * day)
			return purge(m, w)
		},
		"purge with no record left": func(m *lifecycle.Manager, w *world) error {
			w.sweepAfter(8 * day)
			w.sweepAfter(400 * day)
			return purge(m, w)
		},
	} {
		for _, variant := range []string{"checkpoints", "full backups", "by a tool"} {
			t.Run(name+"/"+variant, func(t *testing.T) {
				inWorld(t, func(w *world) {
					w.backups.Incremental = variant != "full backups"
					w.restart()
					w.turn("", "f=secret")
					w.turn("", "g=secret")
					m := w.m
					if variant == "by a tool" {
						m = w.tool()
					}
					OK(w, remove(m, w))
					w.sweepAfter(time.Minute)
					w.sweepAfter(23 * time.Hour)
					Equal(w, "backups within the day", len(Must(w.backups.List(w.ctx, chat))(w)) >= 2, true)
					w.sweepAfter(time.Hour)
					w.wantNothingKept()
				})
			})
		}
	}
}

func TestAnErasureSparesTheNextSessionWithTheKey(t *testing.T) {
	inWorld(t, func(w *world) {
		old := w.newPack(func() { w.turn("old", "f=secret") })
		OK(w, w.m.Destroy(w.ctx, chat))
		w.turn("new", "f=fresh")
		w.sweepAfter(day + time.Minute)
		Equal(w, "what is left of the old", strings.Contains(fmt.Sprint(w.objects("")), old), false)
		Equal(w, "marks", strings.Contains(fmt.Sprint(w.objects("")), "discarded"), false)
		w.lose()
		w.wantFiles("after a loss", "f=fresh")
	})
}

func TestAnErasureOutlastsAStorageThatIsDown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.turn("", "f=secret")
		OK(w, w.m.Destroy(w.ctx, chat))
		w.m = w.start(w.store, w.gated(func(string, string) error { return errDown }))
		w.sweepAfter(3 * day)
		w.restart()
		w.sweepAfter(time.Hour)
		w.wantNothingKept()
	})
}

func TestMarksWithNoTimeCountFromFirstSight(t *testing.T) {
	inWorld(t, func(w *world) {
		backup := w.turn("", "f=secret")
		OK(w, w.storage.Put(w.ctx, backup.Name+".discarded", strings.NewReader("")))
		time.Sleep(30 * day)
		Equal(w, "erased at first sight", Must(w.backups.PruneAll(w.ctx, w.m))(w).Backups, 0)
		time.Sleep(day)
		Equal(w, "erased a day later", Must(w.backups.PruneAll(w.ctx, w.m))(w).Backups, 1)
		Equal(w, "what the storage has", fmt.Sprint(w.objects("")), "[]")
	})
}

func TestErasingLeavesNoMarkAndNoFolder(t *testing.T) {
	inWorld(t, func(w *world) {
		dir := w.TempDir()
		w.backups.Storage = workspace.Folder(dir)
		w.restart()
		w.turn("", "f=secret")
		OK(w, w.m.Destroy(w.ctx, chat))
		OK(w, w.backups.EraseTenant(w.ctx, "acme"))
		Equal(w, "what the folder has", len(Must(os.ReadDir(dir))(w)), 0)
	})
}

func TestAFolderThatIsEmptiedCanBeWrittenToMeanwhile(t *testing.T) {
	storage := workspace.Folder(t.TempDir())
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			name := fmt.Sprint("a/b/c/", writer)
			for range 100 {
				if err := storage.Put(t.Context(), name, strings.NewReader("x")); err != nil {
					t.Error(err)
				}
				if err := storage.Delete(t.Context(), name); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
}

func TestAForkIntoAClosedTenantIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		w.turn("one", "f=1")
		stored := len(w.objects(""))
		to := binding.Key{Tenant: "gone", Session: "child"}
		closeTenant := func() { Must(w.tool().Purge(w.ctx, "gone", lifecycle.Consent(), lifecycle.KeepClosed()))(w) }
		meanwhile := sync.OnceFunc(closeTenant)
		racing := w.gated(func(call, _ string) error {
			if call == "put" {
				meanwhile()
			}
			return nil
		})
		Is(w, Err(racing.Fork(w.ctx, w.m, chat, "one", to)), lifecycle.ErrTenantClosed)
		Equal(w, "objects", len(w.objects("")), stored)

		unwritten := w.gated(func(call, name string) error {
			if call == "put" {
				w.Errorf("it stored %s", name)
			}
			return nil
		})
		Is(w, Err(unwritten.Fork(w.ctx, w.m, chat, "one", to)), lifecycle.ErrTenantClosed)
	})
}

func TestAToolsPurgeReachesAForkThatWasJustMade(t *testing.T) {
	for _, atOnce := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.backups.EraseOnEnd = atOnce
			w.restart()
			w.turn("first", "f=secret")
			Must(w.backups.Fork(w.ctx, w.m, chat, "first", child))(w)
			Must(w.tool().Purge(w.ctx, "acme", lifecycle.Consent()))(w)
			w.sweepAfter(time.Minute)
			Equal(w, "packs are gone at once", len(w.objects(".pack")) == 0, atOnce)
			w.sweepAfter(day)
			w.wantNothingKept()
		})
	}
}
