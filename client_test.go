package sandbind_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
)

func TestAConfigThatCannotBeSafeIsRefused(t *testing.T) {
	provider, dir := fake.New(fake.Config{}).Provider("a"), t.TempDir()
	for want, cfg := range map[string]sandbind.Config{
		"set Provider":        {Dir: dir},
		"set Dir to a folder": {Provider: provider},
		"set Backups.Storage": {Provider: provider, Store: memstore.New()},
		"and not both":        {Provider: provider, Store: memstore.New(), Dir: dir},
		"is negative":         {Provider: provider, Dir: dir, MaxPerTenant: -2},
		`no tool "bash"`:      {Provider: provider, Dir: dir, Tools: toolkit.Config{Tools: []string{"bash"}}},
	} {
		Mentions(t, Err(sandbind.Open(t.Context(), cfg)), want)
	}
}

func TestAnotherStorageThanTheStoresOwnIsRefused(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.cfg.Backups.Storage = workspace.Memory()
		err := Err(sandbind.Open(w.Context(), w.cfg))
		Mentions(w, err, "not those that this store has used")

		name := regexp.MustCompile(`stores/\w+`).FindString(err.Error())
		OK(w, w.cfg.Backups.Storage.Put(w.Context(), name, strings.NewReader("")))
		w.replica(nil).say("1", "a")
	})
}

func TestOnlyAnotherStoresMarkIsWarnedOf(t *testing.T) {
	for name, want := range map[string]bool{"stores/other": true, "stores/.sandbind-0123456789abcdef": false} {
		storage := workspace.Memory()
		OK(t, storage.Put(t.Context(), name, strings.NewReader("")))
		var log strings.Builder
		client := Must(sandbind.Open(t.Context(), sandbind.Config{
			Store:    memstore.New(),
			Backups:  workspace.Backups{Storage: storage},
			Provider: fake.New(fake.Config{}).Provider("account"),
			Logger:   slog.New(slog.NewTextHandler(&log, nil)),
		}))(t)
		OK(t, client.Close(t.Context()))
		Equal(t, "a warning for "+name, strings.Contains(log.String(), "another store"), want)
	}
}

func TestTheBackupsOutliveTheStore(t *testing.T) {
	onFake(t, nil, func(w *world) {
		w.say("1", "a")
		OK(w, w.Close(w.Context()))
		w.replica(func(cfg *sandbind.Config) { cfg.Store = memstore.New() }).wantFiles(chat, "a")
	})
}

func TestTwoFieldsGiveTheSweepPruningAndUsage(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "é ?#%", "data")
	onlyTwo := func(cfg *sandbind.Config) {
		*cfg = sandbind.Config{Dir: dir, Provider: cfg.Provider, Tools: cfg.Tools}
	}
	onFake(t, onlyTwo, func(w *world) {
		for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
			Must(w.Call(w.Context(), chat, shell(name)))(w)
		}
		packs := func() int {
			return len(Must(filepath.Glob(dir[:len(dir)-len("é ?#%/data")] + "*/data/backups/*/*/packs/*.pack"))(w))
		}
		before := packs()
		time.Sleep(49 * time.Hour)
		Equal(w, "the state", w.sandbox().State, binding.Suspended)
		Equal(w, "whether packs were pruned", 0 < packs() && packs() < before, true)
		totals := Must(w.Usage(w.Context(), usage.Query{}))(w)
		Equal(w, "the running time", totals[0].Measured.Truncate(5*time.Minute), 15*time.Minute)

		key := Must(w.Manager().SigningKey(w.Context(), "a"))(w)
		OK(w, w.Close(w.Context()))
		again := w.replica(nil)
		Equal(w, "the key", string(Must(again.Manager().SigningKey(w.Context(), "a"))(w)), string(key))
		again.wantFiles(chat, "a b c d e f")
		Equal(w, "the folder's mode", Must(os.Stat(dir))(w).Mode().Perm(), 0o700)
	})
}

func TestCloseLetsATurnFinish(t *testing.T) {
	onFake(t, nil, func(w *world) {
		done := make(chan error)
		go func() {
			done <- w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
				Mentions(w, w.Close(ctx), "after Turn has returned")
				time.Sleep(time.Minute)
				w.wantError(w.try(chat, "2").err, lifecycle.ErrClosed, true, "Try again")
				Must(turn.Tools(ctx))(w)
				OK(w, w.Upload(ctx, chat, "upload", strings.NewReader("")))
				return Err(turn.Call(ctx, shell("a")))
			})
		}()
		synctest.Wait()
		OK(w, w.Close(w.Context()))
		OK(w, <-done)
		w.replica(nil).wantSaved(chat, "a upload")
	})
}

func TestCloseWithAnEndedContextStillSaves(t *testing.T) {
	onFake(t, nil, func(w *world) {
		done := w.begin(chat, "1", shell("a"), shell("hang"))
		ctx, cancel := context.WithCancel(w.Context())
		cancel()
		Mentions(w, w.Close(ctx), "stopped the turns")
		w.wantError((<-done).err, lifecycle.ErrClosed, true, "Try again")
		again := w.replica(nil)
		again.wantSaved(chat, "a")
		OK(w, again.Close(ctx))
	})
}

func TestTheCapPutsTheIdlestToSleep(t *testing.T) {
	onFake(t, func(cfg *sandbind.Config) { cfg.MaxPerTenant = 1 }, func(w *world) {
		other := sandbind.Key{Tenant: chat.Tenant, Session: "other"}
		w.say("1", "a")
		w.say("2", "b")
		busy := w.begin(other, "1", shell("hang"))
		time.Sleep(5 * time.Second)
		w.wantError(w.try(chat, "3", shell("c")).err, lifecycle.ErrQuota, true, "Too many")
		w.say("4")
		w.wantSaved(chat, "a b")

		OK(w, w.Stop(w.Context(), other))
		<-busy
		OK(w, w.Rewind(w.Context(), chat, "2"))
		w.wantFiles(chat, "a")
	})
}

func TestByDefaultATenantRunsTenSandboxes(t *testing.T) {
	onFake(t, nil, func(w *world) {
		for i := range 12 {
			OK(w, w.try(sandbind.Key{Tenant: "acme", Session: fmt.Sprint(i)}, "1", shell("a")).err)
		}
		isAsleep := func(s providers.Info) bool { return s.State != providers.Running }
		Equal(w, "those running", len(slices.DeleteFunc(w.cloud.Sandboxes(), isAsleep)), 10)
	})
}
