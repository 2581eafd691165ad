package main

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers/daytona/daytonatest"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
	"github.com/sandbind/sandbind/providers/httpfault"
)

var deleteFails = httpfault.Fault{Method: "DELETE", Times: 1, Status: 503}

// emulators starts both, each with a template named python, and points the makers' variables at them.
func (c *cli) emulators() (*e2btest.Server, *daytonatest.Server) {
	NeedBubblewrap(c)
	e := Must(e2btest.New(e2btest.Config{Templates: []string{"python"}}))(c)
	d := Must(daytonatest.New(daytonatest.Config{Snapshots: []string{"python"}}))(c)
	c.Cleanup(func() {
		OK(c, e.Close())
		OK(c, d.Close())
	})
	c.Setenv("E2B_API_URL", e.URL)
	c.Setenv("E2B_SANDBOX_URL", e.URL)
	c.Setenv("DAYTONA_API_URL", d.URL)
	return e, d
}

func TestHostedProviders(t *testing.T) {
	c := newCLI(t)
	e, d := c.emulators()
	c.fails(125, "exec --provider e2b"+inChat+"-- true", "E2B_API_KEY")
	t.Setenv("E2B_API_KEY", e2btest.APIKey)
	t.Setenv("DAYTONA_API_KEY", daytonatest.APIKey)
	c.stdin = "piped"
	for provider, sandboxes := range map[string]func() []string{"e2b": e.Sandboxes, "daytona": d.Sandboxes} {
		c.fails(125, "exec --template absent --provider "+provider+inChat+"-- true", "absent")
		stdout, _ := c.want(3, "exec --template python --provider "+provider+inChat+"-- sh -c", "cat; exit 3")
		Equal(t, "output", stdout, "piped")
		Equal(t, "listed", c.list("")[0].ID+c.list("")[0].Template, sandboxes()[0]+"python")
		c.out("destroy" + inChat)
		Equal(t, "sandboxes", len(sandboxes()), 0)
	}
}

func TestDoctorWarnsOfPublicPorts(t *testing.T) {
	c := newCLI(t)
	c.emulators()
	t.Setenv("E2B_API_KEY", e2btest.APIKey)
	t.Setenv("SANDBIND_PROVIDER", "e2b")
	Contains(t, c.out("doctor"), "private on new sandboxes")
	c.out("exec" + inChat + "-- true")
	c.out("exec --private-ports --tenant acme --session second -- true")
	Contains(t, c.out("doctor"), "private on the 2 newest")

	t.Setenv("SANDBIND_CONFIG", filepath.Join(t.TempDir(), "sandbind.toml"))
	const config = "[environments.e2b]\nprovider = 'e2b'\npublic_ports = true"
	OK(t, os.WriteFile(os.Getenv("SANDBIND_CONFIG"), []byte(config), 0o600))
	c.out("exec --tenant acme --session third -- true")
	Contains(t, c.out("doctor"), "public on 1 of the 3 newest", "code-interpreter-v1")
}
