package sandbind_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/workspace"
)

func TestEveryMessageCanBeRewoundTo(t *testing.T) {
	prepare := func(cfg *sandbind.Config) {
		cfg.Policy.DeleteAfter = time.Hour
		cfg.Hooks.Prepare = func(ctx context.Context, p *lifecycle.Preparation) error {
			return p.Sandbox.MkdirAll(ctx, "0")
		}
	}
	onFake(t, prepare, func(w *world) {
		long := strings.Repeat("é\n", 500)
		w.say("hello")
		w.say("first", "a")
		w.say("thanks")
		w.say(long, "b")
		for i := range 20 {
			w.say(fmt.Sprint(i), "c")
		}
		w.say("first", "c") // A repeat does not move its checkpoint.
		time.Sleep(72 * time.Hour)
		for _, c := range [][2]string{{long, "0 a"}, {"hello", "0"}, {"5", "0 a b c"}, {"first", "0"}, {"thanks", "0 a"}} {
			OK(w, w.Rewind(w.Context(), chat, c[0]))
			w.wantFiles(chat, c[1])
			w.cloud.Remove(w.sandbox().ID)
			w.wantFiles(chat, c[1])
		}
		w.wantError(w.Rewind(w.Context(), chat, "never"), workspace.ErrNoBackup, false, "not available")
	})
}

func TestAMessageThatWaitedIsRewoundToWhatItFound(t *testing.T) {
	onFake(t, nil, func(w *world) {
		go func() {
			OK(w, w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
				defer time.Sleep(time.Minute)
				return Err(turn.Call(ctx, shell("a")))
			}))
		}()
		synctest.Wait()
		w.replica(nil).say("2", "b")
		OK(w, w.Rewind(w.Context(), chat, "2"))
		w.wantFiles(chat, "a")
	})
}

func TestASandboxThatWasNeverSavedIsNotTakenForEmpty(t *testing.T) {
	onFake(t, nil, func(w *world) {
		lease := Must(w.Manager().Acquire(w.Context(), chat))(w)
		OK(w, lease.WriteFile(w.Context(), "old", nil, 0o644))
		lease.Release()
		w.say("1")
		Is(w, w.Rewind(w.Context(), chat, "1"), workspace.ErrNoBackup)
		w.say("2", "a")
		OK(w, w.Rewind(w.Context(), chat, "2"))
		w.wantFiles(chat, "old")
	})
}

func TestASessionWithOnlyFullBackupsGoesOn(t *testing.T) {
	onFake(t, nil, func(w *world) {
		lease := Must(w.Manager().Acquire(w.Context(), chat))(w)
		OK(w, lease.WriteFile(w.Context(), "old", nil, 0o644))
		Must(workspace.Backups{Storage: w.storage}.Save(w.Context(), lease))(w)
		lease.Release()
		Equal(w, "whether it is saved", Must(w.Sessions(w.Context(), "acme"))(w)[0].SavedAt.IsZero(), false)
		w.say("1")
		w.say("2", "a")
		OK(w, w.Rewind(w.Context(), chat, "1"))
		w.wantFiles(chat, "old")
	})
}

func TestARewindCanBeUndone(t *testing.T) {
	for name, pauses := range map[string][2]time.Duration{
		"at once": {}, "of a session that had expired": {72 * time.Hour}, "days later": {0, 72 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(cfg *sandbind.Config) { cfg.Policy.DeleteAfter = time.Hour }, func(w *world) {
				w.say("1", "a")
				running := w.begin(chat, "2", shell("b"), shell("hang"))
				Is(w, w.UndoRewind(w.Context(), chat), workspace.ErrNoBackup)
				if pauses[0] > 0 {
					OK(w, w.Stop(w.Context(), chat))
					time.Sleep(pauses[0])
				}
				OK(w, w.replica(nil).Rewind(w.Context(), chat, "2"))
				Is(w, (<-running).err, sandbind.ErrStopped)
				for i := range 5 {
					w.say(fmt.Sprint("edited", i), "c")
				}
				time.Sleep(pauses[1])
				w.wantSaved(chat, "a c")

				OK(w, w.UndoRewind(w.Context(), chat))
				w.wantFiles(chat, "a b")
				Is(w, w.UndoRewind(w.Context(), chat), workspace.ErrNoBackup)
			})
		})
	}
}

func TestForks(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.say("1", "a")
		w.say("2", "b")
		for message, want := range map[string]string{"1": "", "2": "a", "": "a b"} {
			branch := sandbind.Key{Tenant: "other", Session: "from " + message}
			creates := w.cloud.Calls(fake.OpCreate)
			OK(w, w.Fork(w.Context(), chat, message, branch))
			Equal(w, "creates", w.cloud.Calls(fake.OpCreate), creates)
			w.wantFiles(branch, want)
			w.wantError(w.Fork(w.Context(), chat, message, branch), fs.ErrExist, false, "cannot")
		}
		OK(w, w.Delete(w.Context(), chat))
		w.wantSaved(sandbind.Key{Tenant: "other", Session: "from 2"}, "a")
	})
}

func TestASessionGoesOnWhenItsEnvironmentIsGone(t *testing.T) {
	for name, newName := range map[string]string{"under the same name": "", "under another": "second"} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(cfg *sandbind.Config) { cfg.MaxRunning = 1 }, func(w *world) {
				w.say("1", "a")
				OK(w, w.Close(w.Context()))
				elsewhere := fake.New(fake.Config{})
				next := w.replica(func(cfg *sandbind.Config) {
					cfg.Provider = elsewhere.Provider("another")
					cfg.Environment = newName
				})
				Mentions(w, next.try(chat, "2", shell("b")).err, "")
				OK(w, next.Recover(w.Context(), chat, ""))
				next.say("2", "b")
				next.wantFiles(chat, "a b")
				OK(w, next.Recover(w.Context(), chat, ""))
				Equal(w, "sandboxes on record", len(Must(next.Manager().Status(w.Context(), chat))(w).Sandboxes), 1)
			})
		})
	}
}

func TestRecoverKeepsTheFilesOfASandboxThatStillAnswers(t *testing.T) {
	second := func(cfg *sandbind.Config) {
		cfg.Others = []lifecycle.Environment{{Name: "second", Provider: cfg.Provider}}
	}
	onFake(t, second, func(w *world) {
		w.say("1", "a")
		lease := Must(w.Manager().Acquire(w.Context(), chat))(w)
		OK(w, lease.WriteFile(w.Context(), "unsaved", nil, 0o644))
		lease.Release()
		OK(w, w.Recover(w.Context(), chat, "second"))
		w.wantFiles(chat, "a unsaved")
		Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 1)
	})
}

func TestAFailedOrRepeatedRewindLeavesTheUndoAsItWas(t *testing.T) {
	onFake(t, nil, func(w *world) {
		failingRewind := func() {
			defer w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Err: providers.ErrInvalid})()
			Is(w, w.Rewind(w.Context(), chat, "1"), providers.ErrInvalid)
		}
		w.say("1", "a")
		w.say("2", "b")
		failingRewind()
		w.say("3", "c")
		Is(w, w.UndoRewind(w.Context(), chat), workspace.ErrNoBackup)

		for _, message := range []string{"3", "3", "2"} {
			OK(w, w.Rewind(w.Context(), chat, message))
		}
		failingRewind()
		OK(w, w.UndoRewind(w.Context(), chat))
		w.wantFiles(chat, "a b c")
	})
}

func TestWhatIsUnderWayDuringARewindStaysOutOfItsResult(t *testing.T) {
	onFake(t, func(cfg *sandbind.Config) { cfg.Policy.DeleteAfter = time.Hour }, func(w *world) {
		w.say("1", "a")
		w.say("2", "b")
		rewound, done := make(chan struct{}), make(chan error)
		go func() {
			done <- w.replica(nil).Turn(w.Context(), chat, "3", func(ctx context.Context, turn *sandbind.Turn) error {
				<-rewound
				return Err(turn.Call(ctx, shell("late")))
			})
		}()
		synctest.Wait()
		OK(w, w.Rewind(w.Context(), chat, "2"))
		close(rewound)
		Is(w, <-done, sandbind.ErrStopped)
		w.wantFiles(chat, "a")

		w.say("4", "c")
		content, sender := io.Pipe()
		go func() { done <- w.Upload(w.Context(), chat, "upload", content) }()
		synctest.Wait()
		time.AfterFunc(2*time.Second, func() { _ = sender.Close() })
		OK(w, w.Rewind(w.Context(), chat, "4"))
		Mentions(w, <-done, "was rewound")
		time.Sleep(72 * time.Hour)
		OK(w, w.UndoRewind(w.Context(), chat))
		w.wantFiles(chat, "a c upload")
	})
}

func TestAChatThatRanNoCodeIsRewoundWithNoSandbox(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.say("1")
		OK(w, w.Rewind(w.Context(), chat, "1"))
		Equal(w, "calls", w.cloud.Calls(fake.OpAny), 0)

		used := sandbind.Key{Tenant: "acme", Session: "used"}
		OK(w, w.try(used, "1", shell("a")).err)
		Is(w, w.Fork(w.Context(), chat, "", used), fs.ErrExist)
	})
}

func TestAMessageThatRanNoCodeStillPartsTwoRewinds(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.say("1", "a")
		w.say("2", "b")
		w.say("3", "c")
		OK(w, w.Rewind(w.Context(), chat, "3"))
		w.say("3 edited")
		OK(w, w.Rewind(w.Context(), chat, "2"))
		OK(w, w.UndoRewind(w.Context(), chat))
		w.wantFiles(chat, "a b")
	})
}
