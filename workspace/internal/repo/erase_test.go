package repo

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
)

var testKey = binding.Key{Tenant: "acme", Session: "chat"}

// nameStorage is a storage that keeps only names, and counts the listings of each prefix.
type nameStorage struct {
	names    map[string]bool
	listings map[string]int
}

func (s nameStorage) Put(_ context.Context, name string, _ io.Reader) error {
	s.names[name] = true
	return nil
}

func (nameStorage) Open(context.Context, string) (io.ReadCloser, error) { return nil, fs.ErrNotExist }

func (s nameStorage) List(_ context.Context, prefix string) ([]string, error) {
	s.listings[prefix]++
	names := slices.Collect(maps.Keys(s.names))
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), nil
}

func (s nameStorage) Delete(_ context.Context, name string) error {
	delete(s.names, name)
	return nil
}

func TestAnErasureListsASessionAgainOnlyAfterChangingIt(t *testing.T) {
	folder := folders.Session(testKey)
	for name, key := range map[string]binding.Key{"a session": testKey, "a tenant": {Tenant: testKey.Tenant}} {
		t.Run(name, func(t *testing.T) {
			backup := Backup{Token: binding.NewToken(), SavedAt: time.Now()}.withNewName(folder)
			storage := nameStorage{names: map[string]bool{backup.Name: true}, listings: map[string]int{}}
			erasing := lifecycle.Erasing{Key: key, At: time.Now(), Destroyed: []binding.Token{backup.Token}}
			erase := func() (listings int) {
				clear(storage.listings)
				again := Must(Repository{Storage: storage}.eraseDue(t.Context(), erasing))(t)
				Equal(t, "when to erase", again.Round(time.Hour), eraseAfter)
				return storage.listings[folder]
			}
			Equal(t, "listings when it marks the backup", erase(), 2)
			Equal(t, "listings when there is nothing to do", erase(), 1)
		})
	}
}

func TestPacksAreErasedAfterBackupsAndMarksLast(t *testing.T) {
	names := []string{"t/s/b.discarded-1", "t/s/packs/p.pack", "t/s/b"}
	Equal(t, "all", fmt.Sprint(erasureOrder(names, eraseMarks)), "[t/s/b t/s/packs/p.pack t/s/b.discarded-1]")
	Equal(t, "all but the marks", fmt.Sprint(erasureOrder(names, keepMarks)), "[t/s/b t/s/packs/p.pack]")
}
