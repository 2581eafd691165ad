package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testdocker"
)

func TestQuickstartFindsItsSandboxAgain(t *testing.T) {
	for _, kind := range []string{"local", "docker"} {
		t.Run(kind, func(t *testing.T) {
			if kind == "docker" {
				testdocker.Need(t)
			}
			var out strings.Builder
			if err := run(t.Context(), &out, kind, testdocker.Image); err != nil {
				t.Fatal(err)
			}
			want := regexp.MustCompile(
				`(?s)sandbox (\S+) \(created\).*"apples\\nfigs\\npears\\n".*sandbox (\S+) \(reused\).*"pears\\napples\\nfigs\\n".*confirmed gone`,
			)
			if ids := want.FindStringSubmatch(out.String()); ids == nil || ids[1] != ids[2] {
				t.Errorf("unexpected output:\n%s", &out)
			}
		})
	}
}
