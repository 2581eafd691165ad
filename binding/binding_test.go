package binding_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

var key = binding.Key{Tenant: "acme", Session: "chat-42"}

func TestKeyRulesAreNamed(t *testing.T) {
	for part, rule := range map[string]string{
		"": "empty", " \u00a0": "blank", "a\nb": "control", "a\x00": "control", "\u0085a": "control",
		"\xff": "UTF-8", strings.Repeat("é", 129): "limit of 256",
	} {
		err := binding.Key{Tenant: "t", Session: part}.Validate()
		Is(t, err, binding.ErrInvalidKey)
		Mentions(t, err, "session", rule)
		Mentions(t, binding.Key{Tenant: part, Session: "s"}.Validate(), "tenant", rule)
	}
	for _, part := range []string{" a ", "a/b", "'; DROP", "日本語", strings.Repeat("x", 256)} {
		OK(t, binding.Key{Tenant: part, Session: part}.Validate())
	}
}

func TestKeyHashIsFixedAndUnambiguous(t *testing.T) {
	// printf 'acme\0chat-42' | sha256sum
	Equal(t, "hash", key.Hash(), "7d675bf9bdeea28ae4390e214c632026")
	if (binding.Key{Tenant: "ab", Session: "c"}).Hash() == (binding.Key{Tenant: "a", Session: "bc"}).Hash() {
		t.Error("two keys share a hash")
	}
}

func TestValidateNamesTheField(t *testing.T) {
	second := func(edit func(first, second *binding.Entry)) func(*binding.Binding) {
		return func(b *binding.Binding) {
			b.Entries = append(b.Entries, Record(key).Entries[0])
			b.Entries[1].State = binding.Deleting
			edit(&b.Entries[0], &b.Entries[1])
		}
	}
	hold := binding.Hold{ID: "h", Owner: "o", ExpiresAt: time.Now()}
	for field, spoil := range map[string]func(*binding.Binding){
		"key":                         func(b *binding.Binding) { b.Key.Session = "other" },
		"revision":                    func(b *binding.Binding) { b.Revision = "1" },
		"due_at":                      func(b *binding.Binding) { b.DueAt = b.DueAt.Add(1) },
		"entries":                     func(b *binding.Binding) { b.Entries = make([]binding.Entry, binding.MaxEntries+1) },
		"entries[0].id":               func(b *binding.Binding) { b.Entries[0].ID = "" },
		"entries[0].state":            func(b *binding.Binding) { b.Entries[0].State = "paused" },
		"entries[0].provider.account": func(b *binding.Binding) { b.Entries[0].Provider.Account = "" },
		"entries[0].retry.last_error": func(b *binding.Binding) { b.Entries[0].Retry.LastError = strings.Repeat("x", 513) },
		"entries[0].holds[1].id":      func(b *binding.Binding) { b.Entries[0].Holds = []binding.Hold{hold, hold} },
		"entries[1].token":            second(func(a, b *binding.Entry) { b.Token = a.Token }),
		"entries[1].id":               second(func(a, b *binding.Entry) { b.ID = a.ID }),
		"entries[1].state":            second(func(_, b *binding.Entry) { b.State = binding.Creating }),
		"claim.id":                    func(b *binding.Binding) { b.Claim = &binding.Claim{} },
		"last_loss.token":             func(b *binding.Binding) { b.LastLoss = &binding.Loss{} },
		"discard.at":                  func(b *binding.Binding) { b.Discard = &binding.Discard{} },
	} {
		b := Record(key)
		spoil(&b)
		if got, ok := errors.AsType[*binding.FieldError](b.Validate(key)); !ok || got.Field != field {
			t.Errorf("got %v, want an error about %s", got, field)
		}
	}
}

// fill sets every field by reflection, so that one which the encoding forgets fails the round trip.
func fill(r *rand.Rand, v reflect.Value) {
	alphabet := []rune("ab\"\\/<é\u2028😀%_' ")
	switch value := v.Addr().Interface().(type) {
	case *time.Time:
		*value = time.UnixMilli(1 + r.Int64N(4e12)).UTC()
	case *binding.Token, *binding.Revision:
		v.SetString(fmt.Sprintf("%016x%016x", r.Uint64(), r.Uint64()))
	case *binding.State:
		*value = binding.States()[3+r.IntN(2)]
	case *map[string]string:
		*value = map[string]string{"a\n": "", "": "\x00{"}
	default:
		switch v.Kind() {
		case reflect.String:
			text := fmt.Sprint(r.Uint64())
			for range r.IntN(8) {
				text += string(alphabet[r.IntN(len(alphabet))])
			}
			v.SetString(text)
		case reflect.Bool:
			v.SetBool(r.IntN(2) == 0)
		case reflect.Pointer:
			if r.IntN(3) > 0 {
				v.Set(reflect.New(v.Type().Elem()))
				fill(r, v.Elem())
			}
		case reflect.Slice:
			for range r.IntN(4) {
				v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
				fill(r, v.Index(v.Len()-1))
			}
		case reflect.Struct:
			for i := range v.NumField() {
				fill(r, v.Field(i))
			}
		default:
			v.SetInt(r.Int64N(1 << 31))
		}
	}
}

func TestEncodingRoundTrips(t *testing.T) {
	for seed := range uint64(200) {
		var b binding.Binding
		fill(rand.New(rand.NewPCG(seed, 0)), reflect.ValueOf(&b).Elem())
		data := Must(binding.Encode(b))(t)
		for range 2 { // The first result is changed, which must not affect the second.
			got := Must(binding.Decode(b.Key, b.Revision, data))(t)
			if diff := cmp.Diff(b, got); diff != "" {
				t.Fatalf("seed %d (-want +got):\n%s", seed, diff)
			}
			Equal(t, "re-encoded", string(Must(binding.Encode(got))(t)), string(data))
			for i := range got.Entries {
				clear(got.Entries[i].Labels)
				clear(got.Entries[i].Holds)
			}
			clear(got.Entries)
			if got.Claim != nil {
				got.Claim.ID = "changed"
			}
		}
	}
}

func TestDecodeTellsCorruptFromNewer(t *testing.T) {
	b := Record(key)
	data := Must(binding.Encode(b))(t)
	Must(binding.Decode(key, b.Revision, data))(t)
	edited := func(old, text string) []byte { return bytes.Replace(data, []byte(old), []byte(text), 1) }
	for _, c := range []struct {
		field string
		data  []byte
	}{
		{"record", data[:len(data)-1]}, {"record", nil}, {"record", edited("fake", "\xff")}, {"version", []byte("null")},
		{"key", edited("chat-42", "chat-43")}, {"entries[0].state", edited(`"ready"`, `7`)},
		{"entries[0].created_at", edited(`"created_at":"`, `"created_at":"x`)},
		{"entries[0].policy", edited(`"policy":{`, `"policy":{"newer":1,`)},
		{"record", append(data[:len(data):len(data)], "{}"...)},
		{"revision", edited(string(b.Revision), string(binding.NewRevision()))},
		{"record", append(data[:len(data):len(data)], bytes.Repeat([]byte(" "), binding.MaxEncodedSize)...)},
	} {
		got, ok := errors.AsType[*binding.CorruptError](Err(binding.Decode(key, b.Revision, c.data)))
		if !ok || got.Field != c.field || got.Key != key || got.Revision != b.Revision {
			t.Errorf("got %v, want corruption of %s", got, c.field)
		}
	}
	Mentions(t, Err(binding.Decode(binding.Key{Tenant: "acme", Session: "other"}, b.Revision, data)), "corrupt", "key")
	Mentions(t, Err(binding.Decode(key, binding.NewRevision(), data)), "corrupt", "revision")

	err := Err(binding.Decode(key, b.Revision, []byte(`{"entries":"reshaped","version":3}`)))
	if newer, ok := errors.AsType[*binding.VersionError](err); !ok || newer.Version != 3 {
		t.Errorf("got %v, want a VersionError", err)
	}
}

func TestEncodeRefusesWhatCouldNotBeReadBack(t *testing.T) {
	for want, spoil := range map[string]func(*binding.Binding){
		"UTF-8": func(b *binding.Binding) { b.Entries[0].Spec.Template = "\xff" },
		"over the limit": func(b *binding.Binding) {
			b.Entries[0].Restored.Damaged = slices.Repeat([]string{strings.Repeat("x", binding.MaxText)}, 512)
		},
		"years": func(b *binding.Binding) { b.EndedUntil = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC) },
	} {
		b := Record(key)
		spoil(&b)
		Mentions(t, Err(binding.Encode(b)), want)
	}
}

func FuzzDecode(f *testing.F) {
	b := Record(key)
	b.Revision = "00000000000000000000000000000000"
	f.Add(Must(binding.Encode(b))(f))
	f.Add([]byte(firstFormat(`"pool":"d","tenant_slot":"1/2 n pending","omitted":["a b"],"run":{"id":"r"}`)))
	f.Add([]byte(`{"version":1,"entries":[null,{"holds":[{}]}],"claim":{},"x":[]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := binding.Decode(key, b.Revision, data)
		if err != nil {
			if _, ok := binding.Unreadable(err); !ok {
				t.Fatalf("untyped error: %v", err)
			}
			return
		}
		once := Must(binding.Encode(got))(t)
		twice := Must(binding.Encode(Must(binding.Decode(key, b.Revision, once))(t)))(t)
		Equal(t, "re-encoded", string(twice), string(once))
	})
}
