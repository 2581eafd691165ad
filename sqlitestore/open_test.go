package sqlitestore_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/sqlitestore"
)

var key = binding.Key{Tenant: "acme", Session: "chat-42"}

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"count": countUp, "fill": fillDisk})
	goleak.VerifyTestMain(m)
}

func open(t testing.TB, path string) *sqlitestore.Store {
	t.Helper()
	store := Must(sqlitestore.Open(t.Context(), path, nil))(t)
	t.Cleanup(func() { OK(t, store.Close()) })
	return store
}

func rawDB(t testing.TB, path string) *sql.DB {
	db := Must(sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)"))(t)
	t.Cleanup(func() { OK(t, db.Close()) })
	return db
}

func TestNewFileIsPrivateAndExactlyWhereAsked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new dir", "a?b#c%41.db")
	OK(t, open(t, path).Put(t.Context(), Record(key), ""))
	for _, suffix := range []string{"", "-wal", "-shm"} {
		Equal(t, "mode of "+suffix, Must(os.Stat(path+suffix))(t).Mode(), 0o600)
	}
	Equal(t, "files", len(Must(os.ReadDir(filepath.Dir(path)))(t)), 3)
}

func TestSharesTheApplicationsDatabase(t *testing.T) {
	path := filepath.Join(t.TempDir(), "app.db")
	db := rawDB(t, path)
	Must(db.Exec(`PRAGMA user_version = 41; CREATE TABLE settings (v); INSERT INTO settings VALUES ('mine')`))(t)
	Is(t, Err(sqlitestore.Open(t.Context(), path, &sqlitestore.Options{MustExist: true})), fs.ErrNotExist)
	OK(t, open(t, path).Put(t.Context(), Record(key), ""))

	var version, foreign int
	var value string
	OK(t, db.QueryRow(`SELECT user_version, (SELECT v FROM settings),
		(SELECT count(*) FROM sqlite_schema WHERE tbl_name NOT LIKE 'sandbind\_%' ESCAPE '\') FROM pragma_user_version`).Scan(&version, &value, &foreign))
	Equal(t, "the application's state", fmt.Sprint(version, value, foreign), "41mine1")
}

func TestBadFilesAreNamedAndLeftAlone(t *testing.T) {
	for cause, prepare := range map[string]func(path string){
		"not a database": func(path string) { OK(t, os.WriteFile(path, bytes.Repeat([]byte("notes\n"), 500), 0o600)) },
		"directory":      func(path string) { OK(t, os.Mkdir(path, 0o700)) },
		"read-only": func(path string) {
			OK(t, open(t, path).Close())
			OK(t, os.Chmod(path, 0o400))
		},
		"newer": func(path string) {
			OK(t, open(t, path).Close())
			db := rawDB(t, path)
			Must(db.Exec(`INSERT INTO sandbind_migrations VALUES (99)`))(t)
			OK(t, db.Close())
		},
	} {
		path := filepath.Join(t.TempDir(), "store")
		prepare(path)
		before, _ := os.ReadFile(path)
		Mentions(t, Err(sqlitestore.Open(t.Context(), path, nil)), path, cause)
		if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
			t.Errorf("%s: the file changed", cause)
		}
	}
}

func TestMustExistCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	opts := &sqlitestore.Options{MustExist: true}
	Is(t, Err(sqlitestore.Open(t.Context(), filepath.Join(dir, "sub", "s.db"), opts)), fs.ErrNotExist)
	Equal(t, "files", len(Must(os.ReadDir(dir))(t)), 0)
}

func TestClosedStoreFails(t *testing.T) {
	store := open(t, filepath.Join(t.TempDir(), "s.db"))
	OK(t, store.Close())
	Mentions(t, store.Put(t.Context(), Record(key), ""), "closed")
	Mentions(t, Err(store.Get(t.Context(), key)), "closed")
}

func TestFullDiskKeepsWhatWasAcknowledged(t *testing.T) {
	NeedBubblewrap(t)
	dir := t.TempDir()
	child := Child(t, "fill", filepath.Join(dir, "s.db"))
	child.Path = Must(exec.LookPath("bwrap"))(t)
	child.Args = append([]string{"bwrap", "--dev-bind", "/", "/", "--size", "400000", "--tmpfs", dir}, child.Args...)
	out, err := child.CombinedOutput()
	if bytes.Contains(out, []byte("Unknown option")) {
		Missing(t, "this bubblewrap cannot make a small disk")
	}
	Contains(t, fmt.Sprintf("%s%v", out, err), dir, "disk is full", "all readable<nil>")
}

func fillDisk(args []string) error {
	ctx := context.Background()
	store, err := sqlitestore.Open(ctx, args[0], nil)
	if err != nil {
		return err
	}
	numbered := func(n int) binding.Key { return binding.Key{Tenant: "t", Session: strconv.Itoa(n)} }
	n := 0
	for ; ; n++ {
		if err := store.Put(ctx, Record(numbered(n)), ""); err != nil {
			fmt.Println(err)
			break
		}
	}
	for i := range max(n, 1) {
		if _, err := store.Get(ctx, numbered(i)); err != nil {
			return err
		}
	}
	fmt.Print("all readable")
	return nil
}

func TestProcessesShareAFreshFileAndLoseNoUpdate(t *testing.T) {
	const processes, each = 4, 40
	for range 3 {
		path := filepath.Join(t.TempDir(), "s.db")
		printed := Together(t, processes, "count", path, strconv.Itoa(each))
		Equal(t, "output", strings.Join(printed, ""), "")
		Equal(t, "count", Must(open(t, path).Get(t.Context(), key))(t).Entries[0].Power.Epoch, processes*each)
	}
}

// countUp fails on any error but a conflict.
func countUp(args []string) error {
	ctx := context.Background()
	store, err := sqlitestore.Open(ctx, args[0], nil)
	if err != nil {
		return err
	}
	for left, _ := strconv.Atoi(args[1]); left > 0; {
		b, err := store.Get(ctx, key)
		prev := b.Revision
		if errors.Is(err, binding.ErrNotFound) {
			b = Record(key)
		} else if err != nil {
			return err
		}
		b.Revision = binding.NewRevision()
		b.Entries[0].Power.Epoch++
		if err := store.Put(ctx, b, prev); err == nil {
			left--
		} else if !errors.Is(err, binding.ErrConflict) {
			return err
		}
	}
	return store.Close()
}
