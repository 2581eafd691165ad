package usage_test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/usage"
)

func open(t *testing.T, driver, source string) *sql.DB {
	db := Must(sql.Open(driver, source))(t)
	t.Cleanup(func() { OK(t, db.Close()) })
	return db
}

func onBothDatabases(t *testing.T, test func(*testing.T, *sql.DB)) {
	t.Run("sqlite", func(t *testing.T) {
		test(
			t,
			open(
				t,
				"sqlite",
				filepath.Join(t.TempDir(), "u.db")+"?_pragma=busy_timeout(30000)&_pragma=synchronous(off)",
			),
		)
	})
	t.Run("postgres", func(t *testing.T) { test(t, open(t, "pgx", testservers.Postgres(t).URL)) })
}

var midnight = time.Date(2030, 2, 1, 0, 0, 0, 0, time.UTC)

func run(id, tenant, session string, from, to time.Duration) lifecycle.Run {
	return lifecycle.Run{
		ID:          id,
		Key:         binding.Key{Tenant: tenant, Session: session},
		Environment: "eu",
		Start:       midnight.Add(from),
		End:         midnight.Add(to),
		Purpose:     lifecycle.RunForUser,
	}
}

func TestRunsCountOnceAndAreCutAtThePeriodsEdges(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, db *sql.DB) {
		const odd = `x'); DROP TABLE sandbind_usage; -- $1 FILTERS é`
		ctx, ledger := t.Context(), usage.New(db)
		totals := func(q usage.Query) string { return fmt.Sprint(Must(ledger.Totals(ctx, q))(t)) }
		Equal(t, "at first", totals(usage.Query{}), "[]")

		stillOpen := func(r lifecycle.Run) lifecycle.Run {
			r.Open = true
			return r
		}
		guessed := run("c", "acme", "two", time.Hour, 3*time.Hour)
		saving := run("d", "acme", "two", 4*time.Hour, 4*time.Hour+time.Minute)
		guessed.Estimated = true
		saving.Purpose = lifecycle.RunForMaintenance
		saving.Environment = "us"
		for _, r := range []lifecycle.Run{
			stillOpen(run("a", "acme", "one", -time.Hour, 2*time.Hour)), run("a", "acme", "one", -time.Hour, 30*time.Minute),
			stillOpen(run("a", "acme", "one", -time.Hour, 5*time.Hour)), run("a", "acme", "one", -time.Hour, 30*time.Minute),
			stillOpen(run("b", odd, odd, 0, 2*time.Hour)), stillOpen(run("b", odd, odd, 0, time.Hour)), guessed, saving,
		} {
			OK(t, ledger.Record(ctx, r))
		}
		Equal(t, "January", totals(usage.Query{To: midnight}), "[{acme   1h0m0s 0s 0s 1 0}]")
		query := usage.Query{From: midnight}
		Equal(t, "February", totals(query), "[{acme   30m0s 2h0m0s 1m0s 3 0} {"+odd+"   2h0m0s 0s 0s 1 1}]")
		Equal(t, "divided", totals(usage.Query{Tenant: "acme", From: midnight, ByEnvironment: true, BySession: true}),
			"[{acme eu one 30m0s 0s 0s 1 0} {acme eu two 0s 2h0m0s 0s 1 0} {acme us two 0s 0s 1m0s 1 0}]")
		Equal(t, "filtered", totals(usage.Query{Environment: "eu", Session: odd}), "[{"+odd+"   2h0m0s 0s 0s 1 1}]")
		Mentions(t, Err(ledger.Totals(ctx, usage.Query{From: midnight, To: midnight.Add(-1)})), "ends before")
		Mentions(t, ledger.Record(ctx, run("e", "acme", "one", time.Hour, 0)), "ends before")
	})
}

func TestRacingProcessesAndPeriodsThatAddUp(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, db *sql.DB) {
		r := rand.New(rand.NewPCG(1, 2))
		var runs []lifecycle.Run
		var want time.Duration
		for i := range 50 {
			start := time.Duration(r.IntN(1e8)) * time.Millisecond
			length := time.Duration(r.IntN(2e7)) * time.Millisecond
			runs = append(runs, run(fmt.Sprint(i), "acme", "s", start, start+length))
			want = want + length
		}
		var processes sync.WaitGroup
		for range 6 {
			processes.Go(func() {
				ledger := usage.New(db)
				for _, each := range runs {
					if err := ledger.Record(t.Context(), each); err != nil {
						t.Error(err)
					}
				}
			})
		}
		processes.Wait()
		var got time.Duration
		for from := midnight; from.Before(midnight.Add(48 * time.Hour)); from = from.Add(77 * time.Minute) {
			for _, total := range Must(usage.New(db).Totals(t.Context(), usage.Query{From: from, To: from.Add(77 * time.Minute)}))(t) {
				got += total.Measured
			}
		}
		Equal(t, "the sum of the periods", got, want)
	})
}

func TestAPausedSandboxIsNotBilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		path := filepath.Join(t.TempDir(), "app.db")
		cloud := fake.New(fake.Config{})
		store := Must(sqlitestore.Open(ctx, path, nil))(t)
		defer store.Close()
		ledger := usage.New(open(t, "sqlite", path+"?_pragma=busy_timeout(30000)"))
		heard := 0
		cfg := lifecycle.Config{
			Namespace:    "test",
			Environments: []lifecycle.Environment{{Name: "eu", Provider: cloud.Provider("a")}},
		}
		cfg.Hooks.Usage = func(context.Context, lifecycle.Run) error {
			heard++
			return nil
		}
		ledger.Attach(&cfg)
		m := Must(lifecycle.New(ctx, store, cfg))(t)
		lease := Must(m.Acquire(ctx, binding.Key{Tenant: "acme", Session: "chat"}))(t)
		lease.Release()
		time.Sleep(10 * time.Minute)
		OK(t, m.Suspend(ctx, lease.Key()))
		time.Sleep(3 * time.Hour)
		OK(t, m.Close(ctx))
		Equal(
			t,
			"totals",
			fmt.Sprint(Must(ledger.Totals(ctx, usage.Query{}))(t), cloud.RunningTime(lease.ID()), heard),
			"[{acme   10m0s 0s 0s 1 0}] 10m0s 1",
		)
		Equal(t, "the store's problems", len(Must(store.Check(ctx))(t)), 0)
	})
}

func TestADeletedSessionKeepsItsTotalsAndLosesItsName(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, db *sql.DB) {
		ctx, ledger := t.Context(), usage.New(db)
		late := run("c", "acme", "one", 5*time.Hour, 6*time.Hour)
		late.Token = binding.NewToken()
		for _, r := range []lifecycle.Run{
			run("a", "acme", "one", 0, time.Hour),
			run("b", "acme", "two", 0, time.Hour),
			late,
			run("d", "acme", "one", 7*time.Hour, 8*time.Hour), // its ID was used again
			run("e", "other", "one", 0, time.Hour),
		} {
			OK(t, ledger.Record(ctx, r))
		}
		sessions := func() (text string) {
			for _, total := range Must(ledger.Totals(ctx, usage.Query{BySession: true}))(t) {
				text += fmt.Sprintf("%s/%s=%v ", total.Tenant, total.Session, total.Measured.Hours())
			}
			return text
		}

		erasing := lifecycle.Erasing{
			Key:       late.Key,
			At:        midnight.Add(2 * time.Hour),
			Destroyed: []binding.Token{late.Token},
		}
		Must(ledger.Erase(ctx, erasing))(t)
		Equal(t, "after a destroy", sessions(), "acme/=2 acme/one=1 acme/two=1 other/one=1 ")

		Must(ledger.Erase(ctx, lifecycle.Erasing{Key: binding.Key{Tenant: "acme"}, At: midnight.Add(9 * time.Hour)}))(t)
		Equal(t, "after a purge", sessions(), "acme/=4 other/one=1 ")
	})
}

func TestTheSweepErasesNamesWhicheverHooksAreSetAfterAttach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, key := t.Context(), binding.Key{Tenant: "acme", Session: "chat"}
		ledger := usage.New(open(t, "sqlite", filepath.Join(t.TempDir(), "usage.db")+"?_pragma=busy_timeout(30000)"))
		cfg := lifecycle.Config{
			Namespace:    "test",
			Environments: []lifecycle.Environment{{Name: "eu", Provider: fake.New(fake.Config{}).Provider("a")}},
		}
		ledger.Attach(&cfg)
		cfg.Hooks.Usage = func(context.Context, lifecycle.Run) error { return nil }
		cfg.Hooks.Erase = func(context.Context, lifecycle.Erasing) (time.Duration, error) { return 0, nil }
		m := Must(lifecycle.New(ctx, memstore.New(), cfg))(t)
		defer m.Close(ctx)
		go m.Run(ctx)
		totals := func() string { return fmt.Sprint(Must(ledger.Totals(ctx, usage.Query{BySession: true}))(t)) }

		Must(m.Acquire(ctx, key))(t).Release()
		time.Sleep(10 * time.Minute)
		OK(t, m.End(ctx, key))
		time.Sleep(time.Hour)
		Equal(t, "an hour later", totals(), "[{acme  chat 10m0s 0s 0s 1 0}]")
		time.Sleep(24 * time.Hour)
		Equal(t, "a day later", totals(), "[{acme   10m0s 0s 0s 1 0}]")
	})
}
