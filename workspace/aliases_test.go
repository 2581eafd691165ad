package workspace_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/workspace"
)

// The documentation of a type from an internal package shows none of its members, so its comment must.
func TestEachAliasDocumentsItsMembers(t *testing.T) {
	aliases := map[string]any{
		"Backup":   workspace.Backup{},
		"Change":   workspace.Change{},
		"Limits":   workspace.Limits{},
		"Progress": workspace.Progress{},
		"Pruned":   workspace.Pruned{},
		"Result":   workspace.Result{},
	}
	comments := typeComments(t)
	for name, value := range aliases {
		for field := range reflect.TypeOf(value).Fields() {
			if field.IsExported() {
				Contains(t, comments[name], field.Name)
			}
		}
		for method := range reflect.TypeOf(value).Methods() {
			Contains(t, comments[name], method.Name)
		}
	}
}

func typeComments(t *testing.T) map[string]string {
	files := token.NewFileSet()
	var parsed []*ast.File
	for _, name := range Must(filepath.Glob("*.go"))(t) {
		parsed = append(parsed, Must(parser.ParseFile(files, name, nil, parser.ParseComments))(t))
	}
	comments := map[string]string{}
	for _, declared := range Must(doc.NewFromFiles(files, parsed, "workspace"))(t).Types {
		comments[declared.Name] = declared.Doc
	}
	return comments
}
