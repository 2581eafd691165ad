package meter_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/meter"
	"github.com/sandbind/sandbind/lifecycle/internal/parttest"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

var (
	key     = binding.Key{Tenant: "acme", Session: "chat"}
	errDown = errors.New("the ledger is down")
)

// rig is a meter whose hook fails for the run with the ID failing.
type rig struct {
	*parttest.Rig
	meter     *meter.Meter
	failing   string
	delivered []rules.Report
}

func inRig(t *testing.T, test func(r *rig)) {
	parttest.Run(t, func(parts *parttest.Rig) {
		r := &rig{Rig: parts}
		r.meter = meter.New(meter.Config{Records: r.Records, Remote: r.Remote, Tasks: r.Tasks, Deliver: r.deliver})
		r.Records.SetAfterWrite(r.meter.AfterWrite)
		test(r)
	})
}

func (r *rig) deliver(_ context.Context, _ binding.Key, run rules.Report) error {
	if run.ID == r.failing {
		return errDown
	}
	r.delivered = append(r.delivered, run)
	return nil
}

func (r *rig) deliveredIDs() string {
	synctest.Wait()
	var ids []string
	for _, run := range r.delivered {
		ids = append(ids, run.ID)
	}
	return strings.Join(ids, " ")
}

func (r *rig) endRuns(ids ...string) {
	now := r.Records.Now()
	r.Edit(key, func(b *binding.Binding) {
		for _, id := range ids {
			run := binding.Run{ID: id, Token: binding.NewToken(), Purpose: binding.RunForUser, Start: now, End: now}
			b.Usage.Runs = append(b.Usage.Runs, run)
		}
	})
}

func TestAnEndedRunIsDeliveredWithoutASweep(t *testing.T) {
	inRig(t, func(r *rig) {
		r.endRuns("a", "b")
		Equal(r, "delivered", r.deliveredIDs(), "a b")
		Equal(r, "the record's revision", r.Read(key).Revision, "")
	})
}

func TestRunsStayOnRecordUntilTheHookTakesThem(t *testing.T) {
	inRig(t, func(r *rig) {
		r.failing = "b"
		r.endRuns("a", "b", "c")
		Equal(r, "delivered", r.deliveredIDs(), "a")
		Equal(r, "runs on record", len(r.Read(key).Usage.Runs), 2)

		r.failing = ""
		OK(r, r.meter.Report(r.Context(), r.Read(key)))
		Equal(r, "delivered during the back-off", r.deliveredIDs(), "a")
		time.Sleep(time.Minute)
		OK(r, r.meter.Report(r.Context(), r.Read(key)))
		Equal(r, "delivered after it", r.deliveredIDs(), "a b c")
	})
}

func TestCheckEndsARunThatTheProvidersTimerStopped(t *testing.T) {
	inRig(t, func(r *rig) {
		e := r.NewEntry(key)
		e.Guards.Usage = true
		e.Meter.Run = &binding.OpenRun{ID: "run", Purpose: binding.RunForUser, Start: e.UsedAt, SeenAt: e.UsedAt}
		r.Edit(key, func(b *binding.Binding) { b.Entries = []binding.Entry{e.Clone()} })

		OK(r, r.meter.Check(r.Context(), r.Env, key, e))
		Equal(r, "delivered while it runs", r.deliveredIDs(), "")

		time.Sleep(3 * e.Power.IdleTimeout)
		OK(r, r.meter.Check(r.Context(), r.Env, key, e))
		Equal(r, "delivered", r.deliveredIDs(), "run")
		run := r.delivered[0]
		Equal(r, "its length", run.End.Sub(run.Start), e.Power.IdleTimeout)
		Equal(r, "estimated", run.Estimated, true)
	})
}
