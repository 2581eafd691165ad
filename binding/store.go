package binding

import (
	"context"
	"iter"
	"time"
)

// Store keeps one record for each key, and a few settings. It has no locks, clocks or lifecycle
// logic. conformance.TestStore checks everything that is said here.
//
// For each record a store keeps the key, the revision, DueAt and the bytes from [Encode], and it
// reads through [Decode]. Keys, revisions and setting names are compared byte for byte. Nothing that
// a store returns shares memory with what it keeps, or with what it was given.
//
// A store is safe for concurrent use, also through several handles on the same data. Each write is
// atomic, and durable once acknowledged. Get, List, Setting and Settings see every acknowledged write.
//
// After any error from a write, [ErrConflict] included, the write may have landed, and may still land
// for as long as its condition holds. A call whose context is already done returns the context's
// error and changes nothing.
//
// The interface will not gain methods.
type Store interface {
	// Get returns the record under key. It returns [ErrNotFound] only if the store has answered that
	// there is none, the error from [Decode] for one that is unreadable, and [ErrInvalidKey] for a key
	// that fails [Key.Validate].
	Get(ctx context.Context, key Key) (Binding, error)

	// Put stores b under b.Key if the stored revision is prev, where zero means that there is no
	// record. Otherwise it returns [ErrConflict]. A record that [Encode] refuses is refused with that
	// error, and any other is accepted, up to [MaxEncodedSize]. The stored bytes play no part in the
	// condition, so a corrupt record can be overwritten.
	Put(ctx context.Context, b Binding, prev Revision) error

	// Delete removes the record under key, corrupt or not, on the same condition as Put. So for an
	// absent key it returns nil if prev is zero, and ErrConflict if not. An invalid key is refused
	// with ErrInvalidKey.
	Delete(ctx context.Context, key Key, prev Revision) error

	// List yields, in any order, every record that matches q and exists throughout the listing. It
	// may repeat a record, and may or may not yield one that is written meanwhile. An unreadable
	// record is yielded as the error from Decode, and the listing goes on; any other error, one from
	// [Query.Validate] included, ends it. No lock or connection is held while the loop body runs,
	// so the body may use the store, and may stop at any point.
	List(ctx context.Context, q Query) iter.Seq2[Binding, error]

	// Due yields the records whose DueAt is at or before by, soonest first. It is a hint: it may lag
	// behind writes for a moment, or repeat a record. Errors and the loop body are as for List.
	Due(ctx context.Context, by time.Time) iter.Seq2[Binding, error]

	// Setting returns the value of a store-wide setting, or "" if it is absent. Settings and records
	// never affect each other. A name that fails [ValidateSetting] is refused with that error.
	Setting(ctx context.Context, name string) (string, error)

	// SwapSetting sets name to next if its value is prev, and otherwise returns ErrConflict. For
	// both, "" means absent. If they are equal the condition is still checked. A name or a next that
	// fails ValidateSetting is refused with that error.
	SwapSetting(ctx context.Context, name, prev, next string) error

	// Settings returns every setting that is present.
	Settings(ctx context.Context) (map[string]string, error)
}

// MaxBatch is the most keys or names that one call of a [BatchReader] is given.
const MaxBatch = 256

// BatchReader is the ability of a [Store] to read many things in one round trip. It makes a large cap quick to
// count. A store may do without, and is then read one thing at a time. The caller has validated each key and name.
type BatchReader interface {
	// GetBatch yields those of the records that exist, in any order, each as Get would return it. Errors and the
	// loop body are as for List.
	GetBatch(ctx context.Context, keys []Key) iter.Seq2[Binding, error]

	// SettingBatch returns those of the settings that are present, each as Setting would.
	SettingBatch(ctx context.Context, names []string) (map[string]string, error)
}

// Query selects records. The zero Query selects all of them.
type Query struct {
	// Tenant, if set, selects the records of exactly this tenant.
	Tenant string
}

// Validate returns an error that wraps [ErrInvalidKey] if Tenant is set and no key could have it.
func (q Query) Validate() error {
	if q.Tenant == "" {
		return nil
	}
	return Key{Tenant: q.Tenant, Session: "-"}.Validate()
}
