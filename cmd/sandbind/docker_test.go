package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestDocker(t *testing.T) {
	engine, c, dir := testdocker.Need(t), newCLI(t), t.TempDir()
	t.Setenv("SANDBIND_CONFIG", filepath.Join(dir, "sandbind.toml"))
	configure := func(settings string) {
		text := fmt.Sprintf(
			"default_environment = 'own'\n[environments.own]\nprovider = 'docker'\nshared_network = %q\n%s",
			engine.Network,
			settings,
		)
		OK(t, os.WriteFile(os.Getenv("SANDBIND_CONFIG"), []byte(text), 0o600))
	}
	configure("template = 'sandbind-test-absent'")
	Contains(t, c.out("doctor"), "docker account", "lacks the image")
	configure("runtime = 'absent'")
	stdout, _ := c.want(1, "doctor")
	Contains(t, stdout, `no runtime "absent"`)
	configure("memory = 'plenty'")
	c.fails(2, "doctor", "line 5", "'512m'")
	configure("mounts = ['/srv:/data']")
	c.fails(2, "doctor", "mounts is a table")
	configure("key_env = 'KEY'")
	c.fails(2, "doctor", "docker does not take")
	configure("[environments.other]\nprovider = 'local'\ncpus = 1")
	c.fails(2, "doctor", "local does not take")

	OK(t, os.Chmod(dir, 0o755))
	configure(
		fmt.Sprintf(
			"template = %q\ncpus = 1\nmemory = '64m'\ndisk = -1\nuser = '2000'\nmounts = { '/data' = %q }",
			testdocker.Image,
			dir,
		),
	)
	Contains(t, c.out("doctor"), "has the image")
	c.stdin = "piped"
	stdout, _ = c.want(3, "exec"+inChat+"-- sh -c", "cat; id -u; ls /data; exit 3")
	engine.RemoveAtEnd(c.list("")[0].ID)
	Equal(t, "output", stdout, "piped2000\nsandbind.toml\n")
	_, stderr := c.want(137, "exec"+inChat+"-- python -c", "b'x' * (1 << 30)")
	Contains(t, stderr, "ran out of memory")
	c.out("destroy" + inChat)

	configure(fmt.Sprintf("template = %q\ndisk = '8m'", testdocker.Image))
	c.out("exec" + inChat + "-- true")
	engine.RemoveAtEnd(c.list("")[0].ID)
	_, stderr = c.want(
		125,
		"exec"+inChat+"-- sh -c",
		"for i in $(seq 300); do head -c 1048576 /dev/zero >f$i; sleep 0.1; done",
	)
	Contains(t, stderr, "disk limit of 8 MiB")
	Contains(t, c.out("show"+inChat), "Last stopped", "disk limit of 8 MiB")
	c.out("destroy" + inChat)
	Equal(t, "sandboxes", len(c.list("")), 0)
}
