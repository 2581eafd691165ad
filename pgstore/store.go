package pgstore

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

var _ binding.Store = (*Store)(nil)

// Get implements [binding.Store].
func (s *Store) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if err := key.Validate(); err != nil {
		return binding.Binding{}, err
	}
	rows, err := s.rows(ctx, `tenant = $2 AND session = $3`, []byte(key.Tenant), []byte(key.Session))
	switch {
	case err != nil:
		return binding.Binding{}, err
	case len(rows) == 0:
		return binding.Binding{}, binding.ErrNotFound
	}
	return s.codec.Decode(key, binding.Revision(rows[0].Revision), rows[0].Data)
}

// Put implements [binding.Store].
func (s *Store) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	row, err := s.codec.Encode(b)
	if err != nil {
		return err
	}
	args := []any{[]byte(row.Tenant), []byte(row.Session), row.Revision, row.DueAt, row.Data}
	if prev == "" {
		return s.change(ctx, `INSERT INTO {bindings} VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`, args...)
	}
	const update = `UPDATE {bindings} SET revision = $3, due_at = $4, data = $5
		WHERE tenant = $1 AND session = $2 AND revision = $6`
	return s.change(ctx, update, append(args, string(prev))...)
}

// Delete implements [binding.Store].
func (s *Store) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	if prev == "" {
		return storekit.RequireAbsent(ctx, s, key)
	}
	if err := key.Validate(); err != nil {
		return err
	}
	const statement = `DELETE FROM {bindings} WHERE tenant = $1 AND session = $2 AND revision = $3`
	return s.change(ctx, statement, []byte(key.Tenant), []byte(key.Session), string(prev))
}

// List implements [binding.Store].
func (s *Store) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	if err := q.Validate(); err != nil {
		return storekit.Failed(err)
	}
	return storekit.Pages(ctx, func(after storekit.Row) ([]storekit.Row, error) {
		if q.Tenant != "" {
			return s.rows(ctx, `tenant = $2 AND session > $3 ORDER BY session`, []byte(q.Tenant), []byte(after.Session))
		}
		const where = `(tenant, session) > ($2, $3) ORDER BY tenant, session`
		return s.rows(ctx, where, []byte(after.Tenant), []byte(after.Session))
	})
}

// Due implements [binding.Store].
func (s *Store) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return storekit.Pages(ctx, func(after storekit.Row) ([]storekit.Row, error) {
		const where = `(due_at, tenant, session) > ($2, $3, $4) AND due_at <= $5 ORDER BY due_at, tenant, session`
		return s.rows(ctx, where, after.DueAt, []byte(after.Tenant), []byte(after.Session), by.UnixMilli())
	})
}

// rows returns one page.
func (s *Store) rows(ctx context.Context, where string, args ...any) ([]storekit.Row, error) {
	return s.rowsUpTo(ctx, storekit.PageSize, where, args...)
}

// rowsUpTo returns at most limit rows. The limit is $1, so the parameters in where start at $2.
func (s *Store) rowsUpTo(ctx context.Context, limit int, where string, args ...any) ([]storekit.Row, error) {
	const selectRows = `SELECT tenant, session, revision, due_at, data FROM {bindings} WHERE `
	query := s.tables.Replace(selectRows + where + ` LIMIT $1`)
	rows, _ := s.pool.Query(ctx, query, append([]any{unprepared, limit}, args...)...) // CollectRows returns its error
	page, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r storekit.Row, err error) {
		var tenant, session []byte
		err = row.Scan(&tenant, &session, &r.Revision, &r.DueAt, &r.Data)
		r.Tenant = string(tenant)
		r.Session = string(session)
		return r, err
	})
	return page, wrap(err)
}

// Setting implements [binding.Store].
func (s *Store) Setting(ctx context.Context, name string) (string, error) {
	if err := binding.ValidateSetting(name, ""); err != nil {
		return "", err
	}
	settings, err := s.settings(ctx, `name = $1`, []byte(name))
	return settings[name], err
}

// Settings implements [binding.Store].
func (s *Store) Settings(ctx context.Context) (map[string]string, error) {
	return s.settings(ctx, `true`)
}

func (s *Store) settings(ctx context.Context, where string, args ...any) (map[string]string, error) {
	query := s.tables.Replace(`SELECT name, value FROM {settings} WHERE ` + where)
	rows, _ := s.pool.Query(ctx, query, append([]any{unprepared}, args...)...) // ForEachRow returns its error
	settings := map[string]string{}
	var name, value []byte
	_, err := pgx.ForEachRow(rows, []any{&name, &value}, func() error {
		settings[string(name)] = string(value)
		return nil
	})
	return settings, wrap(err)
}

// SwapSetting implements [binding.Store].
func (s *Store) SwapSetting(ctx context.Context, name, prev, next string) error {
	switch err := binding.ValidateSetting(name, next); {
	case err != nil:
		return err
	case prev == next:
		return storekit.RequireSetting(ctx, s, name, prev)
	case prev == "":
		const insert = `INSERT INTO {settings} VALUES ($1, $2) ON CONFLICT DO NOTHING`
		return s.change(ctx, insert, []byte(name), []byte(next))
	case next == "":
		return s.change(ctx, `DELETE FROM {settings} WHERE name = $1 AND value = $2`, []byte(name), []byte(prev))
	}
	const update = `UPDATE {settings} SET value = $3 WHERE name = $1 AND value = $2`
	return s.change(ctx, update, []byte(name), []byte(prev), []byte(next))
}

// change runs a conditional statement. One that changes no row failed its condition.
func (s *Store) change(ctx context.Context, statement string, args ...any) error {
	tag, err := s.pool.Exec(ctx, s.tables.Replace(statement), append([]any{unprepared}, args...)...)
	unchanged := err == nil && tag.RowsAffected() == 0
	if unchanged || isSerializationFailure(err) {
		return binding.ErrConflict
	}
	return wrap(err)
}

// isSerializationFailure reports whether a statement lost a race under a stricter isolation level than the default.
func isSerializationFailure(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == "40001"
}
