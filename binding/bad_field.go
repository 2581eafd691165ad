package binding

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// findBadField explains why data does not decode into a value of type t, with the path of the field. It returns nil
// if it finds no fault. The errors of encoding/json name no index in a list, and no field at all for a bad time.
func findBadField(data []byte, t reflect.Type) error {
	switch {
	case t.Kind() == reflect.Pointer:
		return findBadField(data, t.Elem())
	case t == reflect.TypeFor[time.Time]():
		if json.Unmarshal(data, new(time.Time)) != nil {
			return errors.New("is not an RFC 3339 time")
		}
	case t.Kind() == reflect.Struct:
		return findBadMember(data, t)
	case t.Kind() == reflect.Slice:
		return findBadItem(data, t.Elem())
	case json.Unmarshal(data, reflect.New(t).Interface()) != nil:
		return errors.New("has the wrong type")
	}
	return nil
}

func findBadMember(data []byte, t reflect.Type) error {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		return fmt.Errorf("is not a JSON object: %w", err)
	}
	types := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" {
			types[name] = field.Type
		}
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if types[name] == nil {
			return fmt.Errorf("has the unknown field %.40q", name)
		}
		if err := findBadField(members[name], types[name]); err != nil {
			return within(name, err)
		}
	}
	return nil
}

func findBadItem(data []byte, itemType reflect.Type) error {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) != nil {
		return errors.New("is not a list")
	}
	for i, item := range items {
		if err := findBadField(item, itemType); err != nil {
			return within(fmt.Sprintf("[%d]", i), err)
		}
	}
	return nil
}
