package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

// application is a client, and the CLI with nothing but its Dir.
type application struct {
	*cli
	client *sandbind.Client
	dir    string
}

var chatKey = sandbind.Key{Tenant: "acme", Session: "chat"}

func newApplication(t *testing.T, provider providers.Provider) *application {
	NeedGNUTools(t)
	app := &application{cli: newCLI(t), dir: t.TempDir()}
	t.Setenv("SANDBIND_PROVIDER", "")
	t.Setenv("SANDBIND_DATA", app.dir)
	app.client = Must(sandbind.Open(t.Context(), sandbind.Config{
		Dir:      app.dir,
		Provider: provider,
		Tools:    toolkit.Config{YieldAfter: 2 * time.Second},
		Logger:   slog.New(slog.DiscardHandler),
		EnvVars: func(context.Context, sandbind.Key) (map[string]string, error) {
			return map[string]string{"API_TOKEN": "a-secret-value"}, nil
		},
	}))(t)
	t.Cleanup(func() { OK(t, app.client.Close(context.Background())) })
	return app
}

// say is a turn of shell commands.
func (app *application) say(key sandbind.Key, message string, commands ...string) {
	app.Helper()
	OK(app, app.client.Turn(app.Context(), key, message, func(ctx context.Context, turn *sandbind.Turn) error {
		for _, command := range commands {
			arguments := Must(json.Marshal(map[string]string{"command": command}))(app)
			Must(turn.Call(ctx, toolkit.Call{Name: toolkit.Shell, Arguments: arguments}))(app)
		}
		return nil
	}))
}

func TestOneFlagOpensAnApplicationsDir(t *testing.T) {
	app := newApplication(t, testproviders.New(t, "local"))
	app.say(chatKey, "first", "echo one >note")
	app.say(chatKey, "second", "echo two >note")
	t.Setenv("SANDBIND_DATA", "")
	data := " --data " + app.dir

	Equal(t, "the file", app.out("exec"+data+inChat+"cat note"), "two\n")
	Contains(t, app.out("checkpoint ls"+data+inChat), "first", "second")
	Contains(t, app.out("usage"+data), "TENANT")
	Contains(t, app.out("reconcile"+data), "KIND")
	checks := app.out("doctor" + data)
	Contains(t, checks, "made the newest sandboxes")
	Equal(t, "whether doctor warns of the backups", strings.Contains(checks, "backups"), false)
	app.fails(125, "exec"+data+" --tenant acme --session other -- true", "--create-unprepared")
	app.fails(2, "ls --data "+t.TempDir(), "not an application's Dir")
	app.fails(2, "ls --store x"+data, "data", "store")
}

func TestTheVariableNeverOverridesAnotherNamedStore(t *testing.T) {
	app := newApplication(t, testproviders.New(t, "local"))
	app.say(chatKey, "first", "true")
	config := filepath.Join(t.TempDir(), "sandbind.toml")
	OK(t, os.WriteFile(config, []byte(`store = "other.db"`), 0o600))
	app.fails(1, "ls --config "+config, "other.db")
	t.Setenv("SANDBIND_STORE", "other.db")
	app.fails(2, "ls", "both set")
	Contains(t, app.out("ls --data "+app.dir), "acme")
}

func TestDoctorChecksTheApplicationsImage(t *testing.T) {
	app := newApplication(t, testproviders.New(t, "docker"))
	Contains(t, app.out("doctor"), "and has the image")
}

func TestCallsListsWhatAModelRanAndWakesNothing(t *testing.T) {
	app := newApplication(t, testproviders.New(t, "local"))
	app.say(chatKey, "first", "echo hello", "echo a-secret-value; printf '\x1b[2J'; exit 3", "sleep 600")
	app.say(chatKey, "second", "")
	OK(t, app.client.Manager().Suspend(t.Context(), chatKey))

	listed := app.out("calls" + inChat)
	Contains(t, listed, "first", "echo hello", "ok", "exit 3", "yielded", "error", `\x1b[2J`)
	full := app.out("calls --full" + inChat)
	Contains(t, full, "> echo hello", "< hello", "[secret API_TOKEN]")
	for _, forbidden := range []string{"a-secret-value", "\x1b"} {
		Equal(t, fmt.Sprintf("whether it prints %q", forbidden), strings.Contains(listed+full, forbidden), false)
	}
	Equal(t, "lines with --last 2", strings.Count(app.out("calls --json --last 2"+inChat), "\n"), 2)
	Equal(t, "the state", app.list("")[0].State, binding.Suspended)

	OK(t, app.client.Delete(t.Context(), chatKey))
	app.fails(0, "calls"+inChat, "no calls are logged")
	OK(t, filepath.WalkDir(app.dir, func(name string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(name)
		Equal(t, "whether a call is left in "+name, strings.Contains(string(content), "echo hello"), false)
		return err
	}))
}

func TestTopShowsWhatRunsAndIsNoUse(t *testing.T) {
	for _, kind := range []string{"local", "docker"} {
		t.Run(kind, func(t *testing.T) {
			provider := testproviders.New(t, kind)
			app := newApplication(t, provider)
			asleep := sandbind.Key{Tenant: "acme", Session: "asleep"}
			app.say(asleep, "first", "true")
			// The record does not know of this stop.
			OK(t, provider.Suspend(t.Context(), app.list("")[0].ID))
			app.say(chatKey, "first", "head -c 3000000 /dev/urandom >large; while :; do :; done # spinning")
			Eventually(
				t,
				"the lease's hold to go",
				func() bool { return len(app.list("--session chat")[0].Holds) == 0 },
			)
			before := app.out("ls --json")

			var view topView
			OK(t, json.Unmarshal([]byte(app.out("top --json")), &view))
			Equal(t, "the session", view.Session+view.Error, "chat")
			Contains(t, strings.Join(view.Running, "\n"), "# spinning")
			if view.CPU <= 0 || view.Memory < 1<<20 || view.Disk < 3_000_000 {
				t.Errorf("the figures are %+v", view)
			}
			Contains(t, app.out("top --tenant acme"), "MEMORY", "MiB", "%")
			Equal(t, "the records", app.out("ls --json"), before)
			stopped := Must(provider.Inspect(t.Context(), app.list("--session asleep")[0].ID))(t)
			Equal(t, "the other's state", stopped.State, providers.Suspended)
		})
	}
}

func TestEveryProviderPeeksWithoutWaking(t *testing.T) {
	testproviders.On(t, testproviders.Real, func(t *testing.T, p providers.Provider) {
		ctx, peeker := t.Context(), p.(providers.Peeker)
		Equal(t, "its kind", peeker.Place().Provider, Must(p.Identity(ctx))(t).Kind)
		id := Must(p.Create(ctx, providers.Spec{}))(t).ID
		Must(p.Connect(ctx, id))(t)
		result := Must(Must(peeker.Peek(ctx, id))(t).Exec(ctx, providers.Command{Shell: "exit 3"}))(t)
		Equal(t, "the exit code", result.ExitCode, 3)
		OK(t, p.Suspend(ctx, id))
		Is(t, Err(peeker.Peek(ctx, id)), providers.ErrNotRunning)
		Equal(t, "the state", Must(p.Inspect(ctx, id))(t).State, providers.Suspended)
	})
}
