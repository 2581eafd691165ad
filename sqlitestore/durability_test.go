package sqlitestore

import (
	"path/filepath"
	"testing"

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
