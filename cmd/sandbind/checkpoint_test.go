package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/workspace"
)

func (c *cli) configureHome(text string) (dir string) {
	OK(c, os.MkdirAll(c.home, 0o700))
	OK(c, os.WriteFile(filepath.Join(c.home, "config.toml"), []byte(text), 0o600))
	return c.home
}

func TestCheckpointRewindForkAndMove(t *testing.T) {
	NeedGNUTools(t)
	c := newCLI(t)
	sh := func(session, line string) string {
		return c.out("exec --tenant acme --session "+session+" -- sh -c", line)
	}
	c.fails(2, "checkpoint ls"+inChat, "[backups]")
	t.Setenv("BACKUP_KEY", "# a comment\r\n"+Must(age.GenerateX25519Identity())(t).String()+"\r\n")
	dir := c.configureHome(
		"[backups]\ndir = 'backups'\nage_key_env = 'BACKUP_KEY'\nexclude = ['cache']\n[environments.other]\nprovider = 'local'\ndir = 'other'",
	)

	sh("chat", "echo 1 >f; touch cache; mkfifo \"$(printf 'p\\033')\"")
	id, stderr := c.want(0, "checkpoint save"+inChat+"--label one")
	Contains(t, stderr, `left out (special): p\x1b`)
	sh("chat", "echo 2 >f; touch g; rm p*")
	var second checkpointView
	OK(t, json.Unmarshal([]byte(c.out("checkpoint save --json"+inChat)), &second))
	Contains(t, c.out("checkpoint ls"+inChat), strings.TrimSpace(id)+"  one", second.ID)
	Equal(t, "changes", c.out("checkpoint diff"+inChat+"one "+second.ID), "modified  f\nadded     g\n")
	c.out("checkpoint export"+inChat+"one", dir+"/out.tar.gz")
	Equal(t, "the export", string(Must(exec.Command("tar", "-xzOf", dir+"/out.tar.gz", "files/f").Output())(t)), "1\n")
	c.fails(1, "checkpoint export"+inChat+"one "+dir+"/out.tar.gz", "exists")

	c.fails(2, "rewind"+inChat, "--undo")
	c.fails(1, "rewind"+inChat+"absent", `"absent"`)
	c.out("rewind" + inChat + "one")
	Equal(t, "after the rewind", sh("chat", "echo *; cat f"), "f\n1\n")
	c.out("rewind --undo" + inChat)
	Equal(t, "after undoing it", sh("chat", "echo *"), "cache f g\n")
	c.out("fork" + inChat + "one --to child")
	c.fails(1, "fork"+inChat+"one --to child", "already has")
	Equal(t, "the child", sh("child", "cat f"), "1\n")

	sh("child", "truncate -s 20G huge")
	c.fails(5, "move --tenant acme --session child --to other", "too-large): huge", "--leave-out")
	c.out("move --tenant acme --session child --to other --leave-out")
	Equal(t, "after the move", c.list("--session child")[0].Environment+" "+sh("child", "echo *"), "other f\n")

	c.out("destroy" + inChat)
	Equal(t, "after a destroy", sh("chat", "ls"), "")
	c.fails(1, "rewind"+inChat+"one", "discarded")
	_, stderr = c.want(0, "checkpoint save"+inChat)
	Contains(t, stderr, "is empty")
	c.configureHome("[backups]\ndir = 'backups'\nage_key_env = 'BACKUP_KEY'\nkeep = 1")
	Contains(t, c.out("checkpoint prune --tenant acme"), "0 packs", "bytes left")
	Equal(t, "lines", strings.Count(c.out("checkpoint ls --json"+inChat), "\n"), 2)

	t.Setenv("BACKUP_KEY", "AGE-SECRET-KEY-1MISTYPED")
	_, stderr = c.want(1, "checkpoint ls"+inChat)
	Equal(t, "the key is quoted", strings.Contains(stderr, "MISTYPED"), false)
	for text, mention := range map[string]string{"keep = 1": "needs dir", "dir = 's3://b'": "needs dir", "dir = 'b'\nkeep = -1": "negative", "dir = 'b'\nexclude = 'x'": "exclude"} {
		c.configureHome("[backups]\n" + text)
		c.fails(2, "ls", mention)
	}
}

func TestCheckpointsLeaveAnApplicationsStepsToIt(t *testing.T) {
	NeedGNUTools(t)
	c, ctx := newCLI(t), t.Context()
	dir := c.configureHome(
		"store = 'app.db'\n[backups]\ndir = 'backups'\n[environments.local]\nprovider = 'local'\ndir = 'sandboxes'",
	)
	store := Must(sqlitestore.Open(ctx, dir+"/app.db", nil))(t)
	defer store.Close()
	cfg := lifecycle.Config{Namespace: "app", Environments: []lifecycle.Environment{
		{Name: "local", Provider: Must(local.New(ctx, local.Config{Dir: dir + "/sandboxes", Unconfined: true}))(t)},
	}}
	workspace.Backups{Storage: workspace.Folder(dir + "/backups")}.Attach(&cfg)
	m := Must(lifecycle.New(ctx, store, cfg))(t)
	key := binding.Key{Tenant: "acme", Session: "chat"}
	Must(m.Acquire(ctx, key))(t).Release()
	OK(t, m.Close(ctx))

	c.out("checkpoint save --label one" + inChat)
	for range 4 {
		c.out("checkpoint save" + inChat)
	}
	Equal(t, "checkpoints", strings.Count(c.out("checkpoint ls --json"+inChat), "\n"), 5)
	c.fails(5, "rewind"+inChat+"one", "--create-unprepared")
	c.fails(5, "move"+inChat+"--to local", "--create-unprepared")
	c.out("rewind --create-unprepared" + inChat + "one")

	run(ctx, strings.Fields("destroy"+inChat), nil, io.Discard, io.Discard)
	Equal(t, "the discard is left to the application", Must(store.Get(ctx, key))(t).Discard != nil, true)
	c.fails(1, "rewind --create-unprepared"+inChat+"one", "destroy")
	c.fails(1, "fork"+inChat+"one --to child", "destroy")
}
