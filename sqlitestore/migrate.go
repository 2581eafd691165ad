package sqlitestore

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/sandbind/sandbind/internal/storekit"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// setUp brings the file to WAL mode and the current schema. It checks the schema first, so that a
// file which is refused is also unchanged.
func (w *writer) setUp(ctx context.Context, mustExist bool) error {
	scripts, err := storekit.Migrations(migrationFiles)
	if err != nil {
		return err
	}
	version, err := w.schemaVersion(ctx, len(scripts))
	if err != nil {
		return err
	}
	if version == 0 && mustExist {
		return fmt.Errorf("the file holds no sandbind store: %w", fs.ErrNotExist)
	}
	if err := w.setDurability(ctx); err != nil {
		return err
	}
	if version == len(scripts) {
		return nil
	}
	return w.transact(func() error { return w.migrate(ctx, scripts) })
}

// setDurability turns on WAL mode and a full sync for each commit.
func (w *writer) setDurability(ctx context.Context) error {
	pragmas := []struct{ name, want string }{{"journal_mode", "wal"}, {"synchronous", "2"}, {"fullfsync", "1"}}
	for _, pragma := range pragmas {
		if _, err := w.conn.ExecContext(ctx, "PRAGMA "+pragma.name+" = "+pragma.want); err != nil {
			return err
		}
		// SQLite ignores a pragma that it cannot honour.
		var got string
		if err := w.conn.GetContext(ctx, &got, "PRAGMA "+pragma.name); err != nil {
			return err
		}
		if got != pragma.want {
			return fmt.Errorf("%s is %s and cannot be set to %s", pragma.name, got, pragma.want)
		}
	}
	return nil
}

func (w *writer) migrate(ctx context.Context, scripts []string) error {
	// Another process may have migrated before this one got the write lock.
	version, err := w.schemaVersion(ctx, len(scripts))
	if err != nil {
		return err
	}
	const createTable = `CREATE TABLE IF NOT EXISTS sandbind_migrations (version INTEGER PRIMARY KEY)`
	if _, err := w.conn.ExecContext(ctx, createTable); err != nil {
		return err
	}
	for ; version < len(scripts); version++ {
		if _, err := w.conn.ExecContext(ctx, scripts[version]); err != nil {
			return fmt.Errorf("migration %d: %w", version+1, err)
		}
		if _, err := w.conn.ExecContext(ctx, `INSERT INTO sandbind_migrations VALUES (?)`, version+1); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) schemaVersion(ctx context.Context, known int) (int, error) {
	var tables, version int
	err := w.conn.GetContext(ctx, &tables, `SELECT count(*) FROM sqlite_schema WHERE name = 'sandbind_migrations'`)
	if err != nil || tables == 0 {
		return 0, err
	}
	const latest = `SELECT coalesce(max(version), 0) FROM sandbind_migrations`
	if err := w.conn.GetContext(ctx, &version, latest); err != nil {
		return 0, err
	}
	return version, storekit.CheckSchema(version, known)
}
