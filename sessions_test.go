package sandbind_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

func TestUploads(t *testing.T) {
	onFake(t, nil, func(w *world) {
		const name = "data/Übersicht $(x) 'a'.csv"
		running := w.begin(chat, "1", shell("hang"))
		OK(w, w.Upload(w.Context(), chat, name, strings.NewReader("1,2")))
		OK(w, w.Stop(w.Context(), chat))
		<-running
		cut := iotest.ErrReader(io.ErrUnexpectedEOF)
		w.wantError(w.Upload(w.Context(), chat, name, cut), io.ErrUnexpectedEOF, false, "did not arrive")
		for _, bad := range []string{"", ".", "/etc/passwd", "../a", "a/", "a\n", "\xff", ".sandbind/x", strings.Repeat("a", 256)} {
			w.wantError(w.Upload(w.Context(), chat, bad, strings.NewReader("")), providers.ErrInvalid, false, "name")
		}

		w.cloud.Remove(w.sandbox().ID)
		files := Must(w.Files(w.Context(), chat))(w)
		OK(w, fstest.TestFS(files, name))
		Equal(w, "the content", string(Must(fs.ReadFile(files, name))(w)), "1,2")
		Is(w, Err(fs.Stat(files, ".sandbind")), fs.ErrNotExist)
		Contains(w, w.say("2", "a").model, "uploaded the file", name)
		Equal(w, "the next result", w.say("3", "a").model, "done\n")
	})
}

func TestUploadNewSparesAFileThatNoCheckpointHasYet(t *testing.T) {
	onFake(t, nil, func(w *world) {
		running := w.begin(chat, "1", shell("a"), shell("hang"))
		w.wantError(w.UploadNew(w.Context(), chat, "a", strings.NewReader("")), fs.ErrExist, false, "already")
		OK(w, w.UploadNew(w.Context(), chat, "b", strings.NewReader("")))
		OK(w, w.Stop(w.Context(), chat))
		<-running
	})
}

func TestSessionsAreListedAndErased(t *testing.T) {
	onFake(t, func(cfg *sandbind.Config) { cfg.Policy.DeleteAfter = time.Hour }, func(w *world) {
		key := func(session string) sandbind.Key { return sandbind.Key{Tenant: "acme", Session: session} }
		list := func() (all string) {
			for _, s := range Must(w.Sessions(w.Context(), "acme"))(w) {
				all += fmt.Sprintf("%s:%s:%t ", s.Key.Session, s.State, !s.SavedAt.IsZero())
			}
			return all
		}
		stranger := sandbind.Key{Tenant: "other", Session: "chat"}
		OK(w, w.try(stranger, "1", shell("theirs")).err)
		OK(w, w.try(key("expired"), "1", shell("a")).err)
		time.Sleep(26 * time.Hour)
		OK(w, w.try(key("quiet"), "1").err)
		w.say("1", "a")
		running := w.begin(key("running"), "1", shell("a"), shell("hang"))
		Equal(w, "the sessions", list(), "chat:ready:true expired::true quiet::false running:ready:false ")
		Is(w, Err(w.Sessions(w.Context(), "")), binding.ErrInvalidKey)

		OK(w, w.Delete(w.Context(), chat))
		Equal(w, "after a delete", list(), "expired::true quiet::false running:ready:false ")
		OK(w, w.replica(nil).DeleteTenant(w.Context(), "acme"))
		Mentions(w, (<-running).err, "")
		Equal(w, "after the tenant's", list(), "")
		for _, session := range []string{"chat", "expired", "quiet", "running"} {
			w.wantError(w.try(key(session), "2").err, sandbind.ErrDeleted, false, "deleted")
			Is(w, w.Upload(w.Context(), key(session), "a", strings.NewReader("")), sandbind.ErrDeleted)
			Is(w, Err(w.Files(w.Context(), key(session))), sandbind.ErrDeleted)
		}
		Equal(w, "stored bytes", Must(w.Backups().StoredBytes(w.Context(), "acme"))(w), 0)
		Equal(w, "sandboxes", len(w.cloud.Sandboxes()), 0)

		time.Sleep(50 * time.Hour)
		for b := range w.cfg.Store.List(w.Context(), binding.Query{Tenant: "acme"}) {
			w.Errorf("the store still has %v", b.Key)
		}
		w.wantFiles(chat, "")
		w.wantFiles(stranger, "theirs")
	})
}

// A Put that was under way during a delete lands after the erasure.
func TestAMarkThatRacesADeleteIsErasedToo(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.say("1", "a")
		slow := w.replica(func(cfg *sandbind.Config) { cfg.Backups.Storage = slowStorage{w.storage} })
		done := slow.begin(chat, "2")
		OK(w, w.Delete(w.Context(), chat))
		Is(w, (<-done).err, sandbind.ErrDeleted)
		Equal(w, "stored bytes", Must(w.Backups().StoredBytes(w.Context(), "acme"))(w), 0)
	})
}

type slowStorage struct{ workspace.Storage }

func (s slowStorage) Put(ctx context.Context, name string, r io.Reader) error {
	data, _ := io.ReadAll(r)
	time.Sleep(time.Minute)
	return s.Storage.Put(ctx, name, bytes.NewReader(data))
}

// overtakingStorage has a save meet one more, of the same sequence number and a later time, with older files.
type overtakingStorage struct {
	workspace.Storage
	older *atomic.Pointer[workspace.Backup]
}

func (s overtakingStorage) Put(ctx context.Context, name string, r io.Reader) error {
	if strings.HasSuffix(name, "-.checkpoint") {
		if older := s.older.Swap(nil); older != nil {
			folder, base := path.Split(name)
			_, rest, _ := strings.Cut(path.Base(older.Name)[11:], "-")
			manifest, _ := s.Open(ctx, older.Name)
			rival := fmt.Sprintf("%s%s%d-%s", folder, base[:11], time.Now().Add(time.Second).UnixMilli(), rest)
			return errors.Join(s.Storage.Put(ctx, rival, manifest), s.Storage.Put(ctx, name, r))
		}
	}
	return s.Storage.Put(ctx, name, r)
}

func TestASaveOnAReplicaWhoseClockIsAheadHidesNoTurn(t *testing.T) {
	var older atomic.Pointer[workspace.Backup]
	overtake := func(cfg *sandbind.Config) { cfg.Backups.Storage = overtakingStorage{cfg.Backups.Storage, &older} }
	onFake(t, overtake, func(w *world) {
		w.say("1", "a")
		OK(w, w.Turn(w.Context(), chat, "2", func(ctx context.Context, turn *sandbind.Turn) error {
			defer older.Store(new(Must(w.Backups().Current(ctx, w.Manager(), chat))(w)))
			return Err(turn.Call(ctx, shell("b")))
		}))
		w.wantSaved(chat, "a b")
	})
}

func TestAnUploadIsRetriedOnlyWithAllItsContent(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.storage.isDown.Store(true)
		w.wantError(
			w.Upload(w.Context(), chat, "a", bytes.NewBufferString("once")),
			sandbind.ErrNotSaved,
			false,
			"saved",
		)
		content := strings.NewReader("whole")
		w.wantError(w.Upload(w.Context(), chat, "a", content), sandbind.ErrNotSaved, true, "saved")
		w.storage.isDown.Store(false)
		OK(w, w.Upload(w.Context(), chat, "a", content))
		Equal(w, "the file", string(Must(fs.ReadFile(Must(w.Files(w.Context(), chat))(w), "a"))(w)), "whole")
	})
}
