package functions

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
)

var (
	anything = &jsonschema.Schema{}
	// anyKind names each kind, since for a pointer the library adds "null" to those that are named.
	anyKind = &jsonschema.Schema{Types: []string{"null", "boolean", "number", "string", "array", "object"}}
	text    = &jsonschema.Schema{Type: "string"}
)

// schemaFor describes a type as encoding/json treats it, or fails.
func schemaFor[T any]() (*jsonschema.Schema, error) {
	own := ownForms{
		reflect.TypeFor[[]byte]():    {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[time.Time](): text,
	}
	if err := own.find(reflect.TypeFor[T]()); err != nil {
		return nil, err
	}
	return jsonschema.For[T](&jsonschema.ForOptions{TypeSchemas: own})
}

// ownForms has the schema of each type that chooses its own JSON, and nil for the others that have been seen.
type ownForms map[reflect.Type]*jsonschema.Schema

func (o ownForms) find(t reflect.Type) error {
	if _, isSeen := o[t]; isSeen {
		return nil
	}
	o[t] = nil
	switch kind := t.Kind(); {
	case implements[json.Marshaler](t) || implements[json.Unmarshaler](t):
		o[t] = anyKind
	case implements[encoding.TextMarshaler](t) || implements[encoding.TextUnmarshaler](t):
		o[t] = text
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		return o.find(t.Elem())
	case kind == reflect.Struct:
		return o.findInFields(t)
	}
	return nil
}

func implements[Interface any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Interface]())
}

// findInFields refuses the fields that the library would describe wrongly.
func (o ownForms) findInFields(t reflect.Type) error {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && (name != "" || !isStruct(field.Type)):
			return fmt.Errorf("give the embedded field %s of %v a name", field.Name, t)
		case name == "-" || !field.IsExported() && !field.Anonymous:
			continue
		case slices.Contains(strings.Split(options, ","), "string"):
			return fmt.Errorf("the field %s of %v has the option \"string\": make it a string instead", field.Name, t)
		}
		if err := o.find(field.Type); err != nil {
			return err
		}
	}
	return nil
}

func isStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct || t.Kind() == reflect.Pointer && isStruct(t.Elem())
}

// typeOf leaves out "null". It is empty if there are several.
func typeOf(schema *jsonschema.Schema) string {
	kinds := slices.DeleteFunc(slices.Clone(schema.Types), func(kind string) bool { return kind == "null" })
	if len(kinds) == 1 {
		return kinds[0]
	}
	return schema.Type
}
