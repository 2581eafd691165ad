package toolkit_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/toolkit"
)

func compact(t *testing.T, value any) string { return string(Must(json.Marshal(value))(t)) }

func TestASchemaForEachAPI(t *testing.T) {
	const given = `{"type": "object", "$schema": "x", "required": ["query"], "properties": {
		"query": {"type": "string"},
		"order": {"type": "string", "enum": ["new"]},
		"tags": {"type": "array", "items": {"type": "object", "additionalProperties": false, "properties": {
			"additionalProperties": {"type": ["string", "null"]}}}}}}`
	var tool toolkit.Tool
	OK(t, json.Unmarshal([]byte(given), &tool.Schema))
	before := compact(t, tool.Schema)

	Equal(t, "the strict schema", compact(t, tool.StrictSchema()),
		`{"$schema":"x","additionalProperties":false,"properties":{`+
			`"order":{"anyOf":[{"enum":["new"],"type":"string"},{"type":"null"}]},"query":{"type":"string"},`+
			`"tags":{"items":{"additionalProperties":false,"properties":{`+
			`"additionalProperties":{"anyOf":[{"type":["string","null"]},{"type":"null"}]}},`+
			`"required":["additionalProperties"],"type":"object"},"type":["array","null"]}},`+
			`"required":["order","query","tags"],"type":"object"}`)
	Equal(t, "Gemini's schema", compact(t, tool.GeminiSchema()),
		`{"properties":{"order":{"enum":["new"],"type":"string"},"query":{"type":"string"},`+
			`"tags":{"items":{"properties":{"additionalProperties":{"nullable":true,"type":"string"}},`+
			`"type":"object"},"type":"array"}},"required":["query"],"type":"object"}`)
	Equal(t, "the tool's own schema", compact(t, tool.Schema), before)
}

func TestTheBuiltInToolsFitEachAPI(t *testing.T) {
	for _, tool := range Must(toolkit.New(toolkit.Config{}))(t).Tools() {
		Equal(t, "whether the name is reserved", tool.Name == "python", false)
		strict := tool.StrictSchema()
		names := slices.Sorted(maps.Keys(strict["properties"].(map[string]any)))
		Equal(t, "what strict mode requires of "+tool.Name, fmt.Sprint(strict["required"]), fmt.Sprint(names))
		Equal(t, "whether Gemini would refuse "+tool.Name,
			strings.Contains(compact(t, tool.GeminiSchema()), "additionalProperties"), false)
	}
}
