package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestQuickstartFindsItsSandboxAgain(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`(?s)sandbox (\S+) \(created\).*"apples\\nfigs\\npears\\n".*sandbox (\S+) \(reused\).*"pears\\napples\\nfigs\\n".*confirmed gone`)
	if ids := want.FindStringSubmatch(out.String()); ids == nil || ids[1] != ids[2] {
		t.Errorf("unexpected output:\n%s", &out)
	}
}
