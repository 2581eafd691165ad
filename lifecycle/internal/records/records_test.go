package records_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/memstore"
)

var (
	key     = binding.Key{Tenant: "acme", Session: "chat"}
	errBoom = errors.New("boom")
)

// rig is a records.Store over one record, whose next writes each meet one of faults.
type rig struct {
	binding.Store
	records *records.Store
	token   binding.Token
	faults  []func(ctx context.Context, put func() error) error

	noticing sync.Mutex // a claim renews itself on a goroutine of its own
	notices  []records.Write
}

func inRig(t *testing.T, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		b := Record(key)
		r := &rig{Store: memstore.New(), token: b.Entries[0].Token}
		OK(t, r.Put(t.Context(), b, ""))
		r.records = r.newManager()
		test(t, r)
	})
}

func (r *rig) newManager() *records.Store {
	s := records.New(r, "me")
	s.SetHolder(r)
	return s
}

func (r *rig) Holding(binding.Key, rules.Term) bool { return true }

func (r *rig) Notice(w records.Write) {
	r.noticing.Lock()
	defer r.noticing.Unlock()
	r.notices = append(r.notices, w)
}

func (r *rig) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	put := func() error { return r.Store.Put(ctx, b, prev) }
	if len(r.faults) == 0 {
		return put()
	}
	fault := r.faults[0]
	r.faults = r.faults[1:]
	return fault(ctx, put)
}

func (r *rig) Due(ctx context.Context, _ time.Time) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		for i := range 3 {
			if i == 2 {
				<-ctx.Done()
			}
			if !yield(binding.Binding{}, ctx.Err()) {
				return
			}
		}
	}
}

func countUp(b *binding.Binding, _ time.Time) (rules.Outcome, error) {
	b.Entries[0].Power.Epoch++
	return rules.Done, nil
}

func TestRuleIsAppliedOnceWhateverTheWriteMeets(t *testing.T) {
	for name, fault := range map[string]func(ctx context.Context, put func() error) error{
		"a failure":    func(context.Context, func() error) error { return errBoom },
		"a conflict":   func(context.Context, func() error) error { return binding.ErrConflict },
		"a lost reply": func(_ context.Context, put func() error) error { return errors.Join(put(), errBoom) },
		"no answer": func(ctx context.Context, _ func() error) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		inRig(t, func(t *testing.T, r *rig) {
			r.faults = append(r.faults, fault)
			result := Must(r.records.Apply(t.Context(), key, countUp))(t)
			Equal(
				t,
				name,
				fmt.Sprint(result.Outcome == rules.Done, result.Record.Entries[0].Power.Epoch, len(r.notices)),
				"true 1 1",
			)
			Equal(t, "the revision", Must(r.Get(t.Context(), key))(t).Revision, result.Record.Revision)
		})
	}
}

func TestWriteThatKeepsFailingIsGivenUp(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		fail := func(context.Context, func() error) error { return errBoom }
		r.faults = append(r.faults, fail, fail, fail)
		result, err := r.records.Apply(t.Context(), key, countUp)
		Is(t, err, errBoom)
		Equal(t, "sent, outcome and notices", fmt.Sprint(result.Sent, result.Outcome, len(r.notices)), "true 0 0")
	})
}

func TestOnlyAChangeIsWritten(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		ctx := t.Context()
		Equal(t, "sent", Must(r.records.Apply(ctx, key, rules.OnlyTidy))(t).Sent, false)
		Must(r.records.Apply(ctx, key, countUp))(t)
		Must(r.records.Apply(ctx, key, rules.Forget([]binding.Token{r.token}, true)))(t)
		Is(t, Err(r.Get(ctx, key)), binding.ErrNotFound)
		Equal(t, "the entry removed", r.notices[1].Removed[0].Token, r.token)
		Equal(t, "the notices are in order", r.notices[0].Order < r.notices[1].Order, true)
	})
}

func TestListingHasADeadlineForEachRecord(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		var errs []error
		for _, err := range r.records.Due(t.Context()) {
			errs = append(errs, err)
			time.Sleep(time.Hour) // the loop body's time is its own
		}
		Equal(t, "errors", fmt.Sprint(errs), "[<nil> <nil> the store did not answer within 1m0s]")
	})
}

func TestClaimIsKeptUntilItIsOverridden(t *testing.T) {
	for name, delay := range map[string]time.Duration{"by this manager": 0, "by another": time.Second} {
		inRig(t, func(t *testing.T, r *rig) {
			ctx := t.Context()
			claim := r.records.NewClaim(rules.Ref{Key: key, Token: r.token})
			time.Sleep(2 * time.Hour)
			taken := Must(r.records.Apply(ctx, key, rules.ClaimIdle(claim.Term, rules.StepSuspend, rules.Hooks{})))(t)
			claimed, stop := claim.Keep(ctx, taken.Record, time.Second)
			defer stop()
			time.Sleep(time.Hour + time.Millisecond)
			OK(t, errors.Join(claimed.Err(), claim.Check(ctx)))

			other := r.records
			if delay > 0 {
				other = r.newManager()
			}
			Must(other.Apply(ctx, key, rules.AddHold(other.NewTerm(r.token), rules.Use{})))(t)
			time.Sleep(delay)
			Is(t, context.Cause(claimed), rules.ErrBusy)
			Equal(t, "overridden "+name, claim.Gone() && claim.Overridden(), true)
		})
	}
}

func TestAccountsAreUnitedInAnyOrder(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		ctx, s := t.Context(), r.records
		OK(t, errors.Join(s.UniteAccounts(ctx, "e2b", "a", "b"), s.UniteAccounts(ctx, "e2b", "d", "c")))
		Equal(t, "two accounts are one", Must(s.SameAccount(ctx, "e2b", "a", "d"))(t), false)
		OK(t, s.UniteAccounts(ctx, "e2b", "c", "b"))
		Equal(t, "one account", Must(s.SameAccount(ctx, "e2b", "a", "d"))(t), true)
		Equal(t, "at another provider too", Must(s.SameAccount(ctx, "daytona", "a", "d"))(t), false)
	})
}
