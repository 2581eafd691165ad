//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers/daytona/daytonatest"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
	"github.com/sandbind/sandbind/sqlitestore"
)

const twoEnvironments = `store = "app.db"
default_environment = "us"

[environments.us]
provider = "e2b"
key_env = "KEY_US"
template = "python"

[environments.eu]
provider = "daytona"
key_env = "KEY_EU"
`

func (c *cli) configure(text string) (dir string) {
	dir = c.TempDir()
	OK(c, os.WriteFile(dir+"/sandbind.toml", []byte(text), 0o600))
	c.Setenv("SANDBIND_CONFIG", dir+"/sandbind.toml")
	return dir
}

func TestOperatingAStoreWithSeveralEnvironments(t *testing.T) {
	c := newCLI(t)
	us, eu := c.emulators()
	c.configure(twoEnvironments)
	setKeys := func(us, eu string) {
		t.Setenv("KEY_US", us)
		t.Setenv("KEY_EU", eu)
	}
	setKeys(e2btest.APIKey, daytonatest.APIKey)
	for _, args := range []string{inChat, "--environment eu --tenant acme --session second", "--environment eu --tenant globex --session chat"} {
		c.out("exec " + args + " -- true")
	}
	Contains(t, c.out("doctor"), "3 sessions", e2btest.TeamID, daytonatest.OrganizationID)

	// Reading needs no key, and a key that is missing is not looked for elsewhere.
	setKeys("", "wrong")
	t.Setenv("E2B_API_KEY", e2btest.APIKey)
	Equal(
		t,
		"counts",
		fmt.Sprint(
			len(c.list("")),
			len(c.list("--environment eu")),
			len(c.list("--tenant acme --state ready")),
			len(
				c.list("--state retained"),
			),
			len(c.list("--outdated")),
			len(c.list("--outdated --template newer")),
		),
		"3 2 2 0 0 1",
	)
	Contains(t, c.out("show"+inChat), "made when the session first asked", "suspend in 15m", "python")
	Contains(t, c.out("show --json"+inChat), `"next":"suspend"`)
	report, _ := c.want(1, "doctor --json")
	Contains(t, report, "KEY_US is not set", "unauthorized")
	setKeys(e2btest.APIKey, daytonatest.APIKey)

	preview, _ := c.want(5, "retire eu")
	Contains(t, preview, "2 sandboxes")
	Contains(t, c.out("purge acme --dry-run --json"), `"sandboxes":2`)
	Equal(t, "sandboxes without consent", len(us.Sandboxes())+len(eu.Sandboxes()), 3)
	c.out("retire eu --yes")
	c.fails(125, "exec --environment eu --tenant acme --session second -- true", "retired")
	c.out("reopen eu")
	c.out("exec --environment eu --tenant acme --session second -- true")
	c.out("end" + inChat)
	c.fails(125, "exec"+inChat+"-- true", "ended")
	eu.Faults.Inject(deleteFails)
	c.fails(3, "purge acme --yes", "pending")
	Contains(t, c.out("doctor"), "the oldest", "failed 1 times")
	c.out("purge acme --yes")
	Equal(t, "sandboxes", len(us.Sandboxes())+len(eu.Sandboxes()), 0)
}

func TestForgetAndReconcile(t *testing.T) {
	c := newCLI(t)
	c.out("exec" + inChat + "-- touch kept")
	c.corrupt()
	c.fails(1, "ls", "corrupt")
	c.fails(5, "forget"+inChat, "corrupt", "--yes")
	c.out("forget --yes" + inChat)
	Contains(t, c.out("reconcile --json"), `"kind":"stray"`)
	c.want(5, "reconcile --delete")

	OK(t, os.Remove(c.home+"/sandbind.db"))
	c.fails(1, "reconcile", "no store")
	Contains(t, c.out("reconcile --namespace sandbind-cli --adopt --yes"), "foreign")
	c.out("exec" + inChat + "-- test -e kept")
	c.out("forget --yes" + inChat)
	c.out("reconcile --delete --yes")
	Equal(t, "sandboxes", len(Must(filepath.Glob(c.home+"/sandboxes/local-*"))(t)), 0)
}

func TestReadingCreatesNothing(t *testing.T) {
	c := newCLI(t)
	for _, line := range []string{"ls", "doctor", "sweep --dry-run", "--version", "completion bash", "help config"} {
		c.out(line)
	}
	c.fails(1, "show"+inChat, "no store")
	Is(t, Err(os.Stat(c.home)), os.ErrNotExist)
}

func TestDoctorNamesAStalledEnvironment(t *testing.T) {
	c := newCLI(t)
	c.out("exec" + inChat + "-- true")
	Equal(t, "it warns of a healthy sweep", strings.Contains(c.out("doctor"), "sweep"), false)
	store := Must(sqlitestore.Open(t.Context(), c.home+"/sandbind.db", nil))(t)
	defer store.Close()
	b := Record(binding.Key{Tenant: "acme", Session: "stuck"})
	e := &b.Entries[0]
	b.DueAt = b.DueAt.Add(-3 * time.Hour)
	e.Environment = "theirs"
	e.Retry.Attempts = 2
	e.Retry.LastError = "the bucket is down"
	e.Save.Failed = true
	e.Save.Needed = true
	OK(t, store.Put(t.Context(), b, ""))
	report, _ := c.want(1, "doctor") // the CLI does not know that environment
	Contains(t, report, "sweep of theirs", "stalled or behind: 1 sessions", "the bucket is down", "could not save")
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	c := newCLI(t)
	c.out("exec" + inChat + "-- true")
	store := Must(sqlitestore.Open(t.Context(), c.home+"/sandbind.db", nil))(t)
	defer store.Close()
	b := Record(binding.Key{Tenant: "acme", Session: "x\u202ey"})
	b.Entries[0].State = binding.Deleting
	b.Entries[0].Spec.Template = "\x1b[2J"
	b.Entries[0].Retry.LastError = "\u009b31m\x7f\x07\r"
	OK(t, store.Put(t.Context(), b, ""))
	for _, line := range []string{"ls", "ls --json", "show --tenant acme --session " + b.Key.Session, "show --json --tenant acme --session " + b.Key.Session} {
		if out := c.out(
			line,
		); strings.ContainsAny(out, "\x1b\u009b\x7f\x07\r\u202e") ||
			!strings.Contains(out, `\u202e`) {
			t.Errorf("%s printed %q", line, out)
		}
	}
}

func TestConfigFile(t *testing.T) {
	utf16 := Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(twoEnvironments))(t)
	for _, text := range []string{"\ufeff" + strings.ReplaceAll(twoEnvironments, "\n", "\r\n"), utf16, strings.Replace(twoEnvironments, "e2b", "E2B ", 1)} {
		parsed := Must(parseConfig(strings.NewReader(text), "/etc"))(t)
		Equal(
			t,
			"settings",
			parsed.Store+parsed.Environments["us"].Provider+parsed.Environments["eu"].KeyEnv,
			"/etc/app.dbe2bKEY_EU",
		)
	}
	c := newCLI(t)
	for edit, want := range map[[2]string]string{
		{`"KEY_US"`, `"e2b_secretsecret"`}: "key_env must be", {`"KEY_US"`, `secretsecret`}: "line 6", {"key_env", "api_key"}: "no setting environments.us.api_key",
		{`"daytona"`, `"absent"`}: "provider must be", {"template", "target"}: "does not take", {`= "us"`, `= "asia"`}: "default_environment",
		{twoEnvironments, ""}:        "empty",
		{" = ", "\u00a0=\u00a0"}:     "no-break space",
		{"\n", "\r"}:                 "carriage return",
		{twoEnvironments, utf16[2:]}: "UTF-16", // with no byte order mark
		{"app.db", "caf\xe9.db"}:     "save the file as UTF-8",
	} {
		c.configure(strings.Replace(twoEnvironments, edit[0], edit[1], 1))
		_, stderr := c.want(2, "ls")
		Contains(t, stderr, "sandbind.toml", want)
		Equal(t, "a secret is printed", strings.Contains(stderr, "secretsecret"), false)
	}
}
