// Package customstore is a complete binding.Store on plain database/sql, to copy from.
//
// Its SQL is SQLite's. On another database, make the text columns compare byte for byte, give data room
// for binding.MaxEncodedSize bytes, and adapt the placeholders and the upserts.
package customstore

import (
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Schema creates the store's tables.
const Schema = `
CREATE TABLE IF NOT EXISTS bindings (
    tenant TEXT NOT NULL, session TEXT NOT NULL, revision TEXT NOT NULL, due INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (tenant, session));
CREATE INDEX IF NOT EXISTS bindings_due ON bindings (due, tenant, session);
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)`

// Store keeps bindings in DB, which has the [Schema].
type Store struct{ DB *sql.DB }

// Get reads through binding.Decode, which validates.
func (s Store) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if err := key.Validate(); err != nil {
		return binding.Binding{}, err
	}
	rows, err := s.fetch(ctx, `tenant = ? AND session = ?`, key.Tenant, key.Session)
	if err != nil {
		return binding.Binding{}, err
	}
	if len(rows) == 0 {
		return binding.Binding{}, binding.ErrNotFound
	}
	return binding.Decode(key, rows[0].revision, rows[0].data)
}

// Put checks and writes in one statement.
func (s Store) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	data, err := binding.Encode(b)
	if err != nil {
		return err
	}
	args := []any{b.Revision, b.DueAt.UnixMilli(), data, b.Key.Tenant, b.Key.Session}
	if prev == "" {
		const insert = `
			INSERT INTO bindings (revision, due, data, tenant, session) VALUES (?, ?, ?, ?, ?)
			ON CONFLICT DO NOTHING`
		return s.changeOne(ctx, insert, args...)
	}
	const update = `
		UPDATE bindings SET revision = ?, due = ?, data = ?
		WHERE tenant = ? AND session = ? AND revision = ?`
	return s.changeOne(ctx, update, append(args, prev)...)
}

// Delete with a zero prev only checks that there is no record.
func (s Store) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	if err := key.Validate(); err != nil {
		return err
	}
	if prev != "" {
		const remove = `DELETE FROM bindings WHERE tenant = ? AND session = ? AND revision = ?`
		return s.changeOne(ctx, remove, key.Tenant, key.Session, prev)
	}
	rows, err := s.fetch(ctx, `tenant = ? AND session = ?`, key.Tenant, key.Session)
	if len(rows) > 0 {
		return binding.ErrConflict
	}
	return err
}

// List pages by key, which no concurrent write can shift.
func (s Store) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	return pages(func(after row) ([]row, error) {
		if err := q.Validate(); err != nil {
			return nil, err
		}
		const where = `? IN ('', tenant) AND (tenant, session) > (?, ?) ORDER BY tenant, session`
		return s.fetch(ctx, where, q.Tenant, after.key.Tenant, after.key.Session)
	})
}

// Due pages by time and then key, since many records can be due at once.
func (s Store) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return pages(func(after row) ([]row, error) {
		const where = `due <= ? AND (due, tenant, session) > (?, ?, ?) ORDER BY due, tenant, session`
		return s.fetch(ctx, where, by.UnixMilli(), after.due, after.key.Tenant, after.key.Session)
	})
}

// Setting returns "" for an absent setting.
func (s Store) Setting(ctx context.Context, name string) (value string, err error) {
	if err := binding.ValidateSetting(name, ""); err != nil {
		return "", err
	}
	const query = `SELECT coalesce(max(value), '') FROM settings WHERE name = ?`
	err = s.DB.QueryRowContext(ctx, query, name).Scan(&value)
	return value, err
}

// SwapSetting keeps an absent setting as an empty row, so that one statement serves each direction.
func (s Store) SwapSetting(ctx context.Context, name, prev, next string) error {
	if err := binding.ValidateSetting(name, next); err != nil {
		return err
	}
	if prev == "" {
		const insert = `
			INSERT INTO settings VALUES (?, ?)
			ON CONFLICT DO UPDATE SET value = excluded.value WHERE value = ''`
		return s.changeOne(ctx, insert, name, next)
	}
	return s.changeOne(ctx, `UPDATE settings SET value = ? WHERE name = ? AND value = ?`, next, name, prev)
}

// Settings leaves out the empty rows.
func (s Store) Settings(ctx context.Context) (map[string]string, error) {
	rows, err := s.DB.QueryContext(ctx, `SELECT name, value FROM settings WHERE value <> ''`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	settings := map[string]string{}
	for rows.Next() {
		var name, value string
		if err := rows.Scan(&name, &value); err != nil {
			return nil, err
		}
		settings[name] = value
	}
	return settings, rows.Err()
}

// changeOne returns binding.ErrConflict if the statement changes no row.
func (s Store) changeOne(ctx context.Context, query string, args ...any) error {
	result, err := s.DB.ExecContext(ctx, query, args...)
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err == nil && changed == 0 {
		return binding.ErrConflict
	}
	return err
}

type row struct {
	key      binding.Key
	revision binding.Revision
	due      int64
	data     []byte
}

// fetch reads a whole page, so that no connection is held while a caller's loop body runs.
func (s Store) fetch(ctx context.Context, where string, args ...any) ([]row, error) {
	query := `SELECT tenant, session, revision, due, data FROM bindings WHERE ` + where + ` LIMIT 200`
	rows, err := s.DB.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var page []row
	for rows.Next() {
		var r row
		if err := rows.Scan(&r.key.Tenant, &r.key.Session, &r.revision, &r.due, &r.data); err != nil {
			return nil, err
		}
		page = append(page, r)
	}
	return page, rows.Err()
}

// pages yields the records of one page after another, until fetch returns an empty one.
func pages(fetch func(after row) ([]row, error)) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		var last row
		for {
			page, err := fetch(last)
			if err != nil {
				yield(binding.Binding{}, err)
				return
			}
			if len(page) == 0 {
				return
			}
			for _, r := range page {
				// An unreadable record is yielded as its error, and the listing goes on.
				if !yield(binding.Decode(r.key, r.revision, r.data)) {
					return
				}
			}
			last = page[len(page)-1]
		}
	}
}
