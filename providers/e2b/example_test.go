package e2b_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
)

func ExampleNew() {
	provider, err := e2b.New(e2b.Config{APIKey: "key", APIURL: "https://e2b.test"}) // the zero Config reads E2B_API_KEY
	if err != nil {
		log.Fatal(err)
	}
	// What it cannot honour it refuses, before any request.
	_, err = provider.Create(context.Background(), providers.Spec{Options: "large"})
	fmt.Println(err)
	// Output: e2b: create: invalid request: Options is a string, not a e2b.Options
}
