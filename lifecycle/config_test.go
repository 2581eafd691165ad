package lifecycle_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestUnworkableConfigIsRefusedByField(t *testing.T) {
	store := memstore.New()
	try := func(spoil option) error {
		cfg := lifecycle.Config{
			Namespace:    "app",
			Environments: []lifecycle.Environment{{Name: "main", Provider: fake.New(fake.Config{}).Provider("a")}},
		}
		spoil(&cfg)
		m, err := lifecycle.New(t.Context(), store, cfg)
		if err == nil {
			err = m.Close(t.Context())
		}
		return err
	}
	for field, spoil := range map[string]option{
		"Namespace":       func(c *lifecycle.Config) { c.Namespace = "" },
		"no Environments": func(c *lifecycle.Config) { c.Environments = nil },
		"Environments[1].Name": func(c *lifecycle.Config) {
			c.Environments = append(c.Environments, c.Environments[0])
		},
		"Environments[0].Name":     func(c *lifecycle.Config) { c.Environments[0].Name = "" },
		"Environments[0].Provider": provider(nil),
		"DefaultEnvironment":       func(c *lifecycle.Config) { c.DefaultEnvironment = "absent" },
		"DrainTimeout is negative": func(c *lifecycle.Config) { c.DrainTimeout = -1 },
		"IdleTimeout": func(c *lifecycle.Config) {
			c.Environments[0].Spec.IdleTimeout = time.Second
		},
		"Policy.RetainFailed is negative":                         policy(lifecycle.Policy{RetainFailed: -1}),
		"Policy.DeleteAfter (1m0s) is before Policy.SuspendAfter": policy(lifecycle.Policy{DeleteAfter: time.Minute}),
	} {
		Mentions(t, try(spoil), field)
	}
	Equal(t, "settings written by refused configs", len(Must(store.Settings(t.Context()))(t)), 0)
	OK(t, try(policy(lifecycle.Policy{SuspendAfter: lifecycle.Forever, DeleteAfter: time.Minute})))
	Is(t, try(func(c *lifecycle.Config) { c.Namespace = "another" }), lifecycle.ErrNamespace)
}

func TestNewTemplateAffectsOnlyNewSandboxes(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.start(template("v1")).turn(chat)
		n := w.start(template("v2"))
		Equal(w, "outdated", n.wantWork(first).Outdated(), true)
		Equal(w, "outdated in the status", Must(n.Status(w.ctx, chat))(w).Sandboxes[0].Outdated, true)
		Equal(w, "a new session is outdated", n.turn(other).Outdated(), false)

		OK(w, n.Rebuild(w.ctx, chat))
		Equal(w, "outdated after a rebuild", n.turn(chat).Outdated(), false)
		Must(Must(n.Open(w.ctx, chat, first.Token()))(w).Stat(w.ctx, "work"))(w)
	})
}

func TestHandlesDoNotOutliveAnEnvironmentsVersion(t *testing.T) {
	inWorld(t, func(w *world) {
		account := "account"
		n := w.start(func(c *lifecycle.Config) {
			c.Environments = nil
			c.Lookup = func(_ context.Context, name string) (lifecycle.Environment, error) {
				if name != "acme's" {
					return lifecycle.Environment{}, lifecycle.ErrUnknownEnvironment
				}
				return lifecycle.Environment{Provider: w.cloud.Provider(account), Version: account}, nil
			}
		})
		Is(w, n.tryAcquire(chat), lifecycle.ErrUnknownEnvironment)
		Is(w, n.tryAcquire(chat, lifecycle.InEnvironment("absent")), lifecycle.ErrUnknownEnvironment)
		first := n.turn(chat, lifecycle.InEnvironment("acme's"))
		n.wantWork(first)
		Equal(w, "identity calls", w.cloud.Calls(fake.OpIdentity), 1)
		n.acquire(chat)
		account = "stranger"
		Is(w, n.tryAcquire(chat), lifecycle.ErrAccountChanged)
	})
}

func TestHandleCacheIsBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		n.LimitHandles(8)
		first := n.turn(chat)
		for i := range 30 {
			n.turn(session(i))
		}
		Equal(w, "within the limit", n.CachedHandles() <= 8, true)
		n.wantWork(first)
	})
}

func TestEventsTellALossAndAFailure(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Remove(w.start().turn(chat).ID())
		w.cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, Err: providers.ErrCapacity})
		n := w.start()
		Is(w, n.tryAcquire(chat), providers.ErrCapacity)
		OK(w, n.Destroy(w.ctx, chat, lifecycle.OnlyToken(n.turn(chat).Token())))
		w.wantEvents("created/requested lost/lost failed/replacement replaced/replacement deleted/destroyed")
	})
}

func TestBadListenerBreaksNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		stuck := make(chan struct{})
		defer close(stuck)
		n := w.start(policy(lifecycle.Policy{PerTurn: true}), func(c *lifecycle.Config) {
			c.OnEvent = func(e lifecycle.Event) {
				if e.Kind == lifecycle.EventCreated {
					panic("oops")
				}
				<-stuck
			}
		})
		for range 600 { // more events than the backlog holds
			n.acquire(chat).Release()
		}
		w.pass(0)
		w.wantLive()
	})
}

func TestVariablesReachNoRecordOrLog(t *testing.T) {
	inWorld(t, func(w *world) {
		var log strings.Builder
		n := w.start(func(c *lifecycle.Config) {
			c.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
			c.Environments[0].Spec.Env = map[string]string{"TOKEN": "s3cret-value"}
		})
		n.turn(chat)
		w.cloud.Inject(fake.Fault{Op: fake.OpDelete, Err: fmt.Errorf("echo of TOKEN=s3cret-value")})
		Is(w, n.Destroy(w.ctx, chat), lifecycle.ErrPending)
		seen := log.String() + string(Must(binding.Encode(w.record(chat)))(w))
		Equal(w, "redactions", strings.Count(seen, "TOKEN=[redacted]"), 2)
		Equal(w, "leaked", strings.Contains(seen, "s3cret"), false)
	})
}

func TestSlowLookupStillAcquires(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(func(c *lifecycle.Config) {
			c.Lookup = func(context.Context, string) (lifecycle.Environment, error) {
				time.Sleep(3 * time.Second)
				return lifecycle.Environment{Provider: w.cloud.Provider("account")}, nil
			}
		})
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		Must(n.Acquire(ctx, chat, lifecycle.InEnvironment("slow")))(w)
	})
}
