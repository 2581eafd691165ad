package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
)

// application starts and stops a manager on a store that the CLI is then pointed at.
func (c *cli) application(ctx context.Context, configure func(*lifecycle.Config)) {
	path := filepath.Join(filepath.Dir(c.home), "app.db")
	store := Must(sqlitestore.Open(ctx, path, nil))(c)
	defer store.Close()
	config := local.Config{Dir: filepath.Join(c.home, "sandboxes"), Unconfined: !HaveBubblewrap()}
	provider := Must(local.New(ctx, config))(c)
	cfg := lifecycle.Config{
		Namespace:    "myapp",
		Environments: []lifecycle.Environment{{Name: "local", Provider: provider}},
	}
	configure(&cfg)
	OK(c, Must(lifecycle.New(ctx, store, cfg))(c).Close(ctx))
	c.Setenv("SANDBIND_STORE", path)
}

func TestNoSandboxIsMadeWithoutWhatTheApplicationGivesIt(t *testing.T) {
	Slow(t)
	NeedGNUTools(t)
	for need, configure := range map[string]func(*lifecycle.Config){
		"network rules": func(c *lifecycle.Config) { c.Environments[0].Spec.Network = providers.Network{Block: true} },
		"hooks": func(c *lifecycle.Config) {
			c.Hooks.Prepare = func(context.Context, *lifecycle.Preparation) error { return nil }
		},
		"looked-up": func(c *lifecycle.Config) {
			c.Lookup = func(context.Context, string) (lifecycle.Environment, error) { return c.Environments[0], nil }
		},
	} {
		c := newCLI(t)
		c.application(t.Context(), configure)
		c.application(t.Context(), func(*lifecycle.Config) {}) // a sweeper, say
		c.fails(5, "cp --tenant acme main.go chat:", need, "--create-unprepared")
		c.fails(125, "exec"+inChat+"-- true", need, "--create-unprepared")
		Equal(t, "sandboxes", len(c.list("")), 0)

		c.out("cp --create-unprepared --tenant acme main.go chat:")
		c.out("exec" + inChat + "-- test -e main.go")
		OK(t, os.RemoveAll(filepath.Join(c.home, "sandboxes", c.list("")[0].ID)))
		c.fails(125, "exec"+inChat+"-- true", need, "lost")
	}
}

func TestScriptWithAStoreOfItsOwn(t *testing.T) {
	c := newCLI(t)
	t.Setenv("SANDBIND_STORE", filepath.Join(t.TempDir(), "own.db"))
	c.out("exec --namespace mine" + inChat + "-- true")
	c.out("exec --tenant acme --session second -- true")
	c.fails(1, "cp --existing --tenant acme main.go third:", "no such sandbox")
}

func TestBulkDeletesSayOnlyWhatIsTrue(t *testing.T) {
	c := newCLI(t)
	c.application(t.Context(), func(c *lifecycle.Config) {
		c.Hooks.Discard = func(context.Context, lifecycle.Discarding) error { return nil }
	})
	c.out("exec" + inChat + "-- true")
	c.fails(1, "retire lcoal --yes", "lcoal", "sandbind ls")
	_, stderr := c.want(0, "purge acme --yes")
	Contains(t, stderr, "sweep runs its Discard hook", "no Erase hook")
	Equal(t, "it says Done", strings.Contains(stderr, "Done"), false)
	c.fails(0, "retire unused --environment unused --yes", "no sandbox on record")
	c.fails(0, "retire unused --yes", "no sandbox on record")
}

func TestArgumentsAsPeopleTypeThem(t *testing.T) {
	c := newCLI(t)
	userHome := t.TempDir()
	t.Setenv("HOME", userHome)
	t.Chdir(t.TempDir())
	c.out("exec --store ~/x.db" + inChat + "-- true")
	c.out("store copy ~/x.db ~/copy.db")
	c.out("store export --store=~/x.db ~/export")
	for _, name := range []string{"x.db", "copy.db", "export"} {
		Must(os.Stat(filepath.Join(userHome, name)))(t)
	}
	Is(t, Err(os.Stat("~")), os.ErrNotExist)
	c.fails(2, "show --tenant u1 c1", `--session "c1"`)
}

func TestExecStopsGentlyAndKeepsTheOrderOfOneFile(t *testing.T) {
	c := newCLI(t)
	log := Must(os.Create(filepath.Join(t.TempDir(), "log")))(t)
	defer log.Close()
	const script = `trap 'echo bye; exit' TERM; for i in 1 2 3; do echo $i; echo e$i >&2; done; sleep 600 & wait`
	child := Child(t, "cli", append(strings.Fields("exec"+inChat+"--grace 1m -- sh -c"), script)...)
	child.Stdout, child.Stderr = log, log
	OK(t, child.Start())
	Eventually(t, "the command", func() bool {
		return strings.Count(string(Must(os.ReadFile(log.Name()))(t)), "\n") == 6
	})
	OK(t, child.Process.Signal(os.Interrupt))
	Mentions(t, child.Wait(), "exit status 130")
	Equal(t, "the output", string(Must(os.ReadFile(log.Name()))(t)), "1\ne1\n2\ne2\n3\ne3\nbye\n")
	Equal(t, "holds", len(c.list("")[0].Holds), 0)
}
