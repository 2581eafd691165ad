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
	docImports = strings.Fields(`context crypto/rand errors fmt io log net/http os strings testing testing/synctest time
		. ./gateway ./lifecycle ./otelsandbind ./providers ./providers/daytona ./providers/docker ./providers/e2b
		./providers/fake ./providers/kubernetes ./providers/local ./toolkit ./toolkit/mcp ./usage ./workspace`)
	docNames = `
var (
	sb *sandbind.Client; ctx context.Context; err error; cfg sandbind.Config; key, branch sandbind.Key
	provider, oldProvider providers.Provider; oldSpec providers.Spec; w http.ResponseWriter; r *http.Request; app http.Handler
	userID, conversationID, messageID, callID, name, tenant string; arguments, newKey, oldKey []byte; first, next time.Time
)
func must[T any](T, error) T { panic("") }
func authenticate(*http.Request) (sandbind.Key, error) { panic("") }
func searchDocs(context.Context, string, []byte) (string, error) { panic("") }
func yourLoop(context.Context, *sandbind.Turn) error { panic("") }
func searchIndex(context.Context, string, string, int) ([]string, error) { panic("") }
func newToken(sandbind.Key) string { panic("") }
func capOfPlan(string) int { panic("") }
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
			if strings.HasPrefix(text[at[2]:], "package ") {
				continue // A whole program is one of the examples, whose test compares the two.
			}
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
	Equal(t, "whether the examples were found", examples > 30, true)
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, page := range append(manualPages(t), "CHANGELOG.md") {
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

// testNames returns the tests and benchmarks in the files that match some patterns.
func testNames(t *testing.T, patterns ...string) (names []string) {
	declaration := regexp.MustCompile(`(?m)^func ((?:Test|Benchmark|Fuzz)\w+)`)
	for _, pattern := range patterns {
		for _, file := range Must(filepath.Glob(pattern))(t) {
			for _, match := range declaration.FindAllSubmatch(Must(os.ReadFile(file))(t), -1) {
				names = append(names, string(match[1]))
			}
		}
	}
	return names
}

// The CLI's tests run the manual's other command lines. These take too long to run, so this checks what they name.
func TestTheManualNamesPackagesAndTestsThatExist(t *testing.T) {
	all := testNames(t, "*_test.go", "*/*_test.go", "*/*/*_test.go")
	command := regexp.MustCompile(`\bgo (?:test|run|generate) (?:-C )?([\w./]+)(.*)`)
	selection := regexp.MustCompile(`-(?:run|bench|fuzz) '?([\w|$]+)`)
	for _, page := range manualPages(t) {
		text := string(Must(os.ReadFile(page))(t))
		for _, name := range regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(text, -1) {
			if !slices.Contains(all, name[1]) {
				t.Errorf("%s names %s", page, name[1])
			}
		}
		for _, line := range command.FindAllStringSubmatch(text, -1) {
			dir := strings.TrimSuffix(line[1], "...")
			Must(os.Stat(dir))(t)
			names := testNames(t, filepath.Join(dir, "*_test.go"))
			for _, selected := range selection.FindAllStringSubmatch(line[2], -1) {
				for pattern := range strings.SplitSeq(selected[1], "|") {
					if !slices.ContainsFunc(names, regexp.MustCompile(pattern).MatchString) {
						t.Errorf("%s: %q selects nothing in %s", page, pattern, dir)
					}
				}
			}
		}
	}
}
