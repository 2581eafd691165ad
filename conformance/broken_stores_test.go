package conformance

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
	"github.com/sandbind/sandbind/internal/test/testkit"
)

// brokenStores maps each mistake to the case that is meant to catch it.
var brokenStores = map[mistake]string{
	"cached read":                 "RoundTrip",
	"cached miss":                 "RoundTrip",
	"due time kept in seconds":    "Due",
	"create overwrites":           "ConditionalPut",
	"update inserts when absent":  "RevisionAcrossDelete",
	"unconditional delete":        "ConditionalDelete",
	"delete of nothing succeeds":  "ConditionalDelete",
	"case-folding key":            "ExactKeys",
	"joined key":                  "ExactKeys",
	"padded key":                  "ExactKeys",
	"key cut at 255":              "ExactKeys",
	"no check of the key":         "InvalidInput",
	"64 KiB column":               "LargestRecord",
	"JSON column":                 "RoundTrip",
	"only the latest format":      "FirstFormat",
	"returns what it keeps":       "NoSharedMemory",
	"trusts the key in the data":  "CorruptRecord",
	"corrupt read as absent":      "CorruptRecord",
	"newer read as corrupt":       "NewerVersion",
	"any error read as not-found": "Cancellation",
	"write-behind":                "Reopen",
	"tenant as a prefix":          "ListByTenant",
	"only the first page":         "ListThousands",
	"pages by offset":             "ListThousands",
	"lock held in the loop body":  "LoopBody",
	"listing stops at corruption": "CorruptInListing",
	"listing skips corruption":    "CorruptInListing",
	"due excludes its bound":      "Due",
	"due in key order":            "Due",
	"due not updated":             "Due",
	"same value skips the check":  "SwapSetting",
	"empty setting kept":          "SwapSetting",
	"settings map shared":         "ExactSettings",
	"check-then-insert":           "RacingCreates",
	"check-then-update":           "RacingUpdates",
	"check-then-delete":           "RacingUpdates",
	"lock per handle":             "RacingCreates",
	"check-then-swap":             "RacingSettings",
	"read from a lagging replica": "Linearizable",
	"conflict read as success":    "ManagerOneSandbox",
	"update ignores the revision": "ManagerDestroyDetectsChange",
	"batch cut at 100":            "GetBatch",
	"batch skips corruption":      "CorruptInBatch",
	"batch of every setting":      "SettingBatch",
}

func TestEachBrokenStoreIsCaught(t *testing.T) {
	testkit.Slow(t)
	for m, name := range brokenStores {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			h := m.storeHarness()
			if name == "Due" || name == "LoopBody" {
				h.Timeout = 2 * time.Second // these are caught by waiting in vain
			}
			failures := h.try(t, caseNamed(t, storeCases, name))
			if len(failures) == 0 || strings.Contains(failures[0], "did not finish") != (name == "LoopBody") {
				t.Fatalf("%s did not catch it: %q", name, failures)
			}
			t.Logf("%.300s", failures[0])
		})
	}
}

// With no mistake the same store passes, so each is caught for its mistake alone.
func TestUnbrokenStorePasses(t *testing.T) { TestStore(t, mistake("").storeHarness()) }

func caseNamed[C any](t *testing.T, cases []testCase[C], name string) testCase[C] {
	i := slices.IndexFunc(cases, func(tc testCase[C]) bool { return tc.name == name })
	if i < 0 {
		t.Fatalf("there is no case %s", name)
	}
	return cases[i]
}

type mistake string

func (m mistake) storeHarness() StoreHarness {
	return StoreHarness{Abilities: Reopen | Plant, New: func(*testing.T) StoreFixture {
		db := &table{
			rows:     map[string]storekit.Row{},
			previous: map[string]storekit.Row{},
			settings: map[string]string{},
		}
		return StoreFixture{
			Store: &tableStore{table: db, mistake: m}, Second: &tableStore{table: db, mistake: m},
			Reopen: func(context.Context) (binding.Store, error) {
				if m == "write-behind" {
					maps.Copy(db.rows, db.previous)
				}
				return &tableStore{table: db, mistake: m}, nil
			},
			Plant: func(_ context.Context, key binding.Key, data []byte) error {
				row := db.rows[m.rowName(key)]
				row.Data = data
				db.rows[m.rowName(key)] = row
				return nil
			},
		}
	}}
}

type table struct {
	mu             sync.Mutex
	rows, previous map[string]storekit.Row
	settings       map[string]string
}

// tableStore is a correct store but for its one mistake.
type tableStore struct {
	*table
	mistake
	own   sync.Mutex
	cache sync.Map
}

func (m mistake) rowName(key binding.Key) string {
	switch m {
	case "case-folding key":
		key.Session = strings.ToLower(key.Session)
	case "joined key":
		return key.Tenant + ":" + key.Session
	case "padded key":
		key.Session = strings.TrimRight(key.Session, " ")
	case "key cut at 255":
		key.Session = key.Session[:min(len(key.Session), 255)]
	}
	return key.Tenant + "\x00" + key.Session
}

// roundTrip is the gap between a read and a write that are sent separately.
func (s *tableStore) roundTrip(when bool) {
	if when {
		s.mu.Unlock()
		time.Sleep(2 * time.Millisecond)
		s.mu.Lock()
	}
}

func (s *tableStore) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if ctx.Err() != nil && s.mistake == "any error read as not-found" {
		return binding.Binding{}, binding.ErrNotFound
	}
	if err := cmp.Or(ctx.Err(), key.Validate()); err != nil && s.mistake != "no check of the key" {
		return binding.Binding{}, err
	}
	s.mu.Lock()
	row, found := s.rows[s.rowName(key)]
	if old, ok := s.previous[s.rowName(key)]; ok && s.mistake == "read from a lagging replica" && row.Revision < "4" {
		row = old
	}
	s.mu.Unlock()
	if s.mistake == "cached read" && found || s.mistake == "cached miss" && !found {
		s.cache.LoadOrStore(key, row)
	}
	if cached, ok := s.cache.Load(key); ok {
		row = cached.(storekit.Row)
	}
	if row.Revision == "" {
		return binding.Binding{}, binding.ErrNotFound
	}
	return s.decode(row)
}

func (s *tableStore) decode(row storekit.Row) (binding.Binding, error) {
	if s.mistake == "trusts the key in the data" {
		_ = json.Unmarshal(row.Data, &row) // overwrites Tenant and Session
	}
	b, err := row.Decode()
	switch {
	case err != nil && s.mistake == "corrupt read as absent":
		err = binding.ErrNotFound
	case err != nil && s.mistake == "newer read as corrupt":
		err = &binding.CorruptError{Key: row.Key(), Err: err}
	case s.mistake == "only the latest format" && bytes.HasPrefix(row.Data, []byte(`{"version":1,`)):
		b.Entries = nil
	case s.mistake == "returns what it keeps":
		kept, _ := s.cache.LoadOrStore(row.Revision, b)
		b = kept.(binding.Binding)
	}
	return b, err
}

func (s *tableStore) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	row, err := storekit.Encode(b)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	if s.mistake == "lock per handle" {
		s.own.Lock()
		defer s.own.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old, found := s.rows[s.rowName(b.Key)]
	if old.Revision != string(prev) {
		switch {
		case s.mistake == "conflict read as success":
			return nil
		case s.mistake == "create overwrites" && prev == "", s.mistake == "update inserts when absent" && !found,
			s.mistake == "update ignores the revision" && found && prev != "":
		default:
			return binding.ErrConflict
		}
	}
	checksFirst := mistake("check-then-insert")
	if found {
		checksFirst = "check-then-update"
	}
	s.roundTrip(s.mistake == "lock per handle" || s.mistake == checksFirst)
	switch s.mistake {
	case "64 KiB column":
		row.Data = row.Data[:min(len(row.Data), 65535)]
	case "JSON column":
		var value any
		_ = json.Unmarshal(row.Data, &value)
		row.Data, _ = json.Marshal(value)
	case "due time kept in seconds":
		row.DueAt -= row.DueAt % 1000
	case "due not updated":
		row.DueAt = cmp.Or(old.DueAt, row.DueAt)
	}
	s.rows[s.rowName(b.Key)] = row
	if found {
		s.previous[s.rowName(b.Key)] = old
	}
	return nil
}

func (s *tableStore) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	if err := cmp.Or(key.Validate(), ctx.Err()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old, found := s.rows[s.rowName(key)]
	excused := s.mistake == "unconditional delete" && found || s.mistake == "delete of nothing succeeds" && !found
	if old.Revision != string(prev) && !excused {
		return binding.ErrConflict
	}
	s.roundTrip(s.mistake == "check-then-delete")
	delete(s.rows, s.rowName(key))
	return nil
}

func (s *tableStore) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	return s.scan(cmp.Or(q.Validate(), ctx.Err()), false, func(row storekit.Row) bool {
		return q.Tenant == "" || row.Tenant == q.Tenant ||
			s.mistake == "tenant as a prefix" && strings.HasPrefix(row.Tenant, q.Tenant)
	})
}

func (s *tableStore) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return s.scan(ctx.Err(), true, func(row storekit.Row) bool {
		return row.DueAt < by.UnixMilli() || row.DueAt == by.UnixMilli() && s.mistake != "due excludes its bound"
	})
}

func (s *tableStore) snapshot(byDue bool, match func(storekit.Row) bool) (rows []storekit.Row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.rows)) {
		if match(s.rows[name]) {
			rows = append(rows, s.rows[name])
		}
	}
	if byDue && s.mistake != "due in key order" {
		slices.SortStableFunc(rows, func(a, b storekit.Row) int { return cmp.Compare(a.DueAt, b.DueAt) })
	}
	if !byDue && s.mistake == "only the first page" {
		rows = rows[:min(len(rows), 1000)]
	}
	return rows
}

func (s *tableStore) scan(err error, byDue bool, match func(storekit.Row) bool) iter.Seq2[binding.Binding, error] {
	if err != nil {
		return storekit.Failed(err)
	}
	return func(yield func(binding.Binding, error) bool) {
		rows := s.snapshot(byDue, match)
		if s.mistake == "lock held in the loop body" {
			s.mu.Lock()
			defer s.mu.Unlock()
		}
		for i := 0; i < len(rows); i++ {
			b, err := s.decode(rows[i])
			if err != nil && s.mistake == "listing skips corruption" {
				continue
			}
			if !yield(b, err) || err != nil && s.mistake == "listing stops at corruption" {
				return
			}
			if s.mistake == "pages by offset" && i%500 == 499 {
				rows = s.snapshot(byDue, match)
			}
		}
	}
}

func (s *tableStore) Setting(ctx context.Context, name string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings[name], errors.Join(binding.ValidateSetting(name, ""), ctx.Err())
}

func (s *tableStore) SwapSetting(ctx context.Context, name, prev, next string) error {
	if err := cmp.Or(
		binding.ValidateSetting(name, next),
		ctx.Err(),
	); err != nil ||
		prev == next && s.mistake == "same value skips the check" {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settings[name] != prev {
		return binding.ErrConflict
	}
	s.roundTrip(s.mistake == "check-then-swap")
	s.settings[name] = next
	if next == "" && s.mistake != "empty setting kept" {
		delete(s.settings, name)
	}
	return nil
}

func (s *tableStore) Settings(ctx context.Context) (map[string]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mistake == "settings map shared" {
		return s.settings, ctx.Err()
	}
	return maps.Clone(s.settings), ctx.Err()
}

func (s *tableStore) GetBatch(ctx context.Context, keys []binding.Key) iter.Seq2[binding.Binding, error] {
	if s.mistake == "batch cut at 100" {
		keys = keys[:min(len(keys), 100)]
	}
	return func(yield func(binding.Binding, error) bool) {
		for _, key := range keys {
			b, err := s.Get(ctx, key)
			if errors.Is(err, binding.ErrNotFound) || err != nil && s.mistake == "batch skips corruption" {
				continue
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

func (s *tableStore) SettingBatch(ctx context.Context, names []string) (map[string]string, error) {
	found, err := s.Settings(ctx)
	if s.mistake != "batch of every setting" {
		maps.DeleteFunc(found, func(name, _ string) bool { return !slices.Contains(names, name) })
	}
	return found, err
}
