// Package pgstore keeps bindings in PostgreSQL, for deployments of more than one machine.
//
// It uses the application's own pool, keeps no state in a session, and so works behind a transaction pooler
// such as PgBouncer. The pool must reach the primary, never a replica.
package pgstore

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandbind/sandbind/internal/storekit"
)

// Options adjusts [New]. A nil *Options is the zero value.
type Options struct {
	// Schema holds the tables, which are named sandbind_*. It is made if need be. The default is "public".
	Schema string
	// MustExist makes New create nothing. It fails with [fs.ErrNotExist] if the schema holds no store.
	MustExist bool
}

// Store is a binding.Store on PostgreSQL. Make one with [New].
type Store struct {
	pool   *pgxpool.Pool
	schema string
	tables *strings.Replacer
	codec  *storekit.Codec
}

// unprepared keeps pgx from preparing statements, which would tie them to a server's session.
const unprepared = pgx.QueryExecModeExec

//go:embed migrations/*.sql
var migrationFiles embed.FS

// New returns the store in the pool's database, and creates or migrates its tables if need be. That is
// safe when replicas start together. The pool stays the caller's to close.
func New(ctx context.Context, pool *pgxpool.Pool, opts *Options) (*Store, error) {
	opts = cmp.Or(opts, &Options{})
	s := &Store{pool: pool, schema: cmp.Or(opts.Schema, "public"), codec: new(storekit.Codec)}
	if pool == nil || len(s.schema) > 63 || strings.ContainsRune(s.schema, 0) {
		return nil, errors.New("pgstore: the pool is nil, or the Schema is not a name of up to 63 bytes")
	}
	pairs := []string{"{schema}", pgx.Identifier{s.schema}.Sanitize()}
	for _, table := range []string{"bindings", "settings", "migrations"} {
		pairs = append(pairs, "{"+table+"}", pgx.Identifier{s.schema, "sandbind_" + table}.Sanitize())
	}
	s.tables = strings.NewReplacer(pairs...)
	err := pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		return s.migrate(ctx, tx, opts.MustExist)
	})
	if err != nil {
		return nil, wrap(err)
	}
	return s, nil
}

// migrate runs no DDL on a schema that is up to date, so the application's role then needs no right to run any.
func (s *Store) migrate(ctx context.Context, tx pgx.Tx, mustExist bool) error {
	scripts, err := storekit.Migrations(migrationFiles)
	if err != nil {
		return err
	}
	const lock = `SELECT pg_advisory_xact_lock(hashtext('sandbind:' || $1))`
	if _, err := tx.Exec(ctx, lock, unprepared, s.schema); err != nil {
		return err
	}
	const whatExists = `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'sandbind_migrations')`
	var hasSchema, hasTables bool
	var version int
	err = tx.QueryRow(ctx, whatExists, unprepared, s.schema).Scan(&hasSchema, &hasTables)
	if err == nil && hasTables {
		latest := s.tables.Replace(`SELECT coalesce(max(version), 0) FROM {migrations}`)
		err = tx.QueryRow(ctx, latest, unprepared).Scan(&version)
	}
	if err := cmp.Or(err, storekit.CheckSchema(version, len(scripts))); err != nil {
		return err
	}
	if version == 0 && mustExist {
		return fmt.Errorf("schema %q holds no sandbind store: %w", s.schema, fs.ErrNotExist)
	}
	var steps []string
	if !hasSchema {
		steps = append(steps, `CREATE SCHEMA {schema}`)
	}
	if !hasTables {
		steps = append(steps, `CREATE TABLE {migrations} (version integer PRIMARY KEY)`)
	}
	for ; version < len(scripts); version++ {
		steps = append(steps, scripts[version], fmt.Sprintf(`INSERT INTO {migrations} VALUES (%d)`, version+1))
	}
	for _, step := range steps {
		if _, err := tx.Conn().PgConn().Exec(ctx, s.tables.Replace(step)).ReadAll(); err != nil {
			return fmt.Errorf("migrating: %w", err)
		}
	}
	return nil
}

// Check returns a warning for each server setting under which an acknowledged write can be lost.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	rows, _ := s.pool.Query(ctx, `SELECT name || ' is off, so a crash can lose acknowledged writes' FROM pg_settings
		WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'
		UNION ALL SELECT 'this server is a replica' WHERE pg_is_in_recovery()`, unprepared)
	warnings, err = pgx.CollectRows(rows, pgx.RowTo[string])
	return warnings, wrap(err)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pgstore: %w", err)
}
