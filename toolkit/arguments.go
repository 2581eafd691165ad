package toolkit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// kind is a type in JSON Schema.
type kind string

const (
	text    kind = "string"
	integer kind = "integer"
	boolean kind = "boolean"
	list    kind = "array"
)

type parameter struct {
	name     string
	kind     kind
	about    string
	required bool
	// items describes the objects in a list.
	items parameters
}

type parameters []parameter

func (ps parameters) schema() map[string]any {
	properties := map[string]any{}
	required := []string{}
	for _, p := range ps {
		property := map[string]any{"type": string(p.kind), "description": p.about}
		if p.kind == list {
			property["items"] = p.items.schema()
		}
		properties[p.name] = property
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

// String describes the parameters to a model that has got them wrong.
func (ps parameters) String() string {
	var parts []string
	for _, p := range ps {
		about := string(p.kind)
		if p.kind == list {
			about = fmt.Sprintf("array of {%v}", p.items)
		}
		need := "optional"
		if p.required {
			need = "required"
		}
		parts = append(parts, fmt.Sprintf("%s (%s, %s)", p.name, about, need))
	}
	return strings.Join(parts, ", ")
}

// arguments are those of a call, each of its parameter's kind. One that was left out is zero.
type arguments map[string]any

func (a arguments) has(name string) bool { return a[name] != nil }

func (a arguments) text(name string) string {
	value, _ := a[name].(string)
	return value
}

func (a arguments) number(name string) int {
	value, _ := a[name].(int)
	return value
}

func (a arguments) flag(name string) bool {
	value, _ := a[name].(bool)
	return value
}

func (a arguments) list(name string) []arguments {
	value, _ := a[name].([]arguments)
	return value
}

const (
	maxArguments = 2 << 20
	maxListItems = 100
)

// splitObject returns the members of a JSON object. No text at all is an empty one.
func splitObject(raw []byte) (members map[string]json.RawMessage, _ error) {
	if len(raw) > maxArguments {
		return nil, refuse(
			"The arguments are %d bytes long, over the limit of %d. Do it in parts.", len(raw), maxArguments)
	}
	if err := json.Unmarshal(raw, &members); err != nil && len(bytes.TrimSpace(raw)) > 0 {
		return nil, refuse("The arguments are not a JSON object.")
	}
	return members, nil
}

func (ps parameters) parse(raw []byte) (arguments, error) {
	members, err := splitObject(raw)
	if err != nil {
		return nil, err
	}
	args := arguments{}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		// Models send null for what they leave out.
		if string(members[name]) == "null" {
			continue
		}
		i := slices.IndexFunc(ps, func(p parameter) bool { return p.name == name })
		if i < 0 {
			return nil, refuse("There is no argument %.40q.", name)
		}
		args[name], err = ps[i].parse(members[name])
		if err != nil {
			return nil, err
		}
	}
	for _, p := range ps {
		if p.required && !args.has(p.name) {
			return nil, refuse("The argument %q is missing.", p.name)
		}
	}
	return args, nil
}

// parse takes a value with quotes or without, since some models quote numbers, booleans and lists on every call.
// It returns nil for the empty text that they send for one that they leave out.
func (p parameter) parse(raw json.RawMessage) (any, error) {
	wrongType := refuse("The argument %q has the wrong type.", p.name)
	var value string
	if json.Unmarshal(raw, &value) != nil {
		value = string(raw)
	}
	if p.kind == text {
		if raw[0] == '{' || raw[0] == '[' {
			return nil, wrongType
		}
		return value, nil
	}

	value = strings.TrimSpace(value)
	switch {
	case value == "":
		return nil, nil
	case p.kind == integer:
		number, err := strconv.ParseFloat(value, 64)
		if err != nil || number != math.Trunc(number) || math.Abs(number) > math.MaxInt32 {
			return nil, wrongType
		}
		return int(number), nil
	case p.kind == boolean:
		flag, err := strconv.ParseBool(value)
		if err != nil {
			return nil, wrongType
		}
		return flag, nil
	}
	var items []json.RawMessage
	if json.Unmarshal([]byte(value), &items) != nil {
		return nil, wrongType
	}
	return p.parseItems(items)
}

func (p parameter) parseItems(items []json.RawMessage) ([]arguments, error) {
	if len(items) > maxListItems {
		return nil, refuse("The argument %q has over %d items. Do it in parts.", p.name, maxListItems)
	}
	parsed := make([]arguments, len(items))
	for i, item := range items {
		var err error
		parsed[i], err = p.items.parse(item)
		if err != nil {
			return nil, refuse("In item %d of %q: %v", i+1, p.name, err)
		}
	}
	return parsed, nil
}
