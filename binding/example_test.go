package binding_test

import (
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

func ExampleKey_Validate() {
	fmt.Println(binding.Key{Tenant: "acme", Session: "chat-42"}.Validate())
	fmt.Println(binding.Key{Tenant: "acme", Session: " "}.Validate())
	// Output:
	// <nil>
	// invalid key: session is blank
}

func ExampleDecode() {
	b := binding.Binding{
		Key:      binding.Key{Tenant: "acme", Session: "a"},
		Revision: binding.NewRevision(),
		DueAt:    time.Unix(1, 0),
	}
	data, _ := binding.Encode(b)

	// A store that returns these bytes for another session is caught.
	_, err := binding.Decode(binding.Key{Tenant: "acme", Session: "b"}, b.Revision, data)
	fmt.Println(err)
	// Output: corrupt record for "acme"/"b": key is "acme"/"a", not "acme"/"b"
}
