package functions

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

// toolPrefix keeps a function such as "search" apart from the built-in tool.
const toolPrefix = "app_"

// Describe returns what a kit needs in order to tell the model of functions that have passed [Check].
func Describe(all []Function, opts *Options) toolkit.Additions {
	if len(all) == 0 {
		return toolkit.Additions{}
	}
	o := opts.withDefaults()
	additions := toolkit.Additions{
		Python: "`import app` gives the application's functions. Call one as app.NAME(argument=…), for plain values " +
			"or an app.Error. For several at once, use threads or asyncio.to_thread.",
		Shell: "`app NAME --argument VALUE` calls one of the application's functions, and prints JSON.",
		Either: fmt.Sprintf(
			"The application's functions run outside the sandbox, up to %d times for a message:", o.MaxCalls),
	}
	for _, f := range all {
		additions.Either += "\n" + f.help()
		if f.isTool {
			additions.Custom = append(additions.Custom, f.asTool(o.Logger))
		}
	}
	return additions
}

func (f Function) asTool(log *slog.Logger) toolkit.CustomTool {
	var schema map[string]any
	encoded, _ := json.Marshal(f.in) // A schema that the library made is valid JSON.
	_ = json.Unmarshal(encoded, &schema)
	if schema["properties"] == nil {
		schema["properties"] = map[string]any{} // OpenAI requires it.
	}
	run := func(ctx context.Context, _ *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
		answer := f.run(ctx, call.Arguments, log, make(chan struct{}, 1))
		if answer.Failure != "" {
			return toolkit.Result{Text: answer.Message, IsError: true}, context.Cause(ctx)
		}
		return toolkit.Result{Text: string(answer.Value)}, nil
	}
	return toolkit.CustomTool{
		Tool:      toolkit.Tool{Name: toolPrefix + f.name, Description: f.description, Schema: schema},
		NoSandbox: true,
		Run:       run,
	}
}

func (f Function) forGuest() wire.Function {
	described := wire.Function{Name: f.name, Help: f.help()}
	for _, name := range f.in.PropertyOrder {
		property := f.in.Properties[name]
		described.Parameters = append(described.Parameters, wire.Parameter{
			Name:     name,
			Type:     typeOf(property),
			ItemType: typeOf(cmp.Or(property.Items, anything)),
			Required: slices.Contains(f.in.Required, name),
		})
	}
	return described
}

func (f Function) help() string {
	lines := []string{f.signature(), f.description}
	for _, name := range f.in.PropertyOrder {
		if about := f.in.Properties[name].Description; about != "" {
			lines = append(lines, name+": "+about)
		}
	}
	return strings.Join(lines, "\n    ")
}

// signature is in the manner of Python.
func (f Function) signature() string {
	var parameters []string
	for _, name := range f.in.PropertyOrder {
		parameter := name + ": " + pythonType(f.in.Properties[name])
		if !slices.Contains(f.in.Required, name) {
			parameter += " = None"
		}
		parameters = append(parameters, parameter)
	}
	return fmt.Sprintf("%s(%s) -> %s", f.name, strings.Join(parameters, ", "), pythonType(cmp.Or(f.out, anything)))
}

var pythonTypes = map[string]string{"string": "str", "integer": "int", "number": "float", "boolean": "bool"}

func pythonType(schema *jsonschema.Schema) string {
	kind := typeOf(schema)
	switch {
	case kind == "array":
		return "list[" + pythonType(cmp.Or(schema.Items, anything)) + "]"
	case kind != "object":
		return cmp.Or(pythonTypes[kind], "Any")
	case len(schema.Properties) == 0:
		return "dict"
	}
	var members []string
	for _, name := range schema.PropertyOrder {
		member := fmt.Sprintf("%q: %s", name, pythonType(schema.Properties[name]))
		if !slices.Contains(schema.Required, name) {
			member += " (optional)"
		}
		members = append(members, member)
	}
	return "{" + strings.Join(members, ", ") + "}"
}
