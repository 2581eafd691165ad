package sandbind_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/mcp"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/workspace"
)

// onReal runs a test on providers that run real processes. edit may be nil.
func onReal(t *testing.T, names []string, edit func(*sandbind.Config), test func(*world)) {
	testproviders.On(t, names, func(t *testing.T, p providers.Provider) { test(newRealWorld(t, p, edit)) })
}

func newRealWorld(t *testing.T, p providers.Provider, edit func(*sandbind.Config)) *world {
	NeedGNUTools(t)
	NeedProgram(t, "/usr/bin/python3")
	w := &world{TB: t, cfg: sandbind.Config{Dir: t.TempDir(), Provider: p, Logger: slog.New(slog.DiscardHandler)}}
	return w.replica(edit)
}

var onlyLocal = []string{"local"}

func (w *world) run(message string, calls ...toolkit.Call) string {
	w.Helper()
	a := w.try(chat, message, calls...)
	OK(w, a.err)
	return a.model
}

func TestAConversation(t *testing.T) {
	onReal(t, testproviders.Real, nil, func(w *world) {
		ctx := w.Context()
		OK(w, w.Upload(ctx, chat, "sales.csv", strings.NewReader("1\n2\n3\n")))
		Contains(w, w.run("1", cell("rows = [int(n) for n in open('sales.csv')]; sum(rows)")), "uploaded", "]\n6")
		add := cell("rows.append(10); sum(rows)")
		Equal(w, "a call that is made twice", w.run("2", add, add), "16\n26\n")
		Contains(w, w.run("2", add, add, add), "did not run again", "]\n16\n", "]\n26\n36\n")
		Equal(w, "the same call for another message", w.run("3", add), "46\n")

		OK(w, w.cfg.Provider.Delete(ctx, w.sandbox().ID))
		Contains(w, w.run("4", cell("sum(rows)")), "was lost", "]\n46")
		OK(w, w.Rewind(ctx, chat, "2"))
		Contains(w, w.run("2", add), "was rewound", "]\n16")
		Contains(w, names(w, Must(w.Files(ctx, chat))(w)), "sales.csv")
	})
}

func TestToolsTellOfTheEnvironmentAndNotOfOneSandbox(t *testing.T) {
	onReal(t, []string{"local", "docker"}, nil, func(w *world) {
		describe := func(w *world) string {
			return fmt.Sprint(Must(w.Tools(w.Context(), sandbind.Key{Tenant: "other", Session: "new"}))(w))
		}
		Contains(w, describe(w), "There is no network")
		Equal(w, "whether it claims a Python", strings.Contains(describe(w), "It is Python"), false)
		w.run("1", shell("true"))
		Contains(w, describe(w.replica(nil)), "It is Python 3.", "pandas", "There is no network")

		changed := describe(w.replica(func(cfg *sandbind.Config) { cfg.Spec.Network.Open = true }))
		Equal(
			w,
			"whether another spec has the old claims",
			regexp.MustCompile("It is Python|no network").MatchString(changed),
			false,
		)
	})
}

func TestStopEndsOnlyTheTurnsOwnCommands(t *testing.T) {
	onReal(t, onlyLocal, func(cfg *sandbind.Config) { cfg.Tools.YieldAfter = time.Millisecond }, func(w *world) {
		w.run("1", shell("exec sleep 301"))
		err := w.Turn(w.Context(), chat, "2", func(ctx context.Context, turn *sandbind.Turn) error {
			Must(turn.Call(ctx, shell("exec sleep 302")))(w)
			OK(w, w.Stop(ctx, chat))
			return ctx.Err()
		})
		Is(w, err, sandbind.ErrStopped)
		Equal(w, "what still runs", w.sleepers("3"), "sleep 301\n")
	})
}

func (w *world) sleepers(message string) string {
	w.Helper()
	return w.run(message, cell(`import os; os.system("pgrep -af '^sleep 30' | cut -d' ' -f2-");`))
}

// tally is what sandboxes have been sent.
type tally struct{ commands, bytes atomic.Int64 }

func (t *tally) Write(data []byte) (int, error) {
	t.bytes.Add(int64(len(data)))
	return len(data), nil
}

// countingProvider counts the commands that its sandboxes are sent, and their calls on files.
type countingProvider struct {
	providers.Provider
	sent *tally
}

func (p countingProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	return countingSandbox{s, p.sent}, err
}

type countingSandbox struct {
	providers.Sandbox
	sent *tally
}

func (s countingSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	s.sent.commands.Add(1)
	if cmd.Stdin != nil {
		cmd.Stdin = io.TeeReader(cmd.Stdin, s.sent)
	}
	return s.Sandbox.Exec(ctx, cmd)
}

func (s countingSandbox) Stat(ctx context.Context, name string) (providers.FileInfo, error) {
	s.sent.commands.Add(1)
	return s.Sandbox.Stat(ctx, name)
}

func TestASavedTurnWithOneCellTakesFourCommands(t *testing.T) {
	t.Parallel()
	var sent tally
	provider := countingProvider{testproviders.New(t, "docker"), &sent}
	w := (&world{TB: t, cfg: sandbind.Config{Dir: t.TempDir(), Provider: provider}}).replica(nil)
	w.run("first", cell("n = 0; open('notes', 'w').write('a')"))
	for i := range 3 {
		sent.commands.Store(0)
		w.run(fmt.Sprint(i), cell("n += 1"))
		Equal(t, "commands", sent.commands.Load(), 4)
	}
}

func TestFilesThatCannotBeSavedAreNamed(t *testing.T) {
	small := func(cfg *sandbind.Config) { cfg.Backups.Options.Limits.Bytes = 1 << 20 }
	onReal(t, onlyLocal, small, func(w *world) {
		Contains(w, w.say("1", "head -c 2000000 /dev/urandom >large").user, `unsaved: `, `"large"`)
		err := w.Upload(w.Context(), chat, "upload", bytes.NewReader(make([]byte, 2<<20)))
		w.wantError(err, workspace.ErrLimit, false, "too large")
	})
}

func TestPreviewsAndMCP(t *testing.T) {
	edit := func(cfg *sandbind.Config) {
		cfg.Previews.URL = "http://localhost:8080"
		cfg.EnvVars = func(_ context.Context, key sandbind.Key) (map[string]string, error) {
			return map[string]string{"WHO": key.Tenant}, nil
		}
	}
	onReal(t, onlyLocal, edit, func(w *world) {
		sessionFor := func(*http.Request) (sandbind.Key, error) { return chat, nil }
		handler := Must(mcp.NewBackendHandler(w.Client, mcp.Config{}, sessionFor))(w)
		request := httptest.NewRequest(
			http.MethodPost,
			"/",
			strings.NewReader(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call",
			"params": {"name": "preview", "arguments": {"port": 8000, "command": "echo $WHO >who; python3 -m http.server"}}}`),
		)
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Accept", "application/json, text/event-stream")
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		Contains(w, response.Body.String(), ".localhost:8080/")
		w.wantSaved(chat, "who")

		OK(w, w.cfg.Provider.Delete(w.Context(), w.sandbox().ID))
		w.wantPage("/who", "acme\n")
	})
}

// wantPage asks another replica for a page of the preview on port 8000.
func (w *world) wantPage(path, want string) {
	server := httptest.NewServer(Must(w.replica(nil).Previews())(w))
	defer server.Close()
	dial := func(_ context.Context, network, _ string) (net.Conn, error) {
		return net.Dial(network, server.Listener.Addr().String())
	}
	browser := http.Client{Transport: &http.Transport{DialContext: dial}, Jar: Must(cookiejar.New(nil))(w)}
	link := Must(Must(w.Previews())(w).Link(chat, 8000, time.Hour))(w)
	Eventually(w, "the page", func() bool {
		page, err := browser.Get(strings.Replace(link, "/?", path+"?", 1))
		OK(w, err)
		defer page.Body.Close()
		return string(Must(io.ReadAll(page.Body))(w)) == want
	})
}

func TestOnlyAnotherMessageStopsWhatACutTurnLeft(t *testing.T) {
	edit := func(cfg *sandbind.Config) {
		cfg.Dir = ""
		cfg.Store = memstore.New()
		cfg.Backups.Storage = workspace.Memory()
		cfg.Tools.YieldAfter = time.Millisecond
	}
	onReal(t, onlyLocal, edit, func(w *world) {
		// This is what the lapse of a dead replica's hold leaves on record.
		cut := func() {
			Eventually(w, "a write", func() bool {
				b := Must(w.cfg.Store.Get(w.Context(), chat))(w)
				previous := b.Revision
				b.Revision = binding.NewRevision()
				b.Current().Turns.Cut = true
				return w.cfg.Store.Put(w.Context(), b, previous) == nil
			})
		}
		w.run("1", shell("exec sleep 301"))
		w.run("2", shell("exec sleep 302"))
		cut()
		id := w.sandbox().ID
		newer := w.replica(func(cfg *sandbind.Config) { cfg.Generation = 1 })
		Equal(w, "what a repeat finds", newer.sleepers("2"), "sleep 301\nsleep 302\n")
		Equal(w, "the outdated sandbox, which knows the calls", w.sandbox().ID, id)
		cut()
		Contains(w, w.say("3", "true").user, "cut: An earlier message")
		Equal(w, "what another message leaves", w.sleepers("4"), "sleep 301\n")
	})
}

func TestAnUploadThroughALinkOutOfTheWorkspaceFails(t *testing.T) {
	onReal(t, []string{"docker"}, nil, func(w *world) {
		w.say("1", "ln -s /tmp out; mkdir real; ln -s real in")
		OK(w, w.Upload(w.Context(), chat, "in/a", strings.NewReader("a")))
		Mentions(w, w.Upload(w.Context(), chat, "out/a", strings.NewReader("a")), "leads out of the workspace")
	})
}

func TestTheShellsFolderComesBackThoughAHookHasUsedTheTools(t *testing.T) {
	edit := func(cfg *sandbind.Config) {
		cfg.Hooks.Warm = func(ctx context.Context, w lifecycle.Warming) error {
			return Err(process.List(ctx, w.Sandbox))
		}
	}
	onReal(t, onlyLocal, edit, func(w *world) {
		w.run("1", shell("mkdir sub; cd sub"))
		OK(w, w.cfg.Provider.Delete(w.Context(), w.sandbox().ID))
		Contains(w, w.run("2", shell("pwd")), "/sub\n")
	})
}
