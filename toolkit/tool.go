package toolkit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// tool is one tool's definition and its work.
type tool struct {
	name       string
	describe   func(*Kit) string
	parameters []parameter
	run        func(context.Context, *call) error
	readOnly   bool
	// resumable means that run finds the work of an earlier try, and so may be repeated.
	resumable bool
}

type parameter struct {
	name, kind, about string
	required          bool
}

const text, integer, boolean = "string", "integer", "boolean"

func namesOf(tools []tool) string {
	var names []string
	for _, t := range tools {
		names = append(names, t.name)
	}
	return strings.Join(names, ", ")
}

func (t tool) schema() map[string]any {
	properties := map[string]any{}
	required := []string{}
	for _, p := range t.parameters {
		properties[p.name] = (map[string]any{"type": p.kind, "description": p.about})
		if p.required {
			required = append(required, p.name)
		}
	}
	return map[string]any{
		"type":                 "object",
		"properties":           properties,
		"required":             required,
		"additionalProperties": false,
	}
}

// refusal is an error for the model, which it can act on.
type refusal string

func (r refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// arguments are those of a call, each of its parameter's kind. One that was left out is zero.
type arguments map[string]any

func (a arguments) text(name string) string {
	value, _ := a[name].(string)
	return value
}
func (a arguments) number(name string) int {
	value, _ := a[name].(float64)
	return int(value)
}
func (a arguments) flag(name string) bool {
	value, _ := a[name].(bool)
	return value
}

const maxArguments = 2 << 20

// parse takes null for an argument that is left out, as models send it.
func (t tool) parse(raw json.RawMessage) (args arguments, _ error) {
	if len(raw) > maxArguments {
		return nil, refuse(
			"The arguments are %d bytes long, over the limit of %d. Do it in parts.",
			len(raw),
			maxArguments,
		)
	}
	if err := json.Unmarshal(raw, &args); err != nil && len(bytes.TrimSpace(raw)) > 0 {
		return nil, refuse("The arguments are not a JSON object. %s", t.usage())
	}
	maps.DeleteFunc(args, func(_ string, value any) bool { return value == nil })
	for _, name := range slices.Sorted(maps.Keys(args)) {
		i := slices.IndexFunc(t.parameters, func(p parameter) bool { return p.name == name })
		if i < 0 {
			return nil, refuse("There is no argument %.40q. %s", name, t.usage())
		} else if kindOf(args[name]) != t.parameters[i].kind {
			return nil, refuse("The argument %q has the wrong type. %s", name, t.usage())
		}
	}
	for _, p := range t.parameters {
		if _, given := args[p.name]; p.required && !given {
			return nil, refuse("The argument %q is missing. %s", p.name, t.usage())
		}
	}
	return args, nil
}

func kindOf(value any) string {
	switch value := value.(type) {
	case string:
		return text
	case bool:
		return boolean
	case float64:
		if value == math.Trunc(value) && math.Abs(value) <= math.MaxInt32 {
			return integer
		}
	}
	return ""
}

func (t tool) usage() string {
	var parts []string
	for _, p := range t.parameters {
		need := "optional"
		if p.required {
			need = "required"
		}
		parts = append(parts, fmt.Sprintf("%s (%s, %s)", p.name, p.kind, need))
	}
	return fmt.Sprintf("%s takes: %s.", t.name, strings.Join(parts, ", "))
}
