//go:build unix

package main

import (
	"database/sql"
	"os"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
)

func (c *cli) corrupt() {
	db := Must(sql.Open("sqlite", c.home+"/sandbind.db"))(c)
	defer db.Close()
	Must(db.Exec(`UPDATE sandbind_bindings SET data = '{' WHERE session = 'chat'`))(c)
}

func TestExportImportBackupAndCheck(t *testing.T) {
	c := newCLI(t)
	t.Chdir(t.TempDir())
	c.out("exec" + inChat + "-- touch kept")
	c.out("store export file.jsonl")
	c.fails(1, "store export file.jsonl", "exists")
	c.out("store backup backup.db")
	c.fails(1, "store backup backup.db", "exists")
	Equal(t, "mode", Must(os.Stat("backup.db"))(t).Mode(), 0o600)
	Contains(t, c.out("store import --store file.db file.jsonl"), "1 records")
	c.stdin = c.out("store export")
	c.out("store import --store piped.db")
	for _, store := range []string{"backup.db", "file.db", "piped.db"} {
		c.out("exec --existing --store " + store + inChat + "-- test -e kept")
	}
	c.stdin = strings.Replace(c.stdin, "ready", "reedy", 1)
	c.fails(1, "store import --store never.db", "line 4")
	Is(t, Err(os.Stat("never.db")), os.ErrNotExist)
	c.fails(2, "store frobnicate", "unknown command")

	Contains(t, c.out("store check --json"), `"records":1`, `"problems":[]`)
	c.corrupt()
	stdout, _ := c.want(1, "store check")
	Contains(t, stdout, "corrupt record", "1 problems")
}

func TestServerStoresAndTheirPasswords(t *testing.T) {
	c := newCLI(t)
	postgres := testservers.Postgres(t)
	redis := testservers.Redis(t, "--appendonly", "no")
	c.out("exec" + inChat + "-- touch kept")
	c.fails(1, "ls --store "+postgres.URL, "no sandbind store")
	c.out("store copy " + postgres.URL)
	c.fails(1, "store copy "+postgres.URL+" "+redis.URL, "appendonly is no", "allow_loss=true")
	redis.URL += "?allow_loss=true"
	c.out("store copy " + postgres.URL + " " + redis.URL)
	c.out("exec --existing --store " + redis.URL + inChat + "-- test -e kept")
	c.fails(1, "store copy "+postgres.URL+" "+redis.URL, "--overwrite")
	Contains(t, c.out("store check --store "+redis.URL), "warning: appendonly")

	redis.Kill()
	with := func(password string) string { return strings.Replace(postgres.URL, testservers.Password, password, 1) }
	for url, cause := range map[string]string{
		with("hunter2-wrong"): "password authentication failed", with("12/hunter2"): "percent-encode", with("hunter2%"): "percent-encode",
		postgres.URL + "&password=hunter2&pool_max_conns=x": "parameter", redis.URL: "refused", "mysql://u:hunter2@h/db": "not a path",
		"host=h password=hunter2": "not a path",
	} {
		stdout, stderr := c.want(1, "ls --store", url)
		Contains(t, stderr, cause)
		if strings.Contains(stdout+stderr, "hunter2") {
			t.Errorf("the password is printed: %s", stderr)
		}
	}
	_, stderr := c.want(2, "store check", postgres.URL)
	Equal(t, "the password is printed", strings.Contains(stderr, "hunter2"), false)
}
