package storekit_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

var key = binding.Key{Tenant: "acme", Session: "chat"}

func heldRecord() binding.Binding {
	b := Record(key)
	b.Entries[0].Holds = []binding.Hold{
		{ID: "hold", Owner: "me", ExpiresAt: time.Now().In(time.FixedZone("east", 3600))},
	}
	return b
}

func TestRememberedRecordIsWhatDecodingGives(t *testing.T) {
	for name, edit := range map[string]func(*binding.Binding){
		"plain":          func(*binding.Binding) {},
		"a clock's time": func(b *binding.Binding) { b.EndedUntil = time.Now() },
		"empty lists": func(b *binding.Binding) {
			b.Entries[0].Labels = map[string]string{}
			b.Entries[0].Power.Wakes.IDs = []string{}
			b.Discard = &binding.Discard{At: time.Now(), Tokens: []binding.Token{}}
		},
	} {
		var codec storekit.Codec
		b := heldRecord()
		edit(&b)
		row := Must(codec.Encode(b))(t)
		b.Entries[0].Holds[0].Owner = "changed by the writer"
		for range 2 {
			got := Must(codec.Decode(key, b.Revision, row.Data))(t)
			Equal(t, name, reflect.DeepEqual(got, Must(row.Decode())(t)), true)
			got.Entries[0].Holds[0].Owner = "changed by a reader"
		}
	}
}

func TestOnlyIdenticalBytesSkipValidation(t *testing.T) {
	var codec storekit.Codec
	b := heldRecord()
	data := Must(codec.Encode(b))(t).Data
	for name, err := range map[string]error{
		"other bytes":      Err(codec.Decode(key, b.Revision, bytes.Replace(data, []byte("ready"), []byte("redy?"), 1))),
		"another revision": Err(codec.Decode(key, binding.NewRevision(), data)),
		"another key":      Err(codec.Decode(binding.Key{Tenant: "acme", Session: "other"}, b.Revision, data)),
	} {
		_, corrupt := errors.AsType[*binding.CorruptError](err)
		Equal(t, name+" is corrupt", corrupt, true)
	}
}
