package sandbind_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// The manual's examples may use these packages, and these names without declaring them.
var (
	docImports = strings.Fields(
		`context database/sql errors fmt io log net/http os strings testing testing/synctest time
		crypto/rand filippo.io/age github.com/jackc/pgx/v5/pgxpool github.com/jackc/pgx/v5/stdlib gocloud.dev/blob
		. ./workspace/blobstorage ./binding ./conformance ./gateway ./lifecycle ./memstore ./otelsandbind ./pgstore ./providers
		./providers/daytona ./providers/docker ./providers/e2b ./providers/fake ./providers/local ./sqlitestore ./toolkit ./toolkit/mcp
		./toolkit/preview ./toolkit/process ./toolkit/python ./usage ./workspace ./workspace/agestorage`,
	)
	docNames = `
var (
	sb *sandbind.Client; ctx context.Context; err error; cfg lifecycle.Config; m *lifecycle.Manager; lease *lifecycle.Lease; key, branch binding.Key
	store binding.Store; provider providers.Provider; backups workspace.Backups; kit *toolkit.Kit; token binding.Token; db *sql.DB
	w http.ResponseWriter; r *http.Request; server *http.Server; app http.Handler; sigterm chan os.Signal; first, next time.Time
	userID, conversationID, messageID, callID, name, tenant, dir, secret string; arguments, newKey, oldKey []byte
)
func must[T any](T, error) T { panic("") }
func authenticate(*http.Request) (binding.Key, error) { panic("") }
func searchDocs(context.Context, string, []byte) (string, error) { panic("") }
func runAgent(context.Context, *lifecycle.Lease) error { panic("") }
func yourLoop(context.Context, *sandbind.Turn) error { panic("") }
func searchIndex(context.Context, string, string, int) ([]string, error) { panic("") }
func newToken(binding.Key) string { panic("") }
func freshTable(*testing.T) string { panic("") }
func open(*testing.T, string) binding.Store { panic("") }
`
)

func manualPages(t *testing.T) []string {
	return slices.Concat(
		[]string{"README.md"},
		Must(filepath.Glob("docs/*.md"))(t),
		Must(filepath.Glob("examples/*/README.md"))(t),
	)
}

func TestTheManualsGoCodeCompiles(t *testing.T) {
	listed := exec.Command(
		"go",
		append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, docImports...)...)
	exports, source := map[string]string{}, "package manual\n"
	for line := range strings.Lines(string(Must(listed.Output())(t))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
		source += fmt.Sprintf("import %q\n", path)
	}
	source += docNames
	examples := 0
	for _, page := range manualPages(t) {
		text := string(Must(os.ReadFile(page))(t))
		for _, at := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatchIndex(text, -1) {
			code := fmt.Sprintf("\n//line %s:%d\n%s", page, strings.Count(text[:at[2]], "\n")+1, text[at[2]:at[3]])
			examples++
			if !strings.HasPrefix(text[at[2]:], "func ") {
				code = "\nfunc _() error {" + code + "return nil }"
			}
			source += code
		}
	}
	files := token.NewFileSet()
	config := types.Config{
		Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
			return os.Open(exports[path])
		}),
		Error: func(err error) {
			if !strings.Contains(err.Error(), "and not used") {
				t.Error(err)
			}
		},
	}
	// Error has heard
	_, _ = config.Check("manual", files, []*ast.File{Must(parser.ParseFile(files, "manual.go", source, 0))(t)}, nil)
	Equal(t, "whether the examples were found", examples > 40, true)
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, page := range manualPages(t) {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(string(Must(os.ReadFile(page))(t)), "")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			Must(os.Stat(target))(t)
			if link[2] == "" {
				continue
			}
			headings := regexp.MustCompile(`(?m)^#+ .*`).FindAllString(string(Must(os.ReadFile(target))(t)), -1)
			if !slices.ContainsFunc(headings, func(heading string) bool {
				return strings.ReplaceAll(
					strings.ToLower(strings.TrimSpace(punctuation.ReplaceAllString(heading, ""))),
					" ",
					"-",
				) == link[2]
			}) {
				t.Errorf("%s links to %s#%s", page, target, link[2])
			}
		}
	}
}
