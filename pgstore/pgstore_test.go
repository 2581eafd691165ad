//go:build unix

package pgstore_test

import (
	"context"
	"io/fs"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/internal/random"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/pgstore"
)

func connect(t *testing.T, url string) *pgxpool.Pool {
	pool := Must(pgxpool.New(context.Background(), url))(t)
	t.Cleanup(pool.Close)
	return pool
}

// newSchema returns a name that must be quoted, and its quoted form. It is dropped when the test ends.
func newSchema(t *testing.T, pool *pgxpool.Pool) (*pgstore.Options, string) {
	name := `Sand "bind" {schema} ` + random.Hex(4)
	quoted := pgx.Identifier{name}.Sanitize()
	t.Cleanup(func() { Must(pool.Exec(context.Background(), "DROP SCHEMA IF EXISTS "+quoted+" CASCADE"))(t) })
	return &pgstore.Options{Schema: name}, quoted
}

func testStore(t *testing.T, url string) {
	admin := connect(t, url)
	conformance.TestStore(t, conformance.StoreHarness{
		Abilities: conformance.Reopen | conformance.Plant,
		New: func(t *testing.T) conformance.StoreFixture {
			opts, schema := newSchema(t, admin)
			first, second := connect(t, url), connect(t, url)
			return conformance.StoreFixture{
				Store: Must(
					pgstore.New(t.Context(), first, opts),
				)(t),
				Second: Must(pgstore.New(t.Context(), second, opts))(t),
				Reopen: func(ctx context.Context) (binding.Store, error) {
					first.Close()
					second.Close()
					return pgstore.New(ctx, connect(t, url), opts)
				},
				Plant: func(ctx context.Context, key binding.Key, data []byte) error {
					return Err(
						admin.Exec(
							ctx,
							"UPDATE "+schema+".sandbind_bindings SET data = $1 WHERE tenant = $2 AND session = $3",
							pgx.QueryExecModeExec,
							data,
							[]byte(key.Tenant),
							[]byte(key.Session),
						),
					)
				},
			}
		},
	})
}

func TestConformance(t *testing.T)                 { testStore(t, testservers.PostgresURL(t)) }
func TestConformanceThroughPgBouncer(t *testing.T) { testStore(t, testservers.PgBouncer(t).URL) }

func TestOpening(t *testing.T) {
	ctx, server := t.Context(), testservers.Postgres(t)
	pool := connect(t, server.URL+"&pool_max_conns=8&synchronous_commit=off&default_transaction_isolation=serializable")
	opts, schema := newSchema(t, pool)
	Is(t, Err(pgstore.New(ctx, pool, &pgstore.Options{Schema: opts.Schema, MustExist: true})), fs.ErrNotExist)
	var replicas sync.WaitGroup
	for range 8 {
		replicas.Go(func() {
			if _, err := pgstore.New(ctx, pool, opts); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	Contains(
		t,
		strings.Join(Must(Must(pgstore.New(ctx, pool, opts))(t).Check(ctx))(t), ""),
		"synchronous_commit is off",
	)

	Must(pool.Exec(ctx, "INSERT INTO "+schema+".sandbind_migrations VALUES (99)"))(t)
	Mentions(t, Err(pgstore.New(ctx, pool, opts)), "version 99", "upgrade")
	Mentions(
		t,
		Err(pgstore.New(ctx, connect(t, strings.Replace(server.URL, testservers.Password, "wrong", 1)), nil)),
		"password authentication failed",
	)
}
