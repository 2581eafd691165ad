// Package normalize gives values that mean the same one representation.
package normalize

import (
	"reflect"
	"time"
)

// Value changes what ptr points to, at every depth: each time is put in UTC, and each empty slice or map
// becomes nil. It does not look inside maps, and needs every struct field to be exported.
func Value(ptr any) { walk(reflect.ValueOf(ptr)) }

var timeType = reflect.TypeFor[time.Time]()

func walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			walk(v.Elem())
		}
	case reflect.Map:
		if v.Len() == 0 {
			v.SetZero()
		}
	case reflect.Slice:
		if v.Len() == 0 {
			v.SetZero()
		}
		for i := range v.Len() {
			walk(v.Index(i))
		}
	case reflect.Struct:
		if v.Type() == timeType {
			t, _ := reflect.TypeAssert[*time.Time](v.Addr())
			*t = t.UTC()
			return
		}
		for i := range v.NumField() {
			// Most of a record is zero, which is normal already.
			if field := v.Field(i); !field.IsZero() {
				walk(field)
			}
		}
	}
}
