package workspace_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/workspace"
)

// backUpStore returns a function that puts the store back as it is now.
func (w *world) backUpStore() (restore func()) {
	copied := memstore.New()
	for b, err := range w.store.List(w.ctx, binding.Query{}) {
		OK(w, err)
		OK(w, copied.Put(w.ctx, b, ""))
	}
	for name, value := range Must(w.store.Settings(w.ctx))(w) {
		OK(w, copied.SwapSetting(w.ctx, name, "", value))
	}
	return func() {
		OK(w, w.m.Close(w.ctx))
		w.store = copied
		w.restart()
	}
}

func TestARestoredStoreGetsTheNewestFiles(t *testing.T) {
	for name, story := range map[string]func(w *world){
		"it had expired": func(w *world) {
			w.sweepAfter(8 * day)
			defer w.backUpStore()()
			time.Sleep(time.Minute)
			w.turn("", "f=newer")
		},
		"it has been lost since": func(w *world) {
			w.sweepAfter(time.Hour)
			defer w.backUpStore()()
			w.lose()
			w.turn("", "f=newer")
		},
		"it has been rewound since, and then expires": func(w *world) {
			w.sweepAfter(time.Hour)
			restore := w.backUpStore()
			OK(w, w.backups.Rewind(w.ctx, w.m, chat, "first", nil))
			w.turn("", "f=newer")
			restore()
			w.sweepAfter(8 * day)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.turn("first", "f=old")
				story(w)
				w.wantFiles("afterwards", "f=newer")
			})
		})
	}
}

func TestTheSaveBeforeAnExpiryUndoesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.turn("", "f=work")
		w.sweepAfter(time.Hour)
		sandbox := Must(w.cloud.Provider("a").Connect(w.ctx, w.cloud.Sandboxes()[0].ID))(w)
		OK(w, sandbox.RemoveAll(w.ctx, "f"))
		w.sweepAfter(8 * day)
		w.wantFiles("after it woke empty", "f=work")

		w.sweepAfter(time.Hour)
		OK(w, w.backups.Erase(w.ctx, chat))
		w.sweepAfter(8 * day)
		w.wantFiles("after an erasure", "")
	})
}

// The manual tells operators to do this.
func TestDiscardedBackupsCanBeCopiedWithinTheDay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.turn("last", "f=wanted")
		OK(w, w.m.Destroy(w.ctx, chat))
		rescued := workspace.Memory()
		for _, name := range w.objects("") {
			if !strings.Contains(name, ".discarded") {
				OK(w, rescued.Put(w.ctx, name, Must(w.storage.Open(w.ctx, name))(w)))
			}
		}
		w.sweepAfter(2 * day)
		w.backups.Storage = rescued
		Equal(w, "the files", w.filesIn(chat, "last"), "f=wanted")
	})
}
