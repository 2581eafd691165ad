package customstore_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/examples/customstore"
)

func TestConformance(t *testing.T) {
	conformance.TestStore(t, conformance.StoreHarness{
		Abilities: conformance.Reopen | conformance.Plant,
		New: func(t *testing.T) conformance.StoreFixture {
			path := filepath.Join(t.TempDir(), "custom.db")
			first, second := open(t, path), open(t, path)
			return conformance.StoreFixture{
				Store: first, Second: second,
				Reopen: func(context.Context) (binding.Store, error) {
					err := errors.Join(first.DB.Close(), second.DB.Close())
					return open(t, path), err
				},
				Plant: func(ctx context.Context, key binding.Key, data []byte) error {
					_, err := first.DB.ExecContext(
						ctx,
						`UPDATE bindings SET data = ? WHERE tenant = ? AND session = ?`,
						data,
						key.Tenant,
						key.Session,
					)
					return err
				},
			}
		},
	})
}

func open(t *testing.T, path string) customstore.Store {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(wal)")
	if err == nil {
		db.SetMaxOpenConns(1)
		_, err = db.Exec(customstore.Schema)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return customstore.Store{DB: db}
}
