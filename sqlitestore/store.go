package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

var _ binding.Store = (*Store)(nil)

type readStatement int

const (
	getBinding readStatement = iota
	getBindings
	listAll
	listTenant
	listDue
	getSetting
	getSettings
	listSettings
	readCount
)

const selectRows = `SELECT tenant, session, revision, due_at, data FROM sandbind_bindings `

var readSQL = [readCount]string{
	getBinding:  `SELECT revision, data FROM sandbind_bindings WHERE tenant = ? AND session = ?`,
	getBindings: selectRows + `WHERE (tenant, session) IN (SELECT value ->> 0, value ->> 1 FROM json_each(?))`,
	listAll:     selectRows + `WHERE (tenant, session) > (?, ?) ORDER BY tenant, session LIMIT ?`,
	listTenant:  selectRows + `WHERE tenant = ? AND session > ? ORDER BY session LIMIT ?`,
	listDue: selectRows + `WHERE (due_at, tenant, session) > (?, ?, ?) AND due_at <= ?
		ORDER BY due_at, tenant, session LIMIT ?`,
	getSetting:   `SELECT value FROM sandbind_settings WHERE name = ?`,
	getSettings:  `SELECT name, value FROM sandbind_settings WHERE name IN (SELECT value FROM json_each(?))`,
	listSettings: `SELECT name, value FROM sandbind_settings`,
}

type writeStatement int

const (
	insertBinding writeStatement = iota
	updateBinding
	deleteBinding
	insertSetting
	updateSetting
	deleteSetting
	writeCount
)

var writeSQL = [writeCount]string{
	insertBinding: `INSERT INTO sandbind_bindings (revision, due_at, data, tenant, session) VALUES (?, ?, ?, ?, ?)
		ON CONFLICT DO NOTHING`,
	updateBinding: `UPDATE sandbind_bindings SET revision = ?, due_at = ?, data = ?
		WHERE tenant = ? AND session = ? AND revision = ?`,
	deleteBinding: `DELETE FROM sandbind_bindings WHERE tenant = ? AND session = ? AND revision = ?`,
	insertSetting: `INSERT INTO sandbind_settings (name, value) VALUES (?, ?) ON CONFLICT DO NOTHING`,
	updateSetting: `UPDATE sandbind_settings SET value = ? WHERE name = ? AND value = ?`,
	deleteSetting: `DELETE FROM sandbind_settings WHERE name = ? AND value = ?`,
}

// Get implements [binding.Store].
func (s *Store) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if err := key.Validate(); err != nil {
		return binding.Binding{}, err
	}
	var revision string
	var data []byte
	err := s.read(ctx, func() error {
		return s.reads[getBinding].QueryRow(key.Tenant, key.Session).Scan(&revision, &data)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return binding.Binding{}, binding.ErrNotFound
	}
	if err != nil {
		return binding.Binding{}, err
	}
	return s.codec.Decode(key, binding.Revision(revision), data)
}

// Put implements [binding.Store].
func (s *Store) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	row, err := s.codec.Encode(b)
	if err != nil {
		return err
	}
	if prev == "" {
		return s.write(ctx, insertBinding, row.Revision, row.DueAt, row.Data, row.Tenant, row.Session)
	}
	return s.write(ctx, updateBinding, row.Revision, row.DueAt, row.Data, row.Tenant, row.Session, string(prev))
}

// Delete implements [binding.Store].
func (s *Store) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	if prev == "" {
		return storekit.RequireAbsent(ctx, s, key)
	}
	if err := key.Validate(); err != nil {
		return err
	}
	return s.write(ctx, deleteBinding, key.Tenant, key.Session, string(prev))
}

// List implements [binding.Store].
func (s *Store) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	if err := q.Validate(); err != nil {
		return storekit.Failed(err)
	}
	return storekit.Pages(ctx, func(after storekit.Row) ([]storekit.Row, error) {
		if q.Tenant != "" {
			return s.page(ctx, listTenant, q.Tenant, after.Session)
		}
		return s.page(ctx, listAll, after.Tenant, after.Session)
	})
}

// Due implements [binding.Store].
func (s *Store) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return storekit.Pages(ctx, func(after storekit.Row) ([]storekit.Row, error) {
		return s.page(ctx, listDue, after.DueAt, after.Tenant, after.Session, by.UnixMilli())
	})
}

func (s *Store) page(ctx context.Context, statement readStatement, args ...any) (rows []storekit.Row, err error) {
	err = s.read(ctx, func() error { return s.reads[statement].Select(&rows, append(args, storekit.PageSize)...) })
	return rows, err
}

// Setting implements [binding.Store].
func (s *Store) Setting(ctx context.Context, name string) (string, error) {
	if err := binding.ValidateSetting(name, ""); err != nil {
		return "", err
	}
	var value string
	err := s.read(ctx, func() error { return s.reads[getSetting].Get(&value, name) })
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return value, err
}

// SwapSetting implements [binding.Store].
func (s *Store) SwapSetting(ctx context.Context, name, prev, next string) error {
	switch err := binding.ValidateSetting(name, next); {
	case err != nil:
		return err
	case prev == next:
		return storekit.RequireSetting(ctx, s, name, prev)
	case prev == "":
		return s.write(ctx, insertSetting, name, next)
	case next == "":
		return s.write(ctx, deleteSetting, name, prev)
	}
	return s.write(ctx, updateSetting, next, name, prev)
}

// Settings implements [binding.Store].
func (s *Store) Settings(ctx context.Context) (map[string]string, error) {
	var rows []struct{ Name, Value string }
	if err := s.read(ctx, func() error { return s.reads[listSettings].Select(&rows) }); err != nil {
		return nil, err
	}
	settings := make(map[string]string, len(rows))
	for _, row := range rows {
		settings[row.Name] = row.Value
	}
	return settings, nil
}

// read runs a query that takes no context: in WAL mode it does not wait for writers, and watching a
// context would cost two goroutines a query.
func (s *Store) read(ctx context.Context, query func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.wrap(whileBusy(ctx, query))
}

func (s *Store) write(ctx context.Context, statement writeStatement, args ...any) error {
	err := s.writer.do(ctx, statement, args...)
	if errors.Is(err, binding.ErrConflict) {
		return err
	}
	return s.wrap(err)
}
