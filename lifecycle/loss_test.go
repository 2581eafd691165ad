package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestOutageDestroysNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		first := n.turn(chat)
		for _, failure := range []error{providers.ErrUnavailable, providers.ErrCapacity, context.DeadlineExceeded, errors.New("reset: not found")} {
			restore := w.cloud.Inject(fake.Fault{Err: failure})
			lease := n.acquire(chat)
			Is(w, Err(lease.Run(w.ctx, "true")), failure)
			lease.Release()
			Is(w, w.start().tryAcquire(chat), failure)
			restore()
		}
		Equal(w, "creates and deletes", fmt.Sprint(w.cloud.Calls(fake.OpCreate), w.cloud.Calls(fake.OpDelete)), "1 0")
		n.wantWork(first)

		w.cloud.Configure(func(c *fake.Config) { c.DeleteDelay = fake.Never })
		Is(w, n.Destroy(w.ctx, chat), lifecycle.ErrPending)
		Equal(w, "origin", n.turn(chat).Origin(), lifecycle.Created)
		w.wantStates(chat, binding.Deleting, binding.Ready)
	})
}

type impostor struct{ providers.Provider }

func (impostor) Inspect(context.Context, string) (providers.Info, error) {
	return providers.Info{ID: "another", State: providers.Lost}, nil
}

func TestDoubtKeepsTheBinding(t *testing.T) {
	inspect := func(w *world, errs ...error) {
		for _, err := range errs {
			w.cloud.Inject(fake.Fault{Op: fake.OpInspect, Times: 1, Err: err})
		}
	}
	for name, doubt := range map[string]func(w *world, id string) []option{
		"an unknown state": func(w *world, id string) []option {
			w.cloud.SetState(id, providers.Changing)
			return nil
		},
		"a recoverable error": func(w *world, id string) []option {
			w.cloud.SetState(id, providers.Broken)
			return nil
		},
		"one not-found": func(w *world, _ string) []option {
			inspect(w, providers.ErrNotFound)
			return nil
		},
		"a failed second read": func(w *world, _ string) []option {
			inspect(w, providers.ErrNotFound, boom)
			return nil
		},
		"a not-found on connecting": func(w *world, _ string) []option {
			w.cloud.Inject(fake.Fault{Op: fake.OpConnect, Times: 1, Err: providers.ErrNotFound})
			return nil
		},
		"a lost container of another ID": func(w *world, _ string) []option {
			return []option{provider(impostor{w.cloud.Provider("account")})}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBothStores(t, func(w *world) {
				first := w.start().turn(chat)
				n := w.start(doubt(w, first.ID())...)
				caller := func() error { return n.tryAcquire(chat) }
				for _, wait := range []func() error{w.background(caller), w.background(caller)} {
					if err := wait(); errors.Is(err, lifecycle.ErrLost) || errors.Is(err, providers.ErrNotFound) {
						w.Errorf("got %v, want the sandbox or an error to retry", err)
					}
				}
				w.cloud.SetState(first.ID(), providers.Running)
				w.wantStates(chat, binding.Ready)
				w.start().wantWork(first)
			})
		})
	}
}

func TestConfirmedLossIsReplacedAndTold(t *testing.T) {
	for detail, lose := range map[string]func(*fake.Cloud, string){
		"not found": (*fake.Cloud).Remove,
		"lost":      func(c *fake.Cloud, id string) { c.SetState(id, providers.Lost) },
	} {
		onBothStores(t, func(w *world) {
			a, b := w.start(), w.start()
			first := a.turn(chat, lifecycle.InEnvironment("spare"))
			lose(w.cloud, first.ID())
			Is(w, b.tryAcquire(chat, lifecycle.ExistingOnly()), lifecycle.ErrLost)

			// The handle is fresh, so the first call is what finds out.
			lease := a.acquire(chat)
			err := Err(lease.ReadFile(w.ctx, "work"))
			Equal(w, "a loss taken for a missing file", err == nil || errors.Is(err, fs.ErrNotExist), false)
			lease.Release()
			racing := w.background(func() error { return b.tryAcquire(chat) })
			w.pass(time.Second)
			second := a.turn(chat)
			OK(w, racing())
			Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 2)
			Equal(w, "environment", second.Environment(), "spare")

			loss, _ := w.start().turn(chat).LastLoss()
			Equal(
				w,
				"the notice",
				fmt.Sprintln(loss.ID, loss.Detail, loss.ReplacedBy),
				fmt.Sprintln(first.ID(), detail, second.Token()),
			)
			w.wantStates(chat, binding.Retained, binding.Ready)
			a.sweepFor(2 * day)
			w.wantStates(chat, binding.Suspended)
			w.wantLive(second.ID())
		})
	}
}

func TestNoticeOfALossOutlivesTheFailedReplacement(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start().turn(chat)
		w.cloud.Remove(first.ID())
		w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, Err: providers.ErrCapacity})
		n := w.start()
		Is(w, n.tryAcquire(chat), providers.ErrCapacity)
		n.sweepFor(10 * day)
		w.wantStates(chat)
		Equal(w, "origin", n.turn(chat).Origin(), lifecycle.Replaced)
	})
}

func TestReplacementCanBeRefused(t *testing.T) {
	refuse := hooks(
		lifecycle.Hooks{BeforeReplace: func(context.Context, binding.Key, binding.Loss) error { return boom }},
	)
	for _, guard := range []option{refuse, policy(lifecycle.Policy{FailOnLoss: true})} {
		inWorld(t, func(w *world) {
			w.cloud.Remove(w.start(guard).turn(chat).ID())
			n := w.start(guard)
			Is(w, n.tryAcquire(chat), lifecycle.ErrLost)
			Is(w, w.start().tryAcquire(chat), lifecycle.ErrLost)
			w.wantStates(chat, binding.Ready)
			w.wantLive()
			OK(w, n.Rebuild(w.ctx, chat))
			w.wantLive(n.turn(chat).ID())
		})
	}
}

func TestHalfDoneReplacementIsLeftToTheHost(t *testing.T) {
	inWorld(t, func(w *world) {
		allow := hooks(
			lifecycle.Hooks{BeforeReplace: func(context.Context, binding.Key, binding.Loss) error { return nil }},
		)
		w.cloud.Remove(w.start(allow).turn(chat).ID())
		w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, Err: providers.ErrCapacity})
		Is(w, w.start(allow).tryAcquire(chat), providers.ErrCapacity)
		Is(w, w.start().tryAcquire(chat), lifecycle.ErrGuarded)
	})
}

func TestSandboxThatTurnsOutAliveIsKeptAndCanBeSwappedBack(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start().turn(chat)
		w.cloud.Inject(fake.Fault{Op: fake.OpInspect, Times: 2, Err: providers.ErrNotFound})
		n := w.start()
		second := n.turn(chat)
		Equal(w, "origin", second.Origin(), lifecycle.Replaced)
		n.sweepFor(6 * day)
		found := w.record(chat).Entries[0]
		Equal(w, "the old one", fmt.Sprintln(found.Reason, w.stateOf(first.ID())), "found suspended\n")

		old := Must(n.Open(w.ctx, chat, first.Token()))(w)
		Equal(w, "its file", string(Must(old.ReadFile(w.ctx, "work"))(w)), string(first.Token()))
		old.Release()
		w.pass(0)
		OK(w, n.Reinstate(w.ctx, chat, first.Token()))
		_, told := n.wantWork(first).LastLoss()
		Equal(w, "a loss is still told", told, false)
		w.wantStates(chat, binding.Ready, binding.Retained)
		w.wantLive(first.ID(), second.ID())
	})
}

func TestFalseNotFoundConfirmsNoDelete(t *testing.T) {
	for _, op := range []fake.Op{fake.OpInspect, fake.OpDelete} {
		inWorld(t, func(w *world) {
			n := w.start()
			n.turn(chat)
			w.cloud.Inject(fake.Fault{Op: op, Times: 1, Err: providers.ErrNotFound})
			OK(w, n.Destroy(w.ctx, chat))
			w.wantLive()
		})
	}
}

func TestChangedCredentials(t *testing.T) {
	onBothStores(t, func(w *world) {
		n := w.start()
		first, gone := n.turn(chat), n.turn(other)
		w.cloud.Remove(gone.ID())

		fault := fake.Fault{Err: &providers.Error{Kind: providers.ErrUnauthorized, Err: errors.New("key not found")}}
		restore := w.cloud.Inject(fault)
		Is(w, w.start().tryAcquire(chat), providers.ErrUnauthorized)
		restore()

		stranger := w.start(provider(w.cloud.Provider("stranger")))
		Is(w, stranger.tryAcquire(chat), lifecycle.ErrAccountChanged)

		// Until a sandbox proves the rotation, a missing one proves nothing. After that, it holds for all.
		rotated := provider(w.cloud.Rotated("account", "second key"))
		Is(w, w.start(rotated).tryAcquire(other), lifecycle.ErrAccountChanged)
		w.start(rotated).wantWork(first)
		Equal(w, "origin", w.start(rotated).turn(other).Origin(), lifecycle.Replaced)

		Is(w, stranger.Destroy(w.ctx, chat, lifecycle.Force()), lifecycle.ErrPending, lifecycle.ErrAccountChanged)
		stranger.sweepFor(2 * time.Hour)
		w.wantStates(chat, binding.Deleting)
		Equal(w, "its state", w.stateOf(first.ID()), providers.Suspended)
	})
}

func TestForget(t *testing.T) {
	inWorld(t, func(w *world) {
		w.audit.relax()
		n := w.start()
		first, second := n.turn(chat), n.turn(other)
		Is(w, n.Forget(w.ctx, chat, second.Token()), lifecycle.ErrNoSandbox)
		OK(w, n.Forget(w.ctx, chat, first.Token()))
		w.wantStates(chat)

		damaged := w.startOn(damagedStore{w.store, other})
		Mentions(w, damaged.Forget(w.ctx, other, second.Token()), "corrupt")
		OK(w, damaged.Forget(w.ctx, other, ""))
		w.wantStates(other)
		w.wantLive(first.ID(), second.ID())
	})
}

func TestReinstateTellsTheLeases(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(policy(lifecycle.Policy{RetainFailed: day}))
		failed := n.acquire(chat)
		OK(w, failed.Fail(w.ctx))
		next := n.acquire(chat)
		OK(w, n.Reinstate(w.ctx, chat, failed.Token()))
		Equal(w, "retained", fmt.Sprint(failed.Retained(), next.Retained()), "false true")
		OK(w, n.Reinstate(w.ctx, chat, failed.Token()))
		w.wantEvents("created/requested retained/turn-failed created/requested retained/superseded adopted/reinstated")
	})
}

func TestSandboxIsFoundOnlyOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start().turn(chat)
		w.cloud.Inject(fake.Fault{Op: fake.OpInspect, Times: 2, Err: providers.ErrNotFound})
		sweeper, user := w.start(), w.start()
		user.turn(chat)
		w.pass(11 * time.Minute)
		sweeper.before("provider.Inspect", func() { Must(user.Open(w.ctx, chat, first.Token()))(w) })
		sweeper.sweep()
		w.wantEvents("created/requested lost/lost replaced/replacement found/found")
	})
}

func TestACheckedLeaseReplacesWhatWasDeletedFromOutside(t *testing.T) {
	for _, mode := range [][]lifecycle.AcquireOption{nil, {exclusive}, {passive}} {
		inWorld(t, func(w *world) {
			n := w.start()
			w.cloud.Remove(n.turn(chat).ID())
			lease := n.acquire(chat, append(mode, lifecycle.Checked())...)
			defer lease.Release()
			Equal(w, "the origin", lease.Origin(), lifecycle.Replaced)
		})
	}
}
