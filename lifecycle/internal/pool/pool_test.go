package pool_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/parttest"
	"github.com/sandbind/sandbind/lifecycle/internal/pool"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

var (
	chat    = binding.Key{Tenant: "acme", Session: "chat"}
	errDown = errors.New("the provider is down")
)

// rig is the host of one pool. It creates and deletes sandboxes in the plainest way.
type rig struct {
	*parttest.Rig
	pools       *pool.Pools
	size        atomic.Int32
	fills       atomic.Int32
	failing     atomic.Bool
	unreachable atomic.Int32
}

func inRig(t *testing.T, size int32, test func(r *rig)) {
	parttest.Run(t, func(parts *parttest.Rig) {
		r := &rig{Rig: parts}
		r.size.Store(size)
		r.pools = pool.New(pool.Config{Records: r.Records, Remote: r.Remote, Tasks: r.Tasks, Holds: r.Holds, Host: r})
		test(r)
	})
}

func (r *rig) Settings(context.Context, string) (pool.Settings, error) {
	size := int(r.size.Load())
	wanted := func(context.Context) (rules.WantedPool, error) {
		return rules.WantedPool{Size: size, MaxAge: 24 * time.Hour, Digest: "digest"}, nil
	}
	return pool.Settings{Env: r.Env, Size: size, Wanted: wanted, Fill: r.fill}, nil
}

func (r *rig) fill(ctx context.Context, b binding.Binding, wanted rules.WantedPool, index int) (pool.Result, error) {
	r.fills.Add(1)
	if r.failing.Load() {
		return pool.Failed, errDown
	}
	e := r.NewEntry(b.Key)
	claim := r.Records.NewClaim(rules.Ref{Key: b.Key, Token: e.Token})
	Must(claim.Apply(ctx, rules.BeginPooled(claim.Term, e, "seal", wanted, index)))(r)
	OK(r, Must(r.Remote.Connect(ctx, r.Env, &e))(r).WriteSeal(ctx, "seal"))
	Must(claim.Apply(ctx, rules.FinishPooled(claim.Term, wanted, r.Records.Now())))(r)
	return pool.Done, nil
}

func (r *rig) Reconnect(
	ctx context.Context,
	env *envs.Env,
	_ binding.Binding,
	e binding.Entry,
	_ remote.Observation,
) (bool, error) {
	return false, Err(r.Remote.Connect(ctx, env, &e))
}

func (r *rig) Delete(ctx context.Context, _ *envs.Env, key binding.Key, e binding.Entry) error {
	r.Cloud.Remove(e.ID)
	return Err(r.Records.Apply(ctx, key, rules.RemoveIfGone(e, r.Records.Now(), true)))
}

func (r *rig) ReportUnreachable(binding.Key, *binding.Entry, error) { r.unreachable.Add(1) }

func (r *rig) Redact(_ string, err error) string { return err.Error() }

func (r *rig) keepFor(d time.Duration) {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	defer cancel()
	r.pools.Keep(ctx, []string{"main"}, "", time.Minute)
	synctest.Wait()
}

func (r *rig) summary() pools.Summary {
	synctest.Wait()
	return Must(r.Records.Pools(r.Context()))(r)[0]
}

func (r *rig) findOffers(spec providers.Spec) *pool.Offers {
	return Must(r.pools.FindOffers(r.Context(), Must(r.Settings(r.Context(), "main"))(r), spec))(r)
}

// take puts a creation on the session's record, and tries to give it a pooled sandbox.
func (r *rig) take() *pool.Taken {
	e := Record(chat).Entries[0]
	e.ID = ""
	claim := r.Records.NewClaim(rules.Ref{Key: chat, Token: e.Token})
	Must(claim.Apply(r.Context(), rules.BeginCreate(claim.Term, e, rules.Request{}, rules.Hooks{}, false)))(r)
	taker := pool.Taker{Claim: claim, Received: func(binding.Entry) {}}
	defer synctest.Wait()
	return Must(r.findOffers(providers.Spec{}).Take(r.Context(), taker))(r)
}

func TestAKeeperFillsRenewsAndEmptiesItsPool(t *testing.T) {
	inRig(t, 3, func(r *rig) {
		r.keepFor(3 * time.Hour) // past the provider's own timer
		Equal(r, "ready, and ever made", fmt.Sprint(r.summary().Ready, r.fills.Load()), "3 3")

		r.size.Store(0)
		r.keepFor(time.Minute)
		Equal(r, "sandboxes", len(r.Cloud.Sandboxes()), 0)
		Equal(r, "settings", len(Must(r.Store.Settings(r.Context()))(r)), 0)
	})
}

func TestFailingFillsBackOffAndSayWhy(t *testing.T) {
	inRig(t, 50, func(r *rig) {
		r.failing.Store(true)
		r.keepFor(10 * time.Minute)
		if fills := r.fills.Load(); fills > 20 {
			r.Errorf("%d fills were tried in ten minutes", fills)
		}
		Equal(r, "the last error", r.summary().LastError, errDown.Error())
	})
}

func TestATakenSandboxLeavesThePoolWithoutItsSeal(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		r.keepFor(time.Second)
		taken := r.take()
		Equal(r, "the session's sandbox", r.Read(chat).Current().ID, r.Cloud.Sandboxes()[0].ID)
		Equal(r, "sealed", Must(taken.Handle.HasSeal(r.Context(), "seal"))(r), false)
		Equal(r, "ready", r.summary().Ready, 0)
	})
}

func TestOnlyAFewDeadSandboxesArePassedOver(t *testing.T) {
	inRig(t, 8, func(r *rig) {
		r.keepFor(time.Second)
		for _, info := range r.Cloud.Sandboxes() {
			r.Cloud.Remove(info.ID)
		}
		Equal(r, "taken", r.take(), nil)
		Equal(r, "tried", r.unreachable.Load(), 5)
	})
}

func TestAProviderInTroubleCostsThePoolOneSandbox(t *testing.T) {
	inRig(t, 3, func(r *rig) {
		r.keepFor(time.Second)
		r.Cloud.Inject(fake.Fault{Op: fake.OpConnect, Err: providers.ErrUnavailable})
		Equal(r, "taken", r.take(), nil)
		Equal(r, "ready", r.summary().Ready, 2)
	})
}

func TestASessionWithItsOwnSpecIsOfferedNothing(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		r.keepFor(time.Second)
		offers := r.findOffers(providers.Spec{Template: "other"})
		Equal(r, "offers", offers.Any(), false)
		offers.CountMiss()
		r.findOffers(providers.Spec{}).CountHit()
		Equal(r, "the counts", r.summary().Counts, pools.Counts{Hits: 1, Misses: 1, Reconfigured: 1})
	})
}
