package preview_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testbrowser"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/workspace"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"replica": startAndStay})
	os.Exit(m.Run())
}

// startAndStay is a replica that declares the service, and keeps its lease until it is killed.
func startAndStay(args []string) error {
	ctx := context.Background()
	port, _ := strconv.Atoi(args[1])
	store, err := sqlitestore.Open(ctx, filepath.Join(args[0], "store.db"), nil)
	if err != nil {
		return err
	}
	p, err := local.New(ctx, local.Config{Dir: filepath.Join(args[0], "sandboxes")})
	if err != nil {
		return err
	}
	cfg := lifecycle.Config{Namespace: "test", Environments: []lifecycle.Environment{{Name: "here", Provider: p}}}
	m, err := lifecycle.New(ctx, store, cfg)
	if err != nil {
		return err
	}
	lease, err := m.Acquire(ctx, chat)
	if err == nil {
		err = declare(ctx, lease, port)
	}
	if err == nil {
		fmt.Println("started")
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return err
}

func wantNote(b *testbrowser.Browser, note string) {
	b.Helper()
	b.WaitFor(fmt.Sprintf("document.getElementById('said')?.textContent == 'note:%s'", note))
}

func TestOneLinkInChromiumThroughASuspendARestoreAndAMove(t *testing.T) {
	t.Parallel()
	needPython(t)
	NeedGNUTools(t)
	docker, b := testproviders.New(t, "docker"), testbrowser.New(t)
	s := newSite(t, testproviders.New(t, "local"), func(cfg *lifecycle.Config, _ *preview.Config) {
		cfg.Environments = append(cfg.Environments, lifecycle.Environment{Name: "docker", Provider: docker})
	}, withBackups).serve()
	b.Open(s.link)
	wantNote(b, "first")
	Equal(t, "what its scripts can read", b.Eval("location.search + document.cookie"), any(""))

	for note, upset := range []func() error{
		func() error { return s.Suspend(t.Context(), chat) },
		func() error {
			OK(t, s.Suspend(t.Context(), chat))
			return s.provider.Delete(t.Context(), s.sandbox)
		},
		func() error { return s.Move(t.Context(), chat, "docker", workspace.Transfer) },
	} {
		s.turn(chat, func(lease *lifecycle.Lease) {
			OK(t, lease.WriteFile(t.Context(), "note", fmt.Append(nil, note), 0o644))
		})
		OK(t, upset())
		b.Open(s.link)
		wantNote(b, fmt.Sprint(note))
	}
}

func TestALinkInAFrameOutlivesTheReplicaThatStartedItsServer(t *testing.T) {
	t.Parallel()
	needPython(t)
	NeedBubblewrap(t)
	dir, b := t.TempDir(), testbrowser.New(t)
	store := Must(sqlitestore.Open(t.Context(), filepath.Join(dir, "store.db"), nil))(t)
	t.Cleanup(func() { OK(t, store.Close()) })
	s := newSiteOn(t, store, testproviders.Local(t, filepath.Join(dir, "sandboxes"), false))

	replica := Child(t, "replica", dir, fmt.Sprint(s.port))
	Must(replica.StdinPipe())(t)
	printed := bufio.NewReader(Must(replica.StdoutPipe())(t))
	OK(t, replica.Start())
	Equal(t, "the replica", Must(printed.ReadString('\n'))(t), "started\n")
	OK(t, replica.Process.Kill())
	Mentions(t, replica.Wait(), "killed")

	// 127.0.0.1 is another site than localhost, as an application is to its previews.
	b.Open("http://127.0.0.1:" + Must(url.Parse(s.url))(t).Port() + "/?frame=" + url.QueryEscape(s.link))
	b.Send("POST", "/frame", testbrowser.Object{"id": 0})
	wantNote(b, "first")
	Equal(t, "wakes", s.wakes.Load(), 0)
}
