package toolkit

import (
	"context"
	"fmt"
	"strings"
)

// Tool is a definition to give a model.
type Tool struct {
	Name, Description string
	// Schema is a JSON Schema of the arguments. It is the caller's to change. Some APIs need [Tool.StrictSchema] or
	// [Tool.GeminiSchema] instead.
	Schema map[string]any
	// ReadOnly means that it changes nothing in the sandbox.
	ReadOnly bool
}

// tool is one tool's definition and its work.
type tool struct {
	name       string
	describe   func(*Kit) string
	parameters parameters
	run        func(context.Context, *call) error
	readOnly   bool
	// alwaysRuns reports whether a call must not be answered from memory, though the tool is not read-only.
	alwaysRuns func(arguments) bool
	// custom is set for one of the host's, which has no parameters and no run.
	custom *CustomTool
}

func (t tool) schema() map[string]any {
	if t.custom != nil {
		return copySchema(t.custom.Schema)
	}
	return t.parameters.schema()
}

// isRemembered reports whether a call that has an ID runs only once.
func (t tool) isRemembered(args arguments) bool {
	if t.alwaysRuns != nil && t.alwaysRuns(args) {
		return false
	}
	return !t.readOnly
}

func described(description string) func(*Kit) string { return func(*Kit) string { return description } }

func find(tools []tool, name string) (tool, bool) {
	for _, t := range tools {
		if t.name == name {
			return t, true
		}
	}
	return tool{}, false
}

func namesOf(tools []tool) string {
	var names []string
	for _, t := range tools {
		names = append(names, t.name)
	}
	return strings.Join(names, ", ")
}

// refusal is an error for the model, which it can act on.
type refusal string

func (r refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }
