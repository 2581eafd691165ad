package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// sleepy makes every command last as long as its first argument says.
func sleepy(c *fake.Config) {
	c.Exec = func(ctx context.Context, _ providers.Sandbox, cmd providers.Command) int {
		d, _ := time.ParseDuration(cmd.Args[1])
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return 0
	}
}

func TestRepeatedAcquireIsOneRead(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		first := n.acquire(chat)
		Equal(w, "origin", first.Origin(), lifecycle.Created)
		first.Release()
		w.pass(0)
		n.takeCalls()
		before := w.cloud.Calls(fake.OpAny)
		for range 10 {
			w.pass(500 * time.Millisecond)
			lease := n.acquire(chat)
			Equal(w, "origin", lease.Origin(), lifecycle.Reused)
			lease.Release()
		}
		Equal(w, "calls", fmt.Sprint(n.takeCalls()), "map[store.Get:10]")

		w.pass(time.Minute)
		Equal(w, "holds", len(w.record(chat).Entries[0].Holds), 0)
		n.takeCalls()
		n.acquire(chat)
		Equal(w, "calls once the hold is gone", fmt.Sprint(n.takeCalls()), "map[store.Get:1 store.Put:1]")
		Equal(w, "provider calls", w.cloud.Calls(fake.OpAny), before)
	})
}

func TestSandboxSurvivesARestart(t *testing.T) {
	onBothStores(t, func(w *world) {
		a := w.start()
		first := a.turn(chat)
		held := a.acquire(chat)
		OK(w, a.Close(w.ctx))
		Is(w, context.Cause(held.Context()), lifecycle.ErrLeaseEnded, lifecycle.ErrClosed)
		Equal(w, "holds", len(w.record(chat).Entries[0].Holds), 0)
		Is(w, a.tryAcquire(chat), lifecycle.ErrClosed)
		Is(w, a.Destroy(w.ctx, chat), lifecycle.ErrClosed)
		w.start().wantWork(first)
	})
}

func TestEndedLeasesRefuseWork(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		released, expired := n.turn(chat), n.acquire(chat)
		w.pass(time.Hour)
		Is(w, context.Cause(expired.Context()), lifecycle.ErrLeaseExpired)
		for _, lease := range []*lifecycle.Lease{released, expired, {}, nil} {
			for _, err := range []error{
				Err(lease.Run(w.ctx, "true")), Err(lease.Open(w.ctx, "work")), Err(lease.ReadFile(w.ctx, "work")),
				lease.WriteFile(w.ctx, "f", nil, 0o600), Err(lease.Stat(w.ctx, "f")), Err(lease.ReadDir(w.ctx, ".")),
				lease.MkdirAll(w.ctx, "d"), lease.RemoveAll(w.ctx, "d"), lease.KeepAlive(w.ctx), lease.Fail(w.ctx),
			} {
				Is(w, err, lifecycle.ErrLeaseEnded)
			}
			Equal(w, "As", lease.As(new(providers.Ports)), false)
			lease.Release()
		}
		Equal(w, "creates", w.cloud.Calls(fake.OpCreate), 1)
	})
}

func TestCommandIsNeverSentTwice(t *testing.T) {
	for _, lost := range []error{providers.ErrUnavailable, providers.ErrNotRunning, boom} {
		inWorld(t, func(w *world) {
			runs := 0
			w.cloud.Configure(func(c *fake.Config) {
				c.Exec = func(context.Context, providers.Sandbox, providers.Command) int {
					runs++
					return 0
				}
			})
			w.cloud.Inject(fake.Fault{Op: fake.OpExec, Times: 1, AfterEffect: true, Err: lost})
			err := Err(w.start().acquire(chat).Run(w.ctx, "append"))
			Mentions(w, err, "outcome unknown")
			Equal(w, "runs", runs, 1)
		})
	}
}

func TestRunCapsItsOutput(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Configure(func(c *fake.Config) {
			c.Exec = func(_ context.Context, _ providers.Sandbox, cmd providers.Command) int {
				Must(io.WriteString(cmd.Stdout, strings.Repeat("x", lifecycle.MaxOutput+1)))(w)
				Must(io.WriteString(cmd.Stderr, strings.Join(cmd.Args, "|")))(w)
				return 3
			}
		})
		out := Must(w.start().acquire(chat).Run(w.ctx, "a b", "c"))(w)
		Equal(
			w,
			"output",
			fmt.Sprintln(len(out.Stdout), out.Stderr, out.ExitCode, out.Truncated),
			"1048576 a b|c 3 true\n",
		)
	})
}

func TestStoreOutageKillsNoCommand(t *testing.T) {
	for _, p := range []lifecycle.Policy{{SuspendAfter: time.Minute}, {PerTurn: true}} {
		inWorld(t, func(w *world) {
			w.cloud.Configure(sleepy)
			n, sweeper := w.start(policy(p)), w.start()
			lease := n.acquire(chat)
			wait := w.background(func() error { return Err(lease.Run(w.ctx, "sleep", "50m")) })
			n.cutOffFromTheStore()
			Is(w, n.tryAcquire(chat), boom)
			w.pass(40*time.Minute + time.Second)
			n.setInterceptor(nil)
			sweeper.sweep() // before the holder's next renewal
			OK(w, sweeper.tryAcquire(chat))
			sweeper.sweepFor(5 * time.Minute)
			OK(w, wait())
		})
	}
}

func TestHoldNearItsEndIsRenewedBeforeReuse(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		n.acquire(chat)
		n.setInterceptor(func(context.Context, string, func(context.Context) error) error { return boom })
		w.pass(25 * time.Second)
		n.setInterceptor(nil)
		n.acquire(chat)
		Equal(w, "time left", time.Until(w.record(chat).Entries[0].Holds[0].ExpiresAt), 30*time.Second)
	})
}

func TestBadKeyIsRefusedBeforeAnyCall(t *testing.T) {
	inWorld(t, func(w *world) {
		n, bad := w.start(), binding.Key{Tenant: "acme", Session: "a\x1bb"}
		n.takeCalls()
		for _, err := range []error{n.tryAcquire(bad), n.Destroy(w.ctx, bad), n.End(w.ctx, bad), Err(n.Status(w.ctx, bad)), n.Forget(w.ctx, bad, "")} {
			Is(w, err, binding.ErrInvalidKey)
			Mentions(w, err, "session contains a control character")
		}
		Equal(w, "calls", len(n.takeCalls()), 0)
	})
}

// crossedStore answers for one key with another's record.
type crossedStore struct{ binding.Store }

func (s crossedStore) Get(ctx context.Context, _ binding.Key) (binding.Binding, error) {
	return s.Store.Get(ctx, other)
}

func TestAnotherSessionsRecordIsNeitherUsedNorDeleted(t *testing.T) {
	inWorld(t, func(w *world) {
		theirs := w.start().turn(other)
		n := w.startOn(crossedStore{w.store})
		for _, err := range []error{n.tryAcquire(chat), n.Destroy(w.ctx, chat, lifecycle.Force())} {
			corrupt, ok := errors.AsType[*binding.CorruptError](err)
			if !ok || corrupt.Field != "key" {
				w.Fatalf("got %v, want corruption of the key", err)
			}
		}
		w.wantLive(theirs.ID())
	})
}

type crossedProvider struct {
	providers.Provider
	connectTo string
}

func (p crossedProvider) Connect(ctx context.Context, _ string) (providers.Sandbox, error) {
	return p.Provider.Connect(ctx, p.connectTo)
}

func TestMismatchedSandboxIsNeitherUsedNorDeleted(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		mine, theirs := n.turn(chat), n.turn(other)
		Is(
			w,
			w.start(provider(crossedProvider{w.cloud.Provider("account"), theirs.ID()})).tryAcquire(chat),
			providers.ErrMismatch,
		)

		w.cloud.SetLabel(mine.ID(), "sandbind-key", other.Hash())
		n = w.start()
		Mentions(w, n.tryAcquire(chat), "sandbind-key")
		Is(w, n.Destroy(w.ctx, chat, lifecycle.Force()), providers.ErrMismatch, lifecycle.ErrPending)
		w.wantLive(mine.ID(), theirs.ID())
	})
}

// renamingProvider answers about a sandbox with the right labels under another ID.
type renamingProvider struct{ providers.Provider }

func (p renamingProvider) Inspect(ctx context.Context, id string) (providers.Info, error) {
	info, err := p.Provider.Inspect(ctx, id)
	info.ID = "another"
	return info, err
}

func TestDoubtfulIDInAReplyStopsADelete(t *testing.T) {
	inWorld(t, func(w *world) {
		mine := w.start().turn(chat)
		n := w.start(provider(renamingProvider{w.cloud.Provider("account")}))
		Is(w, n.Destroy(w.ctx, chat, lifecycle.Force()), providers.ErrMismatch, lifecycle.ErrPending)
		w.wantLive(mine.ID())
	})
}

func TestStatusNeverCreatesOrWakes(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		Equal(w, "sandboxes", len(Must(n.Status(w.ctx, chat))(w).Sandboxes), 0)
		lease := n.turn(chat)
		n.takeCalls()
		current, _ := Must(n.Status(w.ctx, chat))(w).Current()
		Equal(
			w,
			"status",
			fmt.Sprintln(current.ID, current.Next, time.Until(current.NextAt)),
			fmt.Sprintln(lease.ID(), "suspend 14m59s"),
		)
		Equal(w, "calls", fmt.Sprint(n.takeCalls()), "map[store.Get:1]")
		Is(w, n.tryAcquire(other, lifecycle.ExistingOnly()), lifecycle.ErrNoSandbox)
	})
}

// carelessProvider's commands report a cancellation as an outage, as an outsider's provider may.
type carelessProvider struct{ providers.Provider }

type carelessSandbox struct{ providers.Sandbox }

func (p carelessProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	return carelessSandbox{s}, err
}

func (carelessSandbox) Exec(ctx context.Context, _ providers.Command) (providers.Result, error) {
	return providers.Result{}, &providers.Error{Err: hang(ctx)}
}

func TestCallersOwnDeadlineIsNoOutageButTheManagersIs(t *testing.T) {
	inWorld(t, func(w *world) {
		lease := w.start(provider(carelessProvider{w.cloud.Provider("account")})).acquire(chat)
		ctx, cancel := context.WithTimeoutCause(w.ctx, time.Second, boom)
		defer cancel()
		err := Err(lease.Run(ctx, "sleep", "1h"))
		Is(w, err, context.DeadlineExceeded, boom)
		Equal(w, "an outage", errors.Is(err, providers.ErrUnavailable), false)

		for _, op := range []fake.Op{fake.OpInspect, fake.OpConnect} {
			remove := w.cloud.Inject(fake.Fault{Op: op, Wait: make(chan struct{})})
			Is(w, w.start().tryAcquire(chat), context.DeadlineExceeded, providers.ErrUnavailable)
			remove()
		}
	})
}
