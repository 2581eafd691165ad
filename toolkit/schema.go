package toolkit

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// StrictSchema returns the schema as OpenAI's strict mode needs it: every property is required, one that was optional
// may be null, and no others are allowed. [Kit.Call] takes null for an argument that is left out.
func (t Tool) StrictSchema() map[string]any {
	return rewriteSchema(copySchema(t.Schema), func(schema map[string]any) {
		properties, ok := schema["properties"].(map[string]any)
		if !ok {
			return
		}
		required, _ := schema["required"].([]string)
		for name, property := range properties {
			if !slices.Contains(required, name) {
				properties[name] = orNull(property)
			}
		}
		schema["required"] = append([]string{}, slices.Sorted(maps.Keys(properties))...)
		schema["additionalProperties"] = false
	})
}

func orNull(property any) any {
	schema, _ := property.(map[string]any)
	kind, hasOneType := schema["type"].(string)
	if !hasOneType || schema["enum"] != nil {
		return map[string]any{"anyOf": []any{property, map[string]any{"type": "null"}}}
	}
	schema["type"] = []any{kind, "null"}
	return schema
}

// geminiKeywords are those of JSON Schema that Gemini's Schema has too.
var geminiKeywords = strings.Fields(`type format title description nullable enum default anyOf items minItems maxItems
	properties required minProperties maxProperties minLength maxLength pattern minimum maximum`)

// GeminiSchema returns the schema without the keywords that Gemini refuses in a function's "parameters", such as
// additionalProperties. A custom tool's must have no $ref.
func (t Tool) GeminiSchema() map[string]any {
	return rewriteSchema(copySchema(t.Schema), func(schema map[string]any) {
		maps.DeleteFunc(schema, func(keyword string, _ any) bool { return !slices.Contains(geminiKeywords, keyword) })
		kinds, _ := schema["type"].([]any)
		if null := slices.Index(kinds, "null"); len(kinds) == 2 && null >= 0 {
			schema["type"] = kinds[1-null]
			schema["nullable"] = true
		}
	})
}

// rewriteSchema calls edit on each schema within one, and then on that one, which it returns.
func rewriteSchema(schema map[string]any, edit func(map[string]any)) map[string]any {
	properties, _ := schema["properties"].(map[string]any)
	definitions, _ := schema["$defs"].(map[string]any)
	alternatives, _ := schema["anyOf"].([]any)
	within := append([]any{schema["items"]}, alternatives...)
	within = slices.AppendSeq(within, maps.Values(properties))
	within = slices.AppendSeq(within, maps.Values(definitions))
	for _, value := range within {
		if inner, ok := value.(map[string]any); ok {
			rewriteSchema(inner, edit)
		}
	}
	edit(schema)
	return schema
}

// copySchema returns a copy in the types of encoding/json, except that each "required" is a []string.
func copySchema(schema map[string]any) map[string]any {
	copied := map[string]any{}
	if data, err := json.Marshal(schema); err == nil && schema != nil {
		_ = json.Unmarshal(data, &copied) // It was just encoded.
	}
	return rewriteSchema(copied, func(schema map[string]any) {
		listed, ok := schema["required"].([]any)
		if !ok {
			return
		}
		required := make([]string, len(listed))
		for i, name := range listed {
			required[i] = fmt.Sprint(name)
		}
		schema["required"] = required
	})
}
