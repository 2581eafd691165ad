package sandbind_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

const module = "github.com/sandbind/sandbind/"

// mayImport lists, for each public package, what it may import besides the standard library and
// internal/. A rule that ends in a slash is a prefix.
var mayImport = map[string][]string{
	".": {
		"binding",
		"providers",
		"lifecycle",
		"gateway",
		"sqlitestore",
		"toolkit",
		"toolkit/functions",
		"toolkit/inputs",
		"toolkit/preview",
		"usage",
		"workspace",
		"golang.org/x/sync/errgroup",
	},
	"binding":               {},
	"providers":             {},
	"providers/local":       {"providers"},
	"providers/fake":        {"providers"},
	"providers/e2b":         {"providers"},
	"providers/daytona":     {"providers"},
	"providers/docker":      {"providers", "github.com/moby/moby/", "github.com/containerd/errdefs"},
	"providers/kubernetes":  {"providers", "k8s.io/", "github.com/coder/websocket"},
	"providers/httpfault":   {},
	"providers/e2b/e2btest": {"providers", "providers/e2b", "providers/httpfault"},
	"providers/daytona/daytonatest": {
		"providers",
		"providers/daytona",
		"providers/httpfault",
		"github.com/coder/websocket",
	},
	"workspace": {
		"binding",
		"providers",
		"lifecycle",
		"github.com/bmatcuk/doublestar/v4",
		"github.com/klauspost/compress/",
		"github.com/restic/chunker",
		"golang.org/x/sync/errgroup",
	},
	"workspace/agestorage":  {"workspace", "providers", "filippo.io/age"},
	"workspace/blobstorage": {"workspace", "gocloud.dev/"},
	"pgstore":               {"binding", "github.com/jackc/pgx/"},
	"redisstore":            {"binding", "github.com/redis/go-redis/v9"},
	"storecopy":             {"binding", "golang.org/x/sync/errgroup", "golang.org/x/text/"},
	"otelsandbind":          {"binding", "providers", "lifecycle", "gateway", "toolkit", "go.opentelemetry.io/"},
	"lifecycle":             {"binding", "providers"},
	"toolkit": {
		"binding",
		"providers",
		"lifecycle",
		"toolkit/process",
		"toolkit/python",
		"toolkit/preview",
		"github.com/bep/imagemeta",
		"github.com/charmbracelet/x/ansi/parser",
		"golang.org/x/image/",
		"golang.org/x/sync/semaphore",
	},
	"toolkit/functions": {"providers", "lifecycle", "toolkit", "github.com/google/jsonschema-go/"},
	"toolkit/inputs":    {"providers", "lifecycle", "toolkit", "go.yaml.in/yaml/v3", "golang.org/x/"},
	"gateway":           {"binding", "providers", "lifecycle", "toolkit"},
	"toolkit/python":    {"providers", "lifecycle", "toolkit/process"},
	"toolkit/mcp": {
		"binding",
		"providers",
		"lifecycle",
		"toolkit",
		"github.com/modelcontextprotocol/go-sdk/",
	},
	"toolkit/process": {"providers"},
	"toolkit/preview": {"binding", "providers", "lifecycle", "toolkit/process", "golang.org/x/"},
	"usage":           {"lifecycle"},
	"memstore":        {"binding"},
	"conformance": {
		"binding",
		"providers",
		"providers/fake",
		"lifecycle",
		"github.com/google/go-cmp/",
		"github.com/anishathalye/porcupine",
	},
	"sqlitestore": {
		"binding",
		"github.com/jmoiron/sqlx",
		"modernc.org/sqlite",
		"modernc.org/sqlite/",
	},
}

// layers lists, for each internal part of a public package, the other parts of it that the part may import.
// No part imports the public package itself.
var layers = map[string]map[string][]string{
	"lifecycle": {
		"rules":    {},
		"tasks":    {},
		"sweep":    {},
		"envs":     {},
		"records":  {"rules"},
		"remote":   {"rules", "envs"},
		"holds":    {"rules", "tasks", "envs", "records", "remote"},
		"caps":     {"rules", "tasks", "records"},
		"meter":    {"rules", "tasks", "envs", "records", "remote"},
		"pool":     {"rules", "tasks", "envs", "records", "remote", "holds", "caps"},
		"parttest": {"rules", "tasks", "envs", "records", "remote", "holds"},
	},
	"workspace": {
		"tree":       {},
		"repo/packs": {"tree"},
		"repo":       {"tree", "repo/packs"},
	},
}

func TestImportsGoOneWay(t *testing.T) {
	for path, imports := range listImports(t) {
		public, part, _ := strings.Cut(strings.TrimPrefix(path, "./"), "/internal/")
		if layers[public] == nil || part == "" {
			continue
		}
		allowed, listed := layers[public][part]
		if !listed {
			t.Errorf("%s has no layer", path)
		}
		for _, imported := range imports {
			other, isPart := strings.CutPrefix(imported, "./"+public+"/internal/")
			if isPart && !slices.Contains(allowed, other) || imported == "./"+public {
				t.Errorf("%s imports %s", path, imported)
			}
		}
	}
}

// The guest's own code would add its dependencies to a user's binary, and builds only for Linux.
func TestOnlyTheGuestsProgramImportsItsServer(t *testing.T) {
	const server = "./internal/guest/server"
	for path, imports := range listImports(t) {
		isGuest := strings.HasPrefix(path, server) || path == "./internal/guest/cmd"
		for _, imported := range imports {
			if !isGuest && strings.HasPrefix(imported, server) || isGuest && imported == "net/http" {
				t.Errorf("%s imports %s", path, imported)
			}
		}
	}
}

func TestRulesArePure(t *testing.T) {
	imports := listImports(t)["./lifecycle/internal/rules"]
	Equal(t, "the rules are listed", slices.Contains(imports, "./binding"), true)
	for _, impure := range []string{"context", "sync", "os", "io", "log/slog", "./internal/random", "./providers"} {
		if slices.Contains(imports, impure) {
			t.Errorf("rules imports %s", impure)
		}
	}
}

// listImports returns what each of the module's packages imports, with "./" for the module.
func listImports(t *testing.T) map[string][]string {
	cmd := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	imports := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(Must(cmd.Output())(t)), module, "./")) {
		fields := strings.Fields(strings.Replace(line, strings.TrimSuffix(module, "/"), "./.", 1))
		imports[fields[0]] = fields[1:]
	}
	return imports
}

func TestImportRules(t *testing.T) {
	imports := listImports(t)
	// What an internal package imports counts against each of its users.
	var check func(pkg, via string)
	check = func(pkg, via string) {
		for _, imported := range imports[via] {
			first, _, _ := strings.Cut(imported, "/")
			name := strings.TrimPrefix(imported, "./")
			switch {
			case imported == "testing" && pkg != "conformance":
				t.Errorf("%s imports testing", pkg)
			case !strings.Contains(first, "."):
			case strings.Contains(imported, "/internal/"):
				check(pkg, imported)
			case !slices.ContainsFunc(mayImport[pkg], func(rule string) bool {
				return rule == name || strings.HasSuffix(rule, "/") && strings.HasPrefix(name, rule)
			}):
				t.Errorf("%s imports %s (in %s)", pkg, name, via)
			}
		}
	}
	for path := range imports {
		pkg, ours := strings.CutPrefix(path, "./")
		if !ours || strings.Contains(path, "/internal/") || strings.HasPrefix(pkg, "cmd/") ||
			strings.HasPrefix(pkg, "examples/") {
			continue
		}
		if _, ok := mayImport[pkg]; !ok {
			t.Errorf("%s has no import rule", pkg)
		}
		check(pkg, path)
	}
}
