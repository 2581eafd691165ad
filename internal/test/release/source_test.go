package release

import (
	"archive/zip"
	"bytes"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

const (
	releaseCommit = "85aeea9"
	module        = "github.com/sandbind/sandbind/"
	moduleRoot    = "../../.."
)

// modelSDK matches the imports that only examples/agents, a module of its own, can resolve. Their uses go unchecked.
var modelSDK = regexp.MustCompile(`github\.com/(anthropics|openai)/`)

func goOrGit(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = moduleRoot
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, &stderr)
	}
	return out
}

// releaseTree returns the release's files, from git's history.
func releaseTree(t *testing.T) fs.FS {
	if err := exec.Command("git", "-C", moduleRoot, "cat-file", "-e", releaseCommit+"^{commit}").Run(); err != nil {
		t.Skipf(
			"this test needs git and commit %s, which a shallow clone or a module zip lacks: %v",
			releaseCommit,
			err,
		)
	}
	archive := goOrGit(t, "git", "archive", "--format=zip", "-0", releaseCommit)
	return Must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))(t)
}

// program is source code of the release's, by package, to be checked against today's library.
type program struct {
	t        *testing.T
	files    *token.FileSet
	packages map[string][]*ast.File
	checked  map[string]*types.Package
	today    types.Importer
	// tolerated matches the errors that are no fault of the library's.
	tolerated *regexp.Regexp
}

func newProgram(t *testing.T, tolerated *regexp.Regexp) *program {
	return &program{
		t:         t,
		files:     token.NewFileSet(),
		packages:  map[string][]*ast.File{},
		checked:   map[string]*types.Package{},
		tolerated: tolerated,
	}
}

func (p *program) parse(name string, source []byte) *ast.File {
	return Must(parser.ParseFile(p.files, releaseCommit+":"+name, source, 0))(p.t)
}

func importsOf(t *testing.T, file *ast.File) (paths []string) {
	for _, spec := range file.Imports {
		paths = append(paths, Must(strconv.Unquote(spec.Path.Value))(t))
	}
	return paths
}

// check compiles today's version of all that the program imports, and reports each of the program's type errors.
func (p *program) check() {
	list := []string{"go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, file := range slices.Concat(slices.Collect(maps.Values(p.packages))...) {
		for _, imported := range importsOf(p.t, file) {
			if p.packages[imported] == nil && !modelSDK.MatchString(imported) {
				list = append(list, imported)
			}
		}
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(goOrGit(p.t, list...))) {
		imported, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[imported] = file
	}
	p.today = importer.ForCompiler(p.files, "gc", func(imported string) (io.ReadCloser, error) {
		return os.Open(exports[imported])
	})
	for _, name := range slices.Sorted(maps.Keys(p.packages)) {
		Must(p.Import(name))(p.t)
	}
}

// Import implements [types.Importer].
func (p *program) Import(name string) (*types.Package, error) {
	if p.packages[name] == nil {
		return p.today.Import(name)
	}
	if p.checked[name] == nil {
		config := types.Config{Importer: p, Error: p.report}
		p.checked[name], _ = config.Check(name, p.files, p.packages[name], nil) // report has had every error
	}
	return p.checked[name], nil
}

func (p *program) report(err error) {
	if !p.tolerated.MatchString(err.Error()) {
		p.t.Error(err)
	}
}

func TestTheManualStillBuilds(t *testing.T) {
	tree := releaseTree(t)
	source := string(Must(os.ReadFile("testdata/manual_prelude.go"))(t))
	goBlock := regexp.MustCompile("(?s)```go\n(.*?)```")
	blocks := 0
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/README.md"} {
		for _, page := range Must(fs.Glob(tree, pattern))(t) {
			text := string(Must(fs.ReadFile(tree, page))(t))
			for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
				line := strings.Count(text[:at[2]], "\n") + 1
				source += declaration(page, line, text[at[2]:at[3]])
				blocks++
			}
		}
	}
	Equal(t, "blocks of Go", blocks, 51)
	p := newProgram(t, regexp.MustCompile("and not used"))
	p.packages["manual"] = []*ast.File{p.parse("manual.go", []byte(source))}
	p.check()
}

// declaration puts a page's block of code in a function, unless it is one.
func declaration(page string, line int, block string) string {
	placed := fmt.Sprintf("\n//line %s:%d\n%s", page, line, block)
	if strings.HasPrefix(block, "func ") {
		return placed
	}
	return "\nfunc _() error {" + placed + "return nil }"
}

// This takes the programs under examples, and the packages' own examples for godoc.
func TestTheExamplesStillBuild(t *testing.T) {
	tree := releaseTree(t)
	p := newProgram(t, regexp.MustCompile("could not import "+modelSDK.String()+"|undefined: (anthropic|openai)$"))
	OK(t, fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		inExamples := strings.HasPrefix(name, "examples/") && path.Ext(name) == ".go"
		if err != nil || !inExamples && path.Base(name) != "example_test.go" {
			return err
		}
		file := p.parse(name, Must(fs.ReadFile(tree, name))(t))
		if slices.ContainsFunc(importsOf(t, file), isInternal) { // no user could have copied it
			return nil
		}
		pkg := module + path.Dir(name)
		if strings.HasSuffix(file.Name.Name, "_test") {
			pkg += "_test"
		}
		p.packages[pkg] = append(p.packages[pkg], file)
		return nil
	}))
	Equal(t, "packages", len(p.packages), 26)
	p.check()
}

func isInternal(imported string) bool { return strings.HasPrefix(imported, module+"internal/") }
