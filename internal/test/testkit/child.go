package testkit

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"testing"
)

const roleVariable = "SANDBIND_TEST_ROLE"

// Roles lets a test binary act as its own child processes. Call it first in TestMain: in a child it
// plays the role and exits.
func Roles(roles map[string]func(args []string) error) {
	role := os.Getenv(roleVariable)
	if role == "" {
		return
	}
	if err := roles[role](os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Child returns a command that runs this test binary in a role. It is killed when the test ends.
func Child(t testing.TB, role string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Must(os.Executable())(t), args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Together runs n children in one role at the same time, and returns what each printed.
func Together(t testing.TB, n int, role string, args ...string) []string {
	t.Helper()
	children := make([]*exec.Cmd, n)
	stdout := make([]bytes.Buffer, n)
	stderr := make([]bytes.Buffer, n)
	for i := range children {
		children[i] = Child(t, role, args...)
		children[i].Stdout = &stdout[i]
		children[i].Stderr = &stderr[i]
		OK(t, children[i].Start())
	}
	printed := make([]string, n)
	for i, child := range children {
		if err := child.Wait(); err != nil {
			t.Errorf("child %d: %v: %s", i, err, &stderr[i])
		}
		printed[i] = stdout[i].String()
	}
	if t.Failed() {
		t.FailNow()
	}
	return printed
}
