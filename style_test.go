package sandbind_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// maxTerms is the most terms that && and || may join in one expression.
const maxTerms = 4

// TestPlainCode holds the rules of docs/contributing.md that golangci-lint has no linter for.
func TestPlainCode(t *testing.T) {
	OK(t, filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "testdata":
			return fs.SkipDir
		case filepath.Ext(name) == ".go":
			for _, complaint := range styleComplaints(t, name, nil) {
				t.Error(complaint)
			}
		}
		return nil
	}))
}

func TestEachStyleRuleIsChecked(t *testing.T) {
	for statement, want := range map[string]string{
		"if stop(); err != nil {}":        "does not test",
		"if o.Skip = nil; err != nil {}":  "does not test",
		"if n := f(); err != nil {}":      "does not test",
		"switch stop(); {}":               "does not test",
		"_ = a && b && (c || d || !e)":    "5 terms",
		"_ = map[bool]int{true: 1}[a]":    "map[bool]",
		"a.x, a.y, a.z = f(), 2, 3":       "3 assignments",
		"if err := f(); err != nil {}":    "",
		"switch n := f(); { case n > 0:}": "",
	} {
		source := "package p; func _() {" + statement + "}"
		got := strings.Join(styleComplaints(t, "p.go", source), "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", statement, got, want)
		}
	}
}

// styleComplaints checks source or, if that is nil, the named file.
func styleComplaints(t *testing.T, name string, source any) (complaints []string) {
	files := token.NewFileSet()
	file := Must(parser.ParseFile(files, name, source, parser.SkipObjectResolution))(t)
	isTest := strings.HasSuffix(name, "_test.go")
	ast.Inspect(file, func(node ast.Node) bool {
		complaint := styleComplaint(node, isTest)
		if complaint != "" {
			complaints = append(complaints, fmt.Sprintf("%s: %s", files.Position(node.Pos()), complaint))
		}
		return complaint == ""
	})
	return complaints
}

func styleComplaint(node ast.Node, isTest bool) string {
	const untested = "the condition does not test what its initialiser made: put the statement on its own line"
	switch node := node.(type) {
	case *ast.IfStmt:
		if node.Init != nil && !testsResultOf(node.Init, node.Cond) {
			return untested
		}
	case *ast.SwitchStmt:
		if node.Init != nil && !testsResultOf(node.Init, switchConditions(node)...) {
			return untested
		}
	case *ast.BinaryExpr:
		if n := countTerms(node); n > maxTerms {
			return fmt.Sprintf("a condition of %d terms: name its parts", n)
		}
	case *ast.IndexExpr:
		if table, ok := node.X.(*ast.CompositeLit); ok && strings.HasPrefix(types.ExprString(table.Type), "map[bool]") {
			return "a map[bool] in place of an if"
		}
	case *ast.AssignStmt:
		if len(node.Rhs) > 2 && !isTest {
			return fmt.Sprintf("%d assignments in one statement: give each its own line", len(node.Rhs))
		}
	}
	return ""
}

func switchConditions(statement *ast.SwitchStmt) (conditions []ast.Expr) {
	if statement.Tag != nil {
		return []ast.Expr{statement.Tag}
	}
	for _, clause := range statement.Body.List {
		conditions = append(conditions, clause.(*ast.CaseClause).List...)
	}
	return conditions
}

// testsResultOf reports whether init assigns to a variable that one of the conditions uses.
func testsResultOf(init ast.Stmt, conditions ...ast.Expr) bool {
	assignment, ok := init.(*ast.AssignStmt)
	if !ok {
		return false
	}
	var assigned []string
	for _, target := range assignment.Lhs {
		assigned = append(assigned, types.ExprString(target))
	}
	for _, condition := range conditions {
		for node := range ast.Preorder(condition) {
			if variable, ok := node.(*ast.Ident); ok && slices.Contains(assigned, variable.Name) {
				return true
			}
		}
	}
	return false
}

func countTerms(expression ast.Expr) int {
	binary, ok := ast.Unparen(expression).(*ast.BinaryExpr)
	if !ok || binary.Op != token.LAND && binary.Op != token.LOR {
		return 1
	}
	return countTerms(binary.X) + countTerms(binary.Y)
}
