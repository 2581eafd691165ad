package conformance_test

import (
	"fmt"
	"testing"

	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/memstore"
)

// In your own package, pass the harness to conformance.TestStore from a test.
func ExampleStoreHarness() {
	harness := conformance.StoreHarness{New: func(*testing.T) conformance.StoreFixture {
		store := memstore.New()
		return conformance.StoreFixture{Store: store, Second: store}
	}}
	fmt.Println("reopening is checked:", harness.Abilities&conformance.Reopen != 0)
	// Output: reopening is checked: false
}
