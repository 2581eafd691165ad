// Package storekit holds what the bundled stores have in common.
package storekit

import (
	"context"
	"iter"

	"github.com/sandbind/sandbind/binding"
)

// PageSize is how many records a listing fetches at a time.
const PageSize = 200

// Row is a record as a store keeps it.
type Row struct {
	Tenant   string `db:"tenant"`
	Session  string `db:"session"`
	Revision string `db:"revision"`
	DueAt    int64  `db:"due_at"` // Unix milliseconds
	Data     []byte `db:"data"`
}

// Key returns the key that the row is stored under.
func (r Row) Key() binding.Key { return binding.Key{Tenant: r.Tenant, Session: r.Session} }

// Decode returns the record in the row.
func (r Row) Decode() (binding.Binding, error) {
	return binding.Decode(r.Key(), binding.Revision(r.Revision), r.Data)
}

// Encode returns the row for b.
func Encode(b binding.Binding) (Row, error) {
	data, err := binding.Encode(b)
	return Row{b.Key.Tenant, b.Key.Session, string(b.Revision), b.DueAt.UnixMilli(), data}, err
}

// Pages turns keyset pagination into a listing. fetch returns the rows that sort after the given
// one, which is the zero Row with a DueAt of -1 at first. Fewer than PageSize rows end the listing.
func Pages(ctx context.Context, fetch func(after Row) ([]Row, error)) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		after := Row{DueAt: -1}
		for {
			var rows []Row
			err := ctx.Err()
			if err == nil {
				rows, err = fetch(after)
			}
			if err != nil {
				yield(binding.Binding{}, err)
				return
			}
			for _, row := range rows {
				if !yield(row.Decode()) {
					return
				}
			}
			if len(rows) < PageSize {
				return
			}
			after = rows[len(rows)-1]
		}
	}
}

// Failed returns a listing that yields only err.
func Failed(err error) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) { yield(binding.Binding{}, err) }
}
