package release

import (
	"context"
	"database/sql"
	"iter"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/internal/test/teststores"
)

// rawStore is a store, with a way to replace the bytes of a record that it has.
type rawStore struct {
	binding.Store
	overwrite func(storedRecord)
}

// empty removes every record and setting.
func (s rawStore) empty(t *testing.T) {
	ctx := t.Context()
	for b, err := range s.List(ctx, binding.Query{}) {
		OK(t, err)
		OK(t, s.Delete(ctx, b.Key, b.Revision))
	}
	for name, value := range Must(s.Settings(ctx))(t) {
		OK(t, s.SwapSetting(ctx, name, value, ""))
	}
}

func openStore(t *testing.T, location string) binding.Store {
	store, closeStore, err := teststores.Open(t.Context(), location)
	OK(t, err)
	t.Cleanup(func() { OK(t, closeStore()) })
	return store
}

func openSQLite(t *testing.T) rawStore {
	path := filepath.Join(t.TempDir(), "store.db")
	store := openStore(t, path)
	db := Must(sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)"))(t)
	t.Cleanup(func() { OK(t, db.Close()) })
	return rawStore{store, func(r storedRecord) {
		result := Must(db.Exec("UPDATE sandbind_bindings SET data = ? WHERE revision = ?", r.data, r.Revision))(t)
		Equal(t, "rows overwritten", Must(result.RowsAffected())(t), 1)
	}}
}

func openPostgres(t *testing.T) rawStore {
	url := testservers.PostgresURL(t)
	schema := "release_" + random.Hex(4)
	store := openStore(t, url+"#"+schema)
	conn := Must(pgx.Connect(t.Context(), url))(t)
	t.Cleanup(func() { OK(t, conn.Close(context.Background())) })
	return rawStore{store, func(r storedRecord) {
		update := "UPDATE " + schema + ".sandbind_bindings SET data = $1 WHERE tenant = $2 AND session = $3"
		result := Must(conn.Exec(t.Context(), update, r.data, []byte(r.Tenant), []byte(r.Session)))(t)
		Equal(t, "rows overwritten", result.RowsAffected(), 1)
	}}
}

func openRedis(t *testing.T) rawStore {
	url := testservers.RedisURL(t)
	prefix := "release" + random.Hex(4)
	store := openStore(t, url+"#"+prefix)
	client := redis.NewClient(Must(redis.ParseURL(url))(t))
	t.Cleanup(func() { OK(t, client.Close()) })
	return rawStore{store, func(r storedRecord) {
		ctx := t.Context()
		names := Must(client.Keys(ctx, "*"+prefix+"*record:*").Result())(t)
		i := slices.IndexFunc(names, func(name string) bool {
			return client.HGet(ctx, name, "revision").Val() == string(r.Revision)
		})
		OK(t, client.HSet(ctx, names[i], "data", r.data).Err())
	}}
}

// realTimeStore lets a manager in a synctest bubble use a store outside it. Each call runs on a goroutine outside
// the bubble, and the bubble's clock stands still meanwhile.
type realTimeStore struct {
	store binding.Store
	mu    sync.Mutex
	calls chan func()
	done  chan struct{}
}

func newRealTimeStore(t *testing.T, store binding.Store) *realTimeStore {
	s := &realTimeStore{store: store, calls: make(chan func()), done: make(chan struct{})}
	go func() {
		for call := range s.calls {
			call()
			s.done <- struct{}{}
		}
	}()
	t.Cleanup(func() { close(s.calls) })
	return s
}

// outside runs a call with a context of its own, since the caller's belongs to the bubble.
func (s *realTimeStore) outside(call func(context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls <- func() { call(context.Background()) }
	<-s.done
}

func (s *realTimeStore) Get(_ context.Context, key binding.Key) (b binding.Binding, err error) {
	s.outside(func(ctx context.Context) { b, err = s.store.Get(ctx, key) })
	return b, err
}

func (s *realTimeStore) Put(_ context.Context, b binding.Binding, prev binding.Revision) (err error) {
	s.outside(func(ctx context.Context) { err = s.store.Put(ctx, b, prev) })
	return err
}

func (s *realTimeStore) Delete(_ context.Context, key binding.Key, prev binding.Revision) (err error) {
	s.outside(func(ctx context.Context) { err = s.store.Delete(ctx, key, prev) })
	return err
}

func (s *realTimeStore) Setting(_ context.Context, name string) (value string, err error) {
	s.outside(func(ctx context.Context) { value, err = s.store.Setting(ctx, name) })
	return value, err
}

func (s *realTimeStore) SwapSetting(_ context.Context, name, prev, next string) (err error) {
	s.outside(func(ctx context.Context) { err = s.store.SwapSetting(ctx, name, prev, next) })
	return err
}

func (s *realTimeStore) Settings(context.Context) (all map[string]string, err error) {
	s.outside(func(ctx context.Context) { all, err = s.store.Settings(ctx) })
	return all, err
}

type listing = iter.Seq2[binding.Binding, error]

func (s *realTimeStore) List(_ context.Context, q binding.Query) listing {
	return s.list(func(ctx context.Context) listing { return s.store.List(ctx, q) })
}

func (s *realTimeStore) Due(_ context.Context, by time.Time) listing {
	return s.list(func(ctx context.Context) listing { return s.store.Due(ctx, by) })
}

// list reads a whole listing outside the bubble, and then yields it.
func (s *realTimeStore) list(open func(context.Context) listing) listing {
	return func(yield func(binding.Binding, error) bool) {
		var records []binding.Binding
		var errs []error
		s.outside(func(ctx context.Context) {
			for b, err := range open(ctx) {
				records = append(records, b)
				errs = append(errs, err)
			}
		})
		for i := range records {
			if !yield(records[i], errs[i]) {
				return
			}
		}
	}
}
