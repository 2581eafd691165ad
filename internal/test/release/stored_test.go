package release

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/storecopy"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/agestorage"
)

// deployment is a copy of all that testdata/writer left, run by today's code. Each session was given the same files,
// variables, service and link. Then "asleep" was suspended, "destroyed" was destroyed, and the others' sandboxes were
// deleted behind the manager's back, so that they have only the backups that they are named for.
type deployment struct {
	*testing.T
	dir string
	// These are what the release itself reported.
	Sandboxes map[string]string
	Links     map[string]string
	Totals    []usage.Total
	AgeKey    string
}

func unpack(t *testing.T) *deployment { return unpackArchive(t, "deployment.tar.gz") }

func unpackArchive(t *testing.T, name string) *deployment {
	NeedGNUTools(t)
	d := &deployment{T: t, dir: t.TempDir()}
	OK(t, exec.Command("tar", "-xzpf", "testdata/"+name, "--no-same-owner", "-C", d.dir).Run())
	OK(t, json.Unmarshal(Must(os.ReadFile(d.path("facts.json")))(t), d))
	return d
}

func (d *deployment) path(name string) string { return filepath.Join(d.dir, name) }

func keyOf(session string) binding.Key { return binding.Key{Tenant: "acmé", Session: session} }

func (d *deployment) openStore() binding.Store {
	store := Must(sqlitestore.Open(d.Context(), d.path("store.db"), &sqlitestore.Options{MustExist: true}))(d)
	d.Cleanup(func() { OK(d, store.Close()) })
	return store
}

func (d *deployment) importExport() binding.Store {
	export := Must(os.Open(d.path("export.jsonl")))(d)
	defer export.Close()
	store := memstore.New()
	Must(storecopy.Import(d.Context(), store, export, nil))(d)
	return store
}

func (d *deployment) ledger() *usage.Ledger {
	db := Must(sql.Open("sqlite", d.path("ledger.db?_pragma=busy_timeout(5000)")))(d)
	d.Cleanup(func() { OK(d, db.Close()) })
	return usage.New(db)
}

func (d *deployment) backups(session string) workspace.Backups {
	storage := workspace.Folder(d.path("backups"))
	if session == "encrypted" {
		key := Must(age.ParseX25519Identity(d.AgeKey))(d)
		inner := workspace.Folder(d.path("encrypted"))
		storage = agestorage.New(inner, []age.Recipient{key.Recipient()}, []age.Identity{key})
	}
	return workspace.Backups{Storage: storage, Incremental: session != "full"}
}

// manager is set up as the release's was for that session.
func (d *deployment) manager(store binding.Store, session string) *lifecycle.Manager {
	NeedBubblewrap(d)
	provider := Must(local.New(d.Context(), local.Config{Dir: d.path("sandboxes")}))(d)
	cfg := lifecycle.Config{
		Namespace:    "release",
		Logger:       slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "default", Provider: provider}},
	}
	d.backups(session).Attach(&cfg)
	d.ledger().Attach(&cfg)
	m := Must(lifecycle.New(d.Context(), store, cfg))(d)
	d.Cleanup(func() {
		OK(d, m.Destroy(context.Background(), keyOf(session), lifecycle.Force()))
		OK(d, m.Close(context.Background()))
	})
	return m
}

func (d *deployment) shell(lease *lifecycle.Lease, script string) string {
	d.Helper()
	out := Must(lease.Run(d.Context(), "sh", "-ec", script))(d)
	return strings.Join(strings.Fields(out.Stdout+out.Stderr), " ")
}

func (d *deployment) checkFiles(lease *lifecycle.Lease) {
	d.Helper()
	got := d.shell(lease, `test -d empty; readlink link; cat link draft; stat -c '%a %h %.9Y' hard
		uniq -c long; wc -c <sparse; tr -d '\0' <sparse`)
	want := "site/index.html héllo from %s second 750 2 1700000000.123456789 600000 line 5000000"
	Equal(d, "the files", got, fmt.Sprintf(want, lease.Key().Session))
}

func (d *deployment) checkVariables(lease *lifecycle.Lease) {
	d.Helper()
	cell := python.Cell{Code: "j.dumps([rows, same is rows, double(point.x), isinstance(point, Point)])"}
	result := Must(python.Run(d.Context(), lease, cell))(d)
	Equal(d, "the variables", result.Value, "'[[1, 2, 3], true, 14, true]'")
}

// follow returns the page at a session's link.
func (d *deployment) follow(m *lifecycle.Manager, session string) string {
	keys := [][]byte{[]byte(strings.Repeat("k", 32))}
	previews := Must(preview.New(m, preview.Config{URL: "https://previews.example", Keys: keys}))(d)
	page := httptest.NewRecorder()
	previews.ServeHTTP(page, httptest.NewRequest(http.MethodGet, d.Links[session], nil))
	return page.Body.String()
}

func TestTheStoreAndTheExportHaveTheSessions(t *testing.T) {
	t.Parallel()
	d := unpack(t)
	for _, store := range []binding.Store{d.openStore(), d.importExport()} {
		var sessions []string
		for record, err := range store.List(t.Context(), binding.Query{Tenant: "acmé"}) {
			OK(t, err)
			sessions = append(sessions, record.Key.Session)
		}
		slices.Sort(sessions)
		Equal(t, "the sessions", fmt.Sprint(sessions), "[asleep checkpoints encrypted full]")
	}
}

func TestALinkBringsBackASessionWithItsServiceFilesAndVariables(t *testing.T) {
	t.Parallel()
	NeedProgram(t, "/usr/bin/python3")
	for _, c := range []struct {
		name, session string
		store         func(*deployment) binding.Store
	}{
		{"asleep, in the store", "asleep", (*deployment).openStore},
		{"asleep, in the export", "asleep", (*deployment).importExport},
		{"from a full backup", "full", (*deployment).openStore},
		{"from a checkpoint", "checkpoints", (*deployment).openStore},
		{"from an encrypted checkpoint", "encrypted", (*deployment).openStore},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := unpack(t)
			m := d.manager(c.store(d), c.session)
			Equal(t, "the page", d.follow(m, c.session), "héllo from "+c.session+"\n")

			lease := Must(m.Acquire(t.Context(), keyOf(c.session)))(t)
			defer lease.Release()
			Equal(t, "whether it has its old sandbox", lease.ID() == d.Sandboxes[c.session], c.session == "asleep")
			Equal(t, "the service", Must(process.Get(t.Context(), lease, "web"))(t).State, process.Running)
			d.checkFiles(lease)
			d.checkVariables(lease)
		})
	}
}

func TestCheckpointsAreBuiltOnAndRewoundTo(t *testing.T) {
	t.Parallel()
	for _, session := range []string{"asleep", "encrypted"} {
		t.Run(session, func(t *testing.T) {
			d := unpack(t)
			ctx, key := t.Context(), keyOf(session)
			m, backups := d.manager(d.openStore(), session), d.backups(session)
			lease := Must(m.Acquire(ctx, key))(t)
			d.shell(lease, "echo third >draft; rm -r .sandbind")
			Must(backups.Checkpoint(ctx, lease, "today"))(t)
			lease.Release()

			changes := Must(backups.Changes(ctx, key, "message 1", "today"))(t)
			Equal(t, "the changes", fmt.Sprint(changes), "[{draft modified -rw-r--r--}]")
			long := Must(fs.ReadFile(Must(backups.FS(ctx, key, "today"))(t), "long"))(t)
			Equal(t, "the long file is whole", string(long) == strings.Repeat("line\n", 600_000), true)

			OK(t, backups.Rewind(ctx, m, key, "message 1", nil))
			lease = Must(m.Acquire(ctx, key))(t)
			defer lease.Release()
			Equal(t, "the draft", d.shell(lease, "cat draft"), "first")
		})
	}
}

func TestADestroyedSessionStartsClean(t *testing.T) {
	t.Parallel()
	d := unpack(t)
	key := keyOf("destroyed")
	list := Must(d.backups("destroyed").List(t.Context(), key))(t)
	Equal(t, "its backups", len(list), 2)
	lease := Must(d.manager(d.openStore(), "destroyed").Acquire(t.Context(), key))(t)
	defer lease.Release()
	Equal(t, "the files", d.shell(lease, "ls"), "")
}

func TestTheLedgerKeepsItsTotalsAndAddsToThem(t *testing.T) {
	t.Parallel()
	d := unpack(t)
	ctx, key := t.Context(), keyOf("asleep")
	Equal(t, "sessions in the ledger", len(d.Totals), 5)
	ledger := d.ledger()
	totals := Must(ledger.Totals(ctx, usage.Query{BySession: true}))(t)
	if diff := cmp.Diff(d.Totals, totals); diff != "" {
		t.Errorf("the totals (-release +today):\n%s", diff)
	}

	m := d.manager(d.openStore(), "asleep")
	Must(m.Acquire(ctx, key))(t).Release()
	OK(t, m.Suspend(ctx, key))
	Must(m.Sweep(ctx, nil))(t)
	Eventually(t, "a second run in the ledger", func() bool {
		return Must(ledger.Totals(ctx, usage.Query{Session: "asleep"}))(t)[0].Runs == 2
	})
}
