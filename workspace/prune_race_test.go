package workspace_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/workspace"
)

// stalling returns backups whose first manifest waits until resume is called.
func (w *world) stalling() (_ workspace.Backups, resume func()) {
	open := make(chan struct{})
	return w.gated(func(call, name string) error {
		if call == "put" && strings.HasSuffix(name, ".checkpoint") {
			<-open
		}
		return nil
	}), sync.OnceFunc(func() { close(open) })
}

func (w *world) saveInBackground(backups workspace.Backups, label, files string) (wait func() error) {
	lease, done := w.write(chat, files), make(chan error, 1)
	go func() {
		defer lease.Release()
		done <- Err(backups.Checkpoint(w.ctx, lease, label))
	}()
	synctest.Wait()
	return func() error { return <-done }
}

// saveUnderOldMark has a prune find a save's new pack unused. Nothing takes that mark off for days.
func (w *world) saveUnderOldMark(label, files string) {
	backups, resume := w.stalling()
	wait := w.saveInBackground(backups, label, files)
	Must(w.backups.Prune(w.ctx, w.m, "acme"))(w)
	resume()
	OK(w, wait())
	Equal(w, "marks", len(w.objects(""))-len(w.objects(".pack"))-len(w.objects(".checkpoint")), 1)
	time.Sleep(3 * day)
}

// Each file has a content of its own, or checkpoints would share packs and keep them for each other.
func TestASaveRacesAPrune(t *testing.T) {
	inWorld(t, func(w *world) {
		w.backups.KeepLabelled = 1
		w.saveUnderOldMark("first", "shared=1")

		// The next builds on that pack, while its checkpoint is overtaken and pruned.
		backups, resume := w.stalling()
		backups.KeepLabelled = 0
		wait := w.saveInBackground(backups, "slow", "shared=1 own=2")
		w.turn("quick", "other=3")
		for range 2 {
			Must(w.backups.Prune(w.ctx, w.m, "acme"))(w)
			time.Sleep(25 * time.Minute)
		}
		resume()
		OK(w, wait())
		w.backups.KeepLabelled = 0
		w.pruneFully()
		Equal(w, "the slow one", w.filesIn(chat, "slow"), "own=2 shared=1")

		// One that is so slow that its packs may be gone publishes nothing.
		backups, resume = w.stalling()
		wait = w.saveInBackground(backups, "too slow", "late=4")
		time.Sleep(61 * time.Minute)
		resume()
		Is(w, wait(), context.DeadlineExceeded)

		// Nor does one whose packs were erased.
		backups, resume = w.stalling()
		wait = w.saveInBackground(backups, "erased", "later=5")
		OK(w, w.backups.Erase(w.ctx, chat))
		resume()
		Mentions(w, wait(), "deleted meanwhile")
		Equal(w, "checkpoints", w.labels(chat), "")
	})
}

// editedListings passes each listing through a function.
type editedListings struct {
	workspace.Storage
	edit func(names []string) []string
}

func (s editedListings) List(ctx context.Context, prefix string) ([]string, error) {
	names, err := s.Storage.List(ctx, prefix)
	return s.edit(names), err
}

// A listing is not of one moment, so it can have a pack's old mark and miss the checkpoint that uses the pack.
func TestAListingThatMissesACheckpointCostsNoPack(t *testing.T) {
	for name, meanwhile := range map[string]func(w *world){
		"the checkpoint stays": func(*world) {},
		"another prune deletes it": func(w *world) {
			other := w.backups
			other.KeepLabelled = 1
			Equal(w, "backups pruned", Must(other.Prune(w.ctx, w.m, "acme"))(w).Backups, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for faulty, listings := 1, 1; faulty <= listings; faulty++ {
				inWorld(t, func(w *world) {
					w.saveUnderOldMark("first", "shared=1")
					first := w.objects(".checkpoint")[0]
					slow, resume := w.stalling()
					defer resume()
					wait := w.saveInBackground(slow, "slow", "shared=1 own=2")
					w.turn("quick", "other=3")

					listings = 0
					pruning := w.backups
					pruning.Storage = editedListings{w.storage, func(names []string) []string {
						listings++
						if listings != faulty {
							return names
						}
						meanwhile(w)
						return slices.DeleteFunc(names, func(name string) bool { return name == first })
					}}
					Must(pruning.Prune(w.ctx, w.m, "acme"))(w)
					resume()
					OK(w, wait())
					Equal(w, "the slow one", w.filesIn(chat, "slow"), "own=2 shared=1")
				})
			}
		})
	}
}
