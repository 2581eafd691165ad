package memstore_test

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/memstore"
)

func ExampleNew() {
	ctx, store := context.Background(), memstore.New()
	fmt.Println(store.SwapSetting(ctx, "example", "", "first"))
	fmt.Println(store.SwapSetting(ctx, "example", "", "second"))
	// Output:
	// <nil>
	// conflicting write
}
