package memstore_test

import (
	"testing"

	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/memstore"
)

func TestConformance(t *testing.T) {
	conformance.TestStore(t, conformance.StoreHarness{
		Abilities: conformance.Plant,
		New: func(*testing.T) conformance.StoreFixture {
			store := memstore.New()
			return conformance.StoreFixture{Store: store, Second: store, Plant: store.Plant}
		},
	})
}
