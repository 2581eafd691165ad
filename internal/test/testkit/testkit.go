// Package testkit holds helpers for this module's own tests.
package testkit

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/confine"
)

// OK stops the test on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must returns the value of a call that a test cannot go on without: Must(f())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		OK(t, err)
		return value
	}
}

// Err returns the error of a call whose value does not matter.
func Err[T any](_ T, err error) error { return err }

// Is stops the test unless err matches every one of want.
func Is(t testing.TB, err error, want ...error) {
	t.Helper()
	for _, target := range want {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

// Mentions stops the test unless err is an error whose text has every one of want.
func Mentions(t testing.TB, err error, want ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one that mentions %q", want)
	}
	Contains(t, err.Error(), want...)
}

// Contains stops the test unless text has every one of want.
func Contains(t testing.TB, text string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(text, part) {
			t.Fatalf("%q does not mention %q", text, part)
		}
	}
}

// Equal stops the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Eventually polls, for tests of real processes, until done is true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Missing skips a test for lack of something. Where SANDBIND_TEST_REQUIRE_ALL is set, as in CI, it fails.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("SANDBIND_TEST_REQUIRE_ALL") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

var findBubblewrap = sync.OnceValues(func() (string, error) { return confine.Find(context.Background()) })

// HaveBubblewrap reports whether commands can be confined here.
func HaveBubblewrap() bool { return Err(findBubblewrap()) == nil }

// NeedBubblewrap skips a test that needs commands to be confined, where they cannot be.
func NeedBubblewrap(t testing.TB) {
	t.Helper()
	if _, err := findBubblewrap(); err != nil {
		Missing(t, "%v", err)
	}
}

// NeedGNUTools skips a test that moves trees on a machine whose own tar and find are not GNU's.
func NeedGNUTools(t testing.TB) {
	t.Helper()
	script := "PATH=" + confine.Path + "; tar --version | grep -q GNU && find --version | grep -q GNU"
	if err := exec.Command("/bin/sh", "-c", script).Run(); err != nil {
		Missing(t, "this test needs GNU tar and findutils")
	}
}

// NeedProgram returns the path of a program, or skips the test.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	program, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "this test needs %s on the PATH", name)
	}
	return program
}

// Record returns a valid record with one ready sandbox.
func Record(key binding.Key) binding.Binding {
	now := time.Now().UTC().Truncate(time.Millisecond)
	token := binding.NewToken()
	return binding.Binding{
		Key:      key,
		Revision: binding.NewRevision(),
		DueAt:    now.Add(time.Hour),
		Entries: []binding.Entry{
			{
				Token:       token,
				ID:          "sandbox-" + string(token[:12]),
				Environment: "default",
				Provider:    binding.Provider{Kind: "fake", Account: "account"},
				Labels: map[string]string{
					"sandbind-namespace": "test",
					"sandbind-store":     string(token),
					"sandbind-token":     string(token),
					"sandbind-key":       key.Hash(),
				},
				State:     binding.Ready,
				Reason:    binding.ReasonRequested,
				CreatedAt: now,
				ChangedAt: now,
				UsedAt:    now,
				Policy:    binding.Policy{SuspendAfter: time.Hour, DeleteAfter: 7 * 24 * time.Hour},
				Power:     binding.Power{IdleTimeout: time.Hour},
			},
		},
	}
}
