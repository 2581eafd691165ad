package main

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/usage"
)

func TestCapsSuspendInterruptAndAClosedTenant(t *testing.T) {
	c := newCLI(t)
	ctx := t.Context()
	key := binding.Key{Tenant: "acme", Session: "chat"}
	dir := c.configure("store = 'app.db'\n[environments.eu]\nprovider = 'local'\ndir = 'sandboxes'\ngeneration = 3")
	store := Must(sqlitestore.Open(ctx, dir+"/app.db", nil))(t)
	defer store.Close()
	db := Must(sql.Open("sqlite", dir+"/app.db?_pragma=busy_timeout(30000)"))(t)
	defer db.Close()
	cfg := lifecycle.Config{
		Namespace: "app", Limits: func(context.Context, string) (lifecycle.Limits, error) {
			return lifecycle.Limits{MaxRunning: 2}, nil
		},
		Environments: []lifecycle.Environment{
			{
				Name:       "eu",
				MaxRunning: 9,
				Generation: 2,
				Provider:   Must(local.New(ctx, local.Config{Dir: dir + "/sandboxes", Unconfined: true}))(t),
			},
		},
	}
	usage.New(db).Attach(&cfg)
	m := Must(lifecycle.New(ctx, store, cfg))(t)
	defer m.Close(ctx)
	c.fails(1, "usage", "no running time is counted", "app.db")

	lease := Must(m.Acquire(ctx, key, lifecycle.Exclusive()))(t)
	Contains(t, c.out("ls"), "(outdated)", "environment eu  1 of 9", "tenant acme     1 of 2")
	Equal(t, "in JSON", c.list("")[0].TenantCap, 2)
	Contains(t, c.out("interrupt --json"+inChat), `"interrupted":true`)
	Is(t, Err(lease.Run(ctx, "sleep", "20")), lifecycle.ErrInterrupted)
	lease.Release()
	c.out("suspend" + inChat)
	Contains(t, c.out("interrupt"+inChat), "No turn")
	Contains(t, c.out("show"+inChat), "suspended: stopped on request")
	c.fails(1, "suspend --tenant acme --session other", "no such sandbox")

	c.out("purge acme --yes --keep-closed")
	Is(t, Err(m.Acquire(ctx, key)), lifecycle.ErrTenantClosed)
	c.out("reopen --tenant acme")
	Must(m.Acquire(ctx, key))(t).Release()
	c.fails(2, "reopen", "--tenant")
}

func TestUsage(t *testing.T) {
	for name, open := range map[string]func(*testing.T) (*sql.DB, string){
		"sqlite": func(t *testing.T) (*sql.DB, string) {
			path := t.TempDir() + "/ledger.db"
			return Must(sql.Open("sqlite", path))(t), path
		},
		"postgres": func(t *testing.T) (*sql.DB, string) {
			url := testservers.Postgres(t).URL
			return Must(sql.Open("pgx", url))(t), url
		},
	} {
		t.Run(name, func(t *testing.T) {
			db, location := open(t)
			defer db.Close()
			c, start := newCLI(t), time.Date(2030, 1, 31, 23, 0, 0, 0, time.UTC)
			t.Setenv("LEDGER", location)
			c.configure("ledger_env = 'LEDGER'")
			for _, tenant := range []string{"acme", `=HYPERLINK("x"),1`, "007"} {
				OK(t, usage.New(db).Record(t.Context(), lifecycle.Run{
					ID:          tenant,
					Key:         binding.Key{Tenant: tenant, Session: "-1+1"},
					Environment: "eu",
					Start:       start,
					End:         start.Add(90 * time.Minute),
					Purpose:     lifecycle.RunForUser,
					Estimated:   tenant == "007",
				}))
			}
			Equal(
				t,
				"CSV",
				c.out("usage --csv --by session --to 2030-02-01"),
				`tenant,environment,session,measured_seconds,estimated_seconds,maintenance_seconds,runs,open
'007,,'-1+1,0.000,3600.000,0.000,1,0
"'=HYPERLINK(""x""),1",,'-1+1,3600.000,0.000,0.000,1,0
acme,,'-1+1,3600.000,0.000,0.000,1,0
`,
			)
			Contains(
				t,
				c.out("usage --json --tenant acme --from 2030-02-01T01:10:00+01:00"),
				`"measured_seconds":1200,`,
			)
			Contains(t, c.out("usage --from 2030-01-01 --by environment"), "eu", "1h30m0s")
			c.fails(2, "usage --from 31/01/2030", "2030-01-31")
			c.fails(2, "usage --from 2030-01-31 --to 2030-01-31", "after")
			c.fails(2, "usage --tenant=", "empty")
			c.fails(2, "usage --by colour", "colour")
		})
	}
}

func TestPools(t *testing.T) {
	c := newCLI(t)
	ctx := t.Context()
	key := binding.Key{Tenant: "acme", Session: "chat"}
	dir := c.configure("store = 'app.db'\n[environments.eu]\nprovider = 'local'\ndir = 'sandboxes'")
	store := Must(sqlitestore.Open(ctx, dir+"/app.db", nil))(t)
	defer store.Close()
	m := Must(lifecycle.New(ctx, store, lifecycle.Config{Namespace: "app", Environments: []lifecycle.Environment{
		{
			Name:       "eu",
			MaxRunning: 9,
			Pool:       lifecycle.Pool{Size: 2},
			Provider:   Must(local.New(ctx, local.Config{Dir: dir + "/sandboxes", Unconfined: true}))(t),
		},
	}}))(t)
	defer m.Close(ctx)
	awaitPool := func(want string) {
		Eventually(t, want, func() bool { return strings.Contains(c.out("ls --pools --json"), want) })
	}
	Must(m.Acquire(ctx, binding.Key{Tenant: "acme", Session: "early"}))(t).Release()
	awaitPool(`"misses":1`)
	Contains(t, c.out("ls --pools"), "nothing keeps it")
	go m.Run(ctx)
	awaitPool(`"ready":2`)
	lease := Must(m.Acquire(ctx, key))(t)
	lease.Release()
	awaitPool(`{"environment":"eu","size":2,"ready":2,"warming":0,"hits":1,"misses":1,`)
	OK(t, m.Close(ctx))

	Contains(t, c.out("ls"), "environment eu  4 of 9", "eu    2 of 2  0        1     1")
	Equal(
		t,
		"sessions' sandboxes, and the pool's by its name",
		fmt.Sprint(len(c.list("")), len(c.list(" --tenant sandbind-pool/eu"))),
		"2 2",
	)
	t.Setenv("SANDBIND_UNCONFINED", "1")
	Contains(t, c.out("doctor"), "2 sessions, 4 sandboxes", "2 of 2 ready, 1 hits, 1 misses")
	Contains(t, c.out("retire eu --dry-run --json"), `"sandboxes":4,"sessions":2`, `"pooled":2`)
	c.fails(1, "purge sandbind-pool/eu --yes", "reserved")

	c.out("forget --yes" + inChat)
	Contains(t, c.out("reconcile --delete --yes"), "stray", "warm pool")
	Contains(t, c.out("reconcile --delete --yes "+lease.ID()), lease.ID())
	Equal(t, "findings afterwards", c.out("reconcile --json"), "")

	c.fails(5, "store forget-pools", "nothing was changed")
	Contains(t, c.out("store forget-pools --yes"), "Forgot 2")
	Equal(t, "strays, which are not deleted", strings.Count(c.out("reconcile"), "stray"), 2)
}

func TestTheApplicationsCapHolds(t *testing.T) {
	c, ctx := newCLI(t), t.Context()
	dir := c.configure("store = 'app.db'\n[environments.eu]\nprovider = 'local'\ndir = 'sandboxes'")
	store := Must(sqlitestore.Open(ctx, dir+"/app.db", nil))(t)
	defer store.Close()
	provider := Must(local.New(ctx, local.Config{Dir: dir + "/sandboxes", Unconfined: true}))(t)
	m := Must(lifecycle.New(ctx, store, lifecycle.Config{
		Namespace:    "app",
		Environments: []lifecycle.Environment{{Name: "eu", Provider: provider}},
		Limits: func(context.Context, string) (lifecycle.Limits, error) {
			return lifecycle.Limits{MaxRunning: 1}, nil
		},
	}))(t)
	defer m.Close(ctx)
	suspended := binding.Key{Tenant: "acme", Session: "chat"}
	running := binding.Key{Tenant: "acme", Session: "running"}
	Must(m.Acquire(ctx, suspended))(t).Release()
	OK(t, m.Suspend(ctx, suspended))
	Must(m.Acquire(ctx, running))(t).Release()

	c.fails(125, "exec"+inChat+"-- true", "may run 1")
	OK(t, m.Suspend(ctx, running))
	c.out("exec" + inChat + "-- true")
}

func TestUsageReadsASchemaThroughPgBouncer(t *testing.T) {
	c, start := newCLI(t), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	location := testservers.PgBouncer(t).URL
	db := Must(sql.Open("pgx", location+"&default_query_exec_mode=exec"))(t)
	defer db.Close()
	t.Setenv("SANDBIND_STORE", location+"&schema=Odd%22one")
	c.fails(1, "usage", "no running time is counted")
	Must(db.ExecContext(t.Context(), `CREATE SCHEMA "Odd""one"`))(t)
	run := lifecycle.Run{
		ID:      "run",
		Key:     chatKey,
		Start:   start,
		End:     start.Add(time.Hour),
		Purpose: lifecycle.RunForUser,
	}
	OK(t, usage.NewInSchema(db, `Odd"one`).Record(t.Context(), run))
	for range 3 {
		Contains(t, c.out("usage --from 2030-01-01"), "acme", "1h0m0s")
	}
}
