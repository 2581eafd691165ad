package sqlitestore_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/conformance"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestConformance(t *testing.T) {
	conformance.TestStore(t, conformance.StoreHarness{
		Abilities: conformance.Reopen | conformance.Plant,
		New: func(t *testing.T) conformance.StoreFixture {
			path := filepath.Join(t.TempDir(), "s.db")
			first, second, raw := open(t, path), open(t, path), rawDB(t, path)
			return conformance.StoreFixture{
				Store: first, Second: second,
				Reopen: func(context.Context) (binding.Store, error) {
					err := errors.Join(first.Close(), second.Close())
					return open(t, path), err
				},
				Plant: func(ctx context.Context, key binding.Key, data []byte) error {
					return Err(
						raw.ExecContext(
							ctx,
							`UPDATE sandbind_bindings SET data = ? WHERE tenant = ? AND session = ?`,
							data,
							key.Tenant,
							key.Session,
						),
					)
				},
			}
		},
	})
}
