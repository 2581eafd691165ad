package caps_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/caps"
	"github.com/sandbind/sandbind/lifecycle/internal/parttest"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

var errFull = errors.New("full")

func session(n int) binding.Key { return binding.Key{Tenant: "acme", Session: strconv.Itoa(n)} }

// rig is a table whose tenants have the cap limit.
type rig struct {
	*parttest.Rig
	table    *caps.Table
	limit    int
	displace func() bool
}

func inRig(t *testing.T, limit int, test func(r *rig)) {
	parttest.Run(t, func(parts *parttest.Rig) {
		r := &rig{Rig: parts, limit: limit, displace: func() bool { return false }}
		r.table = r.newTable(func(context.Context, string) (int, error) { return r.limit, nil })
		r.Records.SetAfterWrite(r.table.AfterWrite)
		test(r)
	})
}

func (r *rig) newTable(tenantLimit func(context.Context, string) (int, error)) *caps.Table {
	return caps.New(caps.Config{
		Records:         r.Records,
		Tasks:           r.Tasks,
		TenantLimit:     tenantLimit,
		FullError:       func(caps.Scope, int, []binding.Key) error { return errFull },
		DisplaceTimeout: time.Minute,
	})
}

func (r *rig) choose(key binding.Key) (*caps.Admission, error) {
	a := r.table.NewAdmission(caps.Request{
		Key:         key,
		Environment: "main",
		Displace:    func(context.Context, []binding.Key, int) (bool, error) { return r.displace(), nil },
	})
	return &a, a.Choose(r.Context(), rules.TenantCap, rules.EnvironmentCap)
}

// take puts a held sandbox on record with the chosen slots, and takes them.
func (r *rig) take(key binding.Key, a *caps.Admission) error {
	e := r.NewEntry(key)
	e.Slots = a.Slots()
	e.Holds = []binding.Hold{{ID: "hold", Owner: "another", ExpiresAt: time.Now().Add(time.Hour)}}
	b := r.Edit(key, func(b *binding.Binding) { b.Entries = []binding.Entry{e} })
	return Err(a.Take(r.Context(), b, e.Token))
}

func (r *rig) admit(key binding.Key) error {
	a, err := r.choose(key)
	if err != nil {
		return err
	}
	return r.take(key, a)
}

func (r *rig) stop(key binding.Key) {
	r.Edit(key, func(b *binding.Binding) { b.Entries = nil })
	synctest.Wait()
}

func TestACapAdmitsItsLimitAndNamesWhoFillsIt(t *testing.T) {
	inRig(t, 2, func(r *rig) {
		OK(r, errors.Join(r.admit(session(1)), r.admit(session(2))))
		Equal(r, "confirmed", rules.IsConfirmed(r.Read(session(1)).Entries[0].Slots.Tenant), true)
		a, err := r.choose(session(3))
		Is(r, err, errFull)
		Equal(r, "full, and filled by", fmt.Sprint(a.Full(), len(a.FilledBy())), "true 2")

		r.stop(session(1))
		OK(r, r.admit(session(3)))
	})
}

func TestOnlyOneOfTwoWhoChoseTheLastSlotGetsIt(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		first := Must(r.choose(session(1)))(r)
		second := Must(r.choose(session(2)))(r)
		OK(r, r.take(session(1), first))
		Is(r, r.take(session(2), second), errFull)
		Equal(r, "the loser's slot is pending", r.Read(session(2)).Entries[0].Slots.Tenant.Pending, true)
	})
}

func TestASlotIsFreeOnceItsRecordLacksIt(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		OK(r, r.admit(session(1)))
		// As after a crash, nothing clears the slot's setting.
		OK(r, r.Store.Delete(r.Context(), session(1), r.Read(session(1)).Revision))
		OK(r, r.admit(session(2)))
	})
}

func TestALoweredCapCountsTheSlotsAboveIt(t *testing.T) {
	inRig(t, 4, func(r *rig) {
		bySlot := map[int]binding.Key{}
		for n := range 4 {
			OK(r, r.admit(session(n)))
			bySlot[r.Read(session(n)).Entries[0].Slots.Tenant.Index] = session(n)
		}
		r.limit = 2
		r.stop(bySlot[0])
		r.stop(bySlot[1])
		Is(r, r.admit(session(9)), errFull)
		r.stop(bySlot[3])
		OK(r, r.admit(session(9)))
	})
}

func TestTheStoreRemembersACapAndNothingElseIsLeft(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		OK(r, r.admit(session(1)))
		r.table = r.newTable(nil)
		Mentions(r, r.admit(session(2)), "full", "the store remembers")

		r.stop(session(1))
		OK(r, r.table.ForgetTenant(r.Context(), "acme"))
		Equal(r, "settings", len(Must(r.Store.Settings(r.Context()))(r)), 0)
	})
}

func TestAFullCapIsTriedAgainAfterADisplacement(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		OK(r, r.admit(session(1)))
		r.displace = func() bool {
			r.stop(session(1))
			return true
		}
		OK(r, r.admit(session(2)))
	})
}
