package storeurl

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sandbind/sandbind/usage"
)

// ErrNoLedger means that a database has no ledger's table.
var ErrNoLedger = errors.New("the database has no ledger")

// OpenLedger opens the ledger in a SQLite file that exists, or at a postgres:// URL, for reading. It looks first in the
// URL's schema, if that has one.
func OpenLedger(ctx context.Context, location string) (_ *usage.Ledger, closeLedger func() error, err error) {
	var db *sql.DB
	var schema string
	if IsPath(location) {
		db, err = openSQLiteDatabase(location)
	} else {
		db, schema, err = openPostgresDatabase(location)
	}
	if err != nil {
		return nil, nil, err
	}
	ledger, err := findLedger(ctx, db, schema)
	if err != nil {
		return nil, nil, errors.Join(err, db.Close())
	}
	return ledger, db.Close, nil
}

// findLedger looks for the table, which a ledger would make if there were none.
func findLedger(ctx context.Context, db *sql.DB, schema string) (*usage.Ledger, error) {
	look := func(table string) error {
		_, err := db.ExecContext(ctx, "SELECT 1 FROM "+table+" WHERE 1 = 0")
		return err
	}
	if schema != "" && look(pgx.Identifier{schema, "sandbind_usage"}.Sanitize()) == nil {
		return usage.NewInSchema(db, schema), nil
	}
	err := look("sandbind_usage")
	if isMissingTable(err) {
		return nil, ErrNoLedger
	}
	return usage.New(db), err
}

func isMissingTable(err error) bool {
	const undefinedTable = "42P01"
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code == undefinedTable
	}
	return err != nil && strings.Contains(err.Error(), "no such table")
}

func openSQLiteDatabase(name string) (*sql.DB, error) {
	abs, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(abs); err != nil {
		return nil, err
	}
	source := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(abs), "/"),
		RawQuery: "mode=rw&_pragma=busy_timeout(5000)&_pragma=query_only(1)",
	}
	return sql.Open("sqlite", source.String())
}

func openPostgresDatabase(location string) (_ *sql.DB, schema string, _ error) {
	u, err := parseURL(location)
	if err != nil {
		return nil, "", err
	}
	if u.Scheme != "postgres" && u.Scheme != "postgresql" {
		return nil, "", errors.New("it is neither a SQLite path nor a postgres:// URL")
	}
	schema = removeParameter(u, "schema")
	cfg, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, "", errBadParameter
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, connectTimeout)
	cfg.DefaultQueryExecMode = pgx.QueryExecModeExec // PgBouncer may not keep prepared statements.
	return stdlib.OpenDB(*cfg), schema, nil
}
