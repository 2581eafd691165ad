package sandbind_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/storecopy"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
)

// The files under testdata/v1 were written by release 0.1, and the rest of testdata by 0.2.
// Every later one must open them, unchanged.

func TestReleasedStoreAndExportOpen(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	OK(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	opened := Must(sqlitestore.Open(ctx, filepath.Join(dir, "store.db"), &sqlitestore.Options{MustExist: true}))(t)
	defer opened.Close()
	imported := Must(sqlitestore.Open(ctx, filepath.Join(dir, "imported.db"), nil))(t)
	defer imported.Close()
	export := string(Must(os.ReadFile("testdata/v1/export.jsonl"))(t))
	Must(storecopy.Import(ctx, imported, strings.NewReader(export), nil))(t)

	for _, store := range []binding.Store{opened, imported} {
		var seen []string
		for b, err := range store.List(ctx, binding.Query{Tenant: "acmé"}) {
			OK(t, err) // A field that is no longer known would be an error.
			Contains(t, export, string(b.Revision))
			rewritten := Must(binding.Decode(b.Key, b.Revision, Must(binding.Encode(b))(t)))(t)
			Equal(t, "what a rewrite changes", cmp.Diff(b, rewritten), "")
			for _, e := range b.Entries {
				Equal(t, "the key's label", e.Labels["sandbind-key"], b.Key.Hash())
				seen = append(seen, fmt.Sprint(b.Key.Session, ":", e.State))
			}
		}
		slices.Sort(seen)
		Equal(
			t,
			"sandboxes",
			fmt.Sprint(seen),
			"[ended:deleting failed:creating failed:retained replaced:ready replaced:retained suspended:suspended]",
		)

		m := Must(lifecycle.New(ctx, store, lifecycle.Config{
			Namespace:    "fixture",
			Environments: []lifecycle.Environment{{Name: "old", Provider: fake.New(fake.Config{}).Provider("account")}},
		}))(t)
		Is(t, Err(m.Acquire(ctx, binding.Key{Tenant: "acmé", Session: "new"})), lifecycle.ErrRetired)
		OK(t, m.Close(ctx))
	}
}

func TestReleasedBackupRestores(t *testing.T) {
	NeedGNUTools(t)
	ctx := t.Context()
	p := Must(local.New(ctx, local.Config{Dir: t.TempDir(), Unconfined: true}))(t)
	s := Must(p.Connect(ctx, Must(p.Create(ctx, providers.Spec{}))(t).ID))(t)
	backups := workspace.Backups{Storage: workspace.Folder("testdata/v1/backups")}
	Must(backups.Restore(ctx, binding.Key{Tenant: "acmé", Session: "backed-up"}, s))(t)
	var out strings.Builder
	cmd := providers.Command{Shell: "test -d empty && test -L link && test -x link && cat link", Stdout: &out}
	Must(s.Exec(ctx, cmd))(t)
	Equal(t, "the file", out.String(), "héllo")
}

func TestStoredCheckpointsRestore(t *testing.T) {
	NeedGNUTools(t)
	ctx := t.Context()
	dir := t.TempDir()
	key := binding.Key{Tenant: "acmé", Session: "checkpoints"}
	OK(t, os.CopyFS(dir, os.DirFS("testdata/checkpoints")))
	p := Must(local.New(ctx, local.Config{Dir: t.TempDir(), Unconfined: true}))(t)
	backups := workspace.Backups{Storage: workspace.Folder(dir)}
	list := Must(backups.List(ctx, key))(t)
	Equal(t, "labels", fmt.Sprintf("%q %q %q", list[0].Label, list[1].Label, list[2].Label), `"twö" "one" ""`)
	Equal(t, "changes from the full backup", len(Must(backups.Changes(ctx, key, list[2].ID, "one"))(t)), 0)
	Equal(
		t,
		"changes",
		fmt.Sprint(Must(backups.Changes(ctx, key, "one", "twö"))(t)),
		"[{d/run modified -rwxr-xr-x} {hard modified -rwxr-xr-x}]",
	)
	Equal(
		t,
		"left out",
		fmt.Sprintf("%q", Must(backups.Find(ctx, key, list[2].ID))(t).Omitted()),
		`[{"pipe\xe9" "special"}]`,
	)

	s := Must(p.Connect(ctx, Must(p.Create(ctx, providers.Spec{}))(t).ID))(t)
	Equal(t, "left out", fmt.Sprintf("%q", Must(backups.Restore(ctx, key, s))(t).Omitted()), `[{"pipe\xe9" "special"}]`)
	var out strings.Builder
	cmd := providers.Command{
		Shell:  `test -d empty && cat link caf* && stat -c '%h %.9Y' hard && wc -c <sparse && uniq -c <long`,
		Stdout: &out,
	}
	Must(s.Exec(ctx, cmd))(t)
	Equal(
		t,
		"the files",
		strings.Join(strings.Fields(out.String()), " "),
		"two latin1 2 1700000000.123456789 5000000 600000 line",
	)
}

func TestAStoreWithCapsAPoolAndALedgerOpens(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	OK(t, os.CopyFS(dir, os.DirFS("testdata/tenants")))
	store := Must(sqlitestore.Open(ctx, filepath.Join(dir, "store.db"), &sqlitestore.Options{MustExist: true}))(t)
	defer store.Close()
	var described []string
	for b, err := range store.List(ctx, binding.Query{}) {
		OK(t, err)
		e := b.Entries[0]
		described = append(
			described,
			fmt.Sprintln(
				b.Key.Session,
				e.Reason,
				e.Spec.Generation,
				e.Slots.Tenant.Limit,
				e.Slots.Environment.Limit,
				e.Meter.Run != nil,
				e.KeepAwake != nil,
				len(e.Holds),
			),
		)
	}
	slices.Sort(described)
	Equal(
		t,
		"the records",
		strings.Join(described, ""),
		"0 pooled 2 0 5 true false 0\nasleep suspended 2 0 0 false false 0\nawake requested 2 2 5 true true 0\n",
	)

	cfg := lifecycle.Config{
		Namespace:    "fixture",
		Environments: []lifecycle.Environment{{Name: "main", Provider: fake.New(fake.Config{}).Provider("a")}},
	}
	m := Must(lifecycle.New(ctx, store, cfg))(t)
	defer m.Close(ctx)
	Is(t, Err(m.Acquire(ctx, binding.Key{Tenant: "closed", Session: "late"})), lifecycle.ErrTenantClosed)
	db := Must(sql.Open("sqlite", filepath.Join(dir, "store.db")))(t)
	defer db.Close()
	query := usage.Query{Session: "asleep"}
	Equal(t, "the time used", Must(usage.New(db).Totals(ctx, query))(t)[0].Measured, 2007*time.Millisecond)
}
