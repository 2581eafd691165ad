package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestASandboxThatExistsNeedsNoProviderNamed(t *testing.T) {
	c := newCLI(t)
	c.out("exec" + inChat + "-- touch kept")
	t.Setenv("SANDBIND_PROVIDER", "")
	c.out("exec" + inChat + "-- test -e kept")
	Contains(t, c.out("reconcile"), "KIND")
	c.fails(125, "exec --tenant acme --session other -- true", "--provider")
	c.fails(1, "usage", "no running time is counted")

	const only = "[environments.only]\nprovider = 'local'\n"
	OK(t, os.WriteFile(filepath.Join(c.home, "config.toml"), []byte(only), 0o600))
	c.out("exec --tenant acme --session other -- true")
	Equal(t, "its environment", c.list("--session other")[0].Environment, "only")
}

func TestDoctorFindsAnotherAccountAnOpenNetworkAndNoBackups(t *testing.T) {
	NeedBubblewrap(t) // An unconfined sandbox has no network of its own to report.
	c := newCLI(t)
	c.out("exec --network-access open" + inChat + "-- true")
	Contains(t, c.out("doctor"), "1 of 1 sandboxes may have an open network", "backups", "there are none")
	Contains(t, c.out("doctor --network-access open"), "new sandboxes may have an open network")

	OK(t, os.RemoveAll(filepath.Join(c.home, "sandboxes")))
	stdout, _ := c.want(1, "doctor")
	Contains(t, stdout, "account of local", "was made by")
}

func TestTheVersionIsTheChangelogs(t *testing.T) {
	_, rest, _ := strings.Cut(string(Must(os.ReadFile("../../CHANGELOG.md"))(t)), "\n## ")
	heading, _, _ := strings.Cut(rest, "\n")
	Equal(t, "the first heading", heading, nextRelease)
	Contains(t, newCLI(t).out("--version"), "version v")
}

func TestSweepWatchGoesOnUntilItIsInterrupted(t *testing.T) {
	c := newCLI(t)
	ctx, cancel := context.WithCancel(t.Context())
	printed := make(chan string, 100)
	stdout := providerkit.WriterFunc(func(data []byte) (int, error) {
		printed <- string(data)
		return len(data), nil
	})
	done := make(chan int)
	go func() {
		done <- run(ctx, strings.Fields("sweep --watch --every 100ms --json"), nil, stdout, io.Discard)
	}()
	for range 2 { // The store is made after the first pass.
		c.out("exec" + inChat + "-- true")
		c.age(time.Hour)
		Contains(t, <-printed, `"step":"suspend","result":"done"`)
	}
	cancel()
	<-done
	c.fails(2, "sweep --watch --every 0s", "--every")
}
