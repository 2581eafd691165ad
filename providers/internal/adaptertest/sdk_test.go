package adaptertest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestTheMakersSDKsDriveTheEmulators(t *testing.T) {
	t.Parallel()
	modules := os.Getenv("SANDBIND_TEST_NODE_MODULES")
	if modules == "" {
		t.Skip(
			"this test needs the npm packages e2b and @daytonaio/sdk: name their node_modules in SANDBIND_TEST_NODE_MODULES",
		)
	}
	for name, start := range services {
		t.Run(name, func(t *testing.T) {
			s := start(t, habits{})
			cmd := exec.CommandContext(
				t.Context(),
				NeedProgram(t, "node"),
				Must(filepath.Abs("testdata/"+name+".cjs"))(t),
				s.url,
				s.key,
			)
			// The SDKs read their settings from the environment and from .env files, so they get neither.
			cmd.Env, cmd.Dir = []string{"NODE_PATH=" + modules}, t.TempDir()
			out, err := cmd.CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			Contains(t, string(out), "all steps passed")
			Equal(t, "sandboxes left", len(s.Sandboxes()), 0)
		})
	}
}
