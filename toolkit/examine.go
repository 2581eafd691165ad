package toolkit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/providers"
)

// Only these names can reach a description, so a sandbox cannot put its own words there.
var (
	knownPrograms = strings.Fields(
		"bash cargo curl ffmpeg gcc git go java jq make node npm pandoc rg sqlite3 unzip uv wget",
	)
	knownPackages = strings.Fields(
		"PIL bs4 docx duckdb flask matplotlib numpy openpyxl pandas pip plotly polars pyarrow pypdf " +
			"requests scipy seaborn sklearn sympy torch",
	)
	pythonVersion = regexp.MustCompile(`(?m)^python (3\.\d{1,2})$`)
)

// inventory is what a sandbox has.
type inventory struct {
	python             string
	packages, programs []string
	// offline means that it has no route out. With one, its provider may still block it.
	offline bool
}

const examineScript = `for program in $1; do command -v "$program" >/dev/null && echo "has $program"; done
[ -r /proc/net/route ] && ! grep -qsEv '^Iface|^lo\s|\slo$' /proc/net/route /proc/net/ipv6_route && echo offline
cd / && "$0" -c 'import importlib.util, sys
if sys.version_info >= (3, 9): print("python %d.%d" % sys.version_info[:2])
for name in sys.argv[1:]: importlib.util.find_spec(name) and print("imports", name)' $2`

// Examine returns a kit like k whose descriptions tell which Python, and which well-known packages and programs, a
// sandbox has, and whether it has no network. If it has no fit Python, that tool is left out. Do it once for each
// environment, or for each session.
func (k *Kit) Examine(ctx context.Context, s providers.Sandbox) (*Kit, error) {
	printed := providers.NewOutputBuffer(4<<10, 0)
	args := []string{
		"/bin/sh",
		"-c",
		examineScript,
		k.cfg.PythonProgram,
		strings.Join(knownPrograms, " "),
		strings.Join(knownPackages, " "),
	}
	if _, err := s.Exec(ctx, providers.Command{Args: args, Stdout: printed}); err != nil {
		return nil, fmt.Errorf("toolkit: examining the sandbox: %w", err)
	}
	lines := strings.Split(printed.String(), "\n")
	among := func(known []string, verb string) []string {
		return slices.DeleteFunc(slices.Clone(known), func(name string) bool {
			return !slices.Contains(lines, verb+name)
		})
	}
	examined := &Kit{
		cfg:   k.cfg,
		tools: slices.Clone(k.tools),
		queue: k.queue,
		found: &inventory{
			packages: among(knownPackages, "imports "),
			programs: among(knownPrograms, "has "),
			offline:  slices.Contains(lines, "offline"),
		},
	}
	if version := pythonVersion.FindStringSubmatch(printed.String()); version != nil {
		examined.found.python = version[1]
	} else {
		examined.tools = slices.DeleteFunc(examined.tools, func(t tool) bool { return t.name == Python })
	}
	return examined, nil
}

func (i *inventory) aboutPython() string {
	switch {
	case i == nil:
		return ""
	case len(i.packages) == 0:
		return fmt.Sprintf(" It is Python %s, with no pip and none of the common packages.", i.python)
	}
	return fmt.Sprintf(" It is Python %s, whose packages include: %s.", i.python, strings.Join(i.packages, ", "))
}

func (i *inventory) aboutPrograms() string {
	if i == nil || len(i.programs) == 0 {
		return ""
	}
	return fmt.Sprintf(" The programs include: %s.", strings.Join(i.programs, ", "))
}

func (i *inventory) aboutNetwork() string {
	if i == nil || !i.offline {
		return ""
	}
	return " There is no network, so nothing can be downloaded or installed from the internet."
}
