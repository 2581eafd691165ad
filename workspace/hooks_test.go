package workspace_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

// restartWith has the world use a manager whose config is edited after the backups are attached.
func (w *world) restartWith(edit func(*lifecycle.Config)) {
	cfg := lifecycle.Config{
		Namespace: "test", Logger: slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "first", Provider: w.cloud.Provider("a")}},
	}
	w.backups.Attach(&cfg)
	edit(&cfg)
	m := Must(lifecycle.New(w.ctx, SweptAllAlong(w.store), cfg))(w)
	w.Cleanup(func() { _ = m.Close(context.Background()) })
	w.m = m
}

func TestHooksThatAreSetAfterAttachJoinTheBackups(t *testing.T) {
	inWorld(t, func(w *world) {
		var heard []string
		hear := func(hook string) error {
			heard = append(heard, hook)
			return nil
		}
		w.restartWith(func(cfg *lifecycle.Config) {
			cfg.Hooks = lifecycle.Hooks{
				Prepare: func(context.Context, *lifecycle.Preparation) error { return hear("prepare") },
				Save:    func(context.Context, lifecycle.Saving) error { return hear("save") },
				Discard: func(context.Context, lifecycle.Discarding) error { return hear("discard") },
			}
		})
		w.write(chat, "f=work").Release()
		w.sweepAfter(8 * day)
		w.wantFiles("after an expiry", "f=work")
		OK(w, w.m.Destroy(w.ctx, chat))
		w.wantFiles("after a destroy", "")
		Equal(w, "the host's hooks", strings.Join(heard, " "), "prepare save prepare discard prepare")
	})
}

func TestTheHostHearsWhenARestoreUndoesPrepare(t *testing.T) {
	inWorld(t, func(w *world) {
		var log strings.Builder
		credential := "old"
		w.restartWith(func(cfg *lifecycle.Config) {
			cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
			cfg.Hooks.Prepare = func(ctx context.Context, p *lifecycle.Preparation) error {
				if err := p.Sandbox.Write(ctx, "constant", strings.NewReader("same"), 0o644); err != nil {
					return err
				}
				return p.Sandbox.Write(ctx, "credential", strings.NewReader(credential), 0o644)
			}
		})
		w.files(chat)
		w.sweepAfter(8 * day)
		w.files(chat)
		Equal(w, "the log, while nothing differs", log.String(), "")

		credential = "new"
		w.sweepAfter(8 * day)
		w.wantFiles("restored", "constant=same credential=old")
		Contains(w, log.String(), "AfterFill", "paths=[credential]")

		log.Reset()
		OK(w, w.m.Move(w.ctx, chat, "", workspace.Transfer))
		Contains(w, log.String(), "paths=[credential]")
	})
}

func TestARebuiltSessionStaysCleanWhateverComesBeforeItsFirstSave(t *testing.T) {
	for name, then := range map[string]func(w *world){
		"a loss": func(w *world) { w.lose() },
		"two losses": func(w *world) {
			w.lose()
			w.files(chat)
			w.lose()
		},
		"a move and a loss": func(w *world) {
			OK(w, w.m.Move(w.ctx, chat, "second", workspace.Transfer))
			w.lose()
		},
		"a retirement": func(w *world) {
			Must(w.m.Retire(w.ctx, "first", lifecycle.Consent()))(w)
			OK(w, w.m.Reopen(w.ctx, "first"))
		},
		"a failed turn": func(w *world) {
			w.restartWith(func(cfg *lifecycle.Config) { cfg.Environments[0].Policy.RetainFailed = time.Hour })
			lease := w.write(chat, "f=half")
			OK(w, lease.Fail(w.ctx))
			lease.Release()
			w.sweepAfter(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.turn("before", "f=old")
				OK(w, w.m.Rebuild(w.ctx, chat))
				then(w)
				w.wantFiles("afterwards", "")
				Equal(w, "the checkpoint from before", w.filesIn(chat, "before"), "f=old")
			})
		})
	}
}

func TestARebuildIsTheWayOnFromALossWithNoBackup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(chat, "f=work").Release()
		time.Sleep(2 * time.Second)
		w.lose()
		err := Err(w.m.Acquire(w.ctx, chat))
		Is(w, err, lifecycle.ErrLost)
		Mentions(w, err, "rebuild the session")
		OK(w, w.m.Rebuild(w.ctx, chat))
		w.wantFiles("afterwards", "")
	})
}

func TestASaveOnAnotherReplicaDoesNotUndoAnUndo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.turn("one", "f=1")
		w.turn("two", "f=2")
		OK(w, w.backups.Rewind(w.ctx, w.m, chat, "one", nil))
		rewound := Must(w.start(w.store, w.backups).Acquire(w.ctx, chat))(w)
		OK(w, w.backups.UndoRewind(w.ctx, w.m, chat))
		Equal(w, "the replica has heard", rewound.Retained(), false)
		Equal(w, "its save is set apart", Must(w.backups.Save(w.ctx, rewound))(w).Retained, true)
		rewound.Release()

		Equal(w, "the latest", w.filesIn(chat, Must(w.backups.Latest(w.ctx, chat))(w).ID), "f=2")
		w.sweepAfter(8 * day)
		predecessor, _ := w.wantFiles("after an expiry", "f=2").Predecessor()
		Equal(w, "its predecessor", predecessor.Reason, binding.ReasonExpired)
	})
}
