package binding_test

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// These tests find every field of a record by reflection, so they fail for a new field that is not fully handled.

// fullRecord returns a valid record in which every pointer and list has a value.
func fullRecord(t *testing.T) binding.Binding {
	var b binding.Binding
	eachField(reflect.ValueOf(&b).Elem(), "Binding", func(_ string, v reflect.Value) {
		switch value := v.Addr().Interface().(type) {
		case *time.Time:
			*value = time.UnixMilli(1e12).UTC()
		case *binding.State:
			*value = binding.Ready
		case *map[string]string:
			*value = map[string]string{"name": "value"}
		default:
			setAnyValue(v)
		}
	})
	OK(t, b.Validate(b.Key))
	return b
}

func setAnyValue(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(string(binding.NewToken()))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(1)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	}
}

// eachField visits v, and then each value inside it.
func eachField(v reflect.Value, path string, visit func(path string, v reflect.Value)) {
	visit(path, v)
	switch {
	case v.Kind() == reflect.Pointer:
		eachField(v.Elem(), path, visit)
	case v.Kind() == reflect.Slice:
		eachField(v.Index(0), path+"[0]", visit)
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for i := range v.NumField() {
			eachField(v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
	}
}

func TestEveryTextAndTimeIsValidated(t *testing.T) {
	b := fullRecord(t)
	eachField(reflect.ValueOf(&b).Elem(), "Binding", func(path string, v reflect.Value) {
		valid := reflect.ValueOf(v.Interface())
		switch {
		case v.Kind() == reflect.String:
			v.SetString(strings.Repeat("x", binding.MaxText+1))
		case v.Type() == reflect.TypeFor[time.Time]():
			v.Set(reflect.ValueOf(time.Unix(-1, 0)))
		default:
			return
		}
		if b.Validate(b.Key) == nil {
			t.Errorf("%s is not checked: add it to validate.go or validate_entry.go", path)
		}
		v.Set(valid)
	})
}

func TestCloneSharesNothing(t *testing.T) {
	addresses := func(b *binding.Binding) map[string]uintptr {
		found := map[string]uintptr{}
		eachField(reflect.ValueOf(b).Elem(), "Binding", func(path string, v reflect.Value) {
			if slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, v.Kind()) {
				found[path] = v.Pointer()
			}
		})
		return found
	}
	b := fullRecord(t)
	clone := b.Clone()
	Equal(t, "the clone is equal", reflect.DeepEqual(b, clone), true)
	original := addresses(&b)
	for path, address := range addresses(&clone) {
		if address == original[path] {
			t.Errorf("%s is shared: add it to clone.go", path)
		}
	}
}

func TestEveryFieldHasAStoredName(t *testing.T) {
	data := Must(binding.Encode(fullRecord(t)))(t)
	if name := regexp.MustCompile(`"[A-Z]\w*":`).Find(data); name != nil {
		t.Errorf("the field %s has no json tag", name)
	}
}

func TestEqualRecordsGiveEqualBytes(t *testing.T) {
	b := Record(key)
	want := Must(binding.Encode(b))(t)
	b.DueAt = b.DueAt.In(time.FixedZone("east", 3600))
	b.Entries[0].Power.Wakes.IDs = []string{}
	Equal(t, "the bytes", string(Must(binding.Encode(b))(t)), string(want))
}
