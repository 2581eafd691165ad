package holds_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// rig is a table with a hold on one sandbox, and one lease on that.
type rig struct {
	*testing.T
	table    *holds.Table
	records  *records.Store
	env      *envs.Env
	ref      rules.Ref
	lease    *holds.Lease
	released chan binding.Token
}

func inRig(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store, group := t.Context(), memstore.New(), tasks.New()
		r := &rig{T: t, records: records.New(store, "me"), released: make(chan binding.Token, 1)}
		r.env = envs.New("main", fake.New(fake.Config{}).Provider("account"), providers.Spec{})
		r.table = holds.New(holds.Config{
			Records: r.records, Tasks: group, Log: slog.New(slog.DiscardHandler), MaxLeaseAge: time.Hour,
			Released: func(_ binding.Binding, token binding.Token) { r.released <- token },
		})
		defer group.Close(r.table.Close)
		b := Record(binding.Key{Tenant: "acme", Session: "chat"})
		b.Entries[0].ID = Must(r.env.Provider.Create(ctx, providers.Spec{}))(t).ID
		OK(t, store.Put(ctx, b, ""))
		r.ref = rules.Ref{Key: b.Key, Token: b.Entries[0].Token}

		hold := r.table.Pin(r.ref, rules.Shared)
		Must(hold.Write(ctx, b, rules.AddHold(hold.Term, rules.Use{})))(t)
		Equal(t, "a lease without a handle", r.tryLease(), nil)
		hold.Attach(Must(remote.New(settings.Deployment{}, nil, time.Minute).Connect(ctx, r.env, &b.Entries[0]))(t))
		hold.Unpin()
		r.lease = r.tryLease()
		test(r)
	})
}

func (r *rig) record() binding.Binding {
	synctest.Wait()
	return Must(r.records.Read(r.Context(), r.ref.Key))(r)
}

func (r *rig) tryLease() *holds.Lease {
	lease, _ := r.table.TryLease(rules.Request{Key: r.ref.Key}, &r.record().Entries[0], r.env, nil)
	return lease
}

func TestHoldIsRenewedAndLingers(t *testing.T) {
	inRig(t, func(r *rig) {
		time.Sleep(10 * time.Minute)
		Equal(r, "time left", time.Until(r.record().Entries[0].Holds[0].ExpiresAt), rules.TermLength)
		r.lease.Release()
		time.Sleep(900 * time.Millisecond)
		r.tryLease().Release()
		time.Sleep(900 * time.Millisecond)
		Equal(r, "holds", len(r.record().Entries[0].Holds), 1)
		time.Sleep(100 * time.Millisecond)
		Equal(r, "holds", len(r.record().Entries[0].Holds), 0)
		Equal(r, "follow-ups", len(r.released), 0)
	})
}

func TestHoldOnARetainedSandboxEndsWithItsLastLease(t *testing.T) {
	inRig(t, func(r *rig) {
		Must(r.records.Apply(r.Context(), r.ref.Key, rules.FailTurn(r.ref.Token, time.Hour)))(r)
		Equal(r, "retained", r.lease.Retained(), true)
		r.lease.Release()
		Equal(r, "holds", len(r.record().Entries[0].Holds), 0)
		Equal(r, "the follow-up", <-r.released, r.ref.Token)
	})
}

func TestOlderNoticeIsIgnored(t *testing.T) {
	inRig(t, func(r *rig) {
		before, draining, order := r.record(), r.record(), r.records.Order()
		draining.Entries[0].Removal.DrainUntil = time.Now().Add(time.Second)
		r.table.Notice(records.Write{Record: draining, Order: order + 2})
		r.table.Notice(records.Write{Record: before, Order: order + 1})
		OK(r, r.lease.Context().Err())
		time.Sleep(2 * time.Second)
		Is(r, context.Cause(r.lease.Context()), holds.ErrLeaseEnded, rules.ErrDestroying)
	})
}

func TestRemovedEntryLosesItsLeasesAndHandle(t *testing.T) {
	inRig(t, func(r *rig) {
		Must(r.records.Apply(r.Context(), r.ref.Key, rules.Forget([]binding.Token{r.ref.Token}, false)))(r)
		Is(r, context.Cause(r.lease.Context()), holds.ErrLeaseEnded)
		Equal(r, "the handle", r.table.Handle(r.ref), nil)
	})
}
