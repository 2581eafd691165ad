package lifecycle_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// tenancy adds caps, runs and exclusive turns to a fault sweep or a simulation, with their checks.
type tenancy struct {
	w                *world
	limit, mainLimit int // the tenant's, and that of the environment "main"
	ledger           *ledger
	// doubted has the sandboxes of which two false answers in a row were to be told, which are believed.
	doubted sync.Map
}

func newTenancy(w *world, limit int) *tenancy {
	t := &tenancy{w: w, limit: limit, mainLimit: limit + 2, ledger: newLedger()}
	w.tenancy, w.audit.afterWrite = t, t.checkCap
	return t
}

func (t *tenancy) configure(c *lifecycle.Config) {
	tenantCap(t.limit)(c)
	t.ledger.hook(c)
	c.Environments[0].MaxRunning = t.mainLimit
}

// checkCap counts what the provider runs, apart from what the records mark as maintenance.
func (t *tenancy) checkCap(records map[binding.Key]binding.Binding) {
	var counted, inMain []string
	for _, info := range t.w.cloud.Sandboxes() {
		if _, doubted := t.doubted.Load(info.ID); doubted || info.State != providers.Running {
			continue
		}
		var e *binding.Entry
		var pooled bool
		for key, entry := range entriesOf(records, info) {
			if _, pool := key.Pool(); e == nil || pool { // until its hand-over is done, it is the pool's
				e, pooled = entry, pool
			}
		}
		if e != nil && e.Meter.Run != nil &&
			(e.Meter.Run.Purpose == "maintenance" || !e.Meter.Run.ReplacedAt.IsZero()) {
			continue
		}
		if !pooled {
			counted = append(counted, info.ID+": "+describe(e))
		}
		if e != nil && e.Environment == "main" {
			inMain = append(inMain, info.ID+": "+describe(e))
		}
	}
	if len(counted) > t.limit {
		t.w.Errorf("P10: under a cap of %d, these run at %v:\n%s", t.limit, time.Now(), strings.Join(counted, "\n"))
	}
	if len(inMain) > t.mainLimit {
		t.w.Errorf(
			"P10: under an environment's cap of %d, these run at %v:\n%s",
			t.mainLimit,
			time.Now(),
			strings.Join(inMain, "\n"),
		)
	}
}

func describe(e *binding.Entry) string {
	if e == nil {
		return "not on record"
	}
	return fmt.Sprintf(
		"%s (%s) since %v, stopped %t, slot %+v, run %+v",
		e.State,
		e.Reason,
		e.ChangedAt,
		e.Power.StopConfirmed,
		e.Slots.Tenant,
		e.Meter.Run,
	)
}

// checkRecovered runs once no record is left.
func (t *tenancy) checkRecovered(n *node) {
	// A call may take 30 s and still count as seen, and clocks differ.
	t.ledger.check(t.w, 30*time.Second+skewAllowance, &t.doubted)
	for i := range t.limit {
		if err := n.tryAcquire(numbered(i), lifecycle.InEnvironment("main")); err != nil {
			t.w.Errorf("P10: after recovery the whole cap is not usable: %v", err)
		}
	}
	sweepUntilEmpty(t.w, n)
}

// checkAlone is called as a lease is granted. A frozen manager's timers stand still, so its leases are promised less.
func (s *simulation) checkAlone(n *node, lease *lifecycle.Lease, mode string) {
	s.locked(func() {
		s.leases = slices.DeleteFunc(s.leases, func(l grantedLease) bool { return l.lease.Context().Err() != nil })
		for _, l := range s.leases {
			modes := fmt.Sprint(l.mode, " ", mode)
			bothExclusive := modes == "exclusive exclusive"
			oneExclusive := modes == "exclusive ordinary" || modes == "ordinary exclusive"
			clash := bothExclusive || oneExclusive && !s.unsound[l.n] && !s.unsound[n]
			// A forced destroy takes the holds away, and their owners hear of it a moment later.
			mustNotOverlap := l.lease.Token() == lease.Token() || bothExclusive && !s.requested[lease.Key()]
			if clash && l.lease.Key() == lease.Key() && mustNotOverlap {
				s.Errorf(
					"P10: an %s turn on %s began during an %s one on %s: %+v",
					mode,
					lease.ID(),
					l.mode,
					l.lease.ID(),
					s.record(lease.Key()),
				)
			}
		}
		s.leases = append(s.leases, grantedLease{n, lease, mode})
	})
}

type grantedLease struct {
	n     *node
	lease *lifecycle.Lease
	mode  string
}

// tenancyStep sometimes takes a step that only tenancy has.
func (s *simulation) tenancyStep(n *node, key binding.Key) {
	switch s.random.IntN(12) {
	case 0:
		s.spawn(func(ctx context.Context) { _ = n.Suspend(ctx, key) })
	case 1:
		s.spawn(func(ctx context.Context) { _, _ = n.Interrupt(ctx, key) })
	}
}
