package daytona_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
)

func ExampleOptions() {
	// the zero Config reads DAYTONA_API_KEY
	provider, err := daytona.New(daytona.Config{APIKey: "key", APIURL: "https://daytona.test/api"})
	if err != nil {
		log.Fatal(err)
	}
	// What it cannot honour it refuses, before any request.
	_, err = provider.Create(context.Background(), providers.Spec{Template: "python", Options: daytona.Options{CPU: 4}})
	fmt.Println(err)
	// Output: daytona: create: invalid request: resources need an Image: a snapshot has its own
}
