package sqlitestore

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// On macOS a plain sync leaves the data in the drive's cache.
func TestWriterAsksForAFullSync(t *testing.T) {
	store := Must(Open(t.Context(), filepath.Join(t.TempDir(), "db"), nil))(t)
	defer store.Close()
	var full bool
	OK(t, store.writer.conn.GetContext(t.Context(), &full, "PRAGMA fullfsync"))
	Equal(t, "fullfsync", full, true)
}

func TestADeletedRecordLeavesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	store := Must(Open(t.Context(), path, nil))(t)
	kept := Record(binding.Key{Tenant: "acme", Session: "kept-session"})
	deleted := Record(binding.Key{Tenant: "acme", Session: "deleted-session"})
	OK(t, store.Put(t.Context(), deleted, ""))
	OK(t, store.Put(t.Context(), kept, ""))
	OK(t, store.Delete(t.Context(), deleted.Key, deleted.Revision))
	OK(t, store.Close())

	file := Must(os.ReadFile(path))(t)
	Equal(t, "the kept name is in the file", bytes.Contains(file, []byte(kept.Key.Session)), true)
	Equal(t, "the deleted name is in the file", bytes.Contains(file, []byte(deleted.Key.Session)), false)
}
