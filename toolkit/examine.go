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

// Inventory is what a sandbox has. It can be stored as JSON.
type Inventory struct {
	// Examined means that the next three fields are known.
	Examined bool `json:"examined,omitempty"`
	// Python is a version such as "3.13", or empty if there is none that the tools can use.
	Python string `json:"python,omitempty"`
	// Packages and Programs have only well-known names.
	Packages []string `json:"packages,omitempty"`
	Programs []string `json:"programs,omitempty"`
	// Offline means that it has no route out. With one, its provider may still block it.
	Offline bool `json:"offline,omitempty"`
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
	found, err := k.TakeInventory(ctx, s)
	if err != nil {
		return nil, err
	}
	return k.Describing(found), nil
}

// TakeInventory is the half of [Kit.Examine] that needs a sandbox.
func (k *Kit) TakeInventory(ctx context.Context, s providers.Sandbox) (Inventory, error) {
	if isFake(s) {
		return Inventory{}, nil
	}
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
		return Inventory{}, fmt.Errorf("toolkit: examining the sandbox: %w", err)
	}
	lines := strings.Split(printed.String(), "\n")
	among := func(known []string, verb string) []string {
		return slices.DeleteFunc(slices.Clone(known), func(name string) bool {
			return !slices.Contains(lines, verb+name)
		})
	}
	found := Inventory{
		Examined: true,
		Packages: among(knownPackages, "imports "),
		Programs: among(knownPrograms, "has "),
		Offline:  slices.Contains(lines, "offline"),
	}
	if version := pythonVersion.FindStringSubmatch(printed.String()); version != nil {
		found.Python = version[1]
	}
	return found, nil
}

// Describing is the other half of [Kit.Examine]: it returns a kit like k whose descriptions tell an inventory.
func (k *Kit) Describing(found Inventory) *Kit {
	described := *k
	described.found = found
	if found.Examined && found.Python == "" {
		described.tools = slices.DeleteFunc(slices.Clone(k.tools), func(t tool) bool { return t.name == Python })
	}
	return &described
}

func (i Inventory) aboutPython() string {
	switch {
	case !i.Examined:
		return ""
	case len(i.Packages) == 0:
		return fmt.Sprintf(" It is Python %s, with no pip and none of the common packages.", i.Python)
	}
	return fmt.Sprintf(" It is Python %s, whose packages include: %s.", i.Python, strings.Join(i.Packages, ", "))
}

func (i Inventory) aboutPrograms() string {
	if len(i.Programs) == 0 {
		return ""
	}
	return fmt.Sprintf(" The programs include: %s.", strings.Join(i.Programs, ", "))
}

func (i Inventory) aboutNetwork() string {
	if !i.Offline {
		return ""
	}
	return " There is no network, so nothing can be downloaded or installed from the internet."
}
