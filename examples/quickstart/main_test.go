package main

import (
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestQuickstartKeepsItsFiles(t *testing.T) {
	for _, kind := range []string{"local", "docker"} {
		t.Run(kind, func(t *testing.T) {
			NeedGNUTools(t)
			if kind == "docker" {
				testdocker.Need(t)
			}
			var out strings.Builder
			OK(t, run(t.Context(), &out, kind, testdocker.Image))
			Contains(t, out.String(), "uploaded the file", "]\napples\nfigs\npears\n", "told: The sandbox was lost",
				`holds "pears\napples\nfigs\n"`, "is deleted")
		})
	}
}
