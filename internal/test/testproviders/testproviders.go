// Package testproviders gives this module's tests each provider that runs real processes.
package testproviders

import (
	"context"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testcluster"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	"github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/daytona/daytonatest"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
	"github.com/sandbind/sandbind/providers/local"
)

// Real names the providers. [New] also takes "unconfined", and an emulator with a shell, as in "e2b zsh".
var Real = []string{"local", "docker", "kubernetes", "e2b", "daytona"}

// Usual is [Real] with the emulators as an [Extra].
var Usual = append([]string{"local", "docker", "kubernetes"}, Extra("e2b", "daytona")...)

// Extra names providers on which a test mostly repeats other tests. It returns them only if SANDBIND_TEST_EVERYWHERE
// or SANDBIND_TEST_LARGE is set.
func Extra(names ...string) []string {
	if os.Getenv("SANDBIND_TEST_EVERYWHERE")+os.Getenv("SANDBIND_TEST_LARGE") == "" {
		return nil
	}
	return names
}

// New returns a provider whose sandboxes are deleted when the test ends, or skips the test.
func New(t testing.TB, name string) providers.Provider {
	t.Helper()
	name, shell, _ := strings.Cut(name, " ")
	if shell != "" {
		testkit.NeedProgram(t, shell)
	}
	if name == "docker" {
		return testdocker.Need(t).Provider()
	}
	if name == "kubernetes" {
		return testcluster.Need(t).Provider()
	}
	testkit.NeedProgram(t, "flock")
	if name != "unconfined" {
		testkit.NeedBubblewrap(t)
	}
	switch name {
	case "e2b":
		server := testkit.Must(e2btest.New(e2btest.Config{Shell: shell}))(t)
		t.Cleanup(func() { testkit.OK(t, server.Close()) })
		cfg := server.ClientConfig()
		cfg.Logger = slog.New(slog.DiscardHandler)
		return testkit.Must(e2b.New(cfg))(t)
	case "daytona":
		server := testkit.Must(daytonatest.New(daytonatest.Config{Shell: shell}))(t)
		t.Cleanup(func() { testkit.OK(t, server.Close()) })
		return testkit.Must(daytona.New(server.ClientConfig()))(t)
	}
	return Local(t, t.TempDir(), name == "unconfined")
}

// Local returns a local provider on a folder, whose sandboxes and their processes end with the test.
func Local(t testing.TB, dir string, unconfined bool) providers.Provider {
	p := testkit.Must(local.New(t.Context(), local.Config{Dir: dir, Unconfined: unconfined}))(t)
	t.Cleanup(func() {
		for info, err := range p.List(context.Background(), nil) {
			testkit.OK(t, err)
			testkit.OK(t, p.Delete(context.Background(), info.ID))
		}
	})
	return p
}

// On runs a test on each of the named providers, side by side.
func On(t *testing.T, names []string, test func(*testing.T, providers.Provider)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, New(t, name))
		})
	}
}

// FreePort returns a port that nothing on this machine listens on, since most of these providers share its ports.
func FreePort(t testing.TB) int {
	listener := testkit.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}
