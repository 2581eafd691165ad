// Package usage keeps a ledger of sandboxes' running time, in a table of its own on the host's SQLite or PostgreSQL.
//
//	ledger := usage.New(db)
//	ledger.Attach(&cfg) // before lifecycle.New
//
// It is the library's own count, and not the provider's invoice.
package usage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/erasehook"
	"github.com/sandbind/sandbind/lifecycle"
)

// Ledger has a row for each run, in the table sandbind_usage. It is safe for concurrent use, by any number of
// processes.
type Ledger struct {
	db *sql.DB
	// table is the table's name as statements give it.
	table string
	ready atomic.Bool
}

// New returns the ledger in a database, which stays the caller's to close. The table is made on first use, unless it
// is there. With SQLite, give db a busy timeout.
func New(db *sql.DB) *Ledger { return &Ledger{db: db, table: tableName} }

// NewInSchema is [New] for a PostgreSQL schema that exists. Unlike a search_path, that works through PgBouncer.
func NewInSchema(db *sql.DB, schema string) *Ledger {
	return &Ledger{db: db, table: `"` + strings.ReplaceAll(schema, `"`, `""`) + `".` + tableName}
}

const tableName = "sandbind_usage"

var tableInStatement = regexp.MustCompile(`\b` + tableName + `\b`)

// qualify puts the ledger's own table into a statement.
func (l *Ledger) qualify(statement string) string {
	return tableInStatement.ReplaceAllLiteralString(statement, l.table)
}

// Attach adds hooks to cfg that record each run in the ledger, and remove a session's name from its runs a day after
// it is destroyed. Call it before lifecycle.New. The host's own hooks run first, whether set before or after this.
func (l *Ledger) Attach(cfg *lifecycle.Config) { cfg.Extend(l.addHooks) }

func (l *Ledger) addHooks(cfg *lifecycle.Config) {
	cfg.Hooks.Erase = erasehook.Join(cfg.Hooks.Erase, l.erase)
	own := cfg.Hooks.Usage
	cfg.Hooks.Usage = func(ctx context.Context, run lifecycle.Run) error {
		if own != nil {
			if err := own(ctx, run); err != nil {
				return err
			}
		}
		return l.Record(ctx, run)
	}
}

// The schema is part of the stored format. Times are Unix milliseconds, and flags 0 or 1, so that both databases
// take the same statements.
var schema = []string{
	`CREATE TABLE IF NOT EXISTS sandbind_usage (
		run_id TEXT PRIMARY KEY, tenant TEXT NOT NULL, session TEXT NOT NULL, environment TEXT NOT NULL,
		token TEXT NOT NULL, purpose TEXT NOT NULL, start_ms BIGINT NOT NULL, end_ms BIGINT NOT NULL,
		is_open INTEGER NOT NULL, estimated INTEGER NOT NULL)`,
	`CREATE INDEX IF NOT EXISTS sandbind_usage_by_tenant ON sandbind_usage (tenant, end_ms)`,
	`CREATE INDEX IF NOT EXISTS sandbind_usage_by_end ON sandbind_usage (end_ms)`,
}

func (l *Ledger) prepare(ctx context.Context) error {
	if l.db == nil {
		return errors.New("the database is nil")
	}
	if l.ready.Load() {
		return nil
	}
	// Looking first lets a role use an existing table without the right to make one.
	if _, err := l.db.ExecContext(ctx, l.qualify(`SELECT 1 FROM sandbind_usage WHERE 1 = 0`)); err != nil {
		if err := l.createTable(ctx); err != nil {
			return fmt.Errorf("making its table: %w", err)
		}
	}
	l.ready.Store(true)
	return nil
}

func (l *Ledger) createTable(ctx context.Context) error {
	for _, statement := range schema {
		_, err := l.db.ExecContext(ctx, l.qualify(statement))
		if err != nil {
			// On PostgreSQL, if two processes race, one fails. Its second try finds what the other made.
			_, err = l.db.ExecContext(ctx, l.qualify(statement))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

const recordSQL = `
	INSERT INTO sandbind_usage
		(run_id, tenant, session, environment, token, purpose, start_ms, end_ms, is_open, estimated)
	VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
	ON CONFLICT (run_id) DO UPDATE SET
		end_ms = excluded.end_ms, is_open = excluded.is_open, estimated = excluded.estimated, purpose = excluded.purpose
	WHERE sandbind_usage.is_open = 1 AND (excluded.is_open = 0 OR excluded.end_ms > sandbind_usage.end_ms)`

// flag returns a bool as the schema stores it.
func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// Record stores a run. It may be called again for one, in any order: an ended run is final, and an open one only grows.
func (l *Ledger) Record(ctx context.Context, run lifecycle.Run) error {
	if run.ID == "" || run.Start.IsZero() || run.End.Before(run.Start) {
		return fmt.Errorf("usage: the run %q has no ID or no start, or ends before it starts", run.ID)
	}
	err := l.prepare(ctx)
	if err == nil {
		_, err = l.db.ExecContext(ctx, l.qualify(recordSQL),
			run.ID, run.Key.Tenant, run.Key.Session, run.Environment, string(run.Token), string(run.Purpose),
			run.Start.UnixMilli(), run.End.UnixMilli(), flag(run.Open), flag(run.Estimated))
	}
	if err != nil {
		return fmt.Errorf("usage: recording a run: %w", err)
	}
	return nil
}

// erase is the Erase hook. The runs keep their tenant and their times, which a bill needs.
func (l *Ledger) erase(ctx context.Context, e lifecycle.Erasing) (time.Duration, error) {
	args := []any{e.Key.Tenant, e.At.UnixMilli()}
	earlier := "start_ms <= $2"
	for _, token := range e.Destroyed {
		args = append(args, string(token))
		earlier += fmt.Sprintf(" OR token = $%d", len(args))
	}
	named := "session <> ''"
	if e.Key.Session != "" {
		args = append(args, e.Key.Session)
		named = fmt.Sprintf("session = $%d", len(args))
	}
	err := l.prepare(ctx)
	if err == nil {
		statement := "UPDATE sandbind_usage SET session = '' WHERE tenant = $1 AND (" + earlier + ") AND " + named
		_, err = l.db.ExecContext(ctx, l.qualify(statement), args...)
	}
	if err != nil {
		return 0, fmt.Errorf("usage: erasing a session's name: %w", err)
	}
	return 0, nil
}
