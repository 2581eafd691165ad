package sandbind_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
)

func TestAMessageThatRunsNoCodeCallsNoProvider(t *testing.T) {
	onFake(t, nil, func(w *world) {
		quiet := func(message string) {
			before := w.cloud.Calls(fake.OpAny)
			OK(w, w.Turn(w.Context(), chat, message, func(ctx context.Context, turn *sandbind.Turn) error {
				return Err(turn.Tools(ctx))
			}))
			Must(w.Files(w.Context(), chat))(w)
			Must(w.Sessions(w.Context(), chat.Tenant))(w)
			Equal(w, "calls for message "+message, w.cloud.Calls(fake.OpAny)-before, 0)
		}
		quiet("1")
		w.say("2", "a")
		time.Sleep(time.Hour)
		quiet("3")
	})
}

func TestATurnIsSavedHoweverItEnds(t *testing.T) {
	errModel := errors.New("the model is down")
	for name, end := range map[string]func(*world, context.CancelFunc, *sandbind.Turn) error{
		"an error": func(*world, context.CancelFunc, *sandbind.Turn) error { return errModel },
		"a panic":  func(*world, context.CancelFunc, *sandbind.Turn) error { panic(errModel) },
		"a cancellation": func(_ *world, cancel context.CancelFunc, _ *sandbind.Turn) error {
			cancel()
			return errModel
		},
		"a release by the host": func(w *world, _ context.CancelFunc, turn *sandbind.Turn) error {
			Must(turn.Lease(w.Context()))(w).Release()
			return errModel
		},
		"a Stop that it ignores": func(w *world, _ context.CancelFunc, _ *sandbind.Turn) error {
			OK(w, w.Stop(w.Context(), chat))
			time.Sleep(time.Minute)
			return errModel
		},
		"a call that is left running": func(_ *world, _ context.CancelFunc, turn *sandbind.Turn) error {
			go turn.Call(context.Background(), shell("hang")) //nolint:errcheck // It is stopped.
			synctest.Wait()
			return errModel
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, nil, func(w *world) {
				defer func() {
					Equal(w, "whether it panics", recover() != nil, name == "a panic")
					w.wantSaved(chat, "a")
					w.say("2", "b")
				}()
				ctx, cancel := context.WithCancel(w.Context())
				defer cancel()
				err := w.Turn(ctx, chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
					Must(turn.Call(ctx, shell("a")))(w)
					return end(w, cancel, turn)
				})
				Is(w, err, errModel)
				if name == "an error" {
					Equal(w, "the host's own error", err, errModel)
				}
			})
		})
	}
}

func TestATurnThatWasNotSavedSaysSo(t *testing.T) {
	onFake(t, nil, func(w *world) {
		err := w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
			defer w.storage.isDown.Store(true)
			return Err(turn.Call(ctx, shell("a")))
		})
		w.wantError(err, sandbind.ErrNotSaved, true, "could not be saved")
		Contains(w, w.say("2").user, "unsaved: No checkpoint")
		stopped := w.begin(chat, "stopped", shell("hang"))
		OK(w, w.Stop(w.Context(), chat))
		w.wantError((<-stopped).err, sandbind.ErrNotSaved, false, "Stopped")

		w.storage.isDown.Store(false)
		w.say("3", "b")
		OK(w, w.Rewind(w.Context(), chat, "3"))
		w.wantFiles(chat, "a")
	})
}

func TestATurnWhoseSandboxIsLostFailsEvenIfItsErrorIsDropped(t *testing.T) {
	onFake(t, nil, func(w *world) {
		err := w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
			Must(turn.Call(ctx, shell("a")))(w)
			w.cloud.Remove(w.sandbox().ID)
			return nil
		})
		w.wantError(err, providers.ErrNotFound, true, "was lost")

		a := w.say("1", "b")
		Contains(w, a.user, "lost: The sandbox was lost before it had been saved")
		Contains(w, a.model, "All earlier files")
		w.wantFiles(chat, "b")
	})
}

func TestALossAndAnExpiryAreToldOnce(t *testing.T) {
	shortLife := func(cfg *sandbind.Config) { cfg.Policy.DeleteAfter = time.Hour }
	onFake(t, shortLife, func(w *world) {
		w.say("1", "a")
		w.cloud.Remove(w.sandbox().ID)
		a := w.say("2", "b")
		Contains(w, a.user, "lost: The sandbox was lost, and has been replaced")
		Contains(w, a.model, "[Notice: The sandbox was lost")
		Equal(w, "the next turn", w.say("3", "c"), answer{model: "done\n"})

		time.Sleep(26 * time.Hour)
		Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 0)
		Contains(w, w.say("4", "d").user, "restarted: The sandbox had expired")
		w.wantFiles(chat, "a b c d")
	})
}

func TestStopReachesEveryTurnOnEveryReplica(t *testing.T) {
	onFake(t, nil, func(w *world) {
		other := w.replica(nil)
		thinking := func(message string) <-chan error {
			done := make(chan error, 1)
			go func() {
				done <- w.Turn(w.Context(), chat, message, func(ctx context.Context, _ *sandbind.Turn) error {
					return wait.Sleep(ctx, time.Hour)
				})
			}()
			synctest.Wait()
			return done
		}
		for _, stopper := range []*world{other, w} {
			first := thinking("1")
			OK(w, stopper.Stop(w.Context(), chat))
			w.wantError(<-first, sandbind.ErrStopped, false, "Stopped")
		}
		Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 0)

		running := w.begin(chat, "2", shell("a"), shell("hang"))
		waiting := w.begin(chat, "3", shell("never"))
		OK(w, other.Stop(w.Context(), chat))
		Is(w, (<-running).err, sandbind.ErrStopped)
		Is(w, (<-waiting).err, sandbind.ErrStopped)
		w.wantFiles(chat, "a")
		OK(w, <-thinking("4"))
	})
}

func TestAStopLeavesNothingOnRecord(t *testing.T) {
	onFake(t, nil, func(w *world) {
		OK(w, w.Stop(w.Context(), chat))
		Equal(w, "sessions", len(Must(w.Sessions(w.Context(), chat.Tenant))(w)), 0)
		time.Sleep(time.Hour)
		Is(w, Err(w.cfg.Store.Get(w.Context(), chat)), binding.ErrNotFound)
	})
}

func TestWhatWouldWaitForItsOwnTurnIsRefused(t *testing.T) {
	onFake(t, nil, func(w *world) {
		var kept *sandbind.Turn
		OK(w, w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
			kept = turn
			for _, err := range []error{
				w.Turn(ctx, chat, "2", nil), Err(w.Call(ctx, chat, shell("a"))), w.Rewind(ctx, chat, "1"),
				w.UndoRewind(ctx, chat), w.Delete(ctx, chat), w.DeleteTenant(ctx, chat.Tenant), w.Recover(ctx, chat, ""),
			} {
				Mentions(w, err, "after Turn has returned")
			}
			return Err(w.Call(ctx, sandbind.Key{Tenant: "acme", Session: "helper"}, shell("a")))
		}))
		Mentions(w, Err(kept.Call(w.Context(), shell("a"))), "the turn is over")
		Mentions(w, Err(kept.Lease(w.Context())), "the turn is over")
		w.wantError(w.try(chat, "").err, providers.ErrInvalid, false, "cannot")
		w.wantError(w.try(sandbind.Key{Tenant: "acme"}, "1").err, binding.ErrInvalidKey, false, "cannot")
	})
}

func TestCallsRunInTheOrderThatTheyWereMade(t *testing.T) {
	var order []string
	record := func(cfg *sandbind.Config) {
		cfg.Tools.Script = func(_ context.Context, _ *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
			order = append(order, call.ID)
			return toolkit.Result{}, nil
		}
	}
	onFake(t, record, func(w *world) {
		w.cloud.Configure(func(cfg *fake.Config) { cfg.Latency = time.Second })
		OK(w, w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
			var calls errgroup.Group
			for _, id := range strings.Split("abcdefgh", "") {
				call := shell("x")
				call.ID = id
				calls.Go(func() error { return Err(turn.Call(ctx, call)) })
				synctest.Wait()
			}
			return calls.Wait()
		}))
		Equal(w, "the order", strings.Join(order, ""), "abcdefgh")
	})
}

func TestAnOutdatedSandboxIsMovedWithItsFiles(t *testing.T) {
	onFake(t, func(cfg *sandbind.Config) { cfg.Policy.RefuseOutdated = true }, func(w *world) {
		w.say("1", "a")
		OK(w, w.Upload(w.Context(), chat, "upload", strings.NewReader("")))
		time.Sleep(time.Minute)
		newer := w.replica(func(cfg *sandbind.Config) { cfg.Generation = 1 })
		newer.say("2")
		Equal(w, "the generation after no code", w.sandbox().Generation, 0)
		a := newer.say("3", "b")
		Contains(w, a.user, "was updated")
		Contains(w, a.model, "was moved", `uploaded the file "upload"`)
		Equal(w, "the generation", w.sandbox().Generation, 1)
		newer.wantFiles(chat, "a b upload")
	})
}

func TestAMoveThatFailsLeavesTheOldSandboxInUse(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.say("1", "a")
		newer := w.replica(func(cfg *sandbind.Config) { cfg.Generation = 1 })
		w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Err: providers.ErrInvalid})
		newer.say("2", "b")
		creates := w.cloud.Calls(fake.OpCreate)
		newer.say("3", "c")
		Equal(w, "creates", w.cloud.Calls(fake.OpCreate), creates)
		newer.wantFiles(chat, "a b c")
	})
}

func TestTheFakeNeedsAScript(t *testing.T) {
	onFake(t, func(cfg *sandbind.Config) { cfg.Tools.Script = nil }, func(w *world) {
		err := w.try(chat, "1", shell("a")).err
		Mentions(w, err, "set toolkit.Config.Script")
		w.wantError(err, errors.ErrUnsupported, false, "cannot")
	})
}

func TestSaveTakesWhatWasWrittenAfterATurnAndWakesNothing(t *testing.T) {
	onFake(t, nil, func(w *world) {
		OK(w, w.Save(w.Context(), chat))
		Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 0)
		w.say("1", "a")
		lease := Must(w.Manager().Acquire(w.Context(), chat, lifecycle.Passive()))(w)
		OK(w, lease.WriteFile(w.Context(), "late", nil, 0o644))
		lease.Release()
		w.wantSaved(chat, "a")
		OK(w, w.Save(w.Context(), chat))
		w.wantSaved(chat, "a late")

		OK(w, w.Manager().Suspend(w.Context(), chat))
		connects := w.cloud.Calls(fake.OpConnect)
		OK(w, w.Save(w.Context(), chat))
		Equal(w, "connects", w.cloud.Calls(fake.OpConnect), connects)
	})
}
