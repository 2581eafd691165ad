package local_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
)

func newProvider(t *testing.T, dir string) *local.Provider {
	return Must(local.New(t.Context(), local.Config{Dir: dir, Unconfined: !HaveBubblewrap()}))(t)
}

func newSandbox(t *testing.T, p providers.Provider, spec providers.Spec) providers.Sandbox {
	return Must(p.Connect(t.Context(), Must(p.Create(t.Context(), spec))(t).ID))(t)
}

func shell(t *testing.T, s providers.Sandbox, line string) (string, int) {
	var out strings.Builder
	result := Must(s.Exec(t.Context(), providers.Command{Shell: line, Stdout: &out, Stderr: &out}))(t)
	return out.String(), result.ExitCode
}

func TestCommandsSeeOnlyTheirWorkspace(t *testing.T) {
	NeedBubblewrap(t)
	t.Setenv("HOST_SECRET", "hunter2")
	dir := t.TempDir()
	store := filepath.Join(dir, "store.db")
	OK(t, os.WriteFile(store, nil, 0o600))
	p := newProvider(t, filepath.Join(dir, "sandboxes"))
	s := newSandbox(t, p, providers.Spec{})
	other := newSandbox(t, p, providers.Spec{})

	for _, path := range []string{store, filepath.Join(dir, "sandboxes", other.ID()), Must(os.UserHomeDir())(t), "/etc/passwd", "../sandbox.json"} {
		if _, code := shell(t, s, "test -e '"+path+"'"); code == 0 {
			t.Errorf("%s is visible", path)
		}
	}
	for _, path := range []string{"/", "/usr", "/etc", "/usr/bin"} {
		if _, code := shell(t, s, "test -w "+path); code == 0 {
			t.Errorf("%s is writable", path)
		}
	}
	out, code := shell(t, s, "env; cat /proc/[0-9]*/environ; grep CapEff /proc/self/status; echo made > file")
	if strings.Contains(out, "hunter2") || !strings.Contains(out, "CapEff:\t0000000000000000") || code != 0 {
		t.Errorf("the command has more than it should, or failed with %d:\n%s", code, out)
	}
	Equal(
		t,
		"the file",
		string(Must(os.ReadFile(filepath.Join(dir, "sandboxes", s.ID(), "workspace", "file")))(t)),
		"made\n",
	)
}

func TestFoldersAmongTheSystemsCanBeHidden(t *testing.T) {
	NeedBubblewrap(t)
	p := Must(local.New(t.Context(), local.Config{Dir: t.TempDir(), Hide: []string{"/usr/share"}}))(t)
	out, _ := shell(t, newSandbox(t, p, providers.Spec{}), "ls -A /usr/share")
	Equal(t, "listing", out, "")
}

func TestFileCallsCannotLeaveTheWorkspace(t *testing.T) {
	ctx, outside := t.Context(), t.TempDir()
	OK(t, os.WriteFile(filepath.Join(outside, "secret"), []byte("x"), 0o600))
	s := newSandbox(t, newProvider(t, t.TempDir()), providers.Spec{})
	_, code := shell(t, s, "ln -s "+outside+" out && ln -s .. up && mkfifo pipe")
	Equal(t, "exit code", code, 0)
	for _, path := range []string{"out/secret", "up/sandbox.json", "../sandbox.json", filepath.Join(outside, "secret")} {
		Is(t, Err(s.Open(ctx, path)), providers.ErrInvalid)
		Is(t, Err(s.Stat(ctx, path)), providers.ErrInvalid)
		Is(t, s.Write(ctx, path, strings.NewReader("changed"), 0o644), providers.ErrInvalid)
		Is(t, s.RemoveAll(ctx, path), providers.ErrInvalid)
	}
	Is(t, Err(s.Open(ctx, "pipe")), providers.ErrInvalid)
	Equal(t, "the host's file", string(Must(os.ReadFile(filepath.Join(outside, "secret")))(t)), "x")
}

func TestRefusesWithoutBubblewrap(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	check := func(cause string) {
		err := Err(local.New(t.Context(), local.Config{Dir: t.TempDir()}))
		Is(t, err, local.ErrNoConfinement)
		Mentions(t, err, cause, "apt install bubblewrap")
	}
	check("not on the PATH")
	OK(t, os.WriteFile(filepath.Join(bin, "bwrap"), []byte("#!/bin/sh\necho no user namespaces >&2; exit 1"), 0o700))
	check("no user namespaces")
}

func TestAnotherProviderOnTheFolderStopsCommands(t *testing.T) {
	dir := t.TempDir()
	s := newSandbox(t, newProvider(t, dir), providers.Spec{})
	started, stdout := io.Pipe()
	ended := make(chan error)
	go func() {
		ended <- Err(s.Exec(t.Context(), providers.Command{Shell: "mkdir -p a/b; chmod 500 a; echo started; sleep 1000", Stdout: stdout}))
	}()
	Must(started.Read(make([]byte, 1)))(t) // the rest of the output stays unread, which must not hold the delete up
	OK(t, newProvider(t, dir).Delete(t.Context(), s.ID()))
	OK(t, started.Close())
	Is(t, <-ended, providers.ErrNotRunning)
	Is(t, Err(os.Stat(filepath.Join(dir, s.ID()))), fs.ErrNotExist)
}

func TestAMissingFolderIsNotAMissingSandbox(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "sandboxes")
	p := newProvider(t, dir)
	s := newSandbox(t, p, providers.Spec{})
	OK(t, os.Rename(dir, dir+".unmounted"))
	if err := Err(p.Inspect(t.Context(), s.ID())); err == nil || errors.Is(err, providers.ErrNotFound) {
		t.Errorf("got %v, want an error other than not found", err)
	}
	was := Must(p.Identity(t.Context()))(t)
	Equal(t, "the moved folder's account", Must(newProvider(t, dir+".unmounted").Identity(t.Context()))(t), was)
	if Must(newProvider(t, dir).Identity(t.Context()))(t) == was {
		t.Error("an empty folder in its place is the same account")
	}
}
