//go:build unix

package mixedversions

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/sqlitestore"
)

// age makes every claim, hold and hand-over in the store one that has lapsed, and returns how many sandboxes are a session's.
func age(t *testing.T, dir string) (given int) {
	store := Must(sqlitestore.Open(t.Context(), dir+"/s.db", nil))(t)
	defer store.Close()
	past := time.Now().Add(-time.Minute).Truncate(time.Second)
	for b, err := range store.List(t.Context(), binding.Query{}) {
		OK(t, err)
		if b.DueAt = past; b.Claim != nil {
			b.Claim.ExpiresAt = past
		}
		for i := range b.Entries {
			e := &b.Entries[i]
			if _, pool := b.Key.Pool(); pool {
				e.RetainUntil, e.UsedAt = past, past.Add(-time.Hour)
			} else if e.Holds = nil; e.State == binding.Ready {
				given++
			}
		}
		prev := b.Revision
		b.Revision = binding.NewRevision()
		OK(t, store.Put(t.Context(), b, prev))
	}
	return given
}

func TestTheReleaseClearsUpAfterAHandOverThatCrashedAtAnyWrite(t *testing.T) {
	t.Parallel()
	workers := buildWorkers(t)
	release, today := workers[0], workers[1]
	for write, given := 1, 0; given == 0; write++ {
		dir := t.TempDir()
		run(t, dir, today, dir, "fill")
		err := exec.CommandContext(t.Context(), today, dir, "crash", fmt.Sprint(write)).Run()
		Mentions(t, err, "exit status 9")
		given = age(t, dir)
		// It would print a hook's call on a pool's record, and a sandbox that it took for a stray.
		Equal(t, "what the release complains of", strings.TrimSpace(run(t, dir, release, dir, "tidy")), "")
		Equal(t, fmt.Sprint("sandboxes left after write ", write), len(Must(filepath.Glob(dir+"/sandboxes/local-*"))(t)), given)
		if given > 0 {
			Equal(t, "it came from the pool, by its three writes and the session's own", write >= 6, true)
			Contains(t, run(t, dir, release, dir, "read", "taker"), "taker")
		}
	}
}
