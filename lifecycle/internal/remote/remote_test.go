package remote_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// rig is a client, and one sandbox that it has made.
type rig struct {
	*remote.Client
	ctx    context.Context
	cloud  *fake.Cloud
	env    *envs.Env
	ref    rules.Ref
	entry  binding.Entry
	united bool
}

func (r *rig) SameAccount(context.Context, string, string, string) (bool, error) {
	return r.united, nil
}
func (r *rig) UniteAccounts(context.Context, string, string, string) error {
	r.united = true
	return nil
}

func on(p providers.Provider) *envs.Env {
	return envs.New("main", p, providers.Spec{})
}

func inRig(t *testing.T, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			ctx:   t.Context(),
			cloud: fake.New(fake.Config{}),
			ref:   rules.Ref{Key: binding.Key{Tenant: "acme", Session: "chat"}, Token: binding.NewToken()},
		}
		r.Client, r.env = remote.New(
			settings.Deployment{Namespace: "test", StoreID: "store"},
			r,
			time.Minute,
		), on(
			r.cloud.Provider("account"),
		)
		r.entry = Must(r.NewEntry(r.ctx, r.env, r.ref.Token))(t)
		r.entry.Power.IdleTimeout = 30 * time.Minute
		spec, labels := r.Label(providers.Spec{IdleTimeout: r.entry.Power.IdleTimeout}, r.ref, "main")
		r.entry.Labels = labels
		id, _, err := r.Create(r.ctx, r.env, spec, r.entry)
		OK(t, err)
		r.entry.ID = id
		test(t, r)
	})
}

func TestLossTakesTwoAnswersOnTheSameAccount(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		for lies, lost := range map[int]bool{1: false, 2: true} {
			r.cloud.Inject(fake.Fault{Op: fake.OpInspect, Times: lies, Err: providers.ErrNotFound})
			Equal(t, "lost", Must(r.Observe(r.ctx, r.env, &r.entry))(t).Missing(), lost)
		}
		Is(t, Err(r.Observe(r.ctx, on(r.cloud.Provider("stranger")), &r.entry)), remote.ErrAccountChanged)
		Equal(t, "united with a stranger", r.united, false)
		Must(r.Observe(r.ctx, on(r.cloud.Rotated("account", "new key")), &r.entry))(t)
		Equal(t, "united after a rotation", r.united, true)
	})
}

func TestLabelsLeadBackToTheSession(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		Equal(t, "the session", Must(r.Identify(r.ctx, r.env, r.entry.ID))(t).Ref, r.ref)
		Equal(t, "the try's sandboxes", fmt.Sprint(Must(r.FindByLabels(r.ctx, r.env, r.entry))(t)), "["+r.entry.ID+"]")
		Is(t, r.CheckUnlabelled(r.ctx, r.env, r.entry.ID), providers.ErrMismatch)

		r.cloud.SetLabel(r.entry.ID, "sandbind-key", "another")
		for _, err := range []error{
			Err(r.Identify(r.ctx, r.env, r.entry.ID)), Err(r.ConnectNew(r.ctx, r.env, &r.entry)), Err(r.Delete(r.ctx, r.env, &r.entry, func() bool { return false })),
		} {
			Is(t, err, providers.ErrMismatch)
		}
	})
}

func TestEveryCallHasADeadline(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.cloud.Inject(fake.Fault{Wait: make(chan struct{})})
		_, sent, err := r.Create(r.ctx, r.env, providers.Spec{}, r.entry)
		Equal(t, "the create may have landed", sent, true)
		for _, err := range []error{
			err, Err(r.NewEntry(r.ctx, on(r.env.Provider), "")), Err(r.ObserveOnce(r.ctx, r.env, &r.entry)), Err(r.Connect(r.ctx, r.env, &r.entry)),
			Err(r.Suspend(r.ctx, r.env, &r.entry)), Err(r.FindByLabels(r.ctx, r.env, r.entry)),
		} {
			Mentions(t, err, "the provider did not answer")
		}
	})
}

func TestHandleIsReusedOnlyWhileItsSandboxMustBeRunning(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		h := Must(r.Connect(r.ctx, r.env, &r.entry))(t)
		stopped := r.entry
		stopped.Power.Epoch++
		Equal(
			t,
			"reusable",
			fmt.Sprint(
				h.Reusable(&r.entry, r.env),
				h.Reusable(&stopped, r.env),
				h.Reusable(&r.entry, on(r.env.Provider)),
			),
			"true false false",
		)

		stop := h.KeepRunning(r.ctx)
		time.Sleep(3 * r.entry.Power.IdleTimeout)
		stop()
		Equal(t, "state", r.cloud.Sandboxes()[0].State, providers.Running)
		time.Sleep(r.entry.Power.IdleTimeout / 2)
		Equal(t, "reusable, and matches", fmt.Sprint(h.Reusable(&r.entry, r.env), h.Matches(&r.entry)), "false true")
		time.Sleep(r.entry.Power.IdleTimeout)
		Is(t, h.KeepAlive(r.ctx), providers.ErrNotRunning)
		Equal(t, "matches once stopped", h.Matches(&r.entry), false)
	})
}
