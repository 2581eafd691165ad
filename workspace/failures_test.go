package workspace_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

type gatedStore struct {
	binding.Store
	gate
}

func (s gatedStore) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	if err := s.gate("put", ""); err != nil {
		return err
	}
	return s.Store.Put(ctx, b, prev)
}

func (s gatedStore) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	if err := s.gate("delete", ""); err != nil {
		return err
	}
	return s.Store.Delete(ctx, key, prev)
}

// TestACrashAtAnyStepLeavesEveryCheckpointRestorable cuts a process off from the store and the storage at its first
// call, then at its second, and so on. It also fails each call alone, as a full disk would.
func TestACrashAtAnyStepLeavesEveryCheckpointRestorable(t *testing.T) {
	Slow(t)
	const one, two, three = "a=1 same=0", "a=2 b=2 same=0", "a=3 b=2 same=0"
	for name, op := range map[string]struct {
		run func(w *world, m *lifecycle.Manager, b workspace.Backups) error
		// is is the session's tree after success. lost is what a loss restores then, and before it, two.
		is, lost string
	}{
		"save": {func(w *world, m *lifecycle.Manager, b workspace.Backups) error {
			lease, err := m.Acquire(w.ctx, chat)
			defer lease.Release()
			b.KeepLabelled = 1
			if err != nil {
				return err
			}
			return Err(b.Checkpoint(w.ctx, lease, "three"))
		}, three, three},
		"prune": {func(w *world, m *lifecycle.Manager, b workspace.Backups) error {
			b.KeepLabelled = 1
			err := Err(b.Prune(w.ctx, m, "acme"))
			time.Sleep(2 * time.Hour)
			return cmp.Or(err, Err(b.Prune(w.ctx, m, "acme")))
		}, three, two},
		"rewind": {func(w *world, m *lifecycle.Manager, b workspace.Backups) error {
			return b.Rewind(w.ctx, m, chat, "one", nil)
		}, one, one},
		"fork": {func(w *world, m *lifecycle.Manager, b workspace.Backups) error {
			return Err(b.Fork(w.ctx, m, chat, "one", child))
		}, three, two},
		"erase": {func(w *world, _ *lifecycle.Manager, b workspace.Backups) error {
			return b.Erase(w.ctx, child)
		}, three, two},
	} {
		for _, lasting := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " lasting ", lasting), func(t *testing.T) {
				at := int32(0)
				for hit := true; hit; {
					at++
					inWorld(t, func(w *world) {
						w.turn("one", one)
						w.turn("two", two)
						w.write(chat, three).Release()
						time.Sleep(2 * time.Second)
						if name == "erase" {
							Must(w.backups.Fork(w.ctx, w.m, chat, "one", child))(w)
						}
						var calls atomic.Int32
						calls.Store(-1 << 20)
						g := func(string, string) error {
							if n := calls.Add(1); n == at || lasting && n > at {
								return syscall.ENOSPC
							}
							return nil
						}
						backups := w.gated(g)
						m := w.start(gatedStore{w.store, g}, backups)
						calls.Store(0)
						err := op.run(w, m, backups)
						hit = calls.Load() >= at
						_ = m.Close(w.ctx)

						time.Sleep(2 * time.Minute)
						w.pruneFully()
						for _, key := range []binding.Key{chat, child} {
							for _, backup := range Must(w.backups.List(w.ctx, key))(w) {
								want := map[string][]string{"one": {one}, "two": {two}, "three": {three}, "": {one, two, three}}[backup.Label]
								Equal(
									w,
									fmt.Sprint("call ", at, ": a listed checkpoint is whole"),
									slices.Contains(want, w.filesIn(key, backup.ID)),
									true,
								)
							}
						}
						is, _ := w.files(chat)
						w.lose()
						lost, _ := w.files(chat)
						if done := is == op.is && lost == op.lost; !done && (err == nil || is != three || lost != two) {
							w.Fatalf(
								"call %d, with the error %v: the session has %q, and after a loss %q",
								at,
								err,
								is,
								lost,
							)
						}
						if forked, _ := w.files(
							child,
						); forked != one &&
							(forked != "" || name == "fork" && err == nil) {
							w.Fatalf("call %d, with the error %v: the child has %q", at, err, forked)
						}
					})
				}
				t.Logf("%d calls", at-1)
				if at < 4 {
					t.Error("too few to mean anything")
				}
			})
		}
	}
}

func TestADamagedOrMissingPackIsNamedAndPassedOver(t *testing.T) {
	for how, spoil := range map[string]func(w *world, name string){
		"does not match": func(w *world, name string) { damage(w, w.storage, name) },
		"is missing":     func(w *world, name string) { OK(w, w.storage.Delete(w.ctx, name)) },
	} {
		inWorld(t, func(w *world) {
			oldest := w.newPack(func() { w.turn("one", "a=1") })
			pack := w.newPack(func() { w.turn("two", "a=1 b=2") })
			w.turn("three", "a=1 b=2 c=3")
			spoil(w, pack)
			atWork := Must(w.m.Acquire(w.ctx, chat))(w)
			Mentions(w, w.backups.Rewind(w.ctx, w.m, chat, "three", nil), path.Base(pack), how)
			OK(w, context.Cause(atWork.Context()))
			atWork.Release()
			w.wantFiles("after a refused rewind", "a=1 b=2 c=3")
			Is(w, Err(w.backups.Fork(w.ctx, w.m, chat, "three", child)), workspace.ErrDamaged)
			Equal(w, "the child's", w.labels(child), "")
			w.backups.KeepLabelled = 1
			w.pruneFully()
			Equal(w, "what a prune keeps", w.labels(chat), "three one")

			w.lose()
			told, _ := w.wantFiles("after a loss", "a=1").Restoration()
			Contains(w, fmt.Sprint(told.Damaged), `"three"`, path.Base(pack), how)
			w.turn("four", "a=1 b=2 c=3")
			spoil(w, oldest)
			w.turn("five", "a=1 b=2 c=3")
			Equal(w, "the next save", w.filesIn(chat, "five"), "a=1 b=2 c=3")
		})
	}
}

func TestLargeWorkspacesAreCheckedWholeBeforeTheirSandboxGoes(t *testing.T) {
	inWorld(t, func(w *world) {
		var files string
		var packs []string
		for i := range 100 {
			files += fmt.Sprintf(" %03d=%d%s", i, i, strings.Repeat("x", 10_000)) // enough to keep its pack in use
			packs = append(packs, w.newPack(func() { w.turn("", files) }))
		}
		var opened atomic.Int32
		counting := w.gated(func(call, _ string) error {
			opened.Add(map[string]int32{"open": 1}[call])
			return nil
		})
		lease := w.write(chat, files)
		Must(counting.Save(w.ctx, lease))(w)
		lease.Release()
		if opened.Load() > 60 {
			w.Errorf("a save after a turn read %d objects", opened.Load())
		}

		// Damage that a reader has met is not built on, though the save may not look there.
		for _, pack := range packs[:10] {
			damage(w, w.storage, pack)
		}
		Is(w, Err(w.backups.Latest(w.ctx, chat)), workspace.ErrDamaged)
		Equal(w, "after a turn", w.filesIn(chat, w.turn("", files).ID), files[1:])

		for _, pack := range packs[10:20] {
			damage(w, w.storage, pack)
		}
		w.sweepAfter(30 * day)
		w.wantFiles("after an expiry", files[1:])
	})
}

func TestAManifestThatCannotBeReadCostsNoPack(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.turn("one", "a=1")
		w.turn("two", "b=2")
		damage(w, w.storage, first.Name)
		for range 2 {
			Mentions(w, Err(w.backups.PruneAll(w.ctx, w.m)), path.Base(first.Name))
			w.sweepAfter(3 * time.Hour)
		}
		Equal(w, "the first pack is there", len(w.objects(".pack")) >= 2, true)

		theirs := Must(w.backups.Fork(w.ctx, w.m, chat, "two", child))(w)
		OK(
			w,
			w.storage.Put(
				w.ctx,
				path.Dir(first.Name)+"/"+path.Base(theirs.Name),
				Must(w.storage.Open(w.ctx, theirs.Name))(w),
			),
		)
		list := Must(w.backups.List(w.ctx, chat))(w)
		planted := list[slices.IndexFunc(list, func(b workspace.Backup) bool { return b.Token == theirs.Token })]
		Mentions(w, Err(w.backups.Find(w.ctx, chat, planted.ID)), "another session")
	})
}

func TestAFullOrFaultyStorageFailsTheSaveAndKeepsTheRest(t *testing.T) {
	inWorld(t, func(w *world) {
		w.backups.Keep = 1
		w.turn("", "a=1")
		before, lease := w.objects(""), w.write(chat, "a=2")
		Is(w, Err(w.gated(func(call, _ string) error {
			return map[string]error{"put": syscall.ENOSPC}[call]
		}).Save(w.ctx, lease)), syscall.ENOSPC)
		for _, suffix := range []string{".pack", ".checkpoint"} {
			faulty := w.gated(func(call, name string) error {
				if call == "open" && strings.HasSuffix(name, suffix) && !slices.Contains(before, name) {
					damage(w, w.storage, name)
				}
				return nil
			})
			Is(w, Err(faulty.Save(w.ctx, lease)), workspace.ErrDamaged)
		}
		lease.Release()
		w.pruneFully()
		Equal(w, "objects", fmt.Sprint(w.objects("")), fmt.Sprint(before))

		w.lose()
		outage := w.start(w.store, w.gated(func(call, name string) error {
			if call == "open" && strings.HasSuffix(name, ".pack") {
				return errDown
			}
			return nil
		}))
		err := Err(outage.Acquire(w.ctx, chat))
		Is(w, err, errDown)
		Equal(w, "an outage is damage", errors.Is(err, workspace.ErrDamaged), false)
		w.wantFiles("after a loss", "a=1")
	})
}
