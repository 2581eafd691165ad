package fake_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/conformance"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestConformance(t *testing.T) {
	awkward := fake.Config{
		PageSize:    2,
		ListDelay:   20 * time.Millisecond,
		ListStale:   20 * time.Millisecond,
		DeleteDelay: 5 * time.Millisecond,
	}
	for abilities, cfg := range map[conformance.Ability]fake.Config{conformance.Suspend: awkward, 0: {NoSuspend: true}} {
		conformance.TestProvider(t, conformance.ProviderHarness{
			Abilities: abilities | conformance.Strict | conformance.OtherAccount,
			New: func(*testing.T) conformance.ProviderFixture {
				cloud := fake.New(cfg)
				return conformance.ProviderFixture{
					Provider:     cloud.Provider("a"),
					Second:       cloud.Provider("a"),
					OtherAccount: cloud.Provider("b"),
				}
			},
		})
	}
}

func TestHabits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		cloud := fake.New(fake.Config{ListDelay: time.Minute, ListStale: time.Hour, DeleteDelay: fake.Never})
		p := cloud.Provider("a")
		listed := func() (n int) {
			for _, err := range p.List(ctx, nil) {
				OK(t, err)
				n++
			}
			return n
		}
		id := Must(p.Create(ctx, providers.Spec{IdleTimeout: 5 * time.Minute}))(t).ID
		Equal(t, "listed at once", listed(), 0)
		time.Sleep(4 * time.Minute)
		Equal(t, "listed later", listed(), 1)
		OK(t, Must(p.Connect(ctx, id))(t).KeepAlive(ctx))
		time.Sleep(4 * time.Minute)
		Equal(t, "state", Must(p.Inspect(ctx, id))(t).State, providers.Running)
		time.Sleep(time.Minute)
		Equal(t, "state after its own timer", Must(p.Inspect(ctx, id))(t).State, providers.Suspended)

		Is(t, p.Delete(ctx, id), providers.ErrUnavailable)
		Equal(t, "state while the delete is stuck", Must(p.Inspect(ctx, id))(t).State, providers.Changing)
		cloud.Configure(func(c *fake.Config) { c.DeleteDelay = time.Second })
		Is(t, Err(p.Inspect(ctx, id)), providers.ErrNotFound)
		Equal(t, "listed after the delete", listed(), 1)
	})
}

func TestFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cloud := t.Context(), fake.New(fake.Config{})
		p := cloud.Provider("a")
		cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, Err: providers.ErrCapacity})
		cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, Err: providers.ErrUnavailable, AfterEffect: true})
		Equal(t, "no effect", providers.NoEffect(Err(p.Create(ctx, providers.Spec{}))), true)
		Equal(t, "no effect", providers.NoEffect(Err(p.Create(ctx, providers.Spec{}))), false)
		Equal(t, "sandboxes", len(cloud.Sandboxes()), 1)
		id := cloud.Sandboxes()[0].ID

		cloud.Inject(fake.Fault{ID: id, Skip: 1, Times: 1, Err: providers.ErrNotFound})
		for _, want := range []error{nil, providers.ErrNotFound, nil} {
			Is(t, Err(p.Inspect(ctx, id)), want)
		}
		Equal(t, "inspects", cloud.Calls(fake.OpInspect), 3)

		remove := cloud.Inject(fake.Fault{Wait: make(chan struct{})})
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		Is(t, p.Delete(short, id), context.DeadlineExceeded)
		remove()
		cloud.SetState(id, providers.Lost)
		Is(t, Err(p.Connect(ctx, id)), providers.ErrNotRunning)
		OK(t, p.Delete(ctx, id))
	})
}

func TestNetwork(t *testing.T) {
	ctx, cloud := t.Context(), fake.New(fake.Config{})
	p := cloud.Provider("a")
	closed := Must(p.Create(ctx, providers.Spec{}))(t).ID
	Equal(t, "open by default", cloud.NetworkOpen(closed), false)
	cloud.OpenNetwork(closed)
	Equal(t, "open after OpenNetwork", cloud.NetworkOpen(closed), true)

	id := Must(p.Create(ctx, providers.Spec{Network: providers.Network{Open: true}}))(t).ID
	Equal(t, "open when asked", cloud.NetworkOpen(id), true)
	var closer providers.NetworkCloser
	Equal(t, "has the ability", Must(p.Connect(ctx, id))(t).As(&closer), true)
	OK(t, closer.CloseNetwork(ctx))
	OK(t, p.Suspend(ctx, id))
	Is(t, closer.CloseNetwork(ctx), providers.ErrNotRunning)
	Equal(t, "open after a close", cloud.NetworkOpen(id), false)

	for _, mixed := range []providers.Network{{Open: true, Block: true}, {Open: true, Allow: []string{"example.com"}}} {
		Is(t, Err(p.Create(ctx, providers.Spec{Network: mixed})), providers.ErrInvalid)
	}
}
