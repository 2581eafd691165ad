package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/sqlitestore"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"cli": func([]string) error {
		main()
		return nil
	}})
	os.Exit(m.Run())
}

type cli struct {
	*testing.T
	home  string
	stdin string
}

func newCLI(t *testing.T) *cli {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"SANDBIND_", "E2B_", "DAYTONA_"} {
			if strings.HasPrefix(name, prefix) && !strings.HasPrefix(name, "SANDBIND_TEST_") {
				t.Setenv(name, "")
			}
		}
	}
	c := &cli{T: t, home: filepath.Join(t.TempDir(), "home")}
	t.Setenv("SANDBIND_HOME", c.home)
	t.Setenv("SANDBIND_PROVIDER", "local")
	t.Setenv("SANDBIND_UNCONFINED", "1")
	return c
}

// want runs the words of line and then args, and checks the exit code.
func (c *cli) want(code int, line string, args ...string) (stdout, stderr string) {
	c.Helper()
	var out, errOut bytes.Buffer
	got := run(c.Context(), append(strings.Fields(line), args...), strings.NewReader(c.stdin), &out, &errOut)
	if got != code {
		c.Fatalf("%s %q: exit code %d, want %d\n%s%s", line, args, got, code, &out, &errOut)
	}
	return out.String(), errOut.String()
}

func (c *cli) out(line string, args ...string) string {
	c.Helper()
	stdout, _ := c.want(0, line, args...)
	return stdout
}

func (c *cli) fails(code int, line string, mentions ...string) {
	c.Helper()
	_, stderr := c.want(code, line)
	Contains(c, stderr, mentions...)
}

func (c *cli) list(flags string) (views []sandboxView) {
	c.Helper()
	for line := range strings.Lines(c.out("ls --json " + flags)) {
		views = append(views, sandboxView{})
		OK(c, json.Unmarshal([]byte(line), &views[len(views)-1]))
	}
	return views
}

const inChat = " --tenant acme --session chat "

func TestExecListDestroy(t *testing.T) {
	c := newCLI(t)
	c.stdin = "from\x00stdin"
	stdout, stderr := c.want(7, "exec"+inChat+"-- sh -c", "tee note; echo oops >&2; exit 7")
	Equal(t, "streams", stdout+"|"+stderr, "from\x00stdin|oops\n")
	Equal(t, "the file", c.out("exec"+inChat+"cat note"), "from\x00stdin")
	c.want(127, "exec"+inChat+"-- no-such-program")

	v := c.list("")[0]
	Equal(t, "listing", fmt.Sprintln(v.Tenant, v.Session, v.State, len(v.Holds)), "acme chat ready 0\n")
	Must(os.Stat(filepath.Join(c.home, "sandboxes", v.ID)))(t)
	Contains(t, c.out("ls"), "TENANT", v.ID, "suspend in 15m")

	c.out("destroy" + inChat)
	Equal(t, "sandboxes", len(c.list("")), 0)
	Is(t, Err(os.Stat(filepath.Join(c.home, "sandboxes", v.ID))), os.ErrNotExist)
}

func TestExecTimeoutAndOwnFailures(t *testing.T) {
	c := newCLI(t)
	c.fails(124, "exec"+inChat+"--timeout 50ms -- sleep 1000", "timed out")
	c.fails(125, "exec --tenant acme -- true", "session")
	c.fails(125, "exec"+inChat, "arg")
	c.fails(125, "exec"+inChat+"--timeout soon -- true", "soon")
	c.fails(125, "exec"+inChat+"--provider absent -- true", "unknown provider")
	c.fails(125, "exec"+inChat+"--store "+c.home+" -- true", "directory")
	c.fails(2, "destroy --tenant acme", "session", "--help")
	c.fails(2, "frobnicate", "unknown command")
}

func TestNothingIsChosenOrCreatedSilently(t *testing.T) {
	c := newCLI(t)
	_, stderr := c.want(125, "exec --tenant acme --session", "a\x1b[2Jb", "--", "true")
	Contains(t, stderr, "control character")
	Equal(t, "sandboxes", len(c.list("")), 0)
	c.out("destroy" + inChat)
	c.fails(1, "ls --store "+filepath.Join(c.home, "typo.db"), "typo.db")

	t.Setenv("PATH", t.TempDir())
	t.Setenv("SANDBIND_UNCONFINED", "")
	c.fails(125, "exec"+inChat+"-- true", "bubblewrap", "SANDBIND_UNCONFINED=1")
	t.Setenv("SANDBIND_PROVIDER", "")
	c.fails(125, "exec"+inChat+"-- true", "--provider")
	Is(t, Err(os.Stat(c.home)), os.ErrNotExist)

	t.Setenv("SANDBIND_UNCONFINED", "1")
	Equal(t, "output", c.out("exec --provider local"+inChat+"-- echo unconfined"), "unconfined\n")
}

func TestTakesTheStoresNamespace(t *testing.T) {
	c := newCLI(t)
	path := filepath.Join(t.TempDir(), "app.db")
	store := Must(sqlitestore.Open(t.Context(), path, nil))(t)
	defer store.Close()
	cfg := lifecycle.Config{
		Namespace:    "myapp",
		Environments: []lifecycle.Environment{{Name: "e", Provider: fake.New(fake.Config{}).Provider("a")}},
	}
	OK(t, Must(lifecycle.New(t.Context(), store, cfg))(t).Close(t.Context()))
	t.Setenv("SANDBIND_STORE", path)
	c.out("exec" + inChat + "-- true")
	Contains(
		t,
		string(Must(os.ReadFile(filepath.Join(c.home, "sandboxes", c.list("")[0].ID, "sandbox.json")))(t)),
		`"myapp"`,
	)
	c.fails(1, "ls --namespace other", "another namespace")
}

func TestInterruptKillsTheCommandAndReleasesTheLease(t *testing.T) {
	c := newCLI(t)
	child := Child(
		t,
		"cli",
		append(
			strings.Fields("exec"+inChat+"-- sh -c"),
			"echo started; while :; do echo >> ticks; sleep 0.01; done",
		)...)
	stdout := Must(child.StdoutPipe())(t)
	OK(t, child.Start())
	Must(bufio.NewReader(stdout).ReadString('\n'))(t)
	Equal(t, "holds", len(c.list("")[0].Holds), 1)
	OK(t, child.Process.Signal(os.Interrupt))
	Mentions(t, child.Wait(), "exit status 130")
	Equal(t, "holds", len(c.list("")[0].Holds), 0)
	c.out("exec"+inChat+"-- sh -c", "rm -f ticks; sleep 0.1; test ! -e ticks")
}

// age moves the session's last use into the past.
func (c *cli) age(by time.Duration) {
	store := Must(sqlitestore.Open(c.Context(), filepath.Join(c.home, "sandbind.db"), nil))(c)
	defer store.Close()
	b := Must(store.Get(c.Context(), binding.Key{Tenant: "acme", Session: "chat"}))(c)
	prev := b.Revision
	b.Revision, b.DueAt = binding.NewRevision(), b.DueAt.Add(-by)
	e := b.Current()
	e.UsedAt = e.UsedAt.Add(-by)
	if !e.Delays.ExpiryUntil.IsZero() {
		e.Delays.ExpiryUntil = e.Delays.ExpiryUntil.Add(-by)
	}
	OK(c, store.Put(c.Context(), b, prev))
}

func TestSweep(t *testing.T) {
	c := newCLI(t)
	c.out("exec" + inChat + "-- touch kept")
	c.age(time.Hour)
	Contains(t, c.out("sweep --dry-run"), "suspend", "planned")
	Equal(t, "state", c.list("")[0].State, binding.Ready)
	Contains(t, c.out("sweep --json"), `"step":"suspend","result":"done"`)
	Equal(t, "state", c.list("")[0].State, binding.Suspended)
	c.out("exec" + inChat + "-- test -e kept")
	c.age(8 * 24 * time.Hour)
	Contains(t, c.out("sweep"), "expire", "waiting", "may be an old copy")
	c.age(8 * 24 * time.Hour)
	Contains(t, c.out("sweep"), "expire", "done")
	Equal(t, "sandboxes", len(c.list("")), 0)
	Contains(t, c.out("show"+inChat), "expired")
	c.fails(0, "exec"+inChat+"-- true", "expired", "its files are gone")
}

func TestExecTellsOfAReplacement(t *testing.T) {
	c := newCLI(t)
	c.out("exec" + inChat + "-- true")
	id := c.list("")[0].ID
	OK(t, os.RemoveAll(filepath.Join(c.home, "sandboxes", id)))
	c.fails(0, "exec"+inChat+"-- true", id, "lost", "replaced")
	_, stderr := c.want(0, "exec"+inChat+"-- true")
	Equal(t, "stderr on the next run", stderr, "")
}

func TestCopy(t *testing.T) {
	NeedGNUTools(t)
	c := newCLI(t)
	t.Chdir(t.TempDir())
	OK(t, os.MkdirAll("dir/sub", 0o755))
	OK(t, os.WriteFile("dir/sub/a:b", []byte("text"), 0o644))
	c.fails(1, "cp --tenant acme chat:. out", "no store")
	c.fails(2, "cp --tenant acme a b", "exactly one side")
	for _, args := range []string{"dir chat:", "dir chat:renamed", "dir/. chat:renamed", "./dir/sub/a:b chat:new/", "--session chat ./dir/sub/a:b :file"} {
		c.out("cp --tenant acme " + args)
	}
	Equal(
		t,
		"files",
		c.out("exec"+inChat+"-- sh -c", "find . -type f | sort | xargs"),
		"./dir/sub/a:b ./file ./new/a:b ./renamed/sub/a:b\n",
	)

	c.out("cp --tenant acme chat:file dir")
	c.out("cp --tenant acme --exclude sub chat:. out")
	Equal(
		t,
		"pulled",
		fmt.Sprint(Must(filepath.Glob("[do]*/*/*"))(t), Must(filepath.Glob("*/file"))(t)),
		"[dir/sub/a:b out/new/a:b] [dir/file out/file]",
	)
	Contains(t, c.out("cp --tenant acme chat:new -"), "a:b", "ustar", "text")
	c.fails(1, "cp --tenant acme chat:../.. out", "outside")
	c.fails(1, "cp --tenant acme other:. out", "no such sandbox")
}
