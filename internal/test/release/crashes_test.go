package release

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/test/release/crashes"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/storecopy"
)

// readCrashes returns what testdata/crasher left: the release's records, at each write of each of its operations.
func readCrashes(t *testing.T) []crashes.Crash {
	file := Must(os.Open("testdata/crashes.jsonl.gz"))(t)
	defer file.Close()
	var all []crashes.Crash
	for decoder := json.NewDecoder(Must(gzip.NewReader(file))(t)); decoder.More(); {
		var crash crashes.Crash
		OK(t, decoder.Decode(&crash))
		all = append(all, crash)
	}
	return all
}

// storedRecord is a record of an export, in the release's own bytes.
type storedRecord struct {
	binding.Key
	Revision binding.Revision
	data     []byte
}

func recordsOf(t *testing.T, crash crashes.Crash) []storedRecord {
	var records []storedRecord
	for text := range strings.Lines(crash.Export) {
		var line struct {
			Type  string
			Value json.RawMessage
		}
		OK(t, json.Unmarshal([]byte(text), &line))
		if line.Type == "record" {
			record := storedRecord{data: line.Value}
			OK(t, json.Unmarshal(line.Value, &record))
			records = append(records, record)
		}
	}
	return records
}

func TestTheCrashesHaveEveryKindOfRecord(t *testing.T) {
	var all strings.Builder
	for _, crash := range readCrashes(t) {
		for _, record := range recordsOf(t, crash) {
			Contains(t, string(record.data), `"version":1,`)
			all.Write(record.data)
		}
	}
	for _, state := range binding.States() {
		Contains(t, all.String(), fmt.Sprintf(`"state":%q`, state))
	}
	for _, purpose := range strings.Fields("create move save suspend drain turn destroy maintenance pool") {
		Contains(t, all.String(), fmt.Sprintf(`"purpose":%q`, purpose))
	}
	const fields = `parked handed_to tenant_slot environment_slot kept_alive_at wakes seek_until drain_until
		save_failed save_retry_at retry_at usage_retry_at runs replaced_at omitted untold_origin per_turn interrupts
		last_loss discard ended_until`
	for _, field := range strings.Fields(fields) {
		Contains(t, all.String(), fmt.Sprintf(`%q:`, field))
	}
	Contains(t, all.String(), ` pending"`, `"reason":"moving"`, `"kind":"keep-awake"`)
}

func TestSessionsCarryOnFromAnExport(t *testing.T) {
	t.Parallel()
	carryOn(t, 1, func(t *testing.T, crash crashes.Crash) binding.Store {
		store := memstore.New()
		Must(storecopy.Import(t.Context(), store, strings.NewReader(crash.Export), nil))(t)
		return store
	})
}

func TestSessionsCarryOnInEveryStore(t *testing.T) {
	Slow(t)
	for name, open := range map[string]func(*testing.T) rawStore{
		"sqlite":   openSQLite,
		"postgres": openPostgres,
		"redis":    openRedis,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			raw := open(t)
			carryOn(t, Scale(3, 1), func(t *testing.T, crash crashes.Crash) binding.Store {
				raw.empty(t)
				Must(storecopy.Import(t.Context(), raw.Store, strings.NewReader(crash.Export), nil))(t)
				for _, record := range recordsOf(t, crash) {
					raw.overwrite(record) // The import wrote today's format.
				}
				return newRealTimeStore(t, raw.Store)
			})
		})
	}
}

// carryOn checks that today's code does what the release did, after every nth crash. load returns a store with
// a crash's records and nothing else.
func carryOn(t *testing.T, nth int, load func(*testing.T, crashes.Crash) binding.Store) {
	for i, crash := range readCrashes(t) {
		if i%nth != 0 {
			continue
		}
		if crash.Name == "expire 1" {
			// The one intended difference: a sandbox that has long been idle is saved again before it is deleted.
			crash.IfLeft = append(crash.IfLeft, "save fake-00000001")
		}
		t.Run(crash.Name, func(t *testing.T) {
			compare := func(want []string, carryOn func(*testing.T, binding.Store) []string) {
				store := SweptAllAlong(load(t, crash))
				synctest.Test(t, func(t *testing.T) {
					if diff := cmp.Diff(discardsLast(want), discardsLast(carryOn(t, store))); diff != "" {
						t.Errorf("(-release +today):\n%s", diff)
					}
				})
			}
			compare(crash.IfUsed, crash.Use)
			compare(crash.IfLeft, crash.Leave)
		})
	}
}

// discardsLast leaves out when the Discard hook ran. In both releases it races with the delete, and if it loses it
// comes a minute later.
func discardsLast(lines []string) []string {
	var others, discards []string
	for _, line := range lines {
		if strings.HasPrefix(line, "discard ") {
			discards = append(discards, line)
		} else {
			others = append(others, line)
		}
	}
	return append(others, discards...)
}
