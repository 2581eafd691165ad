package sqlitestore_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandbind/sandbind/sqlitestore"
)

func ExampleOpen() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)

	store, err := sqlitestore.Open(ctx, dir+"/app.db", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	fmt.Println(store.SwapSetting(ctx, "example", "", "first"))
	fmt.Println(store.SwapSetting(ctx, "example", "", "second"))
	// Output:
	// <nil>
	// conflicting write
}
